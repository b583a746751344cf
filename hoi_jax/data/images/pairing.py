"""Selects the detections of an image and pairs them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hoi_jax.boxes import box_area
from hoi_jax.records import NO_OBJECT, PERSON, ImageDetections, factorize_strings


class CandidatePairs(NamedTuple):
    """Each person paired with every other box, and with itself for the verbs without an object."""

    detections: ImageDetections
    detection_index: Int[np.ndarray, " boxes"]  # index into `detections`
    person_box: Int[np.ndarray, " people"]  # index into `detection_index`
    person: Int[np.ndarray, " pairs"]  # index into `person_box`
    object_box: Int[np.ndarray, " pairs"]  # index into `detection_index`
    object_class: Int[np.ndarray, " pairs"]
    base_features: Float[np.ndarray, "pairs features"] | None = None  # the outputs of a frozen base model


def select_boxes(
    detections: ImageDetections, min_score: float, max_per_class: int, keep_ties: bool = False
) -> Int[np.ndarray, " boxes"]:
    """Selects the highest-scoring boxes of each class, among those with a positive area.

    Args:
        detections: The boxes of one image.
        min_score: The exclusive lower bound of the score.
        max_per_class: The maximum number of boxes per class.
        keep_ties: Whether to exceed `max_per_class` for boxes that are tied for the highest score of their class.

    Returns:
        Indices into `detections`, ascending.
    """
    indices = np.flatnonzero((detections.score > min_score) & (box_area(detections.box) > 0))
    if len(indices) <= max_per_class:
        return indices
    class_index, score = factorize_strings(detections.class_name[indices])[1], detections.score[indices]
    order = np.lexsort((-score, class_index))
    class_start = np.searchsorted(class_index[order], class_index[order])
    is_selected = np.arange(len(order)) - class_start < max_per_class
    if keep_ties:
        is_selected |= score[order] == score[order[class_start]]
    return np.sort(indices[order[is_selected]])


def build_candidate_pairs(
    detections: ImageDetections, detection_index: Int[np.ndarray, " boxes"], object_indices: Mapping[str, int]
) -> CandidatePairs:
    """Pairs each selected person with each selected box.

    Args:
        detections: The boxes of one image.
        detection_index: The selected boxes.
        object_indices: The index of each object class that has a verb. Other classes are not paired as objects.

    Returns:
        The pairs, ordered by person and then by object.
    """
    names = detections.class_name[detection_index]
    person_box = np.flatnonzero(names == PERSON)
    pair_class = np.tile(np.array([object_indices.get(name, -1) for name in names], np.int32), (len(person_box), 1))
    pair_class[np.arange(len(person_box)), person_box] = object_indices.get(NO_OBJECT, -1)
    person, object_box = (index.astype(np.int32) for index in np.nonzero(pair_class >= 0))
    return CandidatePairs(detections, detection_index, person_box, person, object_box, pair_class[pair_class >= 0])
