"""Reader of the plain CSV format: tables of tracks, segments, videos, entities and splits, identified by headers."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from hoi_jax.boxes import NORMALIZED_COORDINATE_LIMIT, get_box_error
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.read_context import ReadContext, check_frame_count, create_video_error
from hoi_jax.formats.videos.columns import ROW_SYNONYMS, SEGMENT_SYNONYMS, TRACK_SYNONYMS, VIDEO_SYNONYMS, find_synonym
from hoi_jax.formats.videos.conventions import find_inclusive_end
from hoi_jax.formats.videos.features import read_features
from hoi_jax.formats.videos.names import is_summary_label
from hoi_jax.formats.videos.segments import normalize_segments
from hoi_jax.formats.videos.tracks import TrackCollector, TrackRow
from hoi_jax.io.csv import MAX_PREAMBLE_LINES, TableReader, open_lines, open_table, parse_text_cell
from hoi_jax.io.files import get_extension
from hoi_jax.records import KINDS, Segment, VideoInfo, VideoSet, create_boxless_track

logger = logging.getLogger(__name__)

VIDEO_COLUMN = "video"
CORNERS = ("x1", "y1", "x2", "y2", "z1", "z2")
SEGMENT_COLUMNS = (VIDEO_COLUMN, "entity", "kind", "start", "end", "label")
VIDEO_INFO_COLUMNS = (VIDEO_COLUMN, "subject", "frames", "fps", "width", "height")
ENTITY_COLUMNS, SPLIT_COLUMNS = (VIDEO_COLUMN, "entity", "kind"), (VIDEO_COLUMN, "fold", "split")
_TRACK_COLUMNS = (VIDEO_COLUMN, "frame", "entity", "kind", *CORNERS[:4])
# A table that starts with this many fractional boxes within the image's first pixel has normalized coordinates.
_NORMALIZED_ROW_LIMIT = 200
NORMALIZED_BOXES_MESSAGE = "are fractions of the image size. Multiply them by the width and height."


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the files of the plain format.

    Args:
        files: Candidate files.

    Returns:
        The tables with a `video` column, and the `.npz` files in the `features` directory beside each; or all of
        `files` if they are only `.npz` files.
    """
    if all(file.suffix == ".npz" for file in files):
        return list(files)
    tables = [file for file in files if get_extension(file) in (".csv", ".tsv", ".txt") and _has_header(file)]
    feature_directories = {table.parent / "features" for table in tables}
    return tables + [file for file in files if file.suffix == ".npz" and file.parent in feature_directories]


def _has_header(path: Path) -> bool:
    try:
        with open_table(path, VIDEO_COLUMN) as table:
            return len(table.columns) > 1 or get_extension(path) != ".txt"
    except InputError:
        # A corrupt table is still selected, so that the reader reports its error.
        return get_extension(path) != ".txt" and path.name.lower().startswith(("track", "segment", "video"))


def check_unselected_table(path: Path) -> None:
    """Checks that a table that `select_files` did not select can be ignored.

    Args:
        path: The table.

    Raises:
        InputError: It is unreadable, or it has the columns of tracks or segments but no `video` column.
    """
    with open_lines(path) as lines:
        first_lines = list(islice(lines, MAX_PREAMBLE_LINES))
    for column in ("entity", "x1", "start"):
        with suppress(InputError):
            table = TableReader(str(path), iter(first_lines), column)
            break
    else:
        return
    if len({"frame", "entity", "kind", "x1", "start", "end", "label"} & set(table.columns)) > 2:
        raise table.create_error(f"no column {VIDEO_COLUMN!r}. Add it, or move the file out of the input directory.")


