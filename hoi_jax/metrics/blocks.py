"""Splits the comparison of many predicted boxes with many true boxes into small blocks of nearby boxes."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.boxes import box_area, box_intersection_area

_MAX_BLOCK_ROWS = 64
_MAX_BLOCK_CELLS = 1 << 15  # The intermediate arrays of a block fit in the CPU cache.
_ROUNDING_TOLERANCE = 1e-9

# Each row has one box per role, such as human and object.
TrueBoxes = Float[np.ndarray, "truths roles 4"]
PredictedBoxes = Float[np.ndarray, "rows roles 4"]


def iterate_blocks(
    true_boxes: TrueBoxes, boxes: PredictedBoxes, min_iou: float
) -> Iterator[tuple[Int[np.ndarray, " block_rows"], Int[np.ndarray, " block_truths"]]]:
    """Partitions `boxes` with a k-d tree, and pairs each leaf with the true rows that it can overlap.

    Args:
        true_boxes: The boxes of each true row, such as its human and object. A NaN box is never pruned.
        boxes: The boxes of each predicted row.
        min_iou: Only pairs that have a lower IoU, or no intersection, in some role are omitted.

    Yields:
        Indices into `boxes` and into `true_boxes`. A row is paired with each true row at most once, in ascending order.
    """
    stack = [(np.arange(len(boxes)), np.arange(len(true_boxes)))] if len(boxes) else []
    while stack:
        rows, true_rows = stack.pop()
        node_boxes = boxes[rows]
        true_rows = true_rows[_can_overlap(true_boxes[true_rows], node_boxes, min_iou)]
        if len(rows) > _MAX_BLOCK_ROWS and len(rows) * len(true_rows) > _MAX_BLOCK_CELLS:
            coordinates = np.nan_to_num(node_boxes.reshape(len(rows), -1))
            order = np.argsort(coordinates[:, np.ptp(coordinates, axis=0).argmax()])
            stack += [(half, true_rows) for half in np.array_split(rows[order], 2)]
            continue
        column_count = _MAX_BLOCK_CELLS // len(rows) + 1
        for start in range(0, len(true_rows), column_count):
            yield rows, true_rows[start : start + column_count]


def _can_overlap(true_boxes: TrueBoxes, boxes: PredictedBoxes, min_iou: float) -> Bool[np.ndarray, " truths"]:
    """Tests an upper bound on the IoU of each true row with any of `boxes`."""
    hull = np.concatenate([np.fmin.reduce(boxes[..., :2]), np.fmax.reduce(boxes[..., 2:])], axis=-1)
    max_intersection = box_intersection_area(true_boxes, hull)
    min_union = box_area(true_boxes) + np.maximum(np.fmin.reduce(box_area(boxes)) - max_intersection, 0)
    is_below = max_intersection <= (1 - _ROUNDING_TOLERANCE) * min_iou * min_union
    return ~is_below.any(axis=1)
