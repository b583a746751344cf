"""Reader of Koppula's CAD-120 features: one file per annotated segment, and one per pair of consecutive segments.

Each segment becomes one frame. The temporal edge from segment k - 1 to segment k is computed from both segments, so it
is appended to the node features of segment k: at segment k - 1, it would reveal the segment to be anticipated.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext, add_skip_hint
from hoi_jax.formats.videos.names import format_object_id
from hoi_jax.io.csv import open_lines
from hoi_jax.records import PERSON, Segment, VideoInfo, VideoSet, create_boxless_track, format_pair_name

SEGMENTS_PER_SECOND = 1.0  # the nominal frame rate
# In the order of their 1-based ids.
LABELS = {
    "human": (
        *("reaching", "moving", "pouring", "eating", "drinking", "opening", "placing", "closing", "null", "cleaning"),
    ),
    "object": (
        *("movable", "stationary", "reachable", "pourable", "pourto", "containable"),
        *("drinkable", "openable", "placeable", "closeable", "cleanable", "cleaner"),
    ),
}
_NODE_WIDTHS, _TEMPORAL_WIDTHS = {"human": 630, "object": 180}, {"human": 160, "object": 40}
_OBJECT_PAIR_WIDTH, _HUMAN_PAIR_WIDTH = 200, 400
_FEATURE_DIRECTORY, _INDEX_DIRECTORY = "features_binary_svm_format", "segments_svm_format"
_FILE_NAME = re.compile(r"([^_]+)((?:_[1-9]\d{0,5}){1,2})\.txt(?:\.gz)?", re.IGNORECASE)
_ROW = re.compile(r"\s*((?:\d{1,9}(?:\s+|$))+)((?:\d{1,9}:[^\s:]+(?:\s+|$))*)")

type _Vectors = dict[str, Float[np.ndarray, " _width"]]  # by entity or pair


class _Row(NamedTuple):
    location: str
    fields: list[int]  # the labels and ids that precede the features
    features: str  # `index:value` entries


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the files of Koppula's layout.

    Args:
        files: Candidate files.

    Returns:
        The files named `<video>_<k>.txt` or `<video>_<k>_<k+1>.txt` in each directory of such features, and the
        per-video files of `segments_svm_format`.
    """
    files_by_directory = defaultdict(list)
    for file in filter(lambda file: _FILE_NAME.fullmatch(file.name), files):
        files_by_directory[file.parent].append(file)
    selected = [file for group in files_by_directory.values() if _has_feature_rows(group[0]) for file in group]
    return selected + [file for file in files if selected and file.parent.name == _INDEX_DIRECTORY]


def _has_feature_rows(path: Path) -> bool:
    with suppress(InputError), open_lines(path) as lines:
        if any((match := _ROW.fullmatch(line)) and match[2] for line in islice(lines, 5)):
            return True
    return path.parent.name == _FEATURE_DIRECTORY  # The reader reports what is invalid.


