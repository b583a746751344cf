"""Computes a model's gain over a baseline: for images by training sample count (ACP, Fig. 5), for videos by metric."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import inf
from statistics import fmean
from typing import Any

from hoi_jax.metrics.seeds import IntervalMethod, compute_gain
from hoi_jax.records import KINDS

type ClassScores = Mapping[str, float | None]


def compute_gains_by_sample_count(
    runs: Sequence[ClassScores],
    baselines: Sequence[ClassScores],
    samples: Mapping[str, int],
    starts: Sequence[int],
    method: IntervalMethod = None,
) -> dict[str, Any]:
    """Compares the mean AP of two models, each averaged over its seeds.

    Args:
        runs: The model's AP by class, for each seed.
        baselines: The baseline's AP by class, for each seed.
        samples: The training sample count of each class.
        starts: The ascending lower bounds of the bins, after a first bin that starts at 0.
        method: The confidence interval of the gains.

    Returns:
        `all`, the comparison over all classes, and `bins`, one for each non-empty bin. Classes without a score in
        some run are excluded.
    """
    classes = [name for name in runs[0] if all(scores.get(name) is not None for scores in (*runs, *baselines))]
    bins = []
    for start, end in pairwise([0, *starts, inf]):
        if bin_classes := [name for name in classes if start <= samples.get(name, 0) < end]:
            bounds = {"min_samples": start, "max_samples": None if end == inf else end - 1}
            bins.append(bounds | _compute_mean_ap_gain(runs, baselines, bin_classes, method))
    return {"all": _compute_mean_ap_gain(runs, baselines, classes, method), "bins": bins}


def compute_gains_by_kind(
    runs: Sequence[Mapping[str, Any]], baselines: Sequence[Mapping[str, Any]], method: IntervalMethod
) -> dict[str, Any]:
    """Compares the scores of two video models, each averaged over its seeds.

    Args:
        runs: The model's scores, for each seed.
        baselines: The baseline's scores, for each seed.
        method: The confidence interval of the gains.

    Returns:
        By entity kind and metric, the result of `compute_gain`. Metrics without a score in some run are excluded.
    """
    gains: dict[str, Any] = {}
    for kind in KINDS:
        for metric in runs[0].get(kind, ()):
            values = [scores.get(kind, {}).get(metric) for scores in (*runs, *baselines)]
            if all(isinstance(value, float) for value in values):
                gains.setdefault(kind, {})[metric] = compute_gain(values[: len(runs)], values[len(runs) :], method)
    return gains


def format_bin_name(sample_bin: Mapping[str, Any]) -> str:
    """Formats the sample count range of a bin.

    Args:
        sample_bin: An entry of `bins` from `compute_gains_by_sample_count`.

    Returns:
        Text such as "0", "1-9" or "500+".
    """
    minimum, maximum = sample_bin["min_samples"], sample_bin["max_samples"]
    return f"{minimum}+" if maximum is None else str(minimum) if minimum == maximum else f"{minimum}-{maximum}"


def _compute_mean_ap_gain(
    runs: Sequence[ClassScores], baselines: Sequence[ClassScores], classes: list[str], method: IntervalMethod
) -> dict[str, Any]:
    run, baseline = ([fmean(scores[name] or 0 for name in classes) for scores in side] for side in (runs, baselines))
    return {"classes": len(classes)} | compute_gain(run, baseline, method)
