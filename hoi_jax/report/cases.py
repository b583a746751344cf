"""Selection of an image model's best, worst and missed predictions."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.boxes import box_iou
from hoi_jax.metrics.error_analysis import OUTCOMES, TRUE_POSITIVE, MatchResults
from hoi_jax.metrics.matching import MIN_MATCH_IOU
from hoi_jax.metrics.triplets import format_class_name
from hoi_jax.records import Interactions

MISSED = "missed"


class Triplet(NamedTuple):
    """One predicted or true interaction."""

    name: str  # of the class: verb and object
    human: Float[np.ndarray, "4"]
    object: Float[np.ndarray, "4"]  # NaN for a verb without an object
    object_class: str
    score: float | None  # None for a true triplet


class Case(NamedTuple):
    """One prediction and the true triplet that determined its outcome. Either may be None."""

    verdict: str  # one of OUTCOMES, or MISSED
    image: str
    size: Float[np.ndarray, "2"]  # the image's width and height
    predicted: Triplet | None
    true: Triplet | None
    true_names: tuple[str, ...]  # every class of the true pair
    others: Float[np.ndarray, "boxes 4"]  # all true boxes of the image


def best_cases(verdicts: MatchResults, count: int = 4, images: Collection[str] | None = None) -> list[Case]:
    """Selects the true positives with the highest scores.

    Args:
        verdicts: The result of `judge_interactions`.
        count: The maximum number of cases.
        images: The images to select from; by default all.

    Returns:
        At most one case for each class and each image.
    """
    mask = verdicts.outcome == TRUE_POSITIVE
    if images is not None:
        mask &= np.array([image in images for image in verdicts.truth.images])[verdicts.image]
    return _select_distinct_cases(verdicts, _sort_by_score(verdicts, mask), count)


def worst_cases(verdicts: MatchResults, kind: str, count: int = 2) -> list[Case]:
    """Selects the false positives of one kind with the highest scores.

    Args:
        verdicts: The result of `judge_interactions`.
        kind: "wrong person", "wrong object", "wrong verb" or "duplicate".
        count: The maximum number of cases.

    Returns:
        At most one case for each class and each image.
    """
    return _select_distinct_cases(verdicts, _sort_by_score(verdicts, verdicts.outcome == OUTCOMES.index(kind)), count)


def overlooked_cases(verdicts: MatchResults, count: int = 4) -> list[Case]:
    """Selects true triplets that the model missed or nearly missed.

    Args:
        verdicts: The result of `judge_interactions`.
        count: The maximum number of cases.

    Returns:
        False negatives, then the true positives with the lowest scores: half of each, if there are enough.
    """
    is_true_positive = verdicts.outcome == TRUE_POSITIVE
    missed_rows = np.setdiff1d(np.flatnonzero(verdicts.true_label >= 0), verdicts.true_row[is_true_positive])
    missed_rows = missed_rows[_find_first_occurrences(verdicts.true_label[missed_rows])]
    ascending = _sort_by_score(verdicts, is_true_positive)[::-1]
    low_scoring = _select_distinct_cases(verdicts, ascending, count - min(len(missed_rows), count // 2))
    missed_rows = missed_rows[_find_first_occurrences(verdicts.truth.image[missed_rows])][: count - len(low_scoring)]
    missed = [_build_case(verdicts, MISSED, int(verdicts.truth.image[row]), None, row) for row in missed_rows.tolist()]
    return missed + low_scoring


def _sort_by_score(matches: MatchResults, mask: Bool[np.ndarray, " matches"]) -> Int[np.ndarray, " selected"]:
    assert matches.predictions.score is not None
    indices = np.flatnonzero(mask)
    return indices[np.argsort(-matches.predictions.score[matches.row[indices]], kind="stable")]


def _select_distinct_cases(matches: MatchResults, indices: Int[np.ndarray, " selected"], count: int) -> list[Case]:
    """Takes the first index of each class and each image, because further ones would look almost the same."""
    indices = indices[_find_first_occurrences(matches.label[indices])]
    indices = indices[_find_first_occurrences(matches.image[indices])][:count]
    columns = (column[indices].tolist() for column in (matches.outcome, matches.image, matches.row, matches.true_row))
    return [_build_case(matches, OUTCOMES[outcome], *rows) for outcome, *rows in zip(*columns, strict=True)]


def _find_first_occurrences(values: Int[np.ndarray, " values"]) -> Int[np.ndarray, " unique"]:
    return np.sort(np.unique(values, return_index=True)[1])


def _build_case(matches: MatchResults, outcome: str, image_index: int, row: int | None, true_row: int) -> Case:
    truth = matches.truth
    image_rows = np.flatnonzero(truth.image == image_index)
    true = _get_triplet(truth, true_row) if true_row >= 0 else None
    image_triplets = (_get_triplet(truth, index) for index in image_rows.tolist())
    names = [true.name, *(other.name for other in image_triplets if _is_same_pair(true, other))] if true else []
    idle_boxes = truth.idle_box[truth.idle_image == image_index]
    boxes = np.vstack([truth.human[image_rows], truth.object[image_rows], idle_boxes])
    return Case(
        verdict=outcome,
        image=truth.images[image_index],
        size=truth.sizes[image_index],
        predicted=None if row is None else _get_triplet(matches.predictions, row),
        true=true,
        true_names=tuple(dict.fromkeys(names)),
        others=np.unique(boxes[~np.isnan(boxes[:, 0])], axis=0),
    )


def _get_triplet(triplets: Interactions, row: int) -> Triplet:
    name = format_class_name((triplets.verb[row], triplets.object_class[row]))
    score = None if triplets.score is None else float(triplets.score[row])
    return Triplet(name, triplets.human[row], triplets.object[row], triplets.object_class[row], score)


def _is_same_pair(first: Triplet, second: Triplet) -> bool:
    is_same_box = not first.object_class or box_iou(first.object, second.object) >= MIN_MATCH_IOU
    is_same_object = first.object_class == second.object_class and is_same_box
    return bool(is_same_object and box_iou(first.human, second.human) >= MIN_MATCH_IOU)
