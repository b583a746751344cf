"""Reduces the output of `detect` to the few boxes and triplets that are worth correcting."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from hoi_jax.boxes import box_area, box_intersection_area, box_iou
from hoi_jax.records import PERSON, ImageDetections, Interactions, select_rows
from hoi_jax.vision.detections import select_detections
from hoi_jax.vision.interactions.captions import NO_INTERACTION

_MIN_UNPAIRED_SCORE = 0.7  # of a box that is in no selected triplet
_MAX_UNPAIRED_IOU = 0.7  # with a selected box. Above it, the two are hard to distinguish.


def select_prelabels(
    detections: ImageDetections, triplets: Interactions, threshold: float, max_boxes: int
) -> tuple[ImageDetections, Interactions]:
    """Selects the best triplets, and then confident boxes at people, between which the user can add relations.

    Args:
        detections: All boxes of a photo.
        triplets: Its scored triplets, whose boxes are those of `detections` up to rounding.
        threshold: The minimum score of a selected triplet.
        max_boxes: The maximum number of selected boxes.

    Returns:
        The boxes, and triplets with exactly those boxes. The smallest box is first, which Chromium draws on top.
    """
    assert triplets.score is not None
    boxes, has_object = detections.box, ~np.isnan(triplets.object[:, 0])
    humans = _find_boxes(detections, triplets.human, np.full(len(has_object), PERSON))
    objects = np.where(has_object, _find_boxes(detections, triplets.object, triplets.object_class), humans)
    pairs = np.column_stack([humans, objects])
    rows = np.argsort(-triplets.score, kind="stable")
    rows = rows[triplets.verb[rows] != NO_INTERACTION]
    selected: set[int] = set()
    selected_rows = []
    for row in rows[triplets.score[rows] >= threshold].tolist():
        if len(extended := selected.union(pairs[row].tolist())) <= max_boxes:
            selected = extended
            selected_rows.append(row)
    is_confident = detections.score >= _MIN_UNPAIRED_SCORE
    people = boxes[is_confident & (detections.class_name == PERSON)]
    is_candidate = is_confident & (box_intersection_area(boxes[:, None], people) > 0).any(axis=1)
    # The boxes of the next best triplets are the most likely to be needed.
    for index in dict.fromkeys([*pairs[rows].ravel().tolist(), *range(len(boxes))]):
        is_distinct = (box_iou(boxes[index], boxes[list(selected)]) <= _MAX_UNPAIRED_IOU).all()
        if len(selected) < max_boxes and is_candidate[index] and is_distinct:
            selected.add(index)
    indices = np.array(sorted(selected, key=lambda index: box_area(boxes[index])), int)
    triplets = replace(triplets, human=boxes[humans], object=np.where(has_object[:, None], boxes[objects], np.nan))
    return select_detections(detections, indices), select_rows(triplets, np.array(selected_rows, int))


def _find_boxes(
    detections: ImageDetections, boxes: Float[np.ndarray, "rows 4"], class_names: np.ndarray
) -> Int[np.ndarray, " rows"]:
    """Returns the index of the nearest detection of each row's class."""
    distances = np.abs(boxes[:, None] - detections.box).sum(axis=2)
    distances[class_names[:, None] != detections.class_name] = np.inf
    return distances.argmin(axis=1) if len(boxes) else np.zeros(0, int)
