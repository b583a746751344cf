"""Reader of MS-TCN's per-video files: ground truth with one label per line, or results with all labels on one line."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext, add_skip_hint, require_regular_file
from hoi_jax.formats.videos.ms_tcn_features import BUNDLE_EXTENSION, FEATURE_EXTENSION, read_bundle, read_feature_file
from hoi_jax.formats.videos.segments import convert_labels_to_segments
from hoi_jax.io.csv import open_lines, strip_trailing_cells
from hoi_jax.io.files import get_extension
from hoi_jax.names import normalize_unicode
from hoi_jax.records import PERSON, VideoInfo, VideoSet

_EXTENSIONS = ("", ".txt", ".recog")
_COMPANION_DIRECTORIES = {FEATURE_EXTENSION: "features", BUNDLE_EXTENSION: "splits"}
_IGNORED_STEMS = ("mapping", "readme", "license")
_HEADER_NAMES = ("label", "labels", "action", "class")
_NUMBER = re.compile(r"[+-]?\d*\.?\d+(e[+-]?\d+|-\d+)?", re.IGNORECASE)  # Also matches a range, such as 1-30.
_FILE_NAME = re.compile(r".+\.(txt|npy|jpe?g|png|mp4|avi)", re.IGNORECASE)
# A file of at least this many lines, all distinct, is a list of names and not per-frame labels.
_MIN_LIST_LENGTH = 5


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the files of per-frame labels, and the features and split bundles of their dataset.

    Args:
        files: Candidate files.

    Returns:
        All of `files` if they are only features and bundles. Otherwise the dataset that has a `groundTruth` directory,
        or else all text files if one of them looks like labels.
    """
    if all(file.suffix.lower() in _COMPANION_DIRECTORIES for file in files):
        return list(files)
    text_files = [file for file in files if get_extension(file) in _EXTENSIONS and file.is_file()]
    text_files = [file for file in text_files if _get_video_id(file).lower() not in _IGNORED_STEMS]
    if ground_truth_files := list(filter(_is_ground_truth, text_files)):
        return ground_truth_files + list(filter(_is_dataset_companion, files))
    has_other_files = len(text_files) < len(files)
    return text_files if any(_looks_like_labels(file, has_other_files) for file in text_files[:20]) else []


def is_dataset_file(path: Path) -> bool:
    """Identifies an MS-TCN file among files of other formats.

    Args:
        path: A file.

    Returns:
        Whether it is a text file in a `groundTruth` directory or with the heading of MS-TCN's results, or a feature
        file or bundle beside that directory.
    """
    if get_extension(path) not in _EXTENSIONS:
        return _is_dataset_companion(path)
    return _is_ground_truth(path) or any(map(_is_results_heading, _read_first_lines(path)))


def _is_dataset_companion(path: Path) -> bool:
    is_expected = _COMPANION_DIRECTORIES.get(path.suffix.lower()) == path.parent.name.lower()
    return is_expected and any(path.parent.parent.glob("groundtruth", case_sensitive=False))


def _is_ground_truth(path: Path) -> bool:
    return path.parent.name.lower() == "groundtruth"


def _is_results_heading(line: str) -> bool:
    return line.startswith("#") and "frame level recognition" in line.lower()


def _read_first_lines(path: Path) -> list[str]:
    try:
        with open_lines(path) as lines:
            return [line.strip() for line in islice(lines, 100) if line.strip()]
    except InputError:
        return []


def _looks_like_labels(path: Path, has_other_files: bool) -> bool:
    lines = _read_first_lines(path)
    if any(map(_is_results_heading, lines)) or any(line == next_line for line, next_line in pairwise(lines)):
        return True
    return not has_other_files and bool(lines) and not set("".join(lines)) & set(",;\t{")


def _get_video_id(path: Path) -> str:
    name = normalize_unicode(path.stem if path.suffix.lower() == ".gz" else path.name)
    return Path(name).stem if get_extension(path) in _EXTENSIONS else name


def read_video_sets(files: Sequence[Path], context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
    """Reads the labels and features of each video's only person, and the splits.

    Args:
        files: The result of `select_files`.
        context: Selects the videos.

    Yields:
        The name of a file, and its contents.
    """
    companions = dict.fromkeys(file for file in files if file.suffix.lower() in _COMPANION_DIRECTORIES)
    label_counts: dict[str, int] = {}
    feature_files: dict[str, Path] = {}
    for file in (file for file in files if file not in companions):
        require_regular_file(file)
        if context.includes_video(video := _get_video_id(file)):
            with add_skip_hint(video):
                labels = _read_frame_labels(file)
            label_counts[video] = len(labels)
            segments = tuple(convert_labels_to_segments(video, PERSON, "human", labels))
            yield str(file), VideoSet(segments=segments, videos={video: VideoInfo(frames=len(labels))})
    for file in () if context.labels_only else companions:
        if file.suffix.lower() == BUNDLE_EXTENSION:
            yield str(file), read_bundle(file, context)
        elif context.includes_video(video := normalize_unicode(file.stem)):
            with add_skip_hint(video):
                if (other_file := feature_files.setdefault(video, file)) != file:
                    raise InputError(f"{file}: video {video!r} also has features in {other_file}.")
                video_set = read_feature_file(file, video, label_counts.get(video), context)
            yield str(file), video_set


def _read_frame_labels(path: Path) -> Sequence[str]:
    with open_lines(path) as lines:
        labels = strip_trailing_cells([normalize_unicode(line.strip()) for line in lines])
    heading_index = next((index for index, line in enumerate(labels) if _is_results_heading(line)), None)
    if heading_index is not None:
        labels = " ".join(labels[heading_index + 1 :]).partition("###")[0].split()
    for line_number, label in enumerate(labels, 1):
        if not label or label.startswith("#"):
            raise InputError(f"{path}, line {line_number}: no label. Skipping the line would shift all later frames.")
    if not labels:
        raise InputError(f"{path}: the file contains no labels.")
    if heading_index is None:
        _check_frame_labels(path, labels)
    return labels


def _check_frame_labels(path: Path, lines: Sequence[str]) -> None:
    """Rejects other text files: tables of boxes or segments, and lists of classes or files."""
    hint = "MS-TCN's format has one frame's label on each line, and nothing else."
    distinct_lines = dict.fromkeys(lines)
    for line in distinct_lines:
        if description := _describe_non_label(line):
            raise InputError(f"{path}, line {lines.index(line) + 1}: {line[:80]!r} looks like {description}. {hint}")
    if lines[0].lower() in _HEADER_NAMES and lines.count(lines[0]) == 1:
        raise InputError(f"{path}, line 1: {lines[0]!r} looks like a header, which would shift every frame. {hint}")
    if len(distinct_lines) == len(lines) >= _MIN_LIST_LENGTH:
        raise InputError(f"{path}: all lines are distinct, so the file looks like a list of names. {hint}")


def _describe_non_label(line: str) -> str:
    """Returns a description of `line` if it cannot be a label, and otherwise an empty string."""
    fields = re.split(r"[\s,;|]+", line)
    numbers = [field for field in fields if _NUMBER.fullmatch(field)]
    has_separator = bool(re.search(r"[\t,;|]", line))
    if len(fields) > 1 and numbers and (has_separator or len(numbers) > 1 or fields[0] in numbers or "." in numbers[0]):
        return "a row of a table, such as boxes or segments"
    if any(field == next_field for field, next_field in pairwise(fields)):
        return "the labels of several frames"
    return "a file name" if _FILE_NAME.fullmatch(line) else ""
