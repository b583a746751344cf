"""Tracks for input that has features and no boxes."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hoi_jax.formats.read_context import ReadContext, create_video_error
from hoi_jax.formats.videos.features import Features
from hoi_jax.formats.videos.tracks import sort_tracks
from hoi_jax.records import PAIR_SEPARATOR, Track, VideoSet, create_boxless_track

UNKNOWN_KIND_HINT = "Without boxes, list the entities in a table with the columns video, entity and kind."
_NUMBERED_OBJECT = re.compile(r"object_\d+")  # as the readers of the feature releases name unlabeled objects


def build_boxless_tracks(
    sources: Sequence[VideoSet], loaders: Mapping[str, tuple[Callable[[], Features], str]], context: ReadContext
) -> dict[str, tuple[Track, ...]]:
    """Derives the frames in which each entity is observed from its features, loading one video at a time.

    Args:
        sources: The input, whose tracks and segments state the kind of each entity.
        loaders: For each video, the function that loads its features and the name of their source.
        context: Receives the warnings.

    Returns:
        The tracks of each video that has features and at least one entity of known kind.

    Raises:
        InputError: Such a video has features of an entity of unknown kind.
    """
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for source in sources:
        for segment in source.segments:
            kinds[segment.video][segment.entity] = segment.kind
        for video, tracks in source.tracks.items():
            kinds[video] |= {track.entity: track.kind for track in tracks}

    def build_tracks(video: str, load: Callable[[], Features], source_name: str) -> tuple[Track, ...]:
        tracks = []
        for entity, values in load().items():
            if kind := kinds[video].get(entity, "object" if _NUMBERED_OBJECT.fullmatch(entity) else None):
                tracks.append(create_boxless_track(entity, kind, np.flatnonzero(~np.isnan(values).any(axis=1))))
            elif PAIR_SEPARATOR not in entity:
                cause = f"{entity!r} of video {video!r} has features, but no box or segment states its kind."
                raise create_video_error(source_name, video, f"{cause} {UNKNOWN_KIND_HINT}")
        return sort_tracks(track for track in tracks if len(track.frames))

    video_tracks = {video: build_tracks(video, *loader) for video, loader in loaders.items() if kinds[video]}
    for video in loaders if video_tracks else ():
        if video not in video_tracks:
            context.add_warning("Found features, but no segments or entities table, for the videos", video)
    return video_tracks
