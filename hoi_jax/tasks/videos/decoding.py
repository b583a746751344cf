"""Decodes per-step label distributions into segments in a video's frame numbers."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.data.videos.resampling import step_to_frame
from hoi_jax.records import Segment

type LogProbs = Float[np.ndarray, "steps labels"]


def decode_viterbi(log_prob: LogProbs, switch_cost: float) -> Int[np.ndarray, " steps"]:
    """Finds the label sequence with the highest total log-probability, minus a cost for each label change.

    A label may change only where the most likely label changes, so the loop runs over runs and not over steps.

    Args:
        log_prob: Each step's label log-probabilities.
        switch_cost: The cost of a label change.

    Returns:
        Each step's label index.
    """
    most_likely = log_prob.argmax(axis=1)
    if not switch_cost:
        return most_likely
    run_starts = np.flatnonzero(np.diff(most_likely, prepend=-1))
    # Updated in place to the score of the best path that ends at each run and label.
    run_scores = np.add.reduceat(log_prob, run_starts, dtype=float)
    for previous, scores in pairwise(run_scores):
        scores += np.maximum(previous, previous.max() - switch_cost)
    path = [run_scores[-1].argmax()]
    for scores in run_scores[-2::-1]:
        path.append(path[-1] if scores[path[-1]] >= scores.max() - switch_cost else scores.argmax())
    return np.repeat(path[::-1], np.diff(run_starts, append=len(log_prob)))


def interpolate_log_probs(log_prob: LogProbs, frames: Int[np.ndarray, " steps"], new_frames: np.ndarray) -> np.ndarray:
    """Interpolates each label's log-probability linearly, with constant extrapolation.

    Args:
        log_prob: Each step's label log-probabilities.
        frames: Each step's frame, ascending.
        new_frames: The frames to interpolate at.

    Returns:
        One unnormalized row for each of `new_frames`.
    """
    return np.stack([np.interp(new_frames, frames, column) for column in log_prob.T], axis=1, dtype=log_prob.dtype)


def remove_delay(step: int | Int[np.ndarray, " n"], delay: int) -> Any:
    """Converts the step at which a causal model's outputs start a segment to the segment's start in the video.

    Args:
        step: One or more step indices.
        delay: The value of `model.delay`.

    Returns:
        The position in steps. A step is trained on the label of its last frame, so a label change is on average in
        its middle. Without a delay, it is the step's start.
    """
    return step - max(delay - 0.5, 0)


def decode_track_segments(
    entity_key: tuple[str, str, str],
    log_prob: LogProbs,
    labels: Sequence[str],
    *,
    first_step: int,
    stride: float,
    frame_count: int,
    ends: Bool[np.ndarray, " steps"] | None = None,
    switch_cost: float = 0.0,
    delay: int = 0,
) -> Iterator[Segment]:
    """Decodes one track span.

    Args:
        entity_key: The entity's video, name and kind.
        log_prob: The label log-probabilities of the span's steps.
        labels: The label names.
        first_step: The index of the span's first step in the video.
        stride: Frames per step.
        frame_count: The video's length.
        ends: The last step of each segment. By default, segments are the runs of equal labels.
        switch_cost: Passed to `decode_viterbi`.
        delay: Passed to `remove_delay`.

    Yields:
        The segments, each scored by the mean probability of its label.
    """
    label = decode_viterbi(log_prob, switch_cost)
    if ends is None:
        ends = np.append(label[1:] != label[:-1], True)
    edges = np.append(0, np.flatnonzero(ends) + 1)
    scores = np.add.reduceat(np.exp(log_prob[np.arange(len(label)), label], dtype=float), edges[:-1]) / np.diff(edges)
    positions = np.append(np.maximum(remove_delay(edges[:-1], delay), 0), edges[-1])
    frames = np.minimum(step_to_frame(first_step + positions, stride), frame_count).tolist()
    for (start, end), index, score in zip(pairwise(frames), label[edges[:-1]], scores.tolist(), strict=True):
        if start < end:  # Below a stride of 1, a step may only repeat the previous step's frame.
            yield Segment(*entity_key, start, end, labels[index], round(score, 6))
