"""Finds the label files, photos and class names of a YOLO dataset."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hoi_jax.errors import InputError, format_count_warning, format_truncated_list
from hoi_jax.io.files import open_input
from hoi_jax.limits import MAX_FOLDER_DEPTH
from hoi_jax.names import IMAGE_EXTENSIONS, match_images, natural_sort_key, normalize_unicode

logger = logging.getLogger(__name__)

YAML_EXTENSIONS = (".yaml", ".yml")
# A class id, and four numbers below 2. Other formats' text files have pixels, words or commas there.
_LABEL_ROW = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*\d+(?:\.0*)?(?:[ \t]+-?(?:[01]?[.,]\d+|[01]|\S+e-\d+)){4}(?!\S)")
_SPLIT_DIRECTORY = re.compile(r"(?:obj_)?(train|val|test)(?:id|idation|ing)?\d*(?:_data)?", re.IGNORECASE)
_DETECTION_DEPTH = 2  # directory levels, as in `labels/train`
_DETECTION_FILE_COUNT = 20  # non-empty text files


class LabeledPhoto(NamedTuple):
    """A photo of a YOLO dataset."""

    name: str  # the path relative to the common directory of all photos
    photo: Path
    label_file: Path | None  # None for a photo without objects
    split: str  # `train`, `val`, `test` or ""


def is_names_file(path: Path) -> bool:
    """Tests whether a path is named like a file of class names.

    Args:
        path: Any path.

    Returns:
        Whether it is `classes.txt`, or ends in `.names`, `.yaml` or `.yml`.
    """
    return path.name.lower() == "classes.txt" or path.suffix.lower() in (".names", *YAML_EXTENSIONS)


def is_yolo_input(path: Path) -> bool:
    """Tests for a YOLO dataset. It reads the start of a few text files.

    Args:
        path: Any path.

    Returns:
        Whether it is a file of class names, or a directory with label files.
    """
    if not path.is_dir():
        return is_names_file(path)
    files = (file for file in _find_text_files(path, _DETECTION_DEPTH) if file.stat().st_size)
    return any(map(_has_label_row, islice(files, _DETECTION_FILE_COUNT)))


def find_labeled_photos(paths: Sequence[Path], photos: Sequence[Path] = ()) -> list[LabeledPhoto]:
    """Pairs label files with photos.

    Args:
        paths: Directories of labels or photos, and a file of class names. Alone, that file stands for its directory.
        photos: More photos, for label files that have none beside them or in the matching `images` directory.

    Returns:
        The photos that have a label file, and the other photos of their directories.
    """
    # `resolve` would replace the name of a symbolic link, such as `labels`.
    roots = [Path(os.path.abspath(path)) for path in [*filter(Path.is_dir, paths)] or [paths[0].parent]]  # noqa: PTH100
    label_files = list(dict.fromkeys(file for root in roots for file in _find_text_files(root)))
    photo_roots = dict.fromkeys([*roots, *map(_get_image_directory, roots)])
    found_photos = (file for root in photo_roots for file in _find_files(root, IMAGE_EXTENSIONS))
    candidates = list(dict.fromkeys([*found_photos, *photos]))
    label_by_photo = _match_by_layout(label_files, candidates)
    matched_files = set(label_by_photo.values())
    # Other text files, such as `train.txt` and a README, are not labels.
    unmatched_files = [file for file in label_files if file not in matched_files and _has_label_row(file)]
    if unmatched_files and not label_by_photo:
        label_by_photo = _match_by_name(unmatched_files, candidates)
        unmatched_files = sorted(set(unmatched_files).difference(label_by_photo.values()))
    if not label_by_photo:
        cause = "found no photos for the YOLO labels" if unmatched_files else "found no YOLO label files with photos"
        hint = "Pass the directories of both: the photos give the image sizes."
        raise InputError(f"{format_truncated_list(roots)}: {cause}. {hint}")
    for warning in format_count_warning("Skipped YOLO label files without a photo", unmatched_files):
        logger.warning(warning)
    directories = {photo.parent for photo in label_by_photo}
    common_directory, selected = Path(os.path.commonpath(directories)), []
    for photo in sorted((photo for photo in candidates if photo.parent in directories), key=natural_sort_key):
        name = photo.relative_to(common_directory).as_posix()
        selected.append(LabeledPhoto(name, photo, label_by_photo.get(photo), _get_split(photo.parent)))
    return selected


def list_splits(path: Path) -> set[str]:
    """Lists the splits that the directories of a dataset are named after.

    Args:
        path: A directory, or a file of class names in it.

    Returns:
        Any of `train`, `val` and `test`, and "" for text files outside those.
    """
    files = _find_text_files(path if path.is_dir() else path.parent)
    return set(map(_get_split, {file.parent for file in files}))


def list_names_directories(label_directory: Path, roots: Sequence[Path]) -> list[Path]:
    """Lists the directories in which to search for class names.

    Args:
        label_directory: The absolute directory of some label files.
        roots: The input paths.

    Returns:
        `label_directory` and its ancestors within the dataset, innermost first.
    """
    directories, resolved_roots = [label_directory], [root.resolve() for root in roots]
    for parent in label_directory.parents:
        name = directories[-1].name
        is_dataset_part = name.lower() == "labels" or _SPLIT_DIRECTORY.fullmatch(name)
        if not is_dataset_part and not any(map(parent.resolve().is_relative_to, resolved_roots)):
            break
        directories.append(parent)
    return directories


def _find_files(directory: Path, extensions: Collection[str], depth: int = MAX_FOLDER_DEPTH) -> Iterator[Path]:
    suffixes = tuple(extensions)
    for parent, subdirectories, names in directory.walk(follow_symlinks=True):
        is_leaf = len(parent.parts) - len(directory.parts) >= depth
        subdirectories[:] = (
            [] if is_leaf else sorted(name for name in subdirectories if not name.startswith((".", "__")))
        )
        yield from (parent / name for name in sorted(names) if name.lower().endswith(suffixes) and name[0] != ".")


def _find_text_files(directory: Path, depth: int = MAX_FOLDER_DEPTH) -> Iterator[Path]:
    return (file for file in _find_files(directory, [".txt"], depth) if not is_names_file(file) and file.is_file())


def _has_label_row(path: Path) -> bool:
    with open_input(path) as file:
        return bool(_LABEL_ROW.search(file.read(512)))


def _get_image_directory(directory: Path) -> Path:
    """Replaces the last `labels` in a path with `images`, as Ultralytics does."""
    parts = list(directory.parts)
    for index in reversed(range(len(parts))):
        if parts[index] in ("labels", "Labels"):
            return Path(*parts[:index], "images" if parts[index].islower() else "Images", *parts[index + 1 :])
    return directory


def _get_split(directory: Path) -> str:
    name = directory.parent.name if directory.name.lower() in ("images", "labels") else directory.name
    return match[1].lower() if (match := _SPLIT_DIRECTORY.fullmatch(name)) else ""


def _match_by_layout(label_files: Sequence[Path], photos: Sequence[Path]) -> dict[Path, Path]:
    """Returns the label file of each photo that has one beside it, or in the matching `labels` directory."""
    photos_by_key: dict[tuple[Path, str], list[Path]] = {}
    for photo in photos:
        photos_by_key.setdefault((photo.parent, normalize_unicode(photo.stem)), []).append(photo)
    label_by_photo: dict[Path, Path] = {}
    for file in label_files:
        keys = [(parent, normalize_unicode(file.stem)) for parent in (file.parent, _get_image_directory(file.parent))]
        matches = next(filter(None, map(photos_by_key.get, keys)), [])
        if len(matches) > 1:
            raise InputError(f"{file} could belong to any of {format_truncated_list(matches)}. Keep one of them.")
        if matches and (other_file := label_by_photo.setdefault(matches[0], file)) != file:
            raise InputError(f"{matches[0]} has two label files, {other_file} and {file}. Keep one of them.")
    return label_by_photo


def _match_by_name(label_files: Sequence[Path], photos: Sequence[Path]) -> dict[Path, Path]:
    """Returns the label file of each photo, for labels that are in an unrelated directory."""
    root = os.path.commonpath({file.parent for file in label_files})
    names = [file.relative_to(root).with_suffix("").as_posix() for file in label_files]
    matches = match_images(names, [photo.as_posix() for photo in photos]).tolist()
    return {photos[match]: file for file, match in zip(label_files, matches, strict=True) if match >= 0}
