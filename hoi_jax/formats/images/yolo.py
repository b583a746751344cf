"""YOLO labels as detections: a text file for each photo, with a row of normalized coordinates for each object."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from hoi_jax.boxes import NORMALIZED_COORDINATE_LIMIT
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images import yolo_layout
from hoi_jax.formats.images.assemble import build_detections
from hoi_jax.formats.images.parsing import Source
from hoi_jax.io.csv import open_lines
from hoi_jax.io.files import check_size, read_text
from hoi_jax.names import canonicalize_name
from hoi_jax.records import PERSON, ImageDetections

FORMAT_NAME = "yolo"
_MAX_NAMES_BYTES = 2**20
_ORIENTED_BOX_LENGTHS = {8, 9}  # four corners, and an optional confidence


class _Dataset(msgspec.Struct):
    """The keys of Ultralytics' dataset file that determine how to read a row."""

    names: list[str] | dict[int, str]
    kpt_shape: tuple[Annotated[int, msgspec.Meta(gt=0)], Literal[2, 3]] | None = None
    task: str = ""

    def get_class_names(self) -> dict[int, str]:
        """Returns the canonical name of each class id."""
        items = self.names.items() if isinstance(self.names, dict) else enumerate(self.names)
        return {class_id: canonicalize_name(name) for class_id, name in items if name.strip()}


class _Row(NamedTuple):
    location: str
    class_id: int
    values: list[float]


def read_detections(source: Source) -> Iterator[ImageDetections]:
    """Streams a YOLO dataset. Polygons and oriented boxes become their bounding boxes.

    Args:
        source: Directories of labels and photos, and optionally the file of class names.

    Yields:
        The detections of each photo, in the pixels of the upright photo.
    """
    from hoi_jax.io.photos import get_upright_size, open_photo  # No other format needs Pillow.

    explicit_files = [path for path in source.files if not path.is_dir()]

    @cache
    def load_dataset(directory: Path) -> tuple[_Dataset, dict[int, str]]:
        roots = [path if path.is_dir() else path.parent for path in source.files]
        dataset = _read_dataset(explicit_files) or _find_dataset(yolo_layout.list_names_directories(directory, roots))
        return dataset, dataset.get_class_names()

    photos = _select_split(yolo_layout.find_labeled_photos(source.files, source.photos), source)
    label_files = [photo.label_file for photo in photos if photo.label_file]
    datasets = ((file, load_dataset(file.parent)[0]) for file in label_files)
    _reject_ambiguous_rows(file for file, dataset in datasets if not dataset.kpt_shape and dataset.task != "segment")
    for name, photo, label_file, _ in photos:
        with open_photo(photo) as image:
            size = get_upright_size(image)
        rows = _read_rows(label_file) if label_file else []
        objects = [_parse_object(row, size, *load_dataset(label_file.parent)) for row in rows] if label_file else []
        boxes, class_names, scores, keypoints = zip(*objects, strict=True) if objects else [()] * 4
        if len({score is None for score in scores}) > 1:
            raise InputError(f"{label_file}: some rows have a confidence and some have none.")
        confidences = [1.0 if score is None else score for score in scores]
        yield build_detections(str(label_file or photo), name, size, boxes, class_names, confidences, keypoints)


def _select_split(photos: list[yolo_layout.LabeledPhoto], source: Source) -> list[yolo_layout.LabeledPhoto]:
    """Selects the photos of `source.split`, or all if they have only one split."""
    splits = {photo.split for photo in photos}
    if source.split is None or len(splits) == 1:
        return photos
    if selected := [photo for photo in photos if photo.split and photo.split in source.split]:
        return selected
    cause = f"no directory for the split {source.split}, only for {', '.join(sorted(filter(None, splits)))}"
    raise InputError(f"{format_truncated_list(source.files)}: {cause}. Pass the directory of labels to read.")


def _find_dataset(directories: Sequence[Path]) -> _Dataset:
    """Reads the class names of the first directory that has any."""
    for directory in directories:
        if dataset := _read_dataset(sorted(filter(yolo_layout.is_names_file, directory.glob("[!.]*")))):
            return dataset
    raise InputError(
        f"{directories[0]}: found no class names for the YOLO labels. Pass a data.yaml with `names`, a classes.txt or "
        "a .names file too."
    )


def _read_dataset(paths: Sequence[Path]) -> _Dataset | None:
    """Reads files of class names, which must agree. Returns None if none has names."""
    datasets = {path: dataset for path in paths if (dataset := _read_names_file(path))}
    if len({frozenset(dataset.get_class_names().items()) for dataset in datasets.values()}) > 1:
        raise InputError(f"{format_truncated_list(datasets)} have different class names. Pass the one to use.")
    return max(datasets.values(), key=lambda dataset: bool(dataset.kpt_shape or dataset.task), default=None)


