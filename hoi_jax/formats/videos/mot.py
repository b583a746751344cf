"""Reader of MOT Challenge tracks: rows of frame, id, left, top, width, height, and optionally confidence and class."""

import configparser
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hoi_jax.boxes import get_box_error
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.read_context import ReadContext, add_skip_hint, require_regular_file
from hoi_jax.formats.videos.tracks import TrackCollector, TrackRow, infer_entity_kind
from hoi_jax.io.csv import MAX_PREAMBLE_LINES, normalize_column_names, open_lines, open_rows, strip_trailing_cells
from hoi_jax.io.files import get_extension, read_text
from hoi_jax.names import normalize_unicode
from hoi_jax.records import PERSON, VideoInfo, VideoSet

_COLUMNS = ("frame", "id", "left", "top", "width", "height")
_EXTRA_COLUMNS = ("confidence", "class", "the ninth value")
_CLASSES = (
    *(PERSON, "person_on_vehicle", "car", "bicycle", "motorbike", "non_motorized_vehicle", "static_person"),
    *("distractor", "occluder", "occluder_on_ground", "occluder_full", "reflection", "crowd"),
)
# Real entities, which the benchmark flags as ignored only because it scores pedestrians.
_UNSCORED_CLASSES = _CLASSES[1:7]
# By column index, the header names that contradict MOT's layout.
_CONFLICTING_COLUMNS = {
    0: r"(track|object|obj)?_?id",
    2: r"\w*(cent(er|re)\w*|cx|xc|class\w*|conf\w*|score)|y\w*|top",
    4: r"(\w+_)?(x_?2|x_?max|right|xbr|h|height)",
    6: r"class\w*|cls|label|category\w*",
}
_PLAIN_FORMAT_HINT = "write a plain tracks table, which names each entity's kind and class"


class _Row(NamedTuple):
    line_number: int
    frame: int
    track_id: int
    box: tuple[float, float, float, float]
    extra: tuple[float, ...]  # The values of `_EXTRA_COLUMNS` that the row has.


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the tables of numbers.

    Args:
        files: Candidate files.

    Returns:
        The tables. Those in a `det` directory have no track ids, and are returned only if there are no others.
    """
    tables = [file for file in files if get_extension(file) in (".txt", ".csv") and _starts_with_numbers(file)]
    return [file for file in tables if file.parent.name != "det"] or tables


def _iterate_data_rows(rows: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
    return (strip_trailing_cells(cells) for cells in rows if not cells[0].strip("# ").lower().startswith("frame"))


def _starts_with_numbers(path: Path) -> bool:
    try:
        with open_rows(path, len(_COLUMNS)) as rows:
            cells = next(_iterate_data_rows(rows), ())
            # A file with one invalid cell is still selected, so that the reader reports that cell.
            numeric_count = sum(any(map(str.isdigit, cell)) for cell in cells)
            return len(_COLUMNS) <= len(cells) <= 10 and numeric_count >= len(cells) - 1
    except InputError:
        return False


def read_video_sets(files: Sequence[Path], context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
    """Reads each file as the tracks of one video, with the `seqinfo.ini` of its sequence if there is one.

    Args:
        files: The result of `select_files`.
        context: Selects the videos, and receives the warnings.

    Yields:
        The name of a file, and its contents.
    """
    file_by_video: dict[str, Path] = {}
    file_by_origin: dict[Path, dict[int, Path]] = defaultdict(dict)  # By directory, then by first frame number.
    for file in files:
        require_regular_file(file)
        video, info_file = _identify_video(file, context)
        if not context.includes_video(video) or context.labels_only:
            continue
        with add_skip_hint(video):
            if (other_file := file_by_video.setdefault(video, file)).parent != file.parent and not info_file:
                raise InputError(f"{file}: {other_file} also has the video id {video!r}. Give the files unique names.")
            videos = {video: _read_sequence_info(info_file)} if info_file and info_file.exists() else {}
            rows = list(_read_rows(file))
            origin = 0 if any(row.frame == 0 for row in rows) else 1
            siblings = file_by_origin[file.parent]
            siblings.setdefault(origin, file)
            if len(siblings) > 1:
                raise InputError(
                    f"{siblings[0]} has a frame 0 and {siblings[1]} has none, so it is unknown whether the second "
                    "counts from 0 or from 1. Number the frames of all files from 1, as MOT does."
                )
            collector = TrackCollector(context)
            for row, class_name in _classify_rows(file, rows, context):
                kind = infer_entity_kind(class_name)
                track_row = TrackRow(video, row.frame - origin, str(row.track_id), kind, class_name, "", row.box)
                collector.add_row(track_row, str(file), row.line_number)
        if origin == 0:
            context.add_warning("Counted frames from 0, not 1, in files that have a frame 0", file)
        yield str(file), VideoSet(collector.build_tracks(), videos=videos)


def _identify_video(path: Path, context: ReadContext) -> tuple[str, Path | None]:
    """Returns the video id, and the sequence's `seqinfo.ini` path if `path` is like `<sequence>/gt/gt.txt`."""
    stem, directory = Path(path.name.removesuffix(".gz")).stem, path.absolute().parent
    if directory.name in ("gt", "det") and re.match(rf"{directory.name}(?![^_-])(?!.\d)", stem):
        return normalize_unicode(context.get_directory_name(directory.parent)), directory.parent / "seqinfo.ini"
    if stem == "gt" and str(directory) in context.archive_by_directory:
        return normalize_unicode(context.get_directory_name(directory)), directory / "seqinfo.ini"
    return normalize_unicode(stem), None


