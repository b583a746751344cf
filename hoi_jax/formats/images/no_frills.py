"""Reads the files of No-Frills HOI detection, which ACP's release also uses. Boxes are 0-based and inclusive."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.assemble import InteractionsBuilder, build_detections
from hoi_jax.formats.images.features import validate_features
from hoi_jax.formats.images.hico_det import CLASS_BY_ID, ClassBoxes, add_class_boxes
from hoi_jax.formats.images.hico_det_results import add_scored_pairs
from hoi_jax.formats.images.parsing import INCLUSIVE_FROM_0, UNKNOWN_SIZE, Box, Source, translate_layout_errors
from hoi_jax.io.hdf5 import open_hdf5, read_hdf5_array
from hoi_jax.io.json import read_json
from hoi_jax.records import PERSON, ImageDetections, Interactions
from hoi_jax.vocabularies import COCO_CLASSES

logger = logging.getLogger(__name__)

_DETECTOR_CLASSES = np.array(["background", *COCO_CLASSES.values()])


class _Hoi(msgspec.Struct, gc=False):
    id: str | int
    human_bboxes: list[Box]
    object_bboxes: list[Box]
    connections: list[tuple[int, int]]
    invis: int


class _Image(msgspec.Struct, gc=False):
    global_id: str
    image_size: tuple[float, float, float]  # height, width, channels
    hois: list[_Hoi]

    @property
    def size(self) -> tuple[float, float]:
        return self.image_size[1], self.image_size[0]


def read_annotations(source: Source) -> Interactions:
    """Reads `anno_list.json`.

    Args:
        source: The files, the split to read, and optionally `split_ids.json`.

    Returns:
        The visible ground-truth triplets.
    """
    builder = InteractionsBuilder(INCLUSIVE_FROM_0)
    for path in source.files:
        records = read_json(path, list[_Image])
        selected_ids = _select_annotation_ids({record.global_id for record in records}, source)
        for record in (record for record in records if record.global_id in selected_ids):
            location = f"{path}, image {record.global_id}"
            with translate_layout_errors("anno_list.json", location):
                hois = [hoi for hoi in record.hois if not hoi.invis]
                groups = [ClassBoxes(int(hoi.id), hoi.human_bboxes, hoi.object_bboxes, hoi.connections) for hoi in hois]
            add_class_boxes(builder, location, f"{record.global_id}.jpg", record.size, groups, first_index=0)
    return builder.build()


def read_results(source: Source) -> Interactions:
    """Reads `pred_hoi_dets_*.hdf5`.

    Args:
        source: The files.

    Returns:
        The scored triplets.
    """
    builder = InteractionsBuilder(INCLUSIVE_FROM_0)
    for path in source.files:
        with open_hdf5(path) as file:
            for image in file:
                location = f"{path}, image {image}"
                with translate_layout_errors("No-Frills' predictions", location):
                    rows, classes = _read_class_rows(file[image], "human_obj_boxes_scores", 9, len(CLASS_BY_ID))
                add_scored_pairs(builder, location, f"{image}.jpg", rows, classes)
    return builder.build()


def read_detections(source: Source) -> Iterator[ImageDetections]:
    """Streams `selected_coco_cls_dets.hdf5`.

    Args:
        source: The file, the split to read, and optional companions with features, poses and image sizes.

    Yields:
        The detections of each image, without background boxes.
    """
    feature_files = source.companions["no-frills-features"]
    for files in (source.files, feature_files):
        if len(files) > 1:
            raise InputError(f"{format_truncated_list(files)} contain the same kind of data. Pass one of them.")
    (path,) = source.files
    annotation_files = source.companions["no-frills"]
    sizes = {row.global_id: row.size for file in annotation_files for row in read_json(file, list[_Image])}
    with open_hdf5(path) as file, ExitStack() as stack:
        pose_files = [stack.enter_context(open_hdf5(poses)) for poses in source.companions["no-frills-poses"]]
        # The training or the test images, if there are both. The labels select validation images from the former.
        split_images = [image for image in file if source.split and _is_test_image(image) == (source.split == "test")]
        for image in split_images or list(file):
            location = f"{path}, image {image}"
            poses = next((poses[image] for poses in pose_files if image in poses), None)
            with translate_layout_errors("No-Frills' detections", location):
                rows, classes = _read_class_rows(file[image], "boxes_scores_rpn_ids", 6, len(_DETECTOR_CLASSES))
                rows, names = rows[classes > 0], _DETECTOR_CLASSES[classes[classes > 0]].tolist()
                if pose_files and poses is None and PERSON in names:
                    hint = "Pass the pose files of all splits, or none."
                    raise InputError(f"{location}: no pose file has this image. {hint}")
                regions = rows[:, 5].astype(int)
                keypoints = [_read_pose(poses, str(region), name) for region, name in zip(regions, names, strict=True)]
                size, boxes = sizes.get(image, UNKNOWN_SIZE), rows[:, :4] + INCLUSIVE_FROM_0
                detections = build_detections(location, f"{image}.jpg", size, boxes, names, rows[:, 4], keypoints)
            load_features = partial(_read_features, feature_files[0], image, regions) if feature_files else None
            yield detections._replace(features=load_features)


def list_splits(path: Path, format: str) -> set[str]:
    """Lists the splits that a file's images belong to.

    Args:
        path: A file of annotations or detections.
        format: `no-frills` or `no-frills-detections`.

    Returns:
        A subset of `trainval` and `test`.
    """
    if format == "no-frills":
        images = [record.global_id for record in read_json(path, list[_Image])]
    else:
        with open_hdf5(path) as file:
            images = list(file)
    return {"test" if _is_test_image(image) else "trainval" for image in images}


def _read_class_rows(group: Any, name: str, width: int, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of the table `name`, and the class of each from the half-open ranges in `start_end_ids`."""
    rows, ranges = read_hdf5_array(group[name]).astype(float), read_hdf5_array(group["start_end_ids"]).astype(int)
    counts = ranges[:, 1] - ranges[:, 0]
    if rows.shape[1:] != (width,) or len(ranges) != class_count or counts.sum() != len(rows):
        raise ValueError(f"{name} must have {width} columns, and start_end_ids must cover it with {class_count} ranges")
    classes = np.argsort(ranges[:, 0], kind="stable")
    return rows, np.repeat(classes, counts[classes])


