"""Plots of an image model's results by class: AP against training count, and the kinds of false positive."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.patches import Patch
from matplotlib.ticker import StrMethodFormatter

from hoi_jax.metrics.error_analysis import OUTCOMES, MatchResults
from hoi_jax.report.cases import MISSED
from hoi_jax.report.figures import BLUE, GRAY, GREEN, ORANGE, PURPLE, RED, TEXT_COLOR, Plot, add_legend, create_plot

OUTCOME_COLORS = dict(zip((*OUTCOMES, MISSED), (GREEN, BLUE, ORANGE, PURPLE, GRAY, RED), strict=True))
_MIN_CLASSES_PER_BIN = 3


def plot_ap_by_count(
    ap: Mapping[str, float | None], training_pairs: Mapping[str, int], unseen: Collection[str] = ()
) -> Plot:
    """Plots each class's AP against its number of training pairs, with a line through the means of logarithmic bins.

    Args:
        ap: The AP in percent, by class. A class with None is omitted.
        training_pairs: The number of training pairs, by class.
        unseen: The zero-shot classes, which are red.

    Returns:
        The figure.
    """
    names = [name for name, score in ap.items() if score is not None]
    counts, scores = np.array([training_pairs.get(name, 0) for name in names]), np.array([ap[name] for name in names])
    is_unseen = np.array([name in unseen for name in names], bool)
    figure, axes = create_plot(5.6, 3.8)
    handles: dict[str, Artist] = {}
    style: dict[str, Any] = {"ms": 4 if len(names) > 100 else 6, "markeredgewidth": 0, "alpha": 0.55, "clip_on": False}
    for label, color, mask in (("a class", BLUE, ~is_unseen), ("an unseen class", RED, is_unseen)):
        if mask.any():
            (handles[label],) = axes.plot(counts[mask], scores[mask], "o", color=color, **style)
    bins = np.where(counts > 0, np.floor(2 * np.log10(counts.clip(1))), -1)
    bin_masks = [bins == index for index in np.unique(bins) if np.sum(bins == index) >= _MIN_CLASSES_PER_BIN]
    if len(bin_masks) > 2:
        points = [np.median(counts[mask]) for mask in bin_masks], [scores[mask].mean() for mask in bin_masks]
        (handles["mean"],) = axes.plot(*points, color=TEXT_COLOR, linewidth=1.8)
    axes.set_xscale("symlog", linthresh=1, linscale=0.4)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    x_min = 10 ** np.floor(np.log10(counts.min() / 1.5)) if len(counts) and counts.min() >= 15 else -0.3
    x_max = 1.5 * counts.max(initial=10 * max(x_min, 1))
    axes.set(xlabel="training pairs of the class", ylabel="AP (%)", xlim=(x_min, x_max), ylim=(0, 100))
    add_legend(figure, handles, loc="outside upper center", ncols=3)
    return figure


def plot_false_positives(verdicts: MatchResults) -> Plot:
    """Plots the distribution of outcomes by rank, measured in multiples of the class's number of true triplets.

    Args:
        verdicts: The result of `judge_interactions`.

    Returns:
        A stacked bar chart.
    """
    bin_indices = np.searchsorted([0.25, 0.5, 1, 2, 4, 8], verdicts.compute_relative_ranks(), "right")
    bin_names = np.array(["0 to ¼", "¼ to ½", "½ to 1", "1 to 2", "2 to 4", "4 to 8", "beyond"])
    counts = np.zeros((len(bin_names), len(OUTCOMES)))
    np.add.at(counts, (bin_indices, verdicts.outcome), 1)
    is_nonempty = counts.any(axis=1)
    percentages = 100 * counts[is_nonempty] / counts[is_nonempty].sum(axis=1, keepdims=True)
    figure, axes = create_plot(5.6, 3.8)
    for outcome, heights, tops in zip(OUTCOMES, percentages.T, percentages.cumsum(axis=1).T, strict=True):
        axes.bar(bin_names[is_nonempty], heights, 0.8, tops - heights, color=OUTCOME_COLORS[outcome])
    axes.set(xlabel="rank in the class, in multiples of its true triplets", ylabel="predictions (%)", ylim=(0, 100))
    handles = {outcome: Patch(color=OUTCOME_COLORS[outcome]) for outcome in OUTCOMES}
    add_legend(figure, handles, loc="outside upper center", ncols=5, handlelength=0.8, columnspacing=1)
    return figure