def _check_header(path: Path) -> None:
    """Rejects a header that contradicts MOT's columns, such as corners instead of a width and a height."""
    with open_lines(path) as lines:
        for line_number, line in enumerate(islice(lines, MAX_PREAMBLE_LINES), 1):
            if re.match(r'[\s"]*\d', line):
                return
            cells = re.split(r"[,;\t|]" if re.search(r"[,;\t|]", line) else r"\s+", line.replace('"', "").strip("# "))
            columns = normalize_column_names(cells)
            for index, pattern in _CONFLICTING_COLUMNS.items():
                if len(columns) >= max(len(_COLUMNS), index + 1) and re.fullmatch(pattern, columns[index]):
                    raise InputError(
                        f"{path}, line {line_number}: column {index + 1} is {columns[index]!r}, but MOT's columns are "
                        f"{', '.join(_COLUMNS)}, confidence, class. Convert the values, or {_PLAIN_FORMAT_HINT}."
                    )


def _read_rows(path: Path) -> Iterator[_Row]:
    _check_header(path)
    with open_rows(path, len(_COLUMNS)) as rows:
        column_count = None
        for cells in _iterate_data_rows(rows):
            column_count = column_count or max(len(cells), len(_COLUMNS))
            if len(cells) != column_count:
                raise rows.create_error(f"{len(cells)} values; expected {column_count} in every row of this file.")
            frame, track_id = rows.parse_integer(cells[0], "frame"), rows.parse_integer(cells[1], "id", minimum=-1)
            left, top, width, height = rows.parse_floats(cells[2:6], _COLUMNS[2:])
            # In a row of nine, the last value is the visibility, which is not used.
            extra = tuple(map(rows.parse_float, cells[6 : 9 if column_count > 9 else 8], _EXTRA_COLUMNS))
            if track_id < 0:
                raise rows.create_error("id is -1, so these are detections, not tracks. Run a tracker on them first.")
            if min(width, height) < 0:
                raise rows.create_error(f"the box has a negative size, {width:g} x {height:g}.")
            box = (left - 1, top - 1, left - 1 + width, top - 1 + height)
            if error_message := get_box_error(box):
                raise rows.create_error(f"the {error_message}.")
            yield _Row(rows.line_number, frame, track_id, box, extra)


