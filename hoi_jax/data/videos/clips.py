"""Groups the tracks, labels, metadata and features of a `VideoSet` by video."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.videos.boxless import UNKNOWN_KIND_HINT
from hoi_jax.limits import MAX_FRAMES
from hoi_jax.records import Segment, Track, VideoInfo, VideoSet


class Clip(NamedTuple):
    """All data of one video."""

    name: str
    info: VideoInfo
    frames: int  # the stated frame count or, if a box comes later, the count up to that box
    tracks: tuple[Track, ...]  # each with at least one observation
    segments: Mapping[str, Sequence[Segment]]  # by entity, in time order
    features: Callable[[], Mapping[str, np.ndarray]] | None  # loads the features by entity and by pair
    splits: Mapping[str, str] = MappingProxyType({})  # "train" or "test" by fold, if the data defines folds

    @property
    def is_labeled(self) -> bool:
        """Whether some entity has both a track and labels."""
        return any(track.entity in self.segments for track in self.tracks)


def build_clips(videos: VideoSet) -> list[Clip]:
    """Groups the data by video.

    Args:
        videos: The data.

    Returns:
        The videos that have tracks or labels.

    Raises:
        InputError: If a video has more than MAX_FRAMES frames.
    """
    segments: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for segment in sorted(videos.segments, key=lambda segment: segment.start):
        segments[segment.video][segment.entity].append(segment)
    clips = []
    for name in dict.fromkeys([*videos.tracks, *segments]):
        info = videos.videos.get(name, VideoInfo())
        tracks = tuple(track for track in videos.tracks.get(name, ()) if len(track.frames))
        frames = max([info.frames or 0, *(int(track.frames[-1]) + 1 for track in tracks)])
        if frames > MAX_FRAMES:
            raise InputError(f"{name} has {frames:,} frames; the limit is {MAX_FRAMES:,}. Use indices, not timestamps.")
        entity_segments = {entity: tuple(rows) for entity, rows in segments[name].items()}
        features, splits = videos.features.get(name), videos.splits.get(name, {})
        clips.append(Clip(name, info, frames, tracks, entity_segments, features, splits))
    return clips


def build_tracked_clips(videos: VideoSet) -> list[Clip]:
    """Groups the data by video, and drops the videos without tracks.

    Args:
        videos: The data.

    Returns:
        The videos that have tracks.

    Raises:
        InputError: If no video has a track.
    """
    clips = build_clips(videos)
    if not any(clip.tracks for clip in clips):
        names = format_truncated_list([clip.name for clip in clips if clip.segments])
        message = "The input has no tracks" + (f", only the labels of {names}." if names else ".")
        if videos.features:
            message += f" It has features of {format_truncated_list(videos.features)}. {UNKNOWN_KIND_HINT}"
        raise InputError(message)
    return [clip for clip in clips if clip.tracks]
