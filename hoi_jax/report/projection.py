"""A table and a plot of the scores before and after the ACP projection (Fig. 4)."""

import math
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from hoi_jax.errors import InputError
from hoi_jax.io.csv import write_table
from hoi_jax.records import Interactions
from hoi_jax.report.figures import DARK_BLUE, LIGHT_BLUE, VERBATIM, Plot, save_figure, truncate_label

type _Scores = Float[np.ndarray, " rows"]

_MAX_COLUMNS = 3
_MAX_VERBS_PER_PAIR = 20


def write_projection(before: Interactions, after: Interactions, directory: Path) -> None:
    """Writes `scores.csv` and `projection.png`.

    Args:
        before: The triplets with their scores before the projection.
        after: The same triplets in the same order, with their projected scores.
        directory: The output directory.
    """
    boxes = np.column_stack([before.human, before.object])
    columns = [
        np.array(before.images, dtype=object)[before.image],
        *np.where(np.isnan(boxes), np.array(None), boxes).T,
        before.object_class,
        before.verb,
        *_get_scores(before, after),
    ]
    coordinates = (f"{box}_{coordinate}" for box in ("human", "object") for coordinate in ("x1", "y1", "x2", "y2"))
    header = ("image", *coordinates, "object_class", "verb", "before", "after")
    write_table(directory / "scores.csv", header, zip(*(column.tolist() for column in columns), strict=True))
    save_figure(plot_projection(before, after), directory / "projection.png")


def plot_projection(before: Interactions, after: Interactions, pairs: int = 6) -> Plot:
    """Plots the verb scores of the pairs with the largest total change, at most one pair for each object class.

    Args:
        before: The triplets with their scores before the projection.
        after: The same triplets in the same order, with their projected scores.
        pairs: The maximum number of pairs.

    Returns:
        A figure with a bar chart for each pair.
    """
    old_scores, new_scores = _get_scores(before, after)
    pair_indices = _compute_pair_indices(before)
    pair_classes = before.object_class[np.unique(pair_indices, return_index=True)[1]]
    by_change = np.argsort(-np.bincount(pair_indices, np.abs(new_scores - old_scores)), kind="stable")
    # The pairs of an object class share its priors, so further ones would look almost the same.
    selected_pairs = by_change[np.sort(np.unique(pair_classes[by_change], return_index=True)[1])][:pairs]
    if not len(selected_pairs):
        figure = Plot(figsize=(4, 1))
        figure.text(0.5, 0.5, "No pairs", ha="center")
        return figure

    max_scores = np.maximum(old_scores, new_scores)
    panels = [np.flatnonzero(pair_indices == index) for index in selected_pairs]
    panels = [rows[np.argsort(-max_scores[rows], kind="stable")[:_MAX_VERBS_PER_PAIR]] for rows in panels]
    row_count, column_count = math.ceil(len(panels) / _MAX_COLUMNS), min(len(panels), _MAX_COLUMNS)
    panel_height = 1.3 + 0.22 * max(map(len, panels))
    figure = Plot(figsize=(4.6 * column_count, panel_height * row_count + 0.3), layout="constrained")
    for number, rows in enumerate(panels, 1):
        axes, positions = figure.add_subplot(row_count, column_count, number), np.arange(len(rows))
        axes.barh(positions - 0.2, old_scores[rows], 0.4, color=LIGHT_BLUE, label="before projection")
        axes.barh(positions + 0.2, new_scores[rows], 0.4, color=DARK_BLUE, label="after")
        axes.set_yticks(positions, [truncate_label(verb) for verb in before.verb[rows]], fontsize=8, **VERBATIM)
        axes.set(xlabel="score", ylim=(len(rows) - 0.4, -0.6))
        image, object_class = before.images[before.image[rows[0]]], before.object_class[rows[0]] or "no object"
        axes.set_title(f"{truncate_label(object_class)}\n{truncate_label(image)}", fontsize=9, **VERBATIM)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def _get_scores(before: Interactions, after: Interactions) -> tuple[_Scores, _Scores]:
    if before.score is None or after.score is None or not np.array_equal(before.verb, after.verb):
        raise InputError("`before` and `after` must be the same scored triplets, as from predict(..., details=True).")
    return before.score, after.score


def _compute_pair_indices(triplets: Interactions) -> Int[np.ndarray, " rows"]:
    """Numbers the groups of consecutive rows that share the image, both boxes and the object class."""
    keys = np.column_stack([triplets.image, triplets.human, np.nan_to_num(triplets.object)])
    is_start = np.zeros(len(keys), bool)
    is_start[1:] = (keys[1:] != keys[:-1]).any(axis=1) | (triplets.object_class[1:] != triplets.object_class[:-1])
    return np.cumsum(is_start)
