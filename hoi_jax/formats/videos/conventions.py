"""Detection of frame numbers that are not 0-based, and of segment ends that are not exclusive."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise, permutations

from hoi_jax.errors import InputError
from hoi_jax.records import Segment

type FrameRanges = Mapping[str, tuple[int, int]]  # The half-open frame range of each video.


def find_inclusive_end(segments: Iterable[Segment]) -> Segment | None:
    """Detects inclusive ends, which make one frame the most frequent gap between an entity's adjacent segments.

    Args:
        segments: Segments in any order.

    Returns:
        A segment that starts one frame after the previous end, or None if the ends do not look inclusive.
    """
    pairs = pairwise(sorted(segments, key=lambda segment: (segment.video, segment.entity, segment.kind, segment.start)))
    gaps = {
        later: later.start - earlier.end
        for earlier, later in pairs
        if (earlier.video, earlier.entity) == (later.video, later.entity)
    }
    gap_counts = Counter(gaps.values())
    if gap_counts.pop(1, 0) <= max(gap_counts.values(), default=0):
        return None
    return next(segment for segment, gap in gaps.items() if gap == 1)


def get_frame_ranges(spans: Iterable[tuple[str, int, int]]) -> FrameRanges:
    """Computes the smallest range that encloses each video's spans.

    Args:
        spans: Triples of video id, start frame and exclusive end frame.

    Returns:
        The range of each video.
    """
    ranges: dict[str, tuple[int, int]] = {}
    for video, start, end in spans:
        previous_start, previous_end = ranges.get(video, (start, end))
        ranges[video] = min(start, previous_start), max(end, previous_end)
    return ranges


def check_frame_origin(first_name: str, first: FrameRanges, second_name: str, second: FrameRanges) -> None:
    """Checks that two sources for the same videos count frames from the same number.

    Args:
        first_name: The name of the first source, for the error message.
        first: The frames that it covers.
        second_name: The name of the second source.
        second: The frames that it covers.

    Raises:
        InputError: Most videos cover [0, N) in one source and [1, N + 1) in the other, and none starts at 0 in both.
    """
    videos = [video for video in first if video in second]
    for (name, ranges), (other_name, other) in permutations([(first_name, first), (second_name, second)]):
        shifted = [video for video in videos if other[video][0] == 0 and ranges[video] == (1, other[video][1] + 1)]
        if 2 * len(shifted) > len(videos) and all(ranges[video][0] for video in videos):
            end = other[shifted[0]][1]
            raise InputError(
                f"Frames appear to count from 1 in {name}: video {shifted[0]!r} covers [1, {end + 1}) there, but "
                f"[0, {end}) in {other_name}. Frames count from 0, so subtract 1 from them."
            )