def reject_nested_predictions(files: Sequence[Path]) -> None:
    """Checks that predictions in an input directory would not be read as labels.

    Args:
        files: The result of `select_files`.

    Raises:
        InputError: A segments table with scores is in a subdirectory of one without.
    """
    tables_by_has_scores: dict[bool, list[Path]] = {False: [], True: []}
    for file in (file for file in files if file.suffix != ".npz"):
        with open_table(file, VIDEO_COLUMN) as table:
            if _is_segments_table(table):
                tables_by_has_scores["score" in table.columns].append(file)
    label_files = {file.parent: file for file in tables_by_has_scores[False]}
    for file in tables_by_has_scores[True]:
        if label_file := next(filter(None, map(label_files.get, file.parent.parents)), None):
            raise InputError(
                f"{file} has a score column, as predictions do, and {label_file} has none. "
                "Pass the individual files, or move the predictions out of the input directory."
            )


def _is_segments_table(table: TableReader) -> bool:
    return bool({"start", "end", "label"} & set(table.columns)) and "x1" not in table.columns


def _is_entities_table(table: TableReader) -> bool:
    """With three more columns, the table may have segments or boxes under other names."""
    other_columns = set(table.columns) - {"", *ENTITY_COLUMNS}
    return set(ENTITY_COLUMNS) <= set(table.columns) and len(other_columns) < 3 and "frame" not in other_columns


def _is_splits_table(table: TableReader) -> bool:
    return set(SPLIT_COLUMNS) <= set(table.columns) and not {"entity", *VIDEO_INFO_COLUMNS[1:]} & set(table.columns)


