"""Aggregates the results of cross-validation folds."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any

from hoi_jax.errors import InputError


def summarise_folds(results: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Averages each score over the folds in which it is defined.

    Args:
        results: Each fold's nested scores, by fold name.

    Returns:
        The means under the same keys, `std` with the population standard deviations in the same structure, and
        `folds` with `results`.

    Raises:
        InputError: `results` is empty, or a non-numeric value, such as the protocol, differs between folds.
    """
    if not results:
        raise InputError("`results` has no fold to summarize.")
    folds = list(results.values())
    means = aggregate_scores(folds, fmean, keep_text=True)
    return means | {"std": aggregate_scores(folds, pstdev), "folds": dict(results)}


def aggregate_scores(
    results: Sequence[Mapping[str, Any]], statistic: Callable[[list[float]], Any], keep_text: bool = False
) -> dict[str, Any]:
    """Reduces each score over the results in which it is defined.

    Args:
        results: The nested scores of each fold or seed.
        statistic: The reduction.
        keep_text: Whether to include the non-numeric values, which must be equal in all results.

    Returns:
        The reduced values, in the structure of the scores. An `interval` applies to one model, and is omitted.
    """
    result: dict[str, Any] = {}
    for key in dict.fromkeys(key for scores in results for key in scores if key != "interval"):
        values = [scores[key] for scores in results if scores.get(key) is not None]
        if not values:
            result[key] = None
        elif isinstance(values[0], Mapping):
            result[key] = aggregate_scores(values, statistic, keep_text)
        elif isinstance(values[0], int | float):
            result[key] = statistic(list(map(float, values)))
        elif any(value != values[0] for value in values):
            raise InputError(f"The folds differ in {key}: {', '.join(sorted(set(map(str, values))))}.")
        elif keep_text:
            result[key] = values[0]
    return result
