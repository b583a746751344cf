"""Packs videos into a fixed number of lanes, both in parallel and in sequence."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from hoi_jax.data.bucketing import compute_shape_buckets, select_buckets
from hoi_jax.video.lanes import ByKind

type Extent = tuple[int, tuple[int, ...]]  # a video's step count, and its lane count of each kind

_STEP_COST = 4  # the fixed overhead of a scan step, in lanes
_ROW_LANES = 24  # Attention is quadratic in the row width, but narrow rows need more padding.


class LaneLayout(NamedTuple):
    """The lanes of a packed batch."""

    lanes: tuple[int, ...]  # per row, for each kind
    rows: int = 1  # A video lies within one row.


class PackedPosition(NamedTuple):
    """The cells of one video in a packed batch."""

    start: int  # the first step
    end: int  # exclusive
    lanes: tuple[list[int], ...]  # for each kind, numbered across all rows


def get_extent(inputs: ByKind[Any]) -> Extent:
    """Reads the extent of one video.

    Args:
        inputs: For each kind, a record with a `lanes` field.

    Returns:
        The step count and the lane counts.
    """
    step_counts, lane_counts = zip(*(record.lanes.video.shape for record in inputs.values()), strict=True)
    return step_counts[0], lane_counts


def assign_positions(extents: Sequence[Extent], layout: LaneLayout) -> list[PackedPosition]:
    """Assigns each video, longest first, to the earliest step from which enough lanes of every kind are free.

    Args:
        extents: The videos' extents.
        layout: The available lanes.

    Returns:
        The positions, in the order of `extents`.
    """
    # By row and kind, the sorted pairs (first free step, lane).
    rows = [[[(0, row * n + lane) for lane in range(n)] for n in layout.lanes] for row in range(layout.rows)]
    positions = {}
    for index in sorted(range(len(extents)), key=extents.__getitem__, reverse=True):
        step_count, counts = extents[index]
        starts = [max((free[n - 1][0] for free, n in zip(row, counts, strict=True) if n), default=0) for row in rows]
        start, lanes = min(starts), []
        for free, count in zip(rows[starts.index(start)], counts, strict=True):
            # The lanes that became free last leave the least padding.
            available = bisect_left(free, (start + 1,))
            lanes.append(sorted(lane for _, lane in free[available - count : available]))
            free[available - count : available] = [(start + step_count, lane) for lane in lanes[-1]]
            free.sort()
        positions[index] = PackedPosition(start, start + step_count, tuple(lanes))
    return [positions[index] for index in range(len(extents))]


def count_packed_steps(extents: Sequence[Extent], layout: LaneLayout) -> int:
    """Computes the length of a packed batch.

    Args:
        extents: The videos' extents.
        layout: The available lanes.

    Returns:
        The number of steps that the videos occupy.
    """
    return max((position.end for position in assign_positions(extents, layout)), default=0)


def select_layout(
    batches: Sequence[Sequence[Extent]], min_lanes: np.ndarray, max_shapes: int, row_lanes: float = _ROW_LANES
) -> LaneLayout:
    """Searches for the layout with the lowest estimated cost.

    Args:
        batches: Representative batches.
        min_lanes: The minimum number of lanes per row, for each kind.
        max_shapes: The maximum number of distinct batch lengths.
        row_lanes: The target number of lanes per row.

    Returns:
        The layout.
    """
    cell_counts = np.mean([np.sum([np.multiply(*extent) for extent in batch], axis=0) for batch in batches], axis=0)
    longest = np.median([max(step_count for step_count, _ in batch) for batch in batches])
    candidates = set()
    for step_count in longest * 2 ** np.linspace(-0.5, 1.5, 17):
        min_rows = max(int(cell_counts.sum() / step_count / row_lanes), 1)
        for rows in {min_rows, min_rows + (min_rows > 1), 1 << (min_rows - 1).bit_length()}:
            # Humans and objects do not pack equally well, so also try one extra lane for each kind.
            for extra_lanes in (0, *np.eye(len(cell_counts))):
                lanes = np.maximum(np.ceil(cell_counts / step_count / rows) + extra_lanes, min_lanes)
                candidates.add(LaneLayout(tuple(lanes.astype(int).tolist()), rows))

    def estimate_cost(layout: LaneLayout) -> int:
        lengths = np.array([[count_packed_steps(batch, layout)] for batch in batches])
        padded_shapes = select_buckets(compute_shape_buckets(lengths, max_shapes), lengths)
        return (layout.rows * sum(layout.lanes) + _STEP_COST) * sum(length for (length,) in padded_shapes)

    return min(sorted(candidates), key=estimate_cost)


def pack_videos(
    videos: Sequence[ByKind], positions: Sequence[PackedPosition], template: ByKind, steps: int, layout: LaneLayout
) -> ByKind:
    """Copies videos into one batch. Padding is -1 in integer arrays, and 0 in all others.

    Args:
        videos: For each video and kind, a pytree of (steps, lanes, ...) arrays.
        positions: The result of `assign_positions`.
        template: Any video, for the dtypes and widths: `videos` may be empty.
        steps: The length of the batch.
        layout: The lanes of the batch.

    Returns:
        Arrays of shape (steps, lanes, ...) or, if `layout` has several rows, (steps, rows, lanes, ...).
    """

    def pack_array(lane_count: int, indices: list[tuple], like: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        # The number of slots of pair features differs between videos.
        slot_count = max(values.shape[2:3] for values in (like, *arrays))
        shape = steps, layout.rows * lane_count, *slot_count, *like.shape[3:]
        packed = np.full(shape, -1, np.int32) if like.dtype.kind == "i" else np.zeros(shape, like.dtype)
        for values, index in zip(arrays, indices, strict=True):
            packed[(*index, *map(slice, values.shape[2:3]))] = values
        return packed.reshape(steps, layout.rows, -1, *shape[2:]) if layout.rows > 1 else packed

    batch = {}
    for kind_index, kind in enumerate(template):
        indices = [(slice(start, end), _to_index(lanes[kind_index])) for start, end, lanes in positions]
        trees = template[kind], *(video[kind] for video in videos)
        batch[kind] = jax.tree.map(partial(pack_array, layout.lanes[kind_index], indices), *trees)
    return batch


def _to_index(lanes: list[int]) -> slice | list[int]:
    """Returns a slice if the ascending `lanes` are consecutive, since NumPy copies a slice several times faster."""
    return slice(lanes[0], lanes[-1] + 1) if lanes and lanes[-1] - lanes[0] == len(lanes) - 1 else lanes
