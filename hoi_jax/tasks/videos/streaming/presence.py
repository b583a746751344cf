"""Restricts a stream's segments to the frames in which their entities are present, as offline decoding does."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from hoi_jax.data.videos.presence import FrameRange, intersect_segments
from hoi_jax.records import Segment


class Presence(NamedTuple):
    """The frames in which one entity has been present, and its segments that depend on whether it returns."""

    ranges: tuple[FrameRange, ...] = ()
    is_open: bool = False  # whether another observation would extend the last range
    pending: tuple[Segment, ...] = ()


type PresenceTable = Mapping[str, Presence]  # by entity


def close_ranges(table: PresenceTable, frame_count: float, max_gap_frames: float) -> PresenceTable:
    """Closes the range of each entity that has been unobserved for more than `max_gap_frames`.

    Args:
        table: The current table.
        frame_count: The number of frames whose observations are in `table`. Infinity closes all ranges.
        max_gap_frames: A range continues over at most this many consecutive unobserved frames.

    Returns:
        The updated table.
    """
    return {
        entity: presence._replace(is_open=False) if frame_count - presence.ranges[-1][1] > max_gap_frames else presence
        for entity, presence in table.items()
    }


def record_observations(table: PresenceTable, frame: int, entities: Iterable[str]) -> PresenceTable:
    """Extends the open range of each observed entity, or starts a new one.

    Args:
        table: The current table.
        frame: The frame index.
        entities: The distinct entities that are observed in the frame.

    Returns:
        The updated table.
    """
    updated = dict(table)
    for entity in entities:
        ranges, is_open, pending = table.get(entity, Presence())
        earlier_ranges, start = (ranges[:-1], ranges[-1][0]) if is_open else (ranges, frame)
        updated[entity] = Presence((*earlier_ranges, (start, frame + 1)), True, pending)
    return updated


def release_segments(
    table: PresenceTable, segments: Iterable[Segment], active_entities: Collection[str]
) -> tuple[PresenceTable, list[Segment]]:
    """Restricts the network's segments. One that ends in a gap is pending until the gap's length is known.

    Args:
        table: The current table.
        segments: The segments that the network has closed. Those of entities that are not in `table` are unchanged.
        active_entities: The entities for which the network may close further segments.

    Returns:
        The table without the ranges that are no longer needed, and the segments to emit.
    """
    queued, updated, released = dict(table), {}, []
    for segment in segments:
        if presence := queued.get(segment.entity):
            queued[segment.entity] = presence._replace(pending=(*presence.pending, segment))
        else:
            released.append(segment)
    for entity, (ranges, is_open, pending) in queued.items():
        if decided := [segment for segment in pending if not is_open or segment.end <= ranges[-1][1]]:
            released += intersect_segments(decided, ranges)
            ranges = (*(frames for frames in ranges[:-1] if frames[1] > decided[-1].end), ranges[-1])
        if is_open or entity in active_entities:
            updated[entity] = Presence(ranges, is_open, pending[len(decided) :])
    return updated, released
