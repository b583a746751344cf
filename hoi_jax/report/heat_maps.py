"""Square heat maps with labeled rows and columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps

from hoi_jax.report.figures import (
    CHARACTER_INCHES,
    LIGHT_GRAY,
    TEXT_COLOR,
    VERBATIM,
    Plot,
    compute_text_width,
    truncate_label,
)

_MAX_ANNOTATED_COLUMNS = 18


def plot_heat_maps(
    panels: Mapping[str, Float[np.ndarray, "rows columns"]],
    row_names: Sequence[str],
    column_names: Sequence[str],
    axis_labels: tuple[str, str],
    title: str = "",
) -> Plot:
    """Plots matrices side by side. The cells of a small matrix are annotated with percentages.

    Args:
        panels: Matrices of fractions from 0 to 1, by heading. NaN is gray.
        row_names: The label of each row.
        column_names: The label of each column.
        axis_labels: The labels of the x and y axes.
        title: The figure's title.

    Returns:
        The figure.
    """
    rows, columns = ([truncate_label(name, 24) for name in names] for names in (row_names, column_names))
    is_annotated = len(columns) <= _MAX_ANNOTATED_COLUMNS
    # The layout is computed here, in inches: a layout engine measures every label, which takes longer than drawing.
    side = max(2.8, (0.25 if is_annotated else 0.135) * len(columns))
    margin = 0.55 + CHARACTER_INCHES * max(map(compute_text_width, columns))
    width, height = len(panels) * (margin + side) + 0.75, margin + side + (0.7 if title else 0.4)
    figure = Plot(figsize=(width, height))
    figure.suptitle(title, x=(margin + width - 0.75) / 2 / width, y=1 - 0.1 / height, **VERBATIM)
    colormap = colormaps["Blues"].with_extremes(bad=LIGHT_GRAY)
    for index, (heading, fractions) in enumerate(panels.items()):
        left = margin + index * (margin + side)
        axes = figure.add_axes((left / width, margin / height, side / width, side / height))
        edges = (np.arange(len(names) + 1) - 0.5 for names in (columns, rows))
        mesh = axes.pcolormesh(*edges, fractions, cmap=colormap, vmin=0, vmax=1, rasterized=True)
        axes.invert_yaxis()
        vertical_text: dict[str, Any] = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
        axes.set_xticks(range(len(columns)), columns, fontsize=8, **vertical_text, **VERBATIM)
        axes.set_yticks(range(len(rows)), rows, fontsize=8, **VERBATIM)
        axes.tick_params(length=0)
        axes.spines[:].set_color(LIGHT_GRAY)
        axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
        axes.set_title(heading, y=1, fontsize=10)
        for row, column in np.argwhere(fractions >= 0.005) if is_annotated else ():
            fraction = fractions[row, column]
            color = "white" if fraction > 0.55 else TEXT_COLOR
            axes.text(column, row, f"{100 * fraction:.0f}", ha="center", va="center", fontsize=7, color=color)
    colorbar_axes = figure.add_axes((1 - 0.65 / width, margin / height, 0.1 / width, side / height))
    figure.colorbar(mesh, colorbar_axes, ticks=[0, 0.5, 1], format="{x:.0%}").ax.tick_params(labelsize=8, length=0)
    colorbar_axes.spines[:].set_visible(False)
    return figure
