"""Reads COCO's instances JSON and its results JSON for detections."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.assemble import build_detections, register_image
from hoi_jax.formats.images.parsing import Box, Size, Source
from hoi_jax.io.json import decode_json, iterate_json_records, read_json
from hoi_jax.names import ImageIndex, canonicalize_name, match_images
from hoi_jax.records import ImageDetections
from hoi_jax.vocabularies import COCO_CLASSES

type ImageId = int | str

_FIRST_UNUSED_CATEGORY_ID = 12
_MIN_CUSTOM_CLASS_COUNT = 5
_BENCHMARK_IMAGE_NAME = re.compile(r"(COCO|HICO)_[a-z]+\d{4}_\d+|(^|/)000000\d{6}\b")
# COCO's image ids are sparse; annotation tools number images consecutively.
_MIN_IMAGE_ID_SPACING, _MAX_COCO_IMAGE_ID = 20, 600_000
_CATEGORIES_HINT = (
    'Also pass a JSON file that lists the categories, such as the instances file: {"categories": [{"id": 1, "name": '
    '"person"}, ...]}.'
)


class CocoImage(msgspec.Struct, gc=False):
    """An entry of an instances file's `images`, with COCO's field names."""

    id: ImageId
    file_name: str | None = None
    width: float | None = None
    height: float | None = None

    @property
    def name(self) -> str:
        """The file name, or else the id."""
        return self.file_name or str(self.id)

    @property
    def size(self) -> Size:
        """The width and height. Annotation tools write null or 0 for an image that was never opened."""
        return self.width or None, self.height or None


class _Result(msgspec.Struct, gc=False):
    image_id: ImageId
    category_id: int
    bbox: Box  # x, y, width, height
    score: float | None = None
    keypoints: list[float] | None = None
    file_name: str | None = None
    category_name: str | None = None


class CocoAnnotation(_Result, kw_only=True):
    """An entry of an instances file's `annotations`, with COCO's field names."""

    id: int | str | None = None
    area: float | None = None
    ignore: int | bool | None = None


class _Category(msgspec.Struct):
    id: int
    name: str


class _InstancesFile(msgspec.Struct):
    categories: list[_Category]
    images: list[CocoImage] | None = None
    annotations: list[CocoAnnotation] | None = None


class Instances(NamedTuple):
    """The images, annotations and class names of instances files, each by id."""

    images: dict[ImageId, CocoImage]
    annotations: dict[int | str, CocoAnnotation]
    classes: dict[int, str]


def load_instances(paths: Sequence[Path]) -> Instances:
    """Loads and merges instances files.

    Args:
        paths: The files. An id that occurs in several must have the same entry in each.

    Returns:
        The merged tables, which are empty if there are no files.
    """
    merged = Instances({}, {}, {})
    for path in paths:
        file = read_json(path, _InstancesFile)
        annotations = [
            (f"{path}, annotation {index}" if row.id is None else row.id, row)
            for index, row in enumerate(file.annotations or ())
        ]
        _add_entries(merged.images, [(image.id, image) for image in file.images or ()], "image", path)
        _add_entries(merged.annotations, annotations, "annotation", path)
        classes = [(category.id, canonicalize_name(category.name)) for category in file.categories]
        _add_entries(merged.classes, classes, "category", path)
    return merged


def _add_entries(table: dict, entries: list[tuple], noun: str, path: Path) -> None:
    for key, entry in entries:
        if table.setdefault(key, entry) != entry:
            raise InputError(f"{path}: the {noun} id {key} refers to two different entries.")


def read_instances(source: Source) -> Iterator[ImageDetections]:
    """Reads annotated boxes as detections.

    Args:
        source: Instances files.

    Yields:
        The boxes of each listed image, including images without any.
    """
    locations: dict[str, str] = {}
    for path in source.files:
        instances = load_instances([path])
        yield from _convert_rows(path, list(instances.annotations.values()), instances, locations, include_empty=True)


def read_results(source: Source) -> Iterator[ImageDetections]:
    """Reads detection results.

    Args:
        source: Results files. Companion instances files supply class names, image names and sizes.

    Yields:
        The detections of each image that has any.
    """
    instances = load_instances(source.companions["coco-instances"])
    locations: dict[str, str] = {}
    for path in source.files:
        results = [decode_json(text, _Result, location) for location, text in iterate_json_records(path)]
        if len({result.score is None for result in results}) > 1:
            raise InputError(f"{path}: some results have a score and some have none.")
        yield from _convert_rows(path, results, instances, locations, include_empty=False)


def _convert_rows(
    path: Path, rows: Sequence[_Result], instances: Instances, locations: dict[str, str], *, include_empty: bool
) -> Iterator[ImageDetections]:
    classes = _get_classes(path, rows, instances)
    images = _resolve_images(path, rows, instances)
    # Keyed by id and name: two listed images of one name must reach `register_image` separately.
    groups: dict[tuple[ImageId, str], tuple[CocoImage, list[_Result]]] = {
        (image.id, image.name): (image, []) for image in instances.images.values() if include_empty
    }
    for row in rows:
        image = images[row.image_id, row.file_name]
        groups.setdefault((image.id, image.name), (image, []))[1].append(row)
    for image, image_rows in groups.values():
        location = f"{path}, image {image.id}"
        register_image(locations, image.name, location)
        boxes = np.array([row.bbox for row in image_rows]).reshape(-1, 4)
        if (boxes[:, 2:] < 0).any():
            raise InputError(f"{location}: a bbox has a negative width or height.")
        if any(len(row.keypoints or ()) % 3 for row in image_rows):
            raise InputError(f"{location}: keypoints must be x, y and confidence for each joint.")
        boxes[:, 2:] += boxes[:, :2]
        names = [classes[row.category_id] for row in image_rows]
        keypoints = [row.keypoints and np.reshape(row.keypoints, (-1, 3)) for row in image_rows]
        scores = [1.0 if row.score is None else row.score for row in image_rows]
        yield build_detections(location, image.name, image.size, boxes, names, scores, keypoints)


def _resolve_images(path: Path, rows: Sequence[_Result], instances: Instances) -> dict[tuple, CocoImage]:
    """Maps each (`image_id`, `file_name`) of `rows` to its image. `file_name` takes precedence."""
    keys = list(dict.fromkeys((row.image_id, row.file_name) for row in rows))
    listed_images = list(instances.images.values())
    image_by_id = {str(image.id): image for image in listed_images}
    images = {}
    for image_id, file_name in keys:
        image = image_by_id.get(str(image_id))
        if image and (not file_name or ImageIndex([image.name]).find_nearest(file_name)[1]):
            images[image_id, file_name] = image
    unresolved = [key for key in keys if key not in images]
    names = [file_name or str(image_id) for image_id, file_name in unresolved]
    indices = match_images(names, [image.name for image in listed_images]).tolist()
    is_joined_by_id = any(not file_name for _, file_name in images)
    for (image_id, file_name), name, index in zip(unresolved, names, indices, strict=True):
        if index >= 0 and not file_name and is_joined_by_id:
            raise InputError(
                f"{path}: image_id {image_id} is not an id of the instances file but matches the file name "
                f"{listed_images[index].name}, while other image_id values match ids. Add file_name to each result."
            )
        images[image_id, file_name] = listed_images[index] if index >= 0 else CocoImage(image_id, name)
    return images


def _get_classes(path: Path, rows: Sequence[_Result], instances: Instances) -> Mapping[int, str]:
    """Returns class names by `category_id`: from the rows' `category_name`, else the instances file, else COCO."""
    inline_classes: dict[int, str] = {}
    names = dict.fromkeys((row.category_id, row.category_name) for row in rows)
    _add_entries(inline_classes, [(key, canonicalize_name(name)) for key, name in names if name], "category", path)
    category_ids = {row.category_id for row in rows}
    if category_ids <= inline_classes.keys():
        return inline_classes
    classes = instances.classes or COCO_CLASSES
    if unknown := sorted(category_ids - classes.keys()):
        cause = "The instances file does not list it" if instances.classes else "COCO's ids are 1 to 90, with gaps"
        raise InputError(f"{path}: unknown category_id {format_truncated_list(unknown)}. {cause}. {_CATEGORIES_HINT}")
    if not instances.classes and not _has_coco_numbering(rows, category_ids):
        raise InputError(
            f"{path}: category_id {format_truncated_list(sorted(category_ids), 6)} could be a custom detector's "
            f"classes as well as COCO's, and no category list names them. {_CATEGORIES_HINT}"
        )
    return classes


def _has_coco_numbering(rows: Sequence[_Result], category_ids: set[int]) -> bool:
    """Returns whether valid COCO ids are distinguishable from a custom detector's, which are consecutive from 1."""
    max_id = max(category_ids)
    is_dense = 2 * len(category_ids) > max_id
    if max_id > len(COCO_CLASSES) or (max_id >= _FIRST_UNUSED_CATEGORY_ID and not is_dense):
        return True
    if is_dense and len(category_ids) >= _MIN_CUSTOM_CLASS_COUNT:
        return False
    # A few low ids fit both numberings, so the images must be from a benchmark with COCO's classes.
    names = {row.file_name or str(row.image_id) for row in rows}
    if all(map(_BENCHMARK_IMAGE_NAME.search, names)):
        return True
    has_numeric_names = all(name.isdecimal() for name in names)
    if max_id == 1:
        return has_numeric_names or any(row.keypoints for row in rows)
    return has_numeric_names and _MIN_IMAGE_ID_SPACING * len(names) < max(map(int, names)) <= _MAX_COCO_IMAGE_ID