def _is_constant_per_track(rows: Sequence[_Row], index: int) -> bool:
    """Returns whether `extra[index]` is a constant integer in each track, like a class id and unlike a measurement."""
    pairs = {(row.track_id, row.extra[index]) for row in rows}
    return all(value.is_integer() for _, value in pairs) and len(pairs) == len(dict(pairs))


def _has_class_column(rows: Sequence[_Row]) -> bool:
    """In rows of ten, MOT has world coordinates from the eighth value on, but some trackers put a class id there."""
    if len(rows[0].extra) < 3:
        return len(rows[0].extra) == 2
    values = {row.extra[1] for row in rows}
    if values in ({-1}, {0}) or not all(value.is_integer() for value in values):
        return False
    return len({row.extra[2] for row in rows}) == 1 or _is_constant_per_track(rows, 1)


def _classify_rows(path: Path, rows: Sequence[_Row], context: ReadContext) -> list[tuple[_Row, str]]:
    """Returns each row with its class name, except the rows that ground truth flags as ignored."""
    if not rows:
        raise InputError(f"{path}: the file has a header, but no rows.")
    if not (extra_count := len(rows[0].extra)):
        return [(row, PERSON) for row in rows]
    seventh_values = {row.extra[0] for row in rows}
    # Without a class column after it, a 0 is more likely a class id than the flag of ground truth.
    is_ground_truth = seventh_values <= {0, 1} and (extra_count > 1 or path.name.lower().startswith("gt"))
    may_be_class = extra_count == 1 and not is_ground_truth and seventh_values not in ({1}, {-1}, {100})
    if may_be_class and _is_constant_per_track(rows, 0):
        values = format_truncated_list([f"{value:g}" for value in sorted(seventh_values)])
        raise InputError(
            f"{path}: the seventh column ({values}) looks like a class id, but MOT has the confidence there. "
            f"Remove the column if all tracks are people, or {_PLAIN_FORMAT_HINT}."
        )
    # A tracker numbers the classes as its detector does, and not as MOT's ground truth does.
    classes: Sequence[str] = _CLASSES if is_ground_truth and extra_count == 2 else (PERSON,)
    if (names_file := path.with_name("labels.txt")).exists():
        classes = strip_trailing_cells([normalize_unicode(line.strip()) for line in read_text(names_file).splitlines()])
    has_classes = _has_class_column(rows)
    classified_rows = []
    for row in rows:
        class_name = _get_class_name(path, row, classes) if has_classes else PERSON
        if is_ground_truth and row.extra[0] == 0 and not (classes is _CLASSES and class_name in _UNSCORED_CLASSES):
            context.add_warning("Dropped rows that confidence 0 marks as ignored", f"{path}, line {row.line_number}")
        else:
            classified_rows.append((row, class_name))
    if not classified_rows:
        raise InputError(f"{path}: the seventh column is 0 in every row, so all are ignored. Set it to 1 to use a row.")
    return classified_rows


def _get_class_name(path: Path, row: _Row, classes: Sequence[str]) -> str:
    if (class_id := row.extra[1]) == -1:
        return PERSON
    if not class_id.is_integer() or not 1 <= class_id <= len(classes):
        raise InputError(
            f"{path}, line {row.line_number}: class {class_id:g} in the eighth column is not one of the known ids, "
            f"1 to {len(classes)}. List the class names in labels.txt beside the file, one on each line."
        )
    return classes[int(class_id) - 1]


def _read_sequence_info(path: Path) -> VideoInfo:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_file(read_text(path).splitlines(), path.name)
        if "Sequence" not in parser:
            raise ValueError("the file has no section [Sequence]")
        frame_count = parser["Sequence"].getint("seqLength")
        fps, width, height = map(parser["Sequence"].getfloat, ("frameRate", "imWidth", "imHeight"))
    except (configparser.Error, ValueError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0].rstrip('.')}.") from None
    if not all(0 < value < 1e9 for value in (frame_count, fps, width, height) if value is not None):
        raise InputError(f"{path}: seqLength, frameRate, imWidth and imHeight must be greater than 0.")
    return VideoInfo((), frame_count, fps, width, height)