def _read_pose(poses: Any, region: str, class_name: str) -> np.ndarray | None:
    has_pose = class_name == PERSON and poses is not None and region in poses
    return read_hdf5_array(poses[region]).astype(float) if has_pose else None


def _read_features(path: Path, image: str, regions: np.ndarray) -> np.ndarray:
    location = f"{path}, image {image}"
    with open_hdf5(path) as file, translate_layout_errors("features with a row for each region", location):
        return validate_features(read_hdf5_array(file[image])[regions], len(regions), location)


def _select_annotation_ids(ids: set[str], source: Source) -> set[str]:
    """Selects the images of `source.split`: by `split_ids.json` if present, and otherwise by HICO-DET's image names."""
    if split_files := source.companions["no-frills-splits"]:
        listed_splits = read_json(split_files[0], dict[str, set[str]])
        splits = {name.replace("_", ""): members & ids for name, members in listed_splits.items()}
        if source.split == "train" and splits.get("val"):
            logger.info("%s reserves %d training images for the split val.", split_files[0], len(splits["val"]))
    else:
        test_ids = set(filter(_is_test_image, ids))
        if len(test_ids) in (0, len(ids)):
            return ids
        splits = {"train": ids - test_ids, "trainval": ids - test_ids, "test": test_ids}
    if source.split not in splits:
        hint = "" if split_files else " Also pass split_ids.json for No-Frills' validation split."
        raise InputError(f"{source.files[0]} contains the splits {', '.join(splits)}. Select one.{hint}")
    return splits[source.split]


def _is_test_image(image: str) -> bool:
    return "test2015" in image
