"""Selects the files of one image format and one split from the input paths."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats import registry
from hoi_jax.formats.images import hico_det, no_frills, yolo, yolo_layout
from hoi_jax.formats.images.parsing import Source
from hoi_jax.io.files import Paths, get_extension, to_path_list

logger = logging.getLogger(__name__)

SPLITS = ("train", "val", "trainval", "test")
# These formats are normally passed as a directory, so they take precedence over its other files, in this order.
_DIRECTORY_FORMATS = ("v-coco", "hico-det-results", "hico-det", "no-frills", "no-frills-detections")
_MANIFEST_NAMES = frozenset({"dataset.json", "run.json"})  # They mark prepared data and work directories.


def select_source(paths: Sequence[Path], content: registry.Content, format: str | None, split: str | None) -> Source:
    """Selects the files to read, which must all have one format, and their companions.

    Args:
        paths: Files and directories.
        content: `interactions` or `detections`.
        format: The expected format; by default any with that content.
        split: The split whose files to select from a directory.

    Returns:
        The argument for the format's reader.
    """
    names = (registry.get_format(format, content).dialect_of or [format]) if format else registry.INPUT_FORMATS[content]
    _check_split_name(split)
    if not paths:
        raise InputError(f"Expected at least one file of {format or content}.")
    explicit, discovered = registry.group_image_files(paths, report_unknown=True)
    if yolo.FORMAT_NAME in names and _is_yolo_source(explicit, discovered, format):
        return Source(yolo.FORMAT_NAME, paths, {}, split)
    candidates = [name for name in discovered if name in names and name != yolo.FORMAT_NAME]
    candidates = [name for name in _DIRECTORY_FORMATS if name in candidates][:1] or candidates
    # A format such as `coco-instances` is the main input only if it is no other file's companion.
    secondary = {other for name in {*explicit, *candidates} & {*names} for other in registry.FORMATS[name].companions}
    format_by_file = {file: name for name in candidates if name not in secondary for file in discovered[name]}
    selected = {file: format_by_file[file] for file in _select_split_files(list(format_by_file), split)}
    selected |= {file: name for name, files in explicit.items() if name not in secondary for file in files}

    first_file = next((file for file, name in selected.items() if name in names), None)
    if first_file is None:
        actual = f" Found: {', '.join([*explicit, *discovered])}." if explicit or discovered else ""
        raise InputError(f"{format_truncated_list(paths)}: expected {format or content}.{actual}")
    name = selected[first_file]
    for file, other in selected.items():
        if other != name:
            raise InputError(f"{first_file} ({name}) and {file} ({other}) are in different formats. Pass one of them.")
    if name not in _DIRECTORY_FORMATS:
        for directory in filter(Path.is_dir, paths):
            _reject_nested_files(directory, name, split, selected)
    companions = {other: explicit.get(other, discovered.get(other, [])) for other in registry.FORMATS[name].companions}
    if discovered:
        all_files = [*selected, *(file for files in companions.values() for file in files)]
        logger.info("Reading %s.", format_truncated_list(all_files, 5))
    return Source(name, list(selected), companions, split, dialect=None if format == name else format)


def _is_yolo_source(explicit: registry.FilesByFormat, discovered: registry.FilesByFormat, format: str | None) -> bool:
    """Returns whether to read YOLO labels. In a directory, detections in another format take precedence."""
    if explicit.keys() - {yolo.FORMAT_NAME}:
        return False
    if format or explicit:
        return True
    # Label Studio's YOLO export has a `notes.json`, with the key that identifies COCO instances.
    names = {name for name, files in discovered.items() if any(file.name != "notes.json" for file in files)}
    return names.intersection(registry.INPUT_FORMATS["detections"]) == {yolo.FORMAT_NAME}


def check_split_available(paths: Paths, split: str) -> None:
    """Checks that the input declares a split, by file name or content. Use it for explicit splits, not for defaults.

    Args:
        paths: Files and directories in image formats.
        split: The requested split.

    Raises:
        InputError: The split is unknown, or no file declares it.
    """
    _check_split_name(split)
    groups = [item for group in registry.group_image_files(to_path_list(paths)) for item in group.items()]
    available = {name for format, files in groups for file in files for name in _list_splits(format, file) if name}
    if not available & {split, {"train": "trainval", "val": "trainval", "trainval": "train"}.get(split)}:
        cause = f"contains only {' and '.join(sorted(available))}" if available else "is not divided into splits"
        inputs = format_truncated_list(to_path_list(paths))
        raise InputError(f"Cannot select `split={split}`: {inputs} {cause}. Omit `split` to read all of it.")


def _list_splits(format: str, file: Path) -> Collection[str]:
    if format in ("hico-det", "hico-labels"):
        return hico_det.list_splits(file, "bbox_" if format == "hico-det" else "anno_")
    if format in ("no-frills", "no-frills-detections"):
        return no_frills.list_splits(file, format)
    if format == yolo.FORMAT_NAME:
        return yolo_layout.list_splits(file)
    return [registry.parse_split_name(file)]


def _check_split_name(split: str | None) -> None:
    if split is not None and split not in SPLITS:
        raise InputError(f"Unknown split {split}. Expected one of {', '.join(SPLITS)}.")


def _select_split_files(files: list[Path], split: str | None) -> list[Path]:
    """Selects a split's files by name. If the names do not differ in their split, all files are selected."""
    files_by_split: dict[str | None, list[Path]] = defaultdict(list)
    for file in files:
        files_by_split[registry.parse_split_name(file)].append(file)
    if len(files_by_split) <= 1:
        return files
    # PPDM and QPIC name their training files "trainval".
    key = "trainval" if split == "train" and split not in files_by_split else split
    if key not in files_by_split:
        cause = f"none for the split {split}" if split else "several splits"
        names = format_truncated_list([file.name for file in files])
        raise InputError(f"{files[0].parent} contains {names}: {cause}. Pass the file to read.")
    return files_by_split[key]


def _reject_nested_files(directory: Path, format: str, split: str | None, selected_files: Collection[Path]) -> None:
    """Rejects a file of `format` in a subdirectory: it could be either a part of the input or an old copy."""
    for parent, subdirectories, names in directory.walk():
        if parent != directory and not _MANIFEST_NAMES.isdisjoint(names):
            subdirectories.clear()
            continue
        subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "__MACOSX"))]
        for file in (parent / name for name in sorted(names) if parent != directory and not name.startswith(".")):
            is_candidate = get_extension(file) in registry.IMAGE_FILE_TYPES and file not in selected_files
            actual_format = None
            if is_candidate and registry.matches_split(file, split) and registry.matches_split(parent, split):
                with suppress(InputError):
                    actual_format = registry.detect_image_format(file)
            if actual_format == format:
                cause = f"is in the format {format} too, but subdirectories of {directory} are not read"
                raise InputError(f"{file} {cause}. Pass each file to read.")
