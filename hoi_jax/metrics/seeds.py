"""Means, standard deviations and confidence intervals over the seeds of a run, and over the gains between two runs."""

from collections.abc import Mapping, Sequence
from math import sqrt
from statistics import fmean, pstdev, variance
from typing import Any, Literal

from scipy.special import stdtrit

from hoi_jax.metrics.bootstrap import CONFIDENCE
from hoi_jax.metrics.folds import aggregate_scores, summarise_folds

type IntervalMethod = Literal["paired", "welch"] | None

_SUMMARY_KEYS = ("std", "folds")


def summarize_seeds(results: Mapping[int, dict[str, Any]]) -> dict[str, Any]:
    """Averages each score over the seeds.

    Args:
        results: Each seed's nested scores, which may summarize folds.

    Returns:
        The means under the same keys, and `seeds` with `results`. `seed_std` has the population standard deviations
        and `seed_interval` the confidence intervals of the means, in the structure of the scores.
    """
    means = aggregate_scores(list(results.values()), fmean, keep_text=True)
    if "folds" in means:
        means["std"] = summarise_folds(means["folds"])["std"]
    scores = [{key: value for key, value in result.items() if key not in _SUMMARY_KEYS} for result in results.values()]
    return means | {
        "seed_std": aggregate_scores(scores, _compute_deviation),
        "seed_interval": aggregate_scores(scores, compute_mean_interval),
        "seeds": {str(seed): result for seed, result in results.items()},
    }


def compute_mean_interval(values: Sequence[float]) -> list[float] | None:
    """Computes Student's t interval of a mean, at the level `CONFIDENCE`.

    Args:
        values: Independent samples.

    Returns:
        The lower and upper bound, or None for fewer than two samples.
    """
    count = len(values)
    return _compute_t_interval(fmean(values), variance(values) / count, count - 1) if count > 1 else None


def select_interval_method(run_seeds: Sequence[int], baseline_seeds: Sequence[int]) -> IntervalMethod:
    """Selects the confidence interval of a gain.

    Args:
        run_seeds: The seeds of the run.
        baseline_seeds: The seeds of the baseline.

    Returns:
        "paired" if both have the same seeds, and otherwise "welch". None if a list has only one seed or repeats a seed,
        because the variance is then unknown.
    """
    if any(len(set(seeds)) < max(len(seeds), 2) for seeds in (run_seeds, baseline_seeds)):
        return None
    return "paired" if set(run_seeds) == set(baseline_seeds) else "welch"


def compute_gain(run: Sequence[float], baseline: Sequence[float], method: IntervalMethod) -> dict[str, Any]:
    """Compares one score of two models.

    Args:
        run: The model's score for each seed.
        baseline: The baseline's score for each seed. If paired, in the same order of seeds.
        method: The result of `select_interval_method`.

    Returns:
        The means `run` and `baseline`, `run_std`, `baseline_std`, `gain`, `relative_gain` in percent, and
        `gain_interval`. An undefined value is None.
    """
    run_mean, baseline_mean = fmean(run), fmean(baseline)
    gain, interval = run_mean - baseline_mean, None
    if method == "paired":
        interval = compute_mean_interval([score - reference for score, reference in zip(run, baseline, strict=True)])
    elif method == "welch":
        terms = [(variance(scores) / len(scores), len(scores) - 1) for scores in (run, baseline)]
        gain_variance = sum(term for term, _ in terms)
        denominator = sum(term**2 / degrees for term, degrees in terms)  # of the Welch-Satterthwaite equation
        interval = _compute_t_interval(gain, gain_variance, gain_variance**2 / denominator if denominator else 1)
    return {
        "run": run_mean,
        "run_std": _compute_deviation(run),
        "baseline": baseline_mean,
        "baseline_std": _compute_deviation(baseline),
        "gain": gain,
        "relative_gain": 100 * gain / baseline_mean if baseline_mean else None,
        "gain_interval": interval,
    }


def _compute_deviation(values: Sequence[float]) -> float | None:
    return pstdev(values) if len(values) > 1 else None


def _compute_t_interval(estimate: float, estimate_variance: float, degrees_of_freedom: float) -> list[float]:
    half_width = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)) * sqrt(estimate_variance)
    return [estimate - half_width, estimate + half_width]
