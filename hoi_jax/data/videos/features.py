"""Geometry features: a graph of parts, with each part's position and motion and its relations to its neighbors.

A box has 4 coordinates (x1, y1, x2, y2), or 6 with z1 and z2. Given the motion, each step is computed independently.
The features are computed on NumPy arrays for prediction and streaming, and on traced arrays for training and export.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from hoi_jax.video.encoder import Geometry
from hoi_jax.video.lanes import ByKind

_SIBLING_COUNT = 2  # the number of parts of the same entity that a part is linked to


class BoxSequence(NamedTuple):
    """One kind's boxes, each as its center followed by its size."""

    center_size: Float[ArrayLike, "steps lanes parts corners"]  # NaN where unobserved
    motion: Float[ArrayLike, "steps lanes parts corners"]  # the change of `center_size` per step
    entity_class: Int[ArrayLike, "steps lanes"]  # -1 if unknown


type Scene = ByKind[BoxSequence]


class NormalizationStats(NamedTuple):
    """The mean and standard deviation of each node and edge feature."""

    node_mean: Float[ArrayLike, " node_width"]
    node_std: Float[ArrayLike, " node_width"]
    edge_mean: Float[ArrayLike, " edge_width"]
    edge_std: Float[ArrayLike, " edge_width"]


def corners_to_center_size(box: Float[ArrayLike, "*batch corners"]) -> Float[ArrayLike, "*batch corners"]:
    """Converts 2D or 3D boxes.

    Args:
        box: Boxes as (x1, y1, x2, y2) or (x1, y1, x2, y2, z1, z2).

    Returns:
        Each box's center, followed by its size.
    """
    low, high = (box[..., columns[: box.shape[-1] // 2]] for columns in ([0, 1, 4], [2, 3, 5]))
    return box.__array_namespace__().concatenate([(low + high) / 2, high - low], axis=-1)


def compute_backward_motion(
    boxes: Float[ArrayLike, "steps parts width"], first_step: Int[ArrayLike, "steps parts"] | int = 0
) -> Float[ArrayLike, "steps parts width"]:
    """Computes each part's change per step since its previous observation. The result is causal.

    Args:
        boxes: Centers and sizes, with NaN where unobserved.
        first_step: The earliest step that may be the previous observation.

    Returns:
        The change per step, or 0 where the current or the previous observation is missing.
    """
    xp = boxes.__array_namespace__()
    steps, accumulate_max = xp.arange(boxes.shape[0])[:, None], np.maximum.accumulate if xp is np else jax.lax.cummax
    latest_step = accumulate_max(xp.where(xp.isnan(boxes[..., 0]), -1, steps), axis=0)
    previous_step = xp.concatenate([xp.full_like(latest_step[:1], -1), latest_step[:-1]])
    has_previous, previous_step = (previous_step >= first_step)[..., None], previous_step[..., None]
    previous_boxes = xp.where(has_previous, xp.take_along_axis(boxes, previous_step, axis=0), np.nan)
    return xp.nan_to_num((boxes - previous_boxes) / (steps[..., None] - previous_step)).astype(boxes.dtype)


def compute_geometry_features(
    boxes: Scene, first_role: Mapping[str, int], neighbor_count: int, video: ByKind[ArrayLike] | None = None
) -> ByKind[Geometry]:
    """Links each part to the nearest parts of other entities, and to the nearest parts of its entity.

    Args:
        boxes: Each kind's boxes.
        first_role: The role of each kind's first part.
        neighbor_count: The number of parts of other entities to link to.
        video: For packed videos, each cell's video id, or -1 for padding. Only parts of one video are linked.

    Returns:
        Each kind's graph, before normalization.
    """
    shapes = {kind: sequence.center_size.shape[:3] for kind, sequence in boxes.items()}
    template = next(iter(boxes.values())).center_size
    xp, (steps, _, _, corners) = template.__array_namespace__(), template.shape
    # From here on, axis 1 lists all parts of all lanes of all kinds.
    center_size = xp.concatenate([boxes[kind].center_size.reshape(steps, -1, corners) for kind in boxes], axis=1)
    motion = xp.concatenate([boxes[kind].motion.reshape(steps, -1, corners) for kind in boxes], axis=1)
    role = xp.concatenate([first_role[kind] + xp.arange(n * parts) % parts for kind, (_, n, parts) in shapes.items()])
    lane = xp.cumsum(xp.concatenate([xp.arange(n * parts) % parts == 0 for _, n, parts in shapes.values()]))
    is_observed = ~xp.isnan(center_size[..., 0])
    is_linkable = ~xp.eye(role.shape[0], dtype=bool)
    if video is not None:
        part_video = xp.concatenate([xp.repeat(video[kind], shapes[kind][2], axis=1) for kind in boxes], axis=1)
        is_observed &= part_video >= 0
        is_linkable = (part_video[:, :, None] == part_video[:, None]) & is_linkable
    is_linkable = is_observed[:, :, None] & is_observed[:, None] & is_linkable
    center, size = xp.split(xp.where(xp.isnan(center_size), 0, center_size), 2, axis=-1)
    velocity, size_change = xp.split(motion, 2, axis=-1)
    node = xp.concatenate([center, size, velocity, size_change, _vector_norm(velocity)], axis=-1)
    distance: ArrayLike = sum((axis[:, :, None] - axis[:, None]) ** 2 for axis in xp.moveaxis(center, -1, 0))

    geometry, start = {}, 0
    for kind, (_, lanes, parts) in shapes.items():
        rows = slice(start, start := start + lanes * parts)
        is_same_entity = lane[rows, None] == lane
        neighbor_groups = [
            _find_nearest(xp.where(is_linkable[:, rows] & mask, distance[:, rows], np.inf), count)
            for mask, count in ((~is_same_entity, neighbor_count), (is_same_entity, min(_SIBLING_COUNT, parts - 1)))
        ]
        neighbor = xp.concatenate(neighbor_groups, axis=-1)
        edge = _compute_edges(node[:, rows, None], node[xp.arange(steps)[:, None, None], neighbor], corners // 2)
        edge = xp.concatenate([edge, (lane[neighbor] == lane[rows, None])[..., None]], axis=-1)
        node_role = xp.where(is_observed[:, rows], role[rows], -1)
        neighbor_role = xp.where(neighbor >= 0, role[neighbor], -1)
        fields = [x.reshape(steps, lanes, parts, *x.shape[2:]) for x in (node[:, rows], node_role, edge, neighbor_role)]
        geometry[kind] = Geometry._make([*fields, boxes[kind].entity_class])
    return geometry


def normalize_geometry(geometry: Geometry, stats: NormalizationStats) -> Geometry:
    """Standardizes the features, and compresses the heavy tails of speeds and tracking errors with arcsinh.

    Args:
        geometry: One kind's graph.
        stats: The statistics of the training videos.

    Returns:
        The graph with unitless features.
    """
    node = _compute_arcsinh((geometry.node - stats.node_mean) / stats.node_std)
    return geometry._replace(node=node, edge=_compute_arcsinh((geometry.edge - stats.edge_mean) / stats.edge_std))


def _compute_arcsinh(x: ArrayLike) -> ArrayLike:
    xp = x.__array_namespace__()
    if xp is np:
        return np.arcsinh(x)
    # On a CPU, XLA's arcsinh takes four times as long, for a relative accuracy near 0 that features do not need.
    return xp.copysign(xp.log(abs(x) + xp.sqrt(x * x + 1)), x)


def _dot_product(left: ArrayLike, right: ArrayLike) -> ArrayLike:
    """Contracts the last axis to size 1. The sum is unrolled, since a reduction over so short an axis is slow."""
    return sum(left[..., axis, None] * right[..., axis, None] for axis in range(left.shape[-1]))


def _vector_norm(vectors: ArrayLike) -> ArrayLike:
    return vectors.__array_namespace__().sqrt(_dot_product(vectors, vectors))


def _find_nearest(distance: Float[ArrayLike, "steps parts others"], count: int) -> Int[ArrayLike, "steps parts count"]:
    """Returns the indices of the `count` smallest finite distances, padded with -1. Ties go to the lower index."""
    xp, available = distance.__array_namespace__(), jax.core.min_dim(count, distance.shape[-1])
    if xp is np:
        order = np.argsort(distance, axis=-1, kind="stable")[..., :available]
    else:  # XLA's sort is many times slower.
        order = jax.lax.top_k(-distance, available)[1]
    nearest = xp.where(xp.take_along_axis(distance, order, axis=-1) < np.inf, order, -1)
    return xp.concatenate([nearest, xp.full((*distance.shape[:-1], count - available), -1)], axis=-1)


def _compute_edges(node: ArrayLike, neighbor: ArrayLike, axis_count: int) -> ArrayLike:
    """Returns the offset, distance, gap per axis, relative motion, and the neighbor's size and speed."""
    center, size, velocity = (slice(index * axis_count, (index + 1) * axis_count) for index in range(3))
    offset, motion = neighbor[..., center] - node[..., center], neighbor[..., velocity] - node[..., velocity]
    distance = _vector_norm(offset)
    gap = abs(offset) - (node[..., size] + neighbor[..., size]) / 2
    relative = [offset, distance, gap, motion, _vector_norm(motion), _dot_product(offset, motion) / (distance + 1e-9)]
    return node.__array_namespace__().concatenate([*relative, neighbor[..., size], neighbor[..., -1:]], axis=-1)
