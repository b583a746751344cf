"""The frame-level confusion matrix of a video model."""

from collections import Counter

import numpy as np

from hoi_jax.metrics.segments import ConfusionCounts
from hoi_jax.report.figures import Plot, truncate_label
from hoi_jax.report.heat_maps import plot_heat_maps


def plot_confusion(confusion: ConfusionCounts, title: str = "", *, most_labels: int = 40) -> Plot:
    """Plots the row-normalized confusion matrix, most frequent label first. A label that is never true has a gray row.

    Args:
        confusion: Frame counts by (true label, predicted label or None).
        title: The figure's title.
        most_labels: The maximum number of labels.

    Returns:
        The figure.
    """
    totals = Counter[str]({predicted: 0 for _, predicted in confusion if predicted is not None})
    for (true, _), count in confusion.items():
        totals[true] += count
    labels = sorted(totals, key=lambda label: (-totals[label], label))[:most_labels]
    columns = [*labels, None] if any(predicted is None for _, predicted in confusion) else labels
    fractions = np.array(
        [[confusion[true, column] / (totals[true] or np.nan) for column in columns] for true in labels]
    )
    heading = "% of the true label's frames"
    if len(labels) < len(totals):
        heading += f" (the {len(labels)} most frequent of {len(totals):,} labels)"
    column_names = ["(nothing)" if label is None else label for label in columns]
    return plot_heat_maps({heading: fractions}, labels, column_names, ("predicted", "true"), truncate_label(title))
