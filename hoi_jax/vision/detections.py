"""Selects among a picture's detections, without PyTorch."""

import numpy as np

from hoi_jax.boxes import box_iou, cluster_by_overlap
from hoi_jax.records import ImageDetections

_DUPLICATE_IOU = 0.7  # Two boxes of one group with at least this IoU are duplicates.


def find_distinct_boxes(boxes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Applies non-maximum suppression within each group.

    Args:
        boxes: An array of shape (boxes, 4), in descending order of score.
        groups: The group of each box, such as its class name.

    Returns:
        The ascending indices of the remaining boxes.
    """
    return np.unique(cluster_by_overlap(box_iou(boxes[:, None], boxes) * (groups[:, None] == groups), _DUPLICATE_IOU))


def select_detections(detections: ImageDetections, rows: np.ndarray) -> ImageDetections:
    """Selects some boxes of a picture.

    Args:
        detections: Detections without keypoints or features.
        rows: The indices of the boxes.

    Returns:
        The selected detections, in the order of `rows`.
    """
    return detections._replace(**{field: getattr(detections, field)[rows] for field in ("box", "class_name", "score")})
