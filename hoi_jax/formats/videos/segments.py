"""Sorting and validation of segments, and their construction from per-frame labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from hoi_jax.formats.read_context import ReadContext, check_frame_count, create_video_error
from hoi_jax.names import natural_sort_key
from hoi_jax.records import Segment

type LocatedSegment = tuple[Segment, str]  # A segment, and the file and line that it was read from.


def normalize_segments(
    located_segments: Iterable[LocatedSegment], context: ReadContext, *, trim_shared_frame: bool = False
) -> tuple[Segment, ...]:
    """Sorts segments, removes duplicates, and checks that an entity's segments do not overlap.

    Args:
        located_segments: Segments in any order, with their locations.
        context: Receives the warnings.
        trim_shared_frame: Whether to resolve an overlap of one frame in favor of the later segment.

    Returns:
        The segments by video, in order of first occurrence, then by kind, entity and start frame.

    Raises:
        InputError: Two segments of an entity overlap or differ in kind.
    """
    rows_by_video: dict[str, dict[str, list[LocatedSegment]]] = defaultdict(lambda: defaultdict(list))
    for segment, location in located_segments:
        check_frame_count(location, segment.video, segment.end)
        rows_by_video[segment.video][segment.entity].append((segment, location))
    segments: list[Segment] = []
    for video, by_entity in rows_by_video.items():
        for rows in sorted(by_entity.values(), key=lambda rows: (rows[0][0].kind, natural_sort_key(rows[0][0].entity))):
            (previous, previous_location), *later_rows = sorted(rows, key=lambda row: (row[0].start, row[0].end))
            segments.append(previous)
            for segment, location in later_rows:
                if segment == previous:
                    context.add_warning("Ignored duplicate segments", location)
                    continue
                if segment.kind != previous.kind:
                    cause = f"{segment.entity!r} is of kind {segment.kind}, but {previous.kind} at {previous_location}."
                    raise create_video_error(location, video, cause)
                if trim_shared_frame and previous.start < segment.start == previous.end - 1:
                    segments[-1] = previous._replace(end=segment.start)
                    context.add_warning("Assigned a frame that two segments share to the later one", location)
                elif segment.start < previous.end:
                    cause = f"{_format_segment(segment)} of {segment.entity!r} overlaps {_format_segment(previous)}"
                    raise create_video_error(location, video, f"{cause} at {previous_location}.")
                segments.append(segment)
                previous, previous_location = segment, location
    return tuple(segments)


def _format_segment(segment: Segment) -> str:
    return f"{segment.label!r} [{segment.start}, {segment.end})"


def convert_labels_to_segments(video: str, entity: str, kind: str, labels: Iterable[str | None]) -> Iterator[Segment]:
    """Run-length encodes one entity's per-frame labels.

    Args:
        video: The video id.
        entity: The entity id.
        kind: The entity's kind.
        labels: A label for each frame from 0, or None for an unlabeled frame.

    Yields:
        A segment for each run of equal labels.
    """
    start = 0
    for label, run in groupby(labels):
        end = start + sum(1 for _ in run)
        if label is not None:
            yield Segment(video, entity, kind, start, end, label)
        start = end
