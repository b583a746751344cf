"""Draws each entity's predicted label on a video."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

from hoi_jax.io.files import write_atomically
from hoi_jax.records import Segment, Track, VideoSet
from hoi_jax.vision.frames import Video
from hoi_jax.vision.media import MediaFile
from hoi_jax.vision.overlay import build_track_marks, write_overlay_video


def write_segment_overlays(
    files: Sequence[MediaFile], videos: VideoSet, segments: Iterable[Segment], directory: Path
) -> None:
    """Writes a copy of each video with its entities' boxes, ids and labels.

    Args:
        files: The videos.
        videos: Their tracks.
        segments: Their predicted segments, in time order for each entity.
        directory: The output directory.
    """
    timelines: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for segment in segments:
        timelines[segment.video][segment.entity].append(segment)
    for file in files:
        format_label = partial(_format_segment_label, timelines[file.name])
        build_marks = partial(build_track_marks, videos.tracks.get(file.name, ()), format_label=format_label)
        with write_atomically(directory / file.overlay_name) as temporary_path:
            write_overlay_video(Video(file.path), build_marks, temporary_path)


def _format_segment_label(timelines: Mapping[str, Sequence[Segment]], track: Track, frame: int) -> str:
    timeline = timelines.get(track.entity, ())
    index = bisect_right(timeline, frame, key=attrgetter("start")) - 1
    return f"{track.entity}: {timeline[index].label}" if index >= 0 and frame < timeline[index].end else track.entity
