"""Matches predicted to true (human, object) pairs. All image protocols use this matcher, with different rules.

The overlap of two pairs is the minimum of their human IoU and their object IoU.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.boxes import Boxes, box_iou
from hoi_jax.metrics.blocks import PredictedBoxes, TrueBoxes, iterate_blocks
from hoi_jax.names import match_images
from hoi_jax.records import Interactions, TripletClass

MIN_MATCH_IOU = 0.5
_MAX_SMALL_GROUP_SIZE = 64  # true rows; a larger group is compared in blocks of nearby boxes
_FIRST_FREE_CHUNK_SIZE = 2048  # predictions

# One integer for each predicted row, one for each true row, and an index array of unrelated length.
RowIndices = Int[np.ndarray, " rows"]
TruthIndices = Int[np.ndarray, " truths"]
Indices = Int[np.ndarray, " _"]


class MatchRules(NamedTuple):
    """The options in which evaluators differ. The defaults are those of the official HICO-DET evaluator."""

    strict: bool = False  # an overlap of exactly MIN_MATCH_IOU is not a match
    first_free: bool = False  # match the first unassigned true pair above the threshold, not only the best pair
    ignore_slivers: bool = False  # an intersection of at most one pixel in width or height has an IoU of 0
    any_object_if_none: bool = False  # a true pair without an object matches any predicted object


class GroupedPairs(NamedTuple):
    """(human, object) box pairs. A prediction can match only a true pair of the same group."""

    group: RowIndices  # for example, an id of the image and class
    human: Float[np.ndarray, "rows 4"]
    object: Float[np.ndarray, "rows 4"]  # NaN for no object


class Ranking(NamedTuple):
    """All true rows, and the predictions that a protocol counts, sorted by class and then by descending score.

    A pair's group is its image or, in V-COCO, its person.
    """

    classes: Sequence[TripletClass]
    true_label: TruthIndices  # index into `classes`
    true_pairs: GroupedPairs
    row: Int[np.ndarray, " ranked"]  # index into the predictions
    image: Int[np.ndarray, " ranked"]  # index into the ground truth's images
    label: Int[np.ndarray, " ranked"]  # index into `classes`
    pairs: GroupedPairs
    rules: MatchRules

    def split_groups(self, class_key: Int[np.ndarray, " classes"] | None = None) -> tuple[GroupedPairs, GroupedPairs]:
        """Subdivides the groups, so that pairs match only if their classes have the same key.

        Args:
            class_key: Each class's key, in `range(len(classes))`. By default, every class has a different key.

        Returns:
            The true pairs and the predicted pairs.
        """
        key = np.arange(len(self.classes)) if class_key is None else class_key
        return (
            self.true_pairs._replace(group=self.true_pairs.group * len(key) + key[self.true_label]),
            self.pairs._replace(group=self.pairs.group * len(key) + key[self.label]),
        )


def align_prediction_rows(truth: Interactions, predictions: Interactions) -> tuple[Indices, RowIndices]:
    """Joins predictions to the ground truth by image name.

    Args:
        truth: The ground truth.
        predictions: The predicted triplets.

    Returns:
        The predicted rows whose image is in `truth`, and each row's index into `truth.images`, or -1. The rows are in
        the order of `truth.images`, so that score ties do not depend on the image order of `predictions`.
    """
    image = match_images(predictions.images, truth.images)[predictions.image]
    rows = np.argsort(image, kind="stable")
    return rows[image[rows] >= 0], image


def assign_matches(truth: GroupedPairs, predictions: GroupedPairs, rules: MatchRules) -> RowIndices:
    """Matches predictions greedily, assigning each true pair at most once.

    Args:
        truth: The true pairs.
        predictions: The predicted pairs, by descending score within each group.
        rules: The evaluator's options.

    Returns:
        The index of each prediction's true pair, or -1 for a false positive.
    """
    assignment = np.full(len(predictions.group), -1)

    def assign_first_candidates(rows: Indices, true_rows: Indices) -> None:
        distinct_true_rows, first_indices = np.unique(true_rows, return_index=True)
        assignment[rows[first_indices]] = distinct_true_rows

    if rules.first_free:
        # Assigning each true pair in turn to its best unassigned prediction gives the same matching as the reverse.
        for rows, true_rows, _ in _iterate_overlapping_candidates(truth, predictions, rules):
            is_unassigned = assignment[rows] < 0
            assign_first_candidates(rows[is_unassigned], true_rows[is_unassigned])
        for rows, true_rows in _iterate_large_groups(truth.group, predictions.group):
            choice = _assign_first_free(_stack_boxes(truth, true_rows), _stack_boxes(predictions, rows), rules)
            assignment[rows] = np.where(choice >= 0, true_rows[choice], -1)
    else:
        choice = find_best_matches(truth, predictions, rules)
        assign_first_candidates(np.flatnonzero(choice >= 0), choice[choice >= 0])
    return assignment


def find_best_matches(truth: GroupedPairs, predictions: GroupedPairs, rules: MatchRules) -> RowIndices:
    """Finds each prediction's best true pair, which other predictions may share.

    Args:
        truth: The true pairs.
        predictions: The predicted pairs.
        rules: The evaluator's options.

    Returns:
        The index of the true pair with the highest overlap, or -1 if that overlap is below the threshold.
    """
    choice, max_overlap = np.full(len(predictions.group), -1), np.zeros(len(predictions.group))
    for rows, true_rows, overlap in _iterate_overlapping_candidates(truth, predictions, rules):
        _update_argmax(choice, max_overlap, rows, true_rows, overlap)
    for rows, true_rows in _iterate_large_groups(truth.group, predictions.group):
        index = _search_blocks(_stack_boxes(truth, true_rows), _stack_boxes(predictions, rows), rules, MIN_MATCH_IOU)
        choice[rows] = np.where(index >= 0, true_rows[index], -1)
    return choice


def find_nearest_boxes(
    true_image: TruthIndices,
    true_box: Float[np.ndarray, "truths 4"],
    image: RowIndices,
    box: Float[np.ndarray, "rows 4"],
) -> RowIndices:
    """Finds the true box in the same image with the highest IoU, even if that is 0.

    Args:
        true_image: The image index of each true box.
        true_box: The boxes to search.
        image: The image index of each query box.
        box: The query boxes.

    Returns:
        For each query box, an index into `true_box`: the lowest on ties, or -1 if the image has no true box.
    """
    choice, max_overlap = np.full(len(image), -1), np.full(len(image), -1.0)
    for rows, true_rows in _iterate_candidates(true_image, image):
        _update_argmax(choice, max_overlap, rows, true_rows, box_iou(true_box[true_rows], box[rows]))
    for rows, true_rows in _iterate_large_groups(true_image, image):
        choice[rows] = true_rows[_search_blocks(true_box[true_rows, None], box[rows, None], MatchRules(), 0).clip(0)]
    return choice


def _update_argmax(
    choice: RowIndices, max_overlap: np.ndarray, rows: Indices, true_rows: Indices, overlap: np.ndarray
) -> None:
    """Updates `choice` and `max_overlap` in place, for the `rows` whose `overlap` is a new maximum."""
    is_better = overlap > max_overlap[rows]
    choice[rows[is_better]], max_overlap[rows[is_better]] = true_rows[is_better], overlap[is_better]


def _iterate_candidates(true_group: TruthIndices, group: RowIndices) -> Iterator[tuple[Indices, Indices]]:
    """Pairs rows with the first true row of their group, then with the second, and so on.

    This keeps memory linear in the row count. Groups above `_MAX_SMALL_GROUP_SIZE` are omitted.
    """
    order = np.argsort(true_group, kind="stable")
    position, stop = (np.searchsorted(true_group[order], group, side) for side in ("left", "right"))
    rows = np.flatnonzero((position < stop) & (stop - position <= _MAX_SMALL_GROUP_SIZE))
    while len(rows):
        yield rows, order[position[rows]]
        position[rows] += 1
        rows = rows[position[rows] < stop[rows]]


def _iterate_overlapping_candidates(
    truth: GroupedPairs, predictions: GroupedPairs, rules: MatchRules
) -> Iterator[tuple[Indices, Indices, Float[np.ndarray, " _"]]]:
    """Filters `_iterate_candidates` by the overlap threshold, and also yields the overlaps."""
    for rows, true_rows in _iterate_candidates(truth.group, predictions.group):
        true_boxes = truth.human[true_rows], truth.object[true_rows]
        overlap = _compute_overlap(true_boxes, (predictions.human[rows], predictions.object[rows]), rules)
        is_match = _is_match(overlap, rules)
        yield rows[is_match], true_rows[is_match], overlap[is_match]


def _iterate_large_groups(true_group: TruthIndices, group: RowIndices) -> Iterator[tuple[Indices, Indices]]:
    """Yields the ascending rows and true rows of each group that `_iterate_candidates` omits."""
    groups, counts = np.unique(true_group, return_counts=True)
    large_groups = groups[counts > _MAX_SMALL_GROUP_SIZE]

    def split_rows(row_group: Indices) -> list[Indices]:
        rows = np.flatnonzero(np.isin(row_group, large_groups))
        rows = rows[np.argsort(row_group[rows], kind="stable")]
        return np.split(rows, np.searchsorted(row_group[rows], large_groups[1:]))

    if len(large_groups):
        yield from zip(split_rows(group), split_rows(true_group), strict=True)


def _search_blocks(true_boxes: TrueBoxes, boxes: PredictedBoxes, rules: MatchRules, min_overlap: float) -> RowIndices:
    """Returns the first true row with the highest overlap, or -1 if that overlap is 0 or fails `min_overlap`."""
    # Of identical true rows, only the first can be selected.
    distinct_rows = np.sort(np.unique(np.nan_to_num(true_boxes, nan=np.inf), axis=0, return_index=True)[1])
    true_boxes = true_boxes[distinct_rows]
    choice, max_overlap = np.full(len(boxes), -1), np.zeros(len(boxes))
    for rows, true_rows in iterate_blocks(true_boxes, boxes, min_overlap):
        overlap = _compute_overlap_matrix(true_boxes[true_rows], boxes[rows], rules)
        column = overlap.argmax(axis=1)
        _update_argmax(choice, max_overlap, rows, true_rows[column], overlap[np.arange(len(rows)), column])
    return np.where((choice >= 0) & _is_match(max_overlap, rules, min_overlap), distinct_rows[choice], -1)


def _assign_first_free(true_boxes: TrueBoxes, boxes: PredictedBoxes, rules: MatchRules) -> RowIndices:
    """Assigns each row in turn to the first unassigned true row that it matches, or to -1."""
    choice, is_free = np.full(len(boxes), -1), np.ones(len(true_boxes), bool)
    for start in range(0, len(boxes), _FIRST_FREE_CHUNK_SIZE):
        chunk, free_rows = boxes[start : start + _FIRST_FREE_CHUNK_SIZE], np.flatnonzero(is_free)
        is_match = np.zeros((len(chunk), len(true_boxes)), bool)
        for rows, columns in iterate_blocks(true_boxes[free_rows], chunk, MIN_MATCH_IOU):
            overlap = _compute_overlap_matrix(true_boxes[free_rows[columns]], chunk[rows], rules)
            is_match[np.ix_(rows, free_rows[columns])] = _is_match(overlap, rules)
        for row in np.flatnonzero(is_match.any(axis=1)):
            is_available = is_match[row] & is_free
            if is_available[true_row := is_available.argmax()]:
                choice[start + row], is_free[true_row] = true_row, False
    return choice


def _is_match(
    overlap: Float[np.ndarray, "*batch"], rules: MatchRules, min_overlap: float = MIN_MATCH_IOU
) -> Bool[np.ndarray, "*batch"]:
    return overlap > min_overlap if rules.strict else overlap >= min_overlap


def _stack_boxes(pairs: GroupedPairs, rows: RowIndices) -> Float[np.ndarray, "rows 2 4"]:
    return np.stack([pairs.human[rows], pairs.object[rows]], axis=1)


def _compute_overlap_matrix(
    true_boxes: TrueBoxes, boxes: PredictedBoxes, rules: MatchRules
) -> Float[np.ndarray, "rows truths"]:
    # Fortran order makes each coordinate contiguous, so that NumPy uses SIMD.
    true_boxes_by_role = list(np.asfortranarray(true_boxes).swapaxes(0, 1))
    return _compute_overlap(true_boxes_by_role, list(boxes.swapaxes(0, 1)[:, :, None]), rules)


def _compute_overlap(
    true_boxes: Sequence[Boxes], boxes: Sequence[Boxes], rules: MatchRules
) -> Float[np.ndarray, "..."]:
    """Returns the minimum IoU over the roles (human, object), broadcast. Two absent objects have an IoU of 1."""
    overlaps = []
    for true_box, box in zip(true_boxes, boxes, strict=True):
        overlap = box_iou(true_box, box)
        for axis in (0, 1) if rules.ignore_slivers else ():
            intersection_end = np.minimum(true_box[..., axis + 2], box[..., axis + 2])
            overlap[intersection_end - np.maximum(true_box[..., axis], box[..., axis]) <= 1] = 0
        if (is_absent := np.isnan(true_box[..., 0])).any():
            overlap = np.where(is_absent & (np.isnan(box[..., 0]) | rules.any_object_if_none), 1, overlap)
        overlaps.append(overlap)
    return reduce(np.minimum, overlaps)
