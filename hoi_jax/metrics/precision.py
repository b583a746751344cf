"""Ranks predictions and computes average precision (AP)."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

# The 11 recall thresholds, with each evaluator's rounding errors. A recall of exactly 0.3 does not reach a threshold
# that is rounded to just above 0.3, which changes the mean AP of the rare classes by more than 0.5 points.
NUMPY_RECALLS = tuple(step * 0.1 for step in range(11))  # rounded up at 0.3, 0.6 and 0.7
MATLAB_RECALLS = tuple(step * 0.1 if step <= 5 else step / 10 for step in range(11))  # rounded up at 0.3


def argsort_within_groups(
    group: Int[np.ndarray, " rows"], score: Float[np.ndarray, " rows"]
) -> Int[np.ndarray, " rows"]:
    """Sorts stably by ascending group and then by descending score.

    Args:
        group: Each row's non-negative group index.
        score: Each row's score.

    Returns:
        The row indices in sorted order.
    """
    # A radix sort followed by many short sorts is several times faster than one `lexsort`.
    order = np.argsort(group.astype(np.min_scalar_type(group.max(initial=0))), kind="stable")
    rows_by_group = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
    return np.concatenate([rows[np.argsort(-score[rows], kind="stable")] for rows in rows_by_group])


def average_precision(is_match: Bool[np.ndarray, " rows"], true_count: int, recalls: Sequence[float] | None) -> float:
    """Computes the interpolated average precision of a ranked list.

    Args:
        is_match: Whether each prediction is a true positive, by descending score.
        true_count: The number of ground truth instances.
        recalls: The recall thresholds at which to average the precision envelope, or None for the area under it.

    Returns:
        The AP in percent.
    """
    true_positives = np.arange(1, np.count_nonzero(is_match) + 1)
    envelope = np.maximum.accumulate((true_positives / (np.flatnonzero(is_match) + 1))[::-1])[::-1]
    if recalls is None:
        return float(100 * envelope.sum() / true_count)
    return float(100 * np.append(envelope, 0)[np.searchsorted(true_positives / true_count, recalls)].mean())


def compute_class_average_precisions(
    label: Int[np.ndarray, " rows"],
    is_match: Bool[np.ndarray, " rows"],
    true_counts: Int[np.ndarray, " classes"],
    recalls: Sequence[float] | None,
) -> list[float | None]:
    """Computes `average_precision` for each class.

    Args:
        label: Each prediction's class index, ascending. The rows of a class are sorted by descending score.
        is_match: Whether each prediction is a true positive.
        true_counts: Each class's number of ground truth instances.
        recalls: See `average_precision`.

    Returns:
        Each class's AP in percent, or None for a class without ground truth.
    """
    matches = np.split(is_match, np.searchsorted(label, np.arange(1, len(true_counts))))
    counts = true_counts.tolist()
    return [average_precision(matches[index], count, recalls) if count else None for index, count in enumerate(counts)]


def average_defined_scores(scores: Iterable[float | None]) -> float | None:
    """Averages scores, ignoring None.

    Args:
        scores: The scores.

    Returns:
        The mean, or None if no score is defined.
    """
    defined_scores = [score for score in scores if score is not None]
    return float(np.mean(defined_scores)) if defined_scores else None
