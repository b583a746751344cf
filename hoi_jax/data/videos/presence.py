"""Determines the frames in which an entity is present, and therefore gets a predicted label."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

from hoi_jax.data.videos.clips import Clip
from hoi_jax.records import Segment

type FrameRange = tuple[int, int]  # the first frame, and the frame after the last

# Without this minimum, one missed detection in the training data would enable labels for every absent object.
_MIN_HIDDEN_FRACTION = 0.05


def find_present_ranges(frames: Int[np.ndarray, " observations"], max_gap_frames: float) -> list[FrameRange]:
    """Groups an entity's observations into ranges of frames.

    Args:
        frames: The observed frames, ascending. There is at least one.
        max_gap_frames: A range continues over at most this many consecutive unobserved frames.

    Returns:
        The ranges, in order. Each starts and ends with an observation.
    """
    gaps = np.flatnonzero(np.diff(frames) - 1 > max_gap_frames)
    return list(zip(frames[np.append(0, gaps + 1)].tolist(), (frames[np.append(gaps, -1)] + 1).tolist(), strict=True))


def intersect_segments(segments: Iterable[Segment], ranges: Sequence[FrameRange]) -> list[Segment]:
    """Restricts segments to some frames.

    Args:
        segments: The segments of one entity.
        ranges: The frames to keep.

    Returns:
        Each non-empty intersection of a segment and a range, with the segment's label and score.
    """
    return [
        segment._replace(start=max(segment.start, start), end=min(segment.end, end))
        for segment in segments
        for start, end in ranges
        if segment.start < end and start < segment.end
    ]


def has_hidden_object_labels(clips: Iterable[Clip], default_fps: float, max_gap_seconds: float) -> bool:
    """Tests whether annotations label objects that are out of view, as CAD-120's label a cup in a microwave.

    Args:
        clips: The labeled videos.
        default_fps: The frame rate of a video that specifies none.
        max_gap_seconds: The longest gap between observations in which an object counts as present.

    Returns:
        Whether most frames in which a labeled object is absent have a label, and these frames are at least 5% of the
        objects' labeled frames.
    """
    absent_count = labeled_count = hidden_count = 0
    for clip in clips:
        for track in clip.tracks:
            if track.kind == "object" and (segments := clip.segments.get(track.entity)):
                ranges = find_present_ranges(track.frames, max_gap_seconds * (clip.info.fps or default_fps))
                frame_count = _count_frames(intersect_segments(segments, [(0, clip.frames)]))
                absent_count += clip.frames - sum(end - start for start, end in ranges)
                labeled_count += frame_count
                hidden_count += frame_count - _count_frames(intersect_segments(segments, ranges))
    return hidden_count > max(absent_count / 2, _MIN_HIDDEN_FRACTION * labeled_count)


def _count_frames(segments: Iterable[Segment]) -> int:
    return sum(segment.end - segment.start for segment in segments)
