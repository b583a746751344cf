"""Plots of one video over time: each entity's segments, boundaries and attention (ASSIGN, Fig. 5 and 6)."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, permutations
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.patches import Patch

from hoi_jax.errors import InputError
from hoi_jax.records import KINDS, Segment
from hoi_jax.report.figures import (
    CHARACTER_INCHES,
    GRAY,
    LIGHT_GRAY,
    TEXT_COLOR,
    VERBATIM,
    Plot,
    add_legend,
    compute_text_width,
    truncate_label,
)
from hoi_jax.tasks.videos.predictions import VideoDetails

# In inches, and the same in all plots, so that their frame axes align.
_WIDTH, _LEFT_MARGIN, _RIGHT_MARGIN, _BOTTOM_MARGIN, _ROW_HEIGHT = 11.0, 2.1, 0.2, 0.5, 0.2
_AXES_WIDTH = _WIDTH - _LEFT_MARGIN - _RIGHT_MARGIN
_ENTITY_GAP_ROWS = 0.7
_MAX_VECTOR_POINTS = 600  # A row with more points is rasterized, to limit the size of the SVG.
_PALETTE = [
    *["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#edc948", "#9c755f", "#ff9da7", "#79706e"],
    *["#a0cbe8", "#ffbe7d", "#8cd17d", "#d37295", "#d4a6c8", "#499894", "#b6992d", "#d7b5a6", "#fabfd2", "#bab0ac"],
    *(to_hex(colormaps["tab20b"](index)) for index in range(20)),
]


class Timeline(NamedTuple):
    """The true and predicted segments of one video."""

    video: str
    frames: int  # the length of the video
    kinds: Mapping[str, str]  # "human" or "object", by entity
    truth: Sequence[Segment]
    predictions: Sequence[Segment]
    details: VideoDetails | None = None  # boundary probabilities and attention weights
    has_boundaries: bool = False  # whether the model detected the boundaries
    scores: Mapping[str, Any] = {}  # the result of `score_segments` for this video


def plot_timeline(timeline: Timeline, labels: Sequence[str] = (), *, most_entities: int = 12) -> Plot:
    """Plots three rows for each entity: true segments, predicted segments and any boundary probabilities.

    Args:
        timeline: The video.
        labels: The order in which labels are assigned colors. Pass the same order to plots that should match.
        most_entities: The maximum number of entities. Labeled entities have priority, and among them humans.

    Returns:
        The figure.
    """
    segments = [*timeline.truth, *timeline.predictions]
    labeled, segmented = ({segment.entity for segment in group} for group in (timeline.truth, segments))
    all_entities = [entity for entity in _sort_entities_by_kind(timeline) if entity in segmented]
    entities = sorted(all_entities, key=lambda entity: entity not in labeled)[:most_entities]
    used_labels = dict.fromkeys(segment.label for segment in segments if segment.entity in entities)
    colors = dict(zip(dict.fromkeys([*labels, *used_labels]), cycle(_PALETTE), strict=False))
    legend_labels = [label for label in colors if label in used_labels][: len(_PALETTE)]
    label_width = max((compute_text_width(truncate_label(label, 24)) for label in legend_labels), default=0)
    legend_columns = int((_WIDTH - _LEFT_MARGIN) / (0.5 + CHARACTER_INCHES * label_width))
    details = timeline.details if timeline.has_boundaries else None
    row_names = ["true", "predicted", "boundary"] if details else ["true", "predicted"]
    rows_per_entity = len(row_names) + _ENTITY_GAP_ROWS

    top_margin = 0.12 + 0.2 * math.ceil(len(legend_labels) / legend_columns)
    figure, axes = _create_frame_axes(rows_per_entity * len(entities), timeline.frames, top_margin)
    for index, entity in enumerate(entities):
        top = index * rows_per_entity
        _draw_row_names(axes, top, entity, row_names)
        for row, group in enumerate((timeline.truth, timeline.predictions)):
            entity_segments = [segment for segment in group if segment.entity == entity]
            _draw_segments(axes, top + row, entity_segments, colors, timeline.frames)
        if details and entity in details.entities:
            _draw_boundaries(axes, top + len(row_names), details, details.entities.index(entity))
    if len(entities) < len(all_entities):
        axes.set_xlabel(f"frame ({len(entities)} of {len(all_entities):,} entities are shown)")
    handles = {label: Patch(color=colors[label]) for label in legend_labels}
    layout = {"loc": "upper left", "bbox_to_anchor": (_LEFT_MARGIN / _WIDTH, 1), "borderpad": 0, "borderaxespad": 0.2}
    add_legend(figure, handles, ncols=legend_columns, handlelength=1, columnspacing=1.4, **layout)
    return figure


def find_attention_pairs(timeline: Timeline, level: str = "frame") -> list[tuple[int, int]]:
    """Finds the pairs whose attention weights are informative.

    Args:
        timeline: The video.
        level: "frame" or "segment".

    Returns:
        (receiver, sender) indices into `timeline.details.entities`. A pair is omitted if its weight is always 0, or if
        the receiver has no other sender of that kind, because the weight is then always 1.
    """
    if (details := timeline.details) is None:
        return []
    max_weights = _get_attention_weights(details, level).max(axis=0)
    kinds = np.array([timeline.kinds[entity] for entity in details.entities])
    order = [details.entities.index(name) for name in _sort_entities_by_kind(timeline) if name in details.entities]
    return [
        (receiver, sender)
        for receiver, sender in permutations(order, 2)
        if max_weights[receiver, sender] and np.count_nonzero(np.delete(kinds, receiver) == kinds[sender]) > 1
    ]


def plot_attention(timeline: Timeline, level: str = "frame", *, most_rows: int = 24) -> Plot:
    """Plots the attention weight of each receiver for each sender over time. A higher weight is darker.

    Args:
        timeline: The video.
        level: "frame" or "segment".
        most_rows: The maximum number of (receiver, sender) pairs.

    Returns:
        The figure.

    Raises:
        InputError: `find_attention_pairs` finds no pair.
    """
    details = timeline.details
    if details is None or not (pairs := find_attention_pairs(timeline, level)):
        raise InputError(f"In {timeline.video}, no entity attends to several senders of one kind at `level={level}`.")
    senders_by_receiver: dict[int, list[int]] = {}
    for receiver, sender in pairs[:most_rows]:
        senders_by_receiver.setdefault(receiver, []).append(sender)
    row_count = sum(len(senders) + _ENTITY_GAP_ROWS for senders in senders_by_receiver.values())
    figure, axes = _create_frame_axes(row_count, timeline.frames, top_margin=0.1)
    frame_edges, top = np.append(0, details.frame + 1), 0.0
    for receiver, senders in senders_by_receiver.items():
        weights = _get_attention_weights(details, level)[:, receiver, senders]
        if level == "segment":  # A segment receives its messages once, at its last step.
            ends = np.flatnonzero(details.boundary[:, receiver])
            weights = np.vstack([weights[ends], 0 * weights[:1]])[np.searchsorted(ends, np.arange(len(weights)))]
        row_edges = top + np.arange(len(senders) + 1)
        axes.pcolormesh(frame_edges, row_edges, weights.T, cmap="Blues", vmin=0, vmax=1, rasterized=True)
        _draw_row_names(axes, top, details.entities[receiver], [f"← {details.entities[sender]}" for sender in senders])
        top += len(senders) + _ENTITY_GAP_ROWS
    if len(pairs) > most_rows:
        axes.set_xlabel(f"frame ({most_rows} of {len(pairs):,} pairs are shown)")
    return figure


def _sort_entities_by_kind(timeline: Timeline) -> list[str]:
    return sorted(timeline.kinds, key=lambda entity: KINDS.index(timeline.kinds[entity]))


def _get_attention_weights(details: VideoDetails, level: str) -> Float[np.ndarray, "steps entities entities"]:
    if level not in ("frame", "segment"):
        raise InputError(f"`level` must be frame or segment, not {level}.")
    return details.frame_attention if level == "frame" else details.segment_attention


def _create_frame_axes(row_count: float, frame_count: int, top_margin: float) -> tuple[Plot, Axes]:
    axes_height = _ROW_HEIGHT * max(row_count, 1)
    height = _BOTTOM_MARGIN + axes_height + top_margin
    figure = Plot(figsize=(_WIDTH, height))
    axes = figure.add_axes((_LEFT_MARGIN / _WIDTH, _BOTTOM_MARGIN / height, _AXES_WIDTH / _WIDTH, axes_height / height))
    axes.set(xlim=(0, frame_count), ylim=(max(row_count, 1) - 0.3, -0.1), yticks=[], xlabel="frame")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(GRAY)
    axes.tick_params(color=GRAY, labelsize=9)
    return figure, axes


def _draw_row_names(axes: Axes, top: float, entity: str, row_names: Sequence[str]) -> None:
    style = {"transform": axes.get_yaxis_transform(), "va": "center", **VERBATIM}
    left = (0.03 - _LEFT_MARGIN) / _AXES_WIDTH
    axes.text(left, top + 0.5, truncate_label(entity, 12), weight="bold", size=9, **style)
    for row, name in enumerate(row_names):
        axes.text(-0.008, top + row + 0.5, truncate_label(name, 14), ha="right", color=GRAY, size=8, **style)


def _draw_segments(axes: Axes, top: float, segments: Sequence[Segment], colors: Mapping[str, str], frames: int) -> None:
    is_rasterized = 4 * len(segments) > _MAX_VECTOR_POINTS
    axes.broken_barh(
        [(segment.start, segment.end - segment.start) for segment in segments],
        (top + 0.04, 0.92),
        facecolors=[colors[segment.label] for segment in segments],
        edgecolor="white",
        linewidth=0 if is_rasterized else 0.6,
        rasterized=is_rasterized,
    )
    for segment in segments:
        label = truncate_label(segment.label)
        if (segment.end - segment.start) / frames * _AXES_WIDTH > 0.06 * (compute_text_width(label) + 1):
            luminance = np.dot(to_rgb(colors[segment.label]), (0.3, 0.6, 0.1))
            center, color = (segment.start + segment.end) / 2, TEXT_COLOR if luminance > 0.55 else "white"
            axes.text(center, top + 0.5, label, ha="center", va="center", size=7.5, color=color, **VERBATIM)


def _draw_boundaries(axes: Axes, baseline: float, details: VideoDetails, entity_index: int) -> None:
    end_frames, is_rasterized = details.frame + 1, len(details.frame) > _MAX_VECTOR_POINTS
    heights = 0.9 * details.boundary_probability[:, entity_index]
    axes.axhline(baseline, color=LIGHT_GRAY, linewidth=0.6)
    axes.fill_between(end_frames, baseline, baseline - heights, color="#b8c0c9", linewidth=0, rasterized=is_rasterized)
    boundary_frames = end_frames[details.boundary[:, entity_index]]
    axes.vlines(boundary_frames, baseline - 0.9, baseline, TEXT_COLOR, linewidth=0.8, rasterized=is_rasterized)
