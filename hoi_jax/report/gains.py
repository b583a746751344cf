"""The plot of one run's gain over another by number of training samples (ACP, Fig. 5)."""

from collections.abc import Mapping
from typing import Any

from hoi_jax.metrics.gains import format_bin_name
from hoi_jax.report.figures import DARK_BLUE, Plot


def plot_gains(comparison: Mapping[str, Any]) -> Plot:
    """Plots the relative gain in each bin. Where the baseline scores 0, the gain is undefined and has no bar.

    Args:
        comparison: The result of `hoi_jax.compare`.

    Returns:
        A bar chart.
    """
    bins = comparison["bins"]
    gains = [row["relative_gain"] for row in bins]
    bin_names = [f"{format_bin_name(row)}\n({row['classes']})" for row in bins]
    figure = Plot(figsize=(max(5.0, 1.5 + 0.9 * len(bins)), 3.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.bar(bin_names, [gain or 0 for gain in gains], color=DARK_BLUE)
    axes.bar_label(bars, ["n/a" if gain is None else f"{gain:+.1f}%" for gain in gains], padding=2)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(y=0.15)
    axes.set(xlabel="training samples of a class (classes)", ylabel="gain in mAP, relative to the baseline (%)")
    return figure