def read_video_sets(files: Sequence[Path], context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
    """Reads the labels and features of each video.

    Args:
        files: The result of `select_files`.
        context: Selects the videos.

    Yields:
        The name of a video's first file, and its entities, segments and features.
    """
    files_by_video: dict[str, dict[tuple[int, ...], Path]] = defaultdict(dict)  # The index file has the key ().
    for file in files:
        if match := _FILE_NAME.fullmatch(file.name):
            video, numbers = match[1], tuple(map(int, match[2].split("_")[1:]))
        elif file.parent.name == _INDEX_DIRECTORY:
            video, numbers = file.name.partition(".")[0], ()
        else:
            raise InputError(f"{file}: expected the file name <video>_<k>.txt or <video>_<k>_<k+1>.txt.")
        if (other_file := files_by_video[video].setdefault(numbers, file)) != file:
            raise InputError(f"{file} and {other_file} describe the same segments. Pass only one directory.")
    for video, video_files in files_by_video.items():
        if context.includes_video(video):
            with add_skip_hint(video):
                video_set = _read_video(video, video_files, context.labels_only)
            yield str(video_files[(1,)]), video_set


def _read_video(video: str, files: Mapping[tuple[int, ...], Path], labels_only: bool) -> VideoSet:
    # As in S-RNN's loader, the segment files determine the length. The release's index omits the last segment of some
    # videos, and some temporal edges lead to a segment that has no file.
    count = max([1, *(numbers[0] for numbers in files if len(numbers) == 1)])
    if () in files:
        count = max(count, _read_rows(files[()], max_lines=1)[0].fields[0])

    def get_file(*numbers: int) -> Path:
        if numbers not in files:
            name = "_".join(map(str, (video, *numbers)))
            raise InputError(f"{next(iter(files.values()))}: video {video!r} has no file {name}.txt.")
        return files[numbers]

    segments: list[Segment] = []
    frames: list[_Vectors] = []
    for frame in range(count):
        labels, vectors = _read_segment(get_file(frame + 1), frame + 1)
        edges = _read_temporal_edges(get_file(frame, frame + 1)) if frame else {}
        if frame and not (vectors.keys() == frames[0].keys() and edges.keys() == labels.keys()):
            raise InputError(f"{get_file(frame + 1)} or its temporal edge has other objects than {get_file(1)}.")
        for entity, label in labels.items():
            kind = _get_kind(entity)
            segments.append(Segment(video, entity, kind, frame, frame + 1, label))
            vectors[entity] = np.append(vectors[entity], edges.get(entity, np.zeros(_TEMPORAL_WIDTHS[kind])))
        frames.append(vectors)
    infos = {video: VideoInfo(frames=count, fps=SEGMENTS_PER_SECOND)}
    if labels_only:
        return VideoSet(segments=tuple(segments), videos=infos)
    tracks = tuple(create_boxless_track(entity, _get_kind(entity)) for entity in labels)
    features = {name: np.array([vectors[name] for vectors in frames], np.float32) for name in frames[0]}
    return VideoSet({video: tracks}, tuple(segments), infos, {video: partial(dict, features)})


def _get_kind(entity: str) -> str:
    return "human" if entity == PERSON else "object"


def _read_segment(path: Path, number: int) -> tuple[dict[str, str], _Vectors]:
    """Returns the label of each entity, and the features of each entity and pair."""
    header, *rows = _read_rows(path)
    object_count, object_pair_count, human_pair_count, _, _, stated_number = _get_fields(header, 6)
    _check_row_count(header, rows, object_count + 1 + object_pair_count + human_pair_count)
    if stated_number != number:
        raise InputError(f"{header.location}: the header is of segment {stated_number}, not {number}.")
    labels, vectors = {}, {}
    for index, row in enumerate(rows[: object_count + 1]):
        label_id, object_id = _get_fields(row, 2)
        entity = format_object_id(object_id) if index < object_count else PERSON
        names = LABELS[kind := _get_kind(entity)]
        if not 1 <= label_id <= len(names):
            raise InputError(f"{row.location}: the label id is {label_id}; expected 1 to {len(names)}.")
        if entity in labels:
            raise InputError(f"{row.location}: object {object_id} has an earlier row.")
        labels[entity], vectors[entity] = names[label_id - 1], _parse_features(row, _NODE_WIDTHS[kind])
    unread_pairs = set(permutations(labels, 2))
    for index, row in enumerate(rows[object_count + 1 :]):
        if index < object_pair_count:
            source, target = map(format_object_id, _get_fields(row, 4)[2:])
            pairs, values = [(source, target)], _parse_features(row, _OBJECT_PAIR_WIDTH)
        else:
            target = format_object_id(_get_fields(row, 3)[2])
            pairs, values = [(PERSON, target), (target, PERSON)], _parse_features(row, _HUMAN_PAIR_WIDTH)
        if not unread_pairs.issuperset(pairs):
            raise InputError(f"{row.location}: the edge {format_pair_name(*pairs[0])} is repeated, or has no node.")
        unread_pairs.difference_update(pairs)
        vectors |= {format_pair_name(*pair): values for pair in pairs}
    return labels, vectors


def _read_temporal_edges(path: Path) -> _Vectors:
    """Returns each entity's features. The labels that precede them are not used."""
    header, *rows = _read_rows(path)
    _check_row_count(header, rows, _get_fields(header, 4)[0] + 1)
    entities = [*(format_object_id(_get_fields(row, 3)[2]) for row in rows[:-1]), PERSON]
    return {
        entity: _parse_features(row, _TEMPORAL_WIDTHS[_get_kind(entity)])
        for entity, row in zip(entities, rows, strict=True)
    }


def _read_rows(path: Path, max_lines: int | None = None) -> list[_Row]:
    rows = []
    with open_lines(path) as lines:
        for line_number, line in islice(((n, line) for n, line in enumerate(lines, 1) if line.strip()), max_lines):
            location = f"{path}, line {line_number}"
            if not (match := _ROW.fullmatch(line)):
                raise InputError(f"{location}: expected integers and then index:value entries, separated by spaces.")
            rows.append(_Row(location, list(map(int, match[1].split())), match[2]))
    if not rows:
        raise InputError(f"{path} is empty.")
    return rows


def _check_row_count(header: _Row, rows: Sequence[_Row], expected: int) -> None:
    if len(rows) != expected:
        raise InputError(f"{header.location}: the header requires {expected} rows, but the file has {len(rows)}.")


def _get_fields(row: _Row, count: int) -> list[int]:
    if len(row.fields) != count:
        raise InputError(f"{row.location}: the row starts with {len(row.fields)} integers; expected {count}.")
    return row.fields


def _parse_features(row: _Row, width: int) -> Float[np.ndarray, " width"]:
    try:
        indices, values = np.array(row.features.replace(":", " ").split(), float).reshape(-1, 2).T
    except ValueError as error:
        raise InputError(f"{row.location}: {error}.") from None
    if not (abs(values) <= np.finfo(np.float32).max).all():
        raise InputError(f"{row.location}: a feature value is not finite.")
    if (np.diff(indices, prepend=0, append=width + 1) <= 0).any():
        raise InputError(f"{row.location}: the feature indices must ascend from 1 to at most {width}.")
    if len(values) < width and not values.all():  # A sparse row omits its zeros, so this row is truncated.
        raise InputError(f"{row.location}: the row has {len(values)} features; expected {width}.")
    vector = np.zeros(width)
    vector[indices.astype(int) - 1] = values
    return vector
