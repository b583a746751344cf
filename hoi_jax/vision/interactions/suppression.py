"""Selects the boxes that `detect` pairs."""

import numpy as np
from jaxtyping import Int

from hoi_jax.boxes import box_iou, cluster_by_overlap
from hoi_jax.data.images.instances import SAME_INSTANCE_IOU
from hoi_jax.records import PERSON, ImageDetections
from hoi_jax.vision.detections import select_detections

MAX_PEOPLE, MAX_OBJECTS = 20, 30
_CROSS_CLASS_IOU = 0.7  # Two objects with this IoU are one instance with two class names, such as backpack and handbag.


def select_distinct_boxes(detections: ImageDetections) -> ImageDetections:
    """Applies non-maximum suppression within each class, and across the object classes.

    Args:
        detections: Boxes without keypoints or features, in any order.

    Returns:
        At most `MAX_PEOPLE` people and then at most `MAX_OBJECTS` objects, each in descending order of score.
    """
    return select_detections(detections, find_distinct_rows(detections))


def find_distinct_rows(detections: ImageDetections) -> Int[np.ndarray, " selected"]:
    """Finds the boxes of `select_distinct_boxes`.

    Args:
        detections: Boxes in any order.

    Returns:
        Their indices in `detections`.
    """
    order = np.argsort(-detections.score, kind="stable")
    boxes, names = detections.box[order], detections.class_name[order]
    iou, is_object = box_iou(boxes[:, None], boxes), names != PERSON
    is_cross_class_duplicate = (iou >= _CROSS_CLASS_IOU) & is_object & is_object[:, None]
    is_duplicate = np.where(names[:, None] == names, iou >= SAME_INSTANCE_IOU, is_cross_class_duplicate)
    distinct = np.unique(cluster_by_overlap(is_duplicate.astype(float), 0.5))
    return order[np.r_[distinct[~is_object[distinct]][:MAX_PEOPLE], distinct[is_object[distinct]][:MAX_OBJECTS]]]
