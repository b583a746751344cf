"""Reads HICO-DET's original annotations: the boxes in `anno_bbox.mat` and the image-level labels in `anno.mat`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.parsing import INCLUSIVE_FROM_1, Box, Size, Source, resolve_ids, translate_layout_errors
from hoi_jax.io.mat import list_mat_variables, load_mat
from hoi_jax.names import canonicalize_name
from hoi_jax.records import ImageLabels, Interactions
from hoi_jax.vocabularies import load_vocabulary

CLASS_BY_ID = dict(enumerate(load_vocabulary("hico-det").classes, start=1))


class ClassBoxes(NamedTuple):
    """The annotations of one class in one image."""

    class_id: int  # 1 to 600
    humans: list[Box]
    objects: list[Box]
    connections: list[tuple[int, int]]  # The human index and the object index of each pair.


def add_class_boxes(
    builder: InteractionsBuilder, location: str, image: str, size: Size, groups: Iterable[ClassBoxes], first_index: int
) -> None:
    """Adds one image's connected boxes as triplets.

    Args:
        builder: The builder to add to.
        location: The file and record, for error messages.
        image: The image name.
        size: The image's width and height.
        groups: The annotations of each class.
        first_index: The index of the first box in `connections`: 0 or 1.
    """
    humans, objects, classes = [], [], []
    for class_id, human_boxes, object_boxes, pairs in groups:
        human_by_index, object_by_index = (dict(enumerate(boxes, first_index)) for boxes in (human_boxes, object_boxes))
        humans += resolve_ids(human_by_index, [index for index, _ in pairs], "human box", location)
        objects += resolve_ids(object_by_index, [index for _, index in pairs], "object box", location)
        classes += resolve_ids(CLASS_BY_ID, [class_id], "class", location) * len(pairs)
    names, verbs = [name for _, name in classes], [verb for verb, _ in classes]
    builder.add_image(location, image, size, humans, objects, names, verbs)


def read_boxes(source: Source) -> Interactions:
    """Reads `anno_bbox.mat`.

    Args:
        source: The files, and the split to read from them.

    Returns:
        The visible ground-truth triplets.
    """
    builder = InteractionsBuilder(INCLUSIVE_FROM_1)
    for path in source.files:
        (rows,) = load_mat(path, f"bbox_{_select_split(path, 'bbox_', source.split)}")
        for number, row in enumerate(_list_structs(rows), start=1):
            location = f"{path}, record {number}"
            with translate_layout_errors("anno_bbox.mat", location):
                groups = [_parse_class_boxes(hoi) for hoi in _list_structs(row["hoi"]) if not hoi["invis"]]
                size = (float(row["size"]["width"]), float(row["size"]["height"]))
                add_class_boxes(builder, location, str(row["filename"]), size, groups, first_index=1)
    return builder.build()


def read_labels(path: Path, split: str | None) -> ImageLabels:
    """Reads `anno.mat`.

    Args:
        path: The file.
        split: The split to read if the file has both `train` and `test`.

    Returns:
        The classes that occur in each image.
    """
    split = _select_split(path, "anno_", split)
    actions, images, labels = load_mat(path, "list_action", f"list_{split}", f"anno_{split}")
    with translate_layout_errors("anno.mat", path):
        rows = _list_structs(actions)
        classes = tuple((canonicalize_name(row["vname"]), canonicalize_name(row["nname"])) for row in rows)
        names = tuple(str(image).strip() for image in np.atleast_1d(images))
        if np.ndim(labels) == 2 and labels.shape != (len(classes), len(names)):
            raise InputError(f"{path}: anno_{split} is not {len(classes)} classes by {len(names)} images.")
        # The other values are -1 for negative, 0 for ambiguous and NaN for unannotated.
        return ImageLabels(names, classes, np.reshape(labels, (len(classes), len(names))).T == 1)


def list_splits(path: Path, prefix: str) -> list[str]:
    """Lists the splits of an annotation file.

    Args:
        path: The MATLAB file.
        prefix: The part of the variable names before the split: `bbox_` or `anno_`.

    Returns:
        Those of `train` and `test` that the file contains.
    """
    return [name for name in ("train", "test") if prefix + name in list_mat_variables(path)]


def _select_split(path: Path, prefix: str, split: str | None) -> str:
    available = list_splits(path, prefix)
    if not available:
        raise InputError(f"{path} has neither {prefix}train nor {prefix}test.")
    selected = available[0] if len(available) == 1 else "train" if split == "trainval" else split
    if selected is None or selected not in available:
        raise InputError(f"{path} contains the splits train and test{f', not {split}' if split else ''}. Select one.")
    return selected


def _list_structs(value: Any) -> list[Any]:
    """Undoes SciPy's conversion of a one-element struct array to a dict."""
    return [value] if isinstance(value, dict) else list(np.atleast_1d(value))


def _parse_class_boxes(hoi: Any) -> ClassBoxes:
    humans, objects = (
        # The file stores the fields in the order x1, x2, y1, y2.
        [(float(box["x1"]), float(box["y1"]), float(box["x2"]), float(box["y2"])) for box in _list_structs(hoi[key])]
        for key in ("bboxhuman", "bboxobject")
    )
    return ClassBoxes(int(hoi["id"]), humans, objects, np.reshape(hoi["connection"], (-1, 2)).astype(int).tolist())
