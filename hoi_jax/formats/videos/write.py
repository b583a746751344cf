"""Writers of the plain CSV format. Reading their output returns the same records."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from io import TextIOBase
from itertools import starmap
from pathlib import Path
from typing import IO

from hoi_jax.formats.videos.conventions import find_inclusive_end
from hoi_jax.formats.videos.features import get_feature_file_name, save_features
from hoi_jax.formats.videos.plain import (
    CORNERS,
    ENTITY_COLUMNS,
    SEGMENT_COLUMNS,
    SPLIT_COLUMNS,
    VIDEO_COLUMN,
    VIDEO_INFO_COLUMNS,
)
from hoi_jax.formats.videos.tracks import iterate_track_rows
from hoi_jax.io.csv import create_row_writer, format_number_cell, format_text_cell, open_text_output
from hoi_jax.io.files import PathLike, write_atomically
from hoi_jax.records import Segment, Track, VideoInfo, VideoSet

ENTITIES_FILE, SPLITS_FILE = "entities.csv", "splits.csv"


def create_segment_writer(file: IO[str] | TextIOBase) -> Callable[[Segment], None]:
    """Writes the header of a segments table with scores, for streaming output.

    Args:
        file: An open text file.

    Returns:
        A function that writes one segment and flushes `file`.
    """
    write_row = create_row_writer(file, (*SEGMENT_COLUMNS, "score"))
    file.flush()

    def write_segment(segment: Segment) -> None:
        write_row(_format_segment_row(segment, has_scores=True))
        file.flush()

    return write_segment


def write_segments(segments: Iterable[Segment], path: PathLike) -> None:
    """Writes a segments table.

    Args:
        segments: The segments. If any has a score, the table has a `score` column.
        path: The file to write.
    """
    segments = list(segments)
    has_scores = any(segment.score is not None for segment in segments)
    # The reader rejects a column named `end` if the most frequent gap is one frame.
    end_column = "end_exclusive" if find_inclusive_end(segments) else "end"
    header = [end_column if column == "end" else column for column in SEGMENT_COLUMNS]
    rows = (_format_segment_row(segment, has_scores) for segment in segments)
    _write_rows(path, [*header, "score"] if has_scores else header, rows)


def write_tracks(tracks: Mapping[str, Sequence[Track]], path: PathLike) -> None:
    """Writes a tracks table in frame order, so that it can also be streamed.

    Args:
        tracks: The tracks of each video.
        path: The file to write.
    """
    corner_count = max([4, *(track.boxes.shape[-1] for video in tracks for track in tracks[video])])
    header = (VIDEO_COLUMN, "frame", "entity", "kind", "class", "part", *CORNERS[:corner_count])
    _write_rows(path, header, _format_track_rows(tracks, corner_count))


def write_videos(video_set: VideoSet, folder: PathLike) -> None:
    """Atomically writes tracks.csv, segments.csv, videos.csv, and any entities.csv, splits.csv and features/.

    Args:
        video_set: The videos to write.
        folder: The output directory.

    Raises:
        InputError: One of the files already exists.
    """
    with write_atomically(Path(folder)) as directory:
        write_tracks(video_set.tracks, directory / "tracks.csv")
        write_segments(video_set.segments, directory / "segments.csv")
        _write_rows(directory / "videos.csv", VIDEO_INFO_COLUMNS, starmap(_format_video_row, video_set.videos.items()))
        entities = [(video, t.entity, t.kind) for video, ts in video_set.tracks.items() for t in ts if not t.parts]
        splits = [(video, *row) for video, by_fold in video_set.splits.items() for row in by_fold.items()]
        for name, header, rows in ((ENTITIES_FILE, ENTITY_COLUMNS, entities), (SPLITS_FILE, SPLIT_COLUMNS, splits)):
            if rows:
                _write_rows(directory / name, header, (list(map(format_text_cell, row)) for row in rows))
        for video, load_features in video_set.features.items():
            (directory / "features").mkdir(exist_ok=True)
            save_features(load_features(), directory / "features" / get_feature_file_name(video))


def _write_rows(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes formatted cells unchanged; `io.csv.write_table` would escape "-5" as a formula."""
    with open_text_output(Path(path)) as file:
        write_row = create_row_writer(file, header)
        for row in rows:
            write_row(row)


def _format_segment_row(segment: Segment, has_scores: bool) -> list[object]:
    video, entity, kind, start, end, label, score = segment
    row = [format_text_cell(video), format_text_cell(entity), kind, int(start), int(end), format_text_cell(label)]
    return [*row, format_number_cell(score)] if has_scores else row


def _format_video_row(video: str, info: VideoInfo) -> list[str]:
    numbers = map(format_number_cell, (info.frames, info.fps, info.width, info.height))
    return [format_text_cell(video), format_text_cell("+".join(info.subjects)), *numbers]


def _format_track_rows(tracks_by_video: Mapping[str, Sequence[Track]], corner_count: int) -> Iterator[list[object]]:
    format_text = cache(format_text_cell)
    for video, tracks in tracks_by_video.items():
        for _, frame, entity, kind, class_name, part, box in iterate_track_rows(video, tracks):
            names = format_text(entity), kind, format_text(class_name), format_text(part)
            yield [format_text(video), frame, *names, *map(format_number_cell, box), *[""] * (corner_count - len(box))]