def _read_names_file(path: Path) -> _Dataset | None:
    """Returns None for a YAML file without `names`, such as the settings of a training run."""
    import yaml  # No other format needs it.

    text = read_text(path)
    check_size(path, len(text), _MAX_NAMES_BYTES)
    if path.suffix.lower() not in yolo_layout.YAML_EXTENSIONS:
        names = text.rstrip().splitlines()
        if not all(map(str.strip, names)):
            raise InputError(f"{path}: a blank line precedes a class name, so the class ids are ambiguous. Remove it.")
        return _Dataset(names)
    try:
        # This loader creates only strings, lists and mappings. It runs no code, and a class named `no` stays text.
        document = yaml.load(text, yaml.BaseLoader)
        has_names = isinstance(document, dict) and "names" in document
        return msgspec.convert(document, _Dataset, strict=False) if has_names else None
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path}: not a valid YOLO dataset file: {' '.join(str(error).split())}") from None


def _read_rows(path: Path) -> list[_Row]:
    rows = []
    with open_lines(path) as lines:
        for line_number, line in enumerate(lines, 1):
            if not (cells := line.partition("#")[0].replace(",", ".").split()):
                continue
            location = f"{path}, line {line_number}"
            try:
                class_id, *values = map(float, cells)
            except ValueError:
                class_id, values = math.nan, []
            if len(values) < 4 or not class_id.is_integer():
                expected = "a class id and at least 4 numbers, separated by spaces"
                raise InputError(f"{location}: expected {expected}, but got {line.strip()[:60]!r}.")
            rows.append(_Row(location, int(class_id), values))
    return rows


def _reject_ambiguous_rows(label_files: Iterable[Path]) -> None:
    """Rejects long rows that are not evidently polygons: all have one length, and start with a plausible box."""
    first_row = None
    for row in (row for file in label_files for row in _read_rows(file) if len(row.values) > 5):
        first_row = first_row or row
        center, extent = np.reshape(row.values[:4], (2, 2))
        is_box = (np.abs(center - 0.5) + extent / 2 <= 0.55).all()
        if not is_box or len(row.values) in _ORIENTED_BOX_LENGTHS or len(row.values) != len(first_row.values):
            return
    if first_row:
        raise InputError(
            f"{first_row.location}: its {len(first_row.values)} numbers could be a polygon, or a box with keypoints or "
            "a track id. In data.yaml, add 'task: segment' for polygons or 'kpt_shape' for keypoints. Remove track ids."
        )


def _parse_object(
    row: _Row, size: tuple[int, int], dataset: _Dataset, class_names: dict[int, str]
) -> tuple[list[float], str, float | None, np.ndarray | None]:
    """Returns a row's box in pixels, class name, confidence and keypoints."""
    if row.class_id not in class_names:
        cause = f"the class id {row.class_id} has no name. There are {len(class_names)} names, with ids from 0"
        raise InputError(f"{row.location}: {cause}.")
    values, joints = np.array(row.values), None
    length = 4 + math.prod(dataset.kpt_shape) if dataset.kpt_shape else len(values) // 2 * 2
    if len(values) - length not in (0, 1):
        raise InputError(f"{row.location}: kpt_shape requires {length} numbers after the class id, not {len(values)}.")
    points = values[: 4 if dataset.kpt_shape else length].reshape(-1, 2)
    if not (np.abs(points) < NORMALIZED_COORDINATE_LIMIT).all():
        hint = "Divide pixels by the image size" + (", or add 'kpt_shape' to data.yaml for keypoints" * (length > 4))
        raise InputError(f"{row.location}: expected coordinates from 0 to 1, but got {np.abs(points).max():g}. {hint}.")
    if len(points) == 2:
        if (points[1] < 0).any():
            raise InputError(f"{row.location}: the width or height is negative.")
        points = points[0] + np.outer([-0.5, 0.5], points[1])
    if dataset.kpt_shape and class_names[row.class_id] == PERSON:
        stored = values[4:length].reshape(dataset.kpt_shape)
        # Labels have a visibility of 0, 1 or 2, and predictions have a confidence.
        confidence = stored[:, 2].clip(0, 1) if stored.shape[1] == 3 else (stored > 0).any(axis=1)
        joints = np.column_stack([stored[:, :2] * size, confidence]) * (confidence > 0)[:, None]
    box = (np.array([points.min(axis=0), points.max(axis=0)]).clip(0, 1) * size).round(3).ravel().tolist()
    return box, class_names[row.class_id], row.values[length] if len(values) > length else None, joints