def read_video_sets(files: Sequence[Path], context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
    """Reads tables and features. One track may span several tables.

    Args:
        files: The result of `select_files`.
        context: Selects the videos, and receives the warnings.

    Yields:
        The name of a source, and its contents.
    """
    collector, track_files = TrackCollector(context), []
    for file in (file for file in files if file.suffix != ".npz"):
        with open_table(file, VIDEO_COLUMN) as table:
            if _is_segments_table(table):
                yield table.name, VideoSet(segments=_read_segments(table, context))
            elif _is_entities_table(table):
                yield from () if context.labels_only else _read_entities(table, context)
            elif _is_splits_table(table):
                yield from () if context.labels_only else _read_splits(table, context)
            elif not {"frame", "entity", *CORNERS} & set(table.columns):
                yield table.name, VideoSet(videos=_read_video_infos(table, context))
            elif not context.labels_only:
                track_files.append(table.name)
                for row in read_track_rows(table, context):
                    collector.add_row(row, table.name, table.line_number)
            elif "x1" not in table.columns:
                table.select_columns(SEGMENT_COLUMNS)  # Raises: these may be segments with other column names.
    if track_files:
        yield format_truncated_list(track_files), VideoSet(tracks=collector.build_tracks())
    if not context.labels_only and (feature_files := [file for file in files if file.suffix == ".npz"]):
        yield read_features(feature_files, context)


def _select_columns(
    table: TableReader, required: Sequence[str], optional: Sequence[str], synonyms: Mapping, context: ReadContext
) -> Iterator[tuple[str, ...]]:
    """Selects the columns, and rejects an unread column that is a synonym of a missing one."""
    rows = table.select_columns(required, optional)
    known_columns = [*required, *optional]
    unread_columns = [column for column in table.columns if column and column not in known_columns]
    for column, pattern in synonyms.items():
        is_read = column in known_columns and column in table.columns
        if not is_read and (synonym := find_synonym(column, pattern, unread_columns)):
            fix = f"Rename it to {column}" if column in known_columns else f"Put it in a videos table as {column}"
            message = f"{table.location}: the column {synonym!r} is not read, so {column} would be unknown. {fix}"
            message += ", or remove it if it contains other data."
            if column not in VIDEO_INFO_COLUMNS:
                raise InputError(message)
            context.unread_column_errors.setdefault(column, message)  # Another file may still supply the column.
    for description in table.describe_unknown_columns(known_columns):
        logger.warning("%s: ignored the column %s", table.name, description)
    return rows


def _parse_kind(table: TableReader, cell: str) -> str:
    if (kind := cell.strip().lower()) not in KINDS:
        raise table.create_error(f"kind is {cell!r}; it must be human or object. Hands are of kind human.")
    return kind


def read_track_rows(table: TableReader, context: ReadContext) -> Iterator[TrackRow]:
    """Parses and validates a tracks table one row at a time, in constant memory.

    Args:
        table: An open tracks table.
        context: Selects the videos.

    Yields:
        The rows that have a box, in file order.
    """

    @lru_cache(maxsize=4096)
    def parse_ids(video: str, entity: str, kind: str, class_name: str, part: str) -> tuple[str, ...] | None:
        if not (video := _parse_selected_video(table, video, kind, context)):
            return None
        entity, kind = table.parse_text(entity, "entity"), _parse_kind(table, kind)
        return video, entity, kind, parse_text_cell(class_name), parse_text_cell(part)

    normalized_count, empty_count, has_pixel_box = 0, 0, False
    optional_columns = (*CORNERS[4:], "class", "part")
    for cells in _select_columns(table, _TRACK_COLUMNS, optional_columns, TRACK_SYNONYMS | ROW_SYNONYMS, context):
        # The cells are video, frame, entity, kind, six corners, class and part.
        if (ids := parse_ids(cells[0], cells[2], cells[3], cells[10], cells[11])) is None:
            continue
        video, entity, kind, class_name, part = ids
        frame = int(cells[1]) if cells[1].isdecimal() and len(cells[1]) < 16 else table.parse_integer(cells[1], "frame")
        corner_cells = cells[4:10] if cells[8].strip() or cells[9].strip() else cells[4:8]
        if not corner_cells[0].strip() and not "".join(corner_cells).strip():
            empty_count += 1
            continue
        box = table.parse_floats(corner_cells, CORNERS)
        if error_message := get_box_error(box):
            raise table.create_error(f"the {error_message}.")
        if box[2] < 1 and len(box) == 4 and 0 < box[0] < box[2] and 0 < box[1] < box[3] < 1:
            cause = f"the coordinates of {entity!r} of video {video!r} {NORMALIZED_BOXES_MESSAGE}"
            raise create_video_error(table.location, video, cause)
        if not has_pixel_box:
            has_pixel_box = len(box) == 6 or max(map(abs, box)) >= NORMALIZED_COORDINATE_LIMIT
            normalized_count += not all(corner.is_integer() for corner in box)
            if normalized_count == _NORMALIZED_ROW_LIMIT:
                break
        yield TrackRow(video, frame, entity, kind, class_name, part, box)
    if normalized_count and not has_pixel_box:
        raise table.create_error(f"the boxes up to this line {NORMALIZED_BOXES_MESSAGE}")
    if empty_count:
        logger.warning("%s: treated %s rows with an empty box as unobserved.", table.name, f"{empty_count:,}")


def _parse_selected_video(table: TableReader, video_cell: str, kind_cell: str, context: ReadContext) -> str:
    """Returns the row's video id, or an empty string for a summary row or a skipped video."""
    if not kind_cell.strip() and is_summary_label(video_cell):
        return ""
    video = table.parse_text(video_cell, VIDEO_COLUMN)
    return video if context.includes_video(video) else ""


def _read_segments(table: TableReader, context: ReadContext) -> tuple[Segment, ...]:
    end_column = next((name for name in ("end_inclusive", "end_exclusive") if name in table.columns), "end")
    columns = [end_column if column == "end" else column for column in SEGMENT_COLUMNS]
    rows, located_segments = _select_columns(table, columns, ["score"], ROW_SYNONYMS, context), []
    for video_cell, entity_cell, kind_cell, start_cell, end_cell, label_cell, score_cell in rows:
        if not (video := _parse_selected_video(table, video_cell, kind_cell, context)):
            continue
        start = table.parse_integer(start_cell, "start")
        end = table.parse_integer(end_cell, end_column) + (end_column == "end_inclusive")
        if end <= start:
            raise create_video_error(table.location, video, f"the segment [{start}, {end}) is empty: end is exclusive.")
        if not label_cell.strip():
            raise table.create_error("label is empty. Some tools erase null and NA; unlabeled frames need no row.")
        score = table.parse_float(score_cell, "score") if score_cell.strip() else None
        entity, kind = table.parse_text(entity_cell, "entity"), _parse_kind(table, kind_cell)
        segment = Segment(video, entity, kind, start, end, parse_text_cell(label_cell), score)
        located_segments.append((segment, table.location))
    segments = normalize_segments(located_segments, context)
    if end_column == "end" and context.infer_convention and (example := find_inclusive_end(segments)):
        raise InputError(
            f"{dict(located_segments)[example]}: segments start one frame after the previous end, so the ends look "
            "inclusive. Rename the column to end_inclusive if they are, or to end_exclusive if those frames are "
            "unlabeled. Frames count from 0."
        )
    return segments


def _read_entities(table: TableReader, context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
    tracks = defaultdict(list)
    for video_cell, entity_cell, kind_cell in _select_columns(table, ENTITY_COLUMNS, (), ROW_SYNONYMS, context):
        if video := _parse_selected_video(table, video_cell, kind_cell, context):
            entity, kind = table.parse_text(entity_cell, "entity"), _parse_kind(table, kind_cell)
            tracks[video].append(create_boxless_track(entity, kind))
    yield table.name, VideoSet({video: tuple(video_tracks) for video, video_tracks in tracks.items()})


def _read_splits(table: TableReader, context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
    """Yields one set per split, so that merging detects a video that is in both."""
    splits: dict[str, dict[str, dict[str, str]]] = {"train": defaultdict(dict), "test": defaultdict(dict)}
    for video_cell, fold_cell, split_cell in _select_columns(table, SPLIT_COLUMNS, (), ROW_SYNONYMS, context):
        if video := _parse_selected_video(table, video_cell, split_cell, context):
            if (split := split_cell.strip().lower()) not in splits:
                raise table.create_error(f"split is {split_cell!r}; it must be train or test.")
            splits[split][video][table.parse_text(fold_cell, "fold")] = split
    yield from ((table.name, VideoSet(splits=videos)) for videos in splits.values())


def _read_video_infos(table: TableReader, context: ReadContext) -> dict[str, VideoInfo]:
    if all(find_synonym(column, pattern, table.columns) for column, pattern in SEGMENT_SYNONYMS.items()):
        table.select_columns(SEGMENT_COLUMNS)  # Raises: these are segments with other column names.
    videos: dict[str, VideoInfo] = {}
    for video_cell, *cells in _select_columns(table, [VIDEO_COLUMN], VIDEO_INFO_COLUMNS[1:], VIDEO_SYNONYMS, context):
        if not context.includes_video(video := table.parse_text(video_cell, VIDEO_COLUMN)):
            continue
        try:
            info = _parse_video_info(table, video, cells)
        except InputError:
            if not is_summary_label(video):
                raise
            context.add_warning("Skipped summary rows", video)
            continue
        if videos.setdefault(video, info) != info and not is_summary_label(video):
            raise create_video_error(table.location, video, f"video {video!r} has an earlier row with other values.")
    return videos


def _parse_video_info(table: TableReader, video: str, cells: Sequence[str]) -> VideoInfo:
    subject_cell, frames_cell, *float_cells = cells
    subjects = tuple(name.strip() for name in parse_text_cell(subject_cell).split("+") if name.strip())
    frame_count = table.parse_integer(frames_cell, "frames", minimum=1) if frames_cell.strip() else None
    check_frame_count(table.location, video, frame_count or 0)
    values = {}
    for column, cell in zip(("fps", "width", "height"), float_cells, strict=True):
        values[column] = value = table.parse_float(cell, column) if cell.strip() else None
        if value is not None and value <= 0:
            raise table.create_error(f"{column} is {value:g}; it must be greater than 0, or empty if unknown.")
    return VideoInfo(subjects, frame_count, **values)
