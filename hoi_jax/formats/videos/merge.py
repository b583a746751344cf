"""Merging of several sources for the same videos, with checks that they are consistent."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hoi_jax.boxes import is_normalized, is_outside_image
from hoi_jax.errors import format_truncated_list
from hoi_jax.formats.read_context import ReadContext, create_video_error
from hoi_jax.formats.videos.boxless import build_boxless_tracks
from hoi_jax.formats.videos.conventions import check_frame_origin, get_frame_ranges
from hoi_jax.formats.videos.features import Features
from hoi_jax.formats.videos.names import check_name_collisions, check_subjects, is_summary_label
from hoi_jax.formats.videos.plain import NORMALIZED_BOXES_MESSAGE
from hoi_jax.formats.videos.segments import normalize_segments
from hoi_jax.formats.videos.tracks import sort_tracks
from hoi_jax.limits import MIN_IMAGE_SIDE
from hoi_jax.records import PAIR_SEPARATOR, Segment, Track, VideoInfo, VideoSet

type Sources = Sequence[tuple[str, VideoSet]]  # Each set with the name of its file or directory.


def merge_sources(sources: Sources, context: ReadContext, inferred_length_videos: Collection[str] = ()) -> VideoSet:
    """Merges sources into one set.

    Args:
        sources: The contents of each file.
        context: Receives the warnings.
        inferred_length_videos: Videos whose length is that of their track files, and so does not bound their labels.

    Returns:
        The merged set. Its features are validated when they are loaded.

    Raises:
        InputError: The sources contradict each other.
    """
    sources = _drop_summary_rows(sources, context)
    _check_names(sources)
    videos = _merge_video_infos(sources)
    tracks = _merge_tracks(sources, videos, context)
    segments = normalize_segments(((segment, name) for name, source in sources for segment in source.segments), context)
    # The last source has priority, so that a features directory overrides a release.
    loaders = {video: (load, name) for name, source in sources for video, load in source.features.items()}
    tracks = tracks or build_boxless_tracks([source for _, source in sources], loaders, context)
    features: dict[str, Callable[[], Features]] = {}
    for video, (load, name) in loaders.items():
        frame_count = videos.get(video, VideoInfo()).frames
        features[video] = partial(_load_checked_features, load, name, video, tracks.get(video, ()), frame_count)
    lengths = compute_annotated_lengths(tracks, segments)
    for video, info in videos.items():
        if tracks and video not in lengths:
            context.add_warning("Listed videos that have no tracks or segments", video)
        if not info.frames or lengths.get(video, 0) <= info.frames:
            continue
        if video not in inferred_length_videos:
            name = next(name for name, source in sources if source.videos.get(video, VideoInfo()).frames)
            cause = f"video {video!r} has {info.frames} frames, but its tracks or segments need {lengths[video]}."
            raise create_video_error(name, video, f"{cause} Frames count from 0, at one frame rate in all files.")
        context.add_warning("Accepted segments that end after the last frame of the track files", video)
        videos[video] = info._replace(frames=None)
    # If every track of a video has gaps, a missing frame 0 may be another gap.
    gapless_videos = [video for video in tracks if any((np.diff(track.frames) == 1).all() for track in tracks[video])]
    track_ranges = {
        video: (min(int(track.frames[0]) for track in tracks[video]), _compute_tracked_length(tracks[video]))
        for video in gapless_videos
    }
    segment_ranges = get_frame_ranges((segment.video, segment.start, segment.end) for segment in segments)
    check_frame_origin("the tracks", track_ranges, "the segments", segment_ranges)
    return VideoSet(tracks, segments, videos, features, _merge_splits(sources))


def _merge_splits(sources: Sources) -> dict[str, dict[str, str]]:
    splits: dict[str, dict[str, str]] = defaultdict(dict)
    for name, source in sources:
        for video, split_by_fold in source.splits.items():
            for fold, split in split_by_fold.items():
                if splits[video].setdefault(fold, split) != split:
                    raise create_video_error(name, video, f"video {video!r} is in both train and test of fold {fold}.")
    check_name_collisions("fold", ((fold, name) for name, s in sources for row in s.splits.values() for fold in row))
    return dict(splits)


def _drop_summary_rows(sources: Sources, context: ReadContext) -> Sources:
    """Drops listed videos such as `Total`, unless they have tracks, segments or features."""
    labels = {video for _, source in sources for video in source.videos if is_summary_label(video)}
    for _, source in sources if labels else ():
        labels -= {*source.tracks, *source.features, *(segment.video for segment in source.segments)}
    for label in sorted(labels):
        context.add_warning("Skipped summary rows", label)
    return [
        (name, replace(source, videos={video: info for video, info in source.videos.items() if video not in labels}))
        for name, source in sources
    ]


def _check_names(sources: Sources) -> None:
    """Checks that each id has one spelling, and that each entity has one kind."""
    videos, labels, subjects, classes, parts = [], [], [], [], []
    entities_by_video = defaultdict(list)
    first_kinds: dict[tuple[str, str], tuple[str, str]] = {}
    for name, source in sources:
        tracks = [(video, track) for video in source.tracks for track in source.tracks[video]]
        videos += [(video, name) for video in (*source.videos, *source.features, *source.splits)]
        labels += [(label, name) for label in dict.fromkeys(segment.label for segment in source.segments)]
        subjects += [(subject, name) for info in source.videos.values() for subject in info.subjects]
        classes += [(track.class_name, name) for _, track in tracks]
        parts += [(part, name) for _, track in tracks for part in track.parts]
        entities = [(video, track.entity, track.kind) for video, track in tracks]
        entities += dict.fromkeys((segment.video, segment.entity, segment.kind) for segment in source.segments)
        for video, entity, kind in entities:
            videos.append((video, name))
            entities_by_video[video].append((entity, name))
            first_kind, first_name = first_kinds.setdefault((video, entity), (kind, name))
            if kind != first_kind:
                cause = f"{entity!r} of video {video!r} is of kind {kind}, but {first_kind} in {first_name}."
                raise create_video_error(name, video, cause)
    for category, occurrences in {"video": videos, "label": labels, "class": classes, "part": parts}.items():
        check_name_collisions(category, occurrences)
    check_subjects(subjects)
    for video, occurrences in entities_by_video.items():
        check_name_collisions(f"video {video}'s entity", occurrences)


def _merge_video_infos(sources: Sources) -> dict[str, VideoInfo]:
    videos: dict[str, dict[str, tuple]] = defaultdict(dict)  # For each field, its first value and that value's source.
    for name, source in sources:
        for video, info in source.videos.items():
            fields = videos[video]
            for field, value in info._asdict().items():
                if field in ("width", "height") and value and value < MIN_IMAGE_SIDE:
                    cause = f"video {video!r} has {field} {value:g}. Write it in pixels, without a thousands separator."
                    raise create_video_error(name, video, cause)
                if value and fields.setdefault(field, (value, name))[0] != value:
                    cause = f"video {video!r} has {field} {value}, but {fields[field][0]} in {fields[field][1]}."
                    raise create_video_error(name, video, cause)
    return {video: VideoInfo(**{field: value for field, (value, _) in videos[video].items()}) for video in videos}


def _merge_tracks(sources: Sources, infos: dict[str, VideoInfo], context: ReadContext) -> dict[str, tuple[Track, ...]]:
    videos: dict[str, dict[str, tuple[Track, str]]] = defaultdict(dict)  # Each entity's first track and its source.
    for name, source in sources:
        for video, tracks in source.tracks.items():
            for track in (track for track in tracks if track.parts):
                first_track, first_name = videos[video].setdefault(track.entity, (track, name))
                if first_track is not track and not _have_equal_boxes(first_track, track):
                    cause = f"{track.entity!r} of video {video!r} has another track in {first_name}."
                    raise create_video_error(name, video, cause)
                if track.boxes.shape[-1] == 4:
                    _check_box_scale(name, video, track, infos.get(video, VideoInfo()), context)
    return {video: sort_tracks(track for track, _ in entities.values()) for video, entities in videos.items()}


def _have_equal_boxes(first: Track, second: Track) -> bool:
    has_equal_rows = first.parts == second.parts and np.array_equal(first.frames, second.frames)
    return has_equal_rows and np.array_equal(first.boxes, second.boxes, equal_nan=True)


def _check_box_scale(source_name: str, video: str, track: Track, info: VideoInfo, context: ReadContext) -> None:
    """Rejects a 2D track that is normalized, or mostly outside the frame."""
    size, boxes = np.array([info.width, info.height], float), track.boxes[np.isfinite(track.boxes[..., 0])]
    prefix = f"the boxes of {track.entity!r} of video {video!r}"
    if any(map(is_normalized, track.boxes.swapaxes(0, 1))):
        raise create_video_error(source_name, video, f"{prefix} {NORMALIZED_BOXES_MESSAGE}")
    if 2 * (boxes[:, :2] > size).any(axis=1).sum() > len(boxes):
        cause = f"{prefix} are outside its frame of {size[0]:g} x {size[1]:g} pixels, so they have another scale."
        raise create_video_error(source_name, video, cause)
    # Only a warning, because a tracker may follow an entity partly out of the frame.
    if 2 * is_outside_image(boxes, size).sum() > len(boxes):
        context.add_warning("Accepted tracks that are mostly on the frame border", f"{track.entity} of {video}")


def compute_annotated_lengths(tracks: Mapping[str, Sequence[Track]], segments: Iterable[Segment]) -> dict[str, int]:
    """Computes the minimum length of each video.

    Args:
        tracks: The tracks of each video.
        segments: Segments of any videos.

    Returns:
        For each video, the frame after its last box or label.
    """
    lengths = {video: _compute_tracked_length(video_tracks) for video, video_tracks in tracks.items()}
    for segment in segments:
        lengths[segment.video] = max(lengths.get(segment.video, 0), segment.end)
    return lengths


def _compute_tracked_length(tracks: Sequence[Track]) -> int:
    return max((int(track.frames[-1]) + 1 for track in tracks if len(track.frames)), default=0)


def _load_checked_features(
    load: Callable[[], Features], name: str, video: str, tracks: Sequence[Track], frame_count: int | None
) -> Features:
    """Calls `load`, and checks the features of the source `name` against the video's tracks and length."""
    features = load()
    min_rows = {track.entity: _compute_tracked_length([track]) for track in tracks}
    max_rows = max(frame_count, *min_rows.values(), 0) if frame_count else np.inf
    occurrences = [(entity, name) for entity in features] + [(entity, "the tracks") for entity in min_rows]
    check_name_collisions(f"video {video}'s entity", occurrences)
    pairs = {key: key.split(PAIR_SEPARATOR, 1) for key in features if PAIR_SEPARATOR in key and key not in min_rows}
    entities = (features.keys() - pairs.keys()) | min_rows.keys()
    for key, members in pairs.items() if tracks else ():
        if len(entities.intersection(members)) < 2:
            cause = f"{key!r} of video {video!r} is not a pair of two of {format_truncated_list(sorted(entities), 8)}."
            raise create_video_error(name, video, cause)
    for entity, values in features.items():
        required_rows = min(min_rows.get(member, 0) for member in pairs.get(entity, [entity]))
        if not required_rows <= (length := len(values)) <= max_rows:
            bound = f"the video has {max_rows} frames" if length > max_rows else f"its track needs {required_rows}"
            cause = f"{entity!r} of video {video!r} has {length} rows of features, but {bound}."
            raise create_video_error(name, video, f"{cause} Expected a row for each frame from 0, NaN if unobserved.")
    # All humans, or all objects, may be without features.
    has_untracked_entity = bool(entities - min_rows.keys())
    kinds = {track.kind for track in tracks if track.entity in features or has_untracked_entity}
    if missing := [track.entity for track in tracks if track.kind in kinds and track.entity not in features]:
        cause = f"video {video!r} has features of {format_truncated_list(features)}, but none of"
        fix = "Extract them again, or add arrays of NaN for those entities."
        raise create_video_error(name, video, f"{cause} {format_truncated_list(missing)}. {fix}")
    return features
