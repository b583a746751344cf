"""Conversion of events that are timed in seconds, as in ELAN and BORIS, to segments of tracked entities."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import PurePosixPath, PureWindowsPath
from typing import NamedTuple

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.read_context import ReadContext, add_skip_hint, check_frame_count, create_video_error
from hoi_jax.formats.videos.entity_map import IGNORE, Rule, resolve_field
from hoi_jax.formats.videos.segments import normalize_segments
from hoi_jax.names import canonicalize_name, normalize_unicode
from hoi_jax.records import Segment, VideoInfo, VideoSet

NO_FOCAL_SUBJECT = "No focal subject"
_POINT_EVENT_WARNING = "Ignored point events and events shorter than a frame"
# Containers state a duration that includes the audio stream, which can be longer than the video stream.
_DURATION_TOLERANCE_SECONDS = 1.0
# BORIS stops a state 1 ms before the state that excludes it starts.
_MAX_CLOSED_GAP_SECONDS = 0.0015


class Event(NamedTuple):
    """A labeled time interval."""

    names: tuple[str, ...]  # The subject, or the tier followed by its participant.
    label: str
    start: float  # In seconds; NaN if unknown.
    end: float
    location: str
    tags: tuple[str, ...] = ()  # The category and modifiers, which an entity map can select.
    warning: str = ""  # Logged if the event is used.


class Media(NamedTuple):
    """A media file on the timeline of a recording."""

    path: str
    start: float = 0.0  # The time of its first frame on the timeline, in seconds.
    duration: float | None = None


class Recording(NamedTuple):
    """An ELAN document or a BORIS observation."""

    location: str
    # Alternatives in order of preference, each of consecutive files. The first that has a known video is used.
    playlists: Sequence[Sequence[Media]]
    events: Sequence[Event]


class _Interval(NamedTuple):
    segment: Segment
    priority: float
    event: Event
    recording_location: str


def convert_recordings(
    recordings: Iterable[Recording], rules: Sequence[Rule], sources: Sequence[VideoSet], context: ReadContext
) -> Iterator[tuple[str, VideoSet]]:
    """Joins recordings with the other input, and converts their times to frames.

    Args:
        recordings: The contents of ELAN and BORIS files.
        rules: The rows of the entity maps.
        sources: The other input, which supplies video ids, frame rates, entities and kinds.
        context: Selects the videos, and receives the warnings.

    Yields:
        The locations of one entity's recordings, and its segments.

    Raises:
        InputError: A video, frame rate or entity is unknown, or events of equal priority overlap.
    """
    infos: dict[str, VideoInfo] = defaultdict(VideoInfo)
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for source in sources:
        for video, info in source.videos.items():
            infos[video] = VideoInfo(frames=infos[video].frames or info.frames, fps=infos[video].fps or info.fps)
        for video, tracks in source.tracks.items():
            kinds[video] |= {track.entity: track.kind for track in tracks}
    known_videos = {*infos, *kinds, *context.leave_out}
    intervals: dict[tuple[str, str], list[_Interval]] = defaultdict(list)
    for recording in recordings:
        for video, media, events in _split_by_video(recording, known_videos, context):
            with add_skip_hint(video):
                _check_timing(recording.location, video, media, infos[video])
                video_rules = [rule for rule in rules if rule.video in ("", video)]
                for event, entity, kind, priority in _join_entities(events, video, kinds[video], video_rules, context):
                    start, end = _convert_to_frames(event, video, media, infos[video])
                    if start == end:
                        context.add_warning(_POINT_EVENT_WARNING, event.location)
                        continue
                    if event.warning:
                        context.add_warning(event.warning, event.location)
                    segment = Segment(video, entity, kind, start, end, event.label)
                    intervals[video, entity].append(_Interval(segment, priority, event, recording.location))
    for entity_intervals in intervals.values():
        name = format_truncated_list(dict.fromkeys(interval.recording_location for interval in entity_intervals))
        yield name, VideoSet(segments=normalize_segments(_resolve_overlaps(entity_intervals, context), context))


def _match_video(path: str, known_videos: Collection[str]) -> str | None:
    """Returns the longest id that `path` ends with or, for a bare file name, the only id that ends with it."""
    file = PurePosixPath(normalize_unicode(path).replace("\\", "/"))
    for index in range(len(file.parts)):
        for name in (file.name, file.stem):
            if (video := "/".join((*file.parts[index:-1], name))) in known_videos:
                return video
    matches = [video for video in known_videos if len(file.parts) == 1 and video.endswith(f"/{file.stem}")]
    return matches[0] if len(matches) == 1 else None


def _split_by_video(
    recording: Recording, known_videos: Collection[str], context: ReadContext
) -> Iterator[tuple[str, Media, list[Event]]]:
    """Yields each included video of `recording` with the events that intersect it."""
    candidates = (row for row in recording.playlists if any(_match_video(media.path, known_videos) for media in row))
    playlist = next(candidates, recording.playlists[0])
    boundaries = [-math.inf, *(media.start for media in playlist[1:]), math.inf]
    for media, (start, end) in zip(playlist, pairwise(boundaries), strict=True):
        events = [
            event._replace(start=max(event.start, start), end=min(event.end, end))
            for event in recording.events
            if not (event.end <= start or event.start >= end)
        ]
        video = _match_video(media.path, known_videos)
        if video is None and events:
            actual = format_truncated_list(sorted(known_videos)) or "none"
            cause = f"the video {media.path!r} is not among those of the other input ({actual}), so its frame rate is"
            fix = "unknown. Also pass the directory that extract wrote for it, or a videos table with video and fps."
            raise create_video_error(recording.location, PureWindowsPath(media.path).stem, f"{cause} {fix}")
        if video is not None and context.includes_video(video) and events:
            yield video, media, events


def _check_timing(location: str, video: str, media: Media, info: VideoInfo) -> None:
    if not info.fps:
        fix = "Also pass a videos table with the columns video and fps, such as the videos.csv that extract writes."
        raise InputError(f"{location}: times are in seconds, and the frame rate of {video!r} is unknown. {fix}")
    if info.frames and media.duration:
        duration = info.frames / info.fps
        if not math.isclose(duration, media.duration, rel_tol=0.01, abs_tol=_DURATION_TOLERANCE_SECONDS):
            raise InputError(
                f"{location}: the coded media lasts {media.duration:g} s, but {video!r} has {info.frames} frames at "
                f"{info.fps:g} fps, or {duration:g} s. Check its frames and fps. For an observation of several files, "
                "pass the .boris project."
            )


def _join_entities(
    events: Sequence[Event], video: str, kinds: Mapping[str, str], rules: Sequence[Rule], context: ReadContext
) -> Iterator[tuple[Event, str, str, float]]:
    """Yields each event that is not ignored, with its entity, kind and priority."""
    entity_by_name = {canonicalize_name(entity): entity for entity in kinds}
    humans = [entity for entity, kind in kinds.items() if kind == "human"]
    has_default_subject = len(humans) == 1 and all(event.names == (NO_FOCAL_SUBJECT,) for event in events)
    for event in events:
        mapped_entity, mapped_kind, priority = (
            resolve_field(rules, field, event.names, (event.label, *event.tags))
            for field in ("entity", "kind", "priority")
        )
        if mapped_entity == IGNORE:
            continue
        names = [mapped_entity] if mapped_entity else event.names
        entity = next(filter(None, (entity_by_name.get(canonicalize_name(name)) for name in names)), "")
        if not entity and not mapped_entity and has_default_subject:
            entity = humans[0]
            context.add_warning("Assigned events without a focal subject to the only human", f"{entity} of {video}")
        if entity or mapped_kind:
            yield event, entity or names[0], mapped_kind or kinds[entity], float(priority or 0)
        elif event.start == event.end:
            context.add_warning(_POINT_EVENT_WARNING, event.location)
        else:
            raise InputError(
                f"{event.location}: {' or '.join(map(repr, names))} is not among the tracked entities of {video!r} "
                f"({format_truncated_list(kinds, 8) or 'none'}). Also pass a CSV file with the header coded_as,entity "
                f"and a row such as {event.names[0]},{next(iter(kinds), 'human_1')} or {event.names[0]},{IGNORE}. "
                "For an entity without a track, add the column kind."
            )


def _convert_to_frames(event: Event, video: str, media: Media, info: VideoInfo) -> tuple[int, int]:
    """Rounds each boundary to the nearest frame start, and clips it to the video."""
    assert info.fps
    start, end = event.start - media.start, event.end - media.start
    if not start <= end:
        cause = "ends before it starts" if start > end else "lacks a start or an end: it is unpaired or unaligned"
        raise InputError(f"{event.location}: {event.label!r} {cause}.")
    duration = (info.frames or math.inf) / info.fps
    if start < -_DURATION_TOLERANCE_SECONDS or end > duration + _DURATION_TOLERANCE_SECONDS:
        cause = f"{event.label!r} lasts from {start:g} s to {end:g} s, outside {video!r} (0 s to {duration:g} s)."
        raise InputError(f"{event.location}: {cause} Check the time offset and the frame rate.")
    check_frame_count(event.location, video, int(min(end * info.fps, 1e18)))
    first, last = (math.floor(min(max(time, 0), duration) * info.fps + 0.5) for time in (start, end))
    return first, last


def _merge_equal_priority(intervals: Iterable[_Interval], context: ReadContext) -> list[_Interval]:
    """Makes intervals disjoint where that is unambiguous, and otherwise raises an `InputError`."""
    ordered = sorted(intervals, key=lambda interval: (interval.segment.start, interval.segment.end))
    merged = ordered[:1]
    for interval in ordered[1:]:
        previous = merged[-1]
        first, second = previous.segment, interval.segment
        is_same_recording = previous.recording_location == interval.recording_location
        if second.start >= first.end:
            if is_same_recording and abs(interval.event.start - previous.event.end) < _MAX_CLOSED_GAP_SECONDS:
                merged[-1] = previous._replace(segment=first._replace(end=second.start))
            merged.append(interval)
        elif first == second or (first.label == second.label and is_same_recording):
            merged[-1] = previous._replace(segment=first._replace(end=max(first.end, second.end)))
            context.add_warning("Merged overlapping events that have the same label", interval.event.location)
        elif first.start < second.start == first.end - 1 < second.end - 1:
            merged[-1:] = previous._replace(segment=first._replace(end=second.start)), interval
            context.add_warning("Assigned a frame that two segments share to the later one", interval.event.location)
        else:
            cause = (
                f"{second.label!r} overlaps {first.label!r} ({previous.event.location}) at frame {second.start}, but "
                f"{second.entity!r} can have only one label per frame. In a CSV file with the header "
                f"coded_as,behavior,entity,priority, give one of them a higher priority, or the entity {IGNORE}."
            )
            if not is_same_recording:
                cause = f"{second.entity!r} is also coded at frame {second.start} in {previous.recording_location}."
            raise create_video_error(interval.event.location, second.video, cause)
    return merged


def _resolve_overlaps(intervals: Sequence[_Interval], context: ReadContext) -> list[tuple[Segment, str]]:
    """Returns disjoint segments with their locations. An interval keeps the frames that no higher priority has."""
    located_segments: list[tuple[Segment, str]] = []
    for _, group in groupby(sorted(intervals, key=lambda row: -row.priority), key=lambda row: row.priority):
        occupied = sorted((segment.start, segment.end) for segment, _ in located_segments)
        for segment, _, event, _ in _merge_equal_priority(group, context):
            start = segment.start
            index = bisect_right(occupied, start, key=itemgetter(1))
            while start < segment.end:
                gap_end, next_start = occupied[index] if index < len(occupied) else (segment.end, segment.end)
                if start < gap_end:
                    end = min(gap_end, segment.end)
                    located_segments.append((segment._replace(start=start, end=end), event.location))
                start, index = next_start, index + 1
    return located_segments
