"""Conversion between a video's frames and the model's steps, and assignment of tracks to lanes.

The stride is the number of frames per step. It may be fractional, and below 1.
"""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from hoi_jax.limits import MAX_STEPS
from hoi_jax.records import Track

_EPSILON = 1e-6  # absorbs the rounding errors of fractional strides


def step_to_frame[Index: (int, np.integer, np.ndarray)](step: Index, stride: float) -> Index:
    """Converts step indices to frame indices.

    Args:
        step: One or more steps.
        stride: Frames per step.

    Returns:
        The first frame of each step.
    """
    return np.ceil(step * stride - _EPSILON).astype(int)


def frame_to_step[Index: (int, np.integer, np.ndarray)](frame: Index, stride: float) -> Index:
    """Converts frame indices to step indices.

    Args:
        frame: One or more frames.
        stride: Frames per step.

    Returns:
        The first step that contains each frame.
    """
    return np.floor((frame + _EPSILON) / stride).astype(int)


class FrameRanges(NamedTuple):
    """The frames of each step. A step uses the latest observation in its range: frames 2, 5, 8, ... at stride 3."""

    start: Int[np.ndarray, " steps"]
    end: Int[np.ndarray, " steps"]  # exclusive

    def find_latest_frames(self, frames: Int[np.ndarray, " observations"]) -> Int[np.ndarray, " steps"]:
        """Finds the observation that each step uses.

        Args:
            frames: The observed frames, ascending.

        Returns:
            For each step, an index into `frames`, or -1 if its range has no observation.
        """
        index = np.searchsorted(frames, self.end) - 1
        return np.where(np.append(frames, -1)[index] >= self.start, index, -1)


def compute_step_ranges(steps: Int[np.ndarray, "*steps"], stride: float) -> FrameRanges:
    """Computes the frames of some steps.

    Args:
        steps: The step indices.
        stride: Frames per step. Below 1, consecutive steps repeat a frame.

    Returns:
        A non-empty range for each step.
    """
    end = step_to_frame(steps + 1, stride)
    return FrameRanges(np.minimum(step_to_frame(steps, stride), end - 1), end)


def compute_video_ranges(frame_count: int, stride: float) -> FrameRanges:
    """Divides a video into steps.

    Args:
        frame_count: The video's length.
        stride: Frames per step.

    Returns:
        The frames of every step. The last range is truncated at `frame_count`.
    """
    start, end = compute_step_ranges(np.arange(frame_to_step(frame_count - 1, stride) + 1), stride)
    return FrameRanges(start, np.minimum(end, frame_count))


class TrackSpan(NamedTuple):
    """A range of steps over which an entity is active: it keeps its lane and its state, even where unobserved."""

    track: int  # the index of the entity's track
    start: int
    end: int  # exclusive
    lane: int


def compute_active_steps(
    is_observed: Bool[ArrayLike, "steps *entities"], timeout_steps: float, causal: bool
) -> Bool[ArrayLike, "steps *entities"]:
    """Computes when entities are active. It can be traced.

    Args:
        is_observed: The steps at which each entity is observed.
        timeout_steps: An entity is active within this many steps of an observation.
        causal: If true, an entity is active only after an observation, not before it.

    Returns:
        The steps at which each entity is active.
    """
    xp, step_count = is_observed.__array_namespace__(), is_observed.shape[0]
    step, margin = xp.arange(step_count), int(min(timeout_steps, MAX_STEPS))
    count = xp.cumsum(is_observed, axis=0)
    start, end = xp.maximum(step - margin, 0), step if causal else xp.minimum(step + margin, step_count - 1)
    return count[end] > (count - is_observed)[start]


def compute_track_spans(
    tracks: Sequence[Track], kind: str, ranges: FrameRanges, timeout_steps: float, causal: bool
) -> list[TrackSpan]:
    """Computes when each entity of one kind is active, and assigns each span to the lowest free lane.

    Args:
        tracks: The video's tracks, of all kinds.
        kind: The kind to select.
        ranges: The frames of every step.
        timeout_steps: As for `compute_active_steps`.
        causal: As for `compute_active_steps`.

    Returns:
        The spans, sorted by their first step.
    """
    intervals: list[tuple[int, int, int]] = []
    for index, track in enumerate(tracks):
        if track.kind == kind:
            is_active = compute_active_steps(ranges.find_latest_frames(track.frames) >= 0, timeout_steps, causal)
            is_active = np.concatenate([[False], is_active, [False]])
            edges = np.flatnonzero(is_active[1:] != is_active[:-1]).tolist()
            intervals += zip(edges[::2], edges[1::2], repeat(index))
    lane_ends: list[int] = []
    spans = []
    for start, end, index in sorted(intervals):
        lane = next((lane for lane, lane_end in enumerate(lane_ends) if lane_end <= start), len(lane_ends))
        lane_ends[lane : lane + 1] = [end]
        spans.append(TrackSpan(index, start, end, lane))
    return spans


def resample_rows(frames: Int[np.ndarray, " n"], values: Float[np.ndarray, "n _"], ranges: FrameRanges) -> np.ndarray:
    """Selects one row per step.

    Args:
        frames: The frame of each row, ascending.
        values: The rows. A row that contains NaN is skipped.
        ranges: The frames of each step.

    Returns:
        Each step's latest valid row as float32, or NaN if it has none.
    """
    valid_rows = np.flatnonzero(~np.isnan(values).any(axis=1))
    index = ranges.find_latest_frames(frames[valid_rows])
    resampled = np.full((len(index), values.shape[1]), np.nan, np.float32)
    resampled[index >= 0] = values[valid_rows[index[index >= 0]]]
    return resampled


def resample_features(values: Float[np.ndarray, "frames width"], ranges: FrameRanges) -> Float[np.ndarray, "_ width"]:
    """Applies `resample_rows` to an array that has a row for each frame from 0.

    Args:
        values: The features of one entity or pair.
        ranges: The frames of consecutive steps.

    Returns:
        One row per step.
    """
    rows = values[ranges.start[0] : ranges.end[-1]]
    return resample_rows(ranges.start[0] + np.arange(len(rows)), rows, ranges)
