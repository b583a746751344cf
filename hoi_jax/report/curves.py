"""Learning curves."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, cycle
from typing import Any

from matplotlib.ticker import MaxNLocator

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.report.figures import BLUE, GRAY, GREEN, ORANGE, PURPLE, RED, SKY_BLUE, Plot, add_legend, create_plot

# The rows of `metrics.jsonl`. The optional key "kept" is True for the epoch of a selected checkpoint.
type History = Sequence[Mapping[str, Any]]

_FOLD_COLORS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY_BLUE)


def list_metrics(history: History) -> list[str]:
    """Lists the logged metrics.

    Args:
        history: The rows of `metrics.jsonl`.

    Returns:
        The sorted keys, such as "train/loss".
    """
    return sorted({key for row in history for key in row if "/" in key})


def plot_curves(history: History, metric: str = "train/loss") -> Plot:
    """Plots a metric by epoch, with a line for each fold, consecutive stages, and a dot on each selected checkpoint.

    Args:
        history: The `history` of `examine`, or the rows of `metrics.jsonl`.
        metric: The key to plot.

    Returns:
        The figure.

    Raises:
        InputError: No row has `metric`.
    """
    if not any(metric in row for row in history):
        available = format_truncated_list(list_metrics(history), 20) or "none"
        raise InputError(f"`metric={metric}` is not in the training log. Logged metrics: {available}.")
    epoch_counts: dict[str, int] = {}
    for row in history:
        epoch_counts[row["stage"]] = max(epoch_counts.get(row["stage"], 0), row["epoch"])
    offsets = dict(zip(epoch_counts, accumulate(epoch_counts.values(), initial=0), strict=False))
    folds = list(dict.fromkeys(row["fold"] for row in history))

    figure, axes = create_plot(4.2, 3.1)
    lines = {}
    for fold, color in zip(folds, cycle(_FOLD_COLORS), strict=False):
        for stage, offset in offsets.items():
            if rows := [row for row in history if (row["fold"], row["stage"]) == (fold, stage) and metric in row]:
                points = [offset + row["epoch"] for row in rows], [row[metric] for row in rows]
                marked = [index for index, row in enumerate(rows) if row.get("kept") or len(rows) == 1]
                (lines[fold],) = axes.plot(*points, "-o", color=color, markevery=marked, ms=5, lw=1.4, clip_on=False)
    for stage, offset in offsets.items() if len(offsets) > 1 else ():
        center = offset + (epoch_counts[stage] + 1) / 2
        axes.text(center, 1.02, stage, transform=axes.get_xaxis_transform(), ha="center", color=GRAY, fontsize=9)
        if offset:
            axes.axvline(offset + 0.5, color=GRAY, linewidth=0.8, linestyle=":")
    y_label = metric.replace("/", " ").replace("_", " ")
    axes.set(xlabel="epoch", ylabel=y_label, xlim=(0.5, sum(epoch_counts.values()) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if 1 < len(folds) <= len(_FOLD_COLORS):  # With more folds, colors repeat.
        column_count = min(4, 40 // (min(max(map(len, folds)), 24) + 2))
        add_legend(figure, lines, loc="outside lower center", ncols=column_count, handlelength=1, columnspacing=1)
    return figure
