"""Scores detected segment boundaries against the changes of the true label."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from hoi_jax.records import Segment

BOUNDARY_TOLERANCE_SECONDS = 0.4  # the standard deviation with which the paper smooths true boundaries


def score_boundaries(
    entities: Iterable[tuple[Sequence[Segment], Sequence[int], float]],
) -> dict[str, dict[str, float | None]]:
    """Computes precision and recall, pooled over the entities of each kind.

    A true boundary is the start of a segment that follows a gap or another label, or the end of a segment that a gap
    follows. Each matches at most one detected boundary. Detections outside the annotated range are ignored.

    Args:
        entities: For each entity, its true segments in time order, its detected boundaries as ascending frames, and
            the frame rate.

    Returns:
        `precision` and `recall` in percent, by kind, or None where there is no boundary to divide by. Recall divided by
        precision is the number of detected boundaries per true boundary.
    """
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for segments, frames, fps in entities:
        changes = [(a.end, b.start) for a, b in pairwise(segments) if a.label != b.label or a.end != b.start]
        true = sorted({frame for change in changes for frame in change})
        detected = [frame for frame in frames if segments[0].start < frame < segments[-1].end]
        match_count = _count_matches(true, detected, BOUNDARY_TOLERANCE_SECONDS * fps)
        counts[segments[0].kind].update(matched=match_count, true=len(true), detected=len(detected))
    return {
        kind: {
            name: 100 * count["matched"] / count[total] if count[total] else None
            for name, total in (("precision", "detected"), ("recall", "true"))
        }
        for kind, count in counts.items()
    }


def _count_matches(true: Sequence[int], detected: Sequence[int], tolerance: float) -> int:
    """Returns the size of a maximum matching. On a line, matching the earliest compatible pair is optimal."""
    match_count, index = 0, 0
    for frame in detected:
        while index < len(true) and true[index] < frame - tolerance:
            index += 1
        if index < len(true) and true[index] <= frame + tolerance:
            match_count, index = match_count + 1, index + 1
    return match_count
