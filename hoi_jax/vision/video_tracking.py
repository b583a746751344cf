"""Computes the tracks and features of one video file. Each frame's result is cached, so that a job can resume."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np

from hoi_jax.data.videos.resampling import compute_video_ranges
from hoi_jax.records import ImageDetections, Track, VideoInfo
from hoi_jax.vision.extractor import Extractor, PictureResult
from hoi_jax.vision.failures import UnreadableMediaError
from hoi_jax.vision.frames import Frame, Video
from hoi_jax.vision.input_boxes import VideoTracks, check_box_coordinates
from hoi_jax.vision.jobs import Job
from hoi_jax.vision.result_cache import ResultCache
from hoi_jax.vision.tracking import Sample, build_tracks, get_frame_boxes, interpolate_features

_MAX_FEATURE_BYTES = 8 * 2**30  # Every command loads all features of a video into memory.
_FPS_TOLERANCE = 0.01  # relative, so that 30 is accepted for 29.97


def track_video(job: Job, extractor: Extractor, cache: ResultCache, batch_size: int) -> tuple[VideoTracks, dict]:
    """Detects and tracks the entities of a video.

    Tracking is inexpensive and is repeated on cached frames, so a resumed job gets the same entity ids.

    Args:
        job: The video.
        extractor: The models.
        cache: Stores each sampled frame's result, in the group `job.cache_key`.
        batch_size: The number of frames in a forward pass.

    Returns:
        The tracks, and an array of shape (frames, width) for each entity.
    """
    video = Video(job.file.path)
    track_frame, samples = extractor.create_tracker(video.fps), []
    for batch in batched(video.show_progress(video.sample_frames(extractor.detection.fps)), batch_size):
        pictures = {frame.number: frame.picture() for frame in batch}
        if uncached := [number for number in pictures if cache.get_value(job.cache_key, number) is None]:
            results = extractor.extract_frames([pictures[number] for number in uncached])
            cache.put_values(job.cache_key, dict(zip(uncached, results, strict=True)))
        for number, picture in pictures.items():
            detections, features = cache.get_value(job.cache_key, number)
            samples.append(track_frame(number, picture, PictureResult(ImageDetections(*detections), features)))
    tracks, info = build_tracks(samples), VideoInfo((), number + 1, video.fps, *picture.size)
    if extractor.detection.tracker == "appearance" and len(samples) > 1:  # A track of one frame is a false detection.
        tracks = tuple(track for track in tracks if len(track.frames) > 1)
    return VideoTracks(job.file.name, info, tracks), _build_features(video, tracks, samples, extractor)


def extract_track_features(
    job: Job, extractor: Extractor, cache: ResultCache, batch_size: int
) -> tuple[VideoTracks, dict]:
    """Computes the features of the user's tracks, from the box that encloses each entity's parts.

    Args:
        job: The video, with its tracks in `job.input_boxes`.
        extractor: The models.
        cache: Stores each sampled frame's features, in the group `job.cache_key`.
        batch_size: The number of frames in a forward pass.

    Returns:
        The tracks in display pixels with the video's metadata, and an array of shape (frames, width) for each entity.
    """
    name, input_info, tracks = job.input_boxes
    video = Video(job.file.path, input_info.fps)
    _check_timing(video, input_info)
    last_track_frame = max(int(track.frames[-1]) for track in tracks)
    steps = compute_video_ranges(last_track_frame + 1, video.fps / extractor.detection.fps)
    # Each track's latest box in each step. Sparse tracks may be observed in different frames.
    numbers = {int(track.frames[row]) for track in tracks for row in steps.find_latest_frames(track.frames) if row >= 0}
    last_frame = next(video.iterate_frames())
    tracks = _convert_to_display_pixels(video, last_frame, input_info, tracks)

    def iterate_uncached_frames() -> Iterator[Frame]:
        nonlocal last_frame
        for last_frame in video.show_progress(video.iterate_frames()):
            if last_frame.number in numbers and cache.get_value(job.cache_key, last_frame.number) is None:
                yield last_frame

    for batch in batched(iterate_uncached_frames(), batch_size):
        if extractor.backbone:
            boxes = [_compute_enclosing_boxes(tracks, frame.number) for frame in batch]
            arrays = [np.array(list(entity_boxes.values())) for entity_boxes in boxes]
            features = extractor.backbone([frame.picture() for frame in batch], arrays)
            items = zip(batch, boxes, features, strict=True)
            values = {frame.number: dict(zip(entities, rows, strict=True)) for frame, entities, rows in items}
            cache.put_values(job.cache_key, values)
    if last_track_frame > last_frame.number:
        cause = f"its last frame is {last_frame.number}, but its tracks extend to frame {last_track_frame}"
        raise UnreadableMediaError(f"{video.path}: {cause}.")
    info = VideoInfo(input_info.subjects, last_frame.number + 1, video.fps, *last_frame.picture().size)
    samples = [Sample(number, (), cache.get_value(job.cache_key, number)) for number in sorted(numbers)]
    return VideoTracks(name, info, tracks), _build_features(video, tracks, samples, extractor)


def _check_timing(video: Video, info: VideoInfo) -> None:
    """Rejects tracks with another frame numbering, which would get the features of the wrong frames."""
    if video.is_variable and not info.fps:
        raise UnreadableMediaError(
            f"{video.path}: its frame rate varies, so frame numbers may count stored frames or time. If they count "
            "time, as in `extract` output, add a videos file with their fps to `boxes`. Otherwise, use a constant rate."
        )
    if info.fps and abs(info.fps / video.fps - 1) > _FPS_TOLERANCE:
        raise UnreadableMediaError(
            f"{video.path}: its tracks are for {info.fps:g} fps, but it has {video.fps:g} fps. "
            "Use the video that the tracks were made from."
        )
    if not info.fps and info.frames and abs(info.frames - video.length) > video.fps:
        raise UnreadableMediaError(
            f"{video.path}: its tracks are for {info.frames:,} frames, but it has {video.length:,}. If their frame "
            f"numbers refer to this video, add a videos file with fps {video.fps:g} to `boxes`."
        )


def _convert_to_display_pixels(video: Video, frame: Frame, info: VideoInfo, tracks: Sequence[Track]) -> tuple:
    """Checks and rescales the boxes. If the pixels are not square, the size in `info` identifies their coordinates."""
    stated_size, display_size = (info.width, info.height), frame.picture().size
    stored_size = frame._replace(display_size=(frame.decoded.width, frame.decoded.height)).picture().size
    if stored_size != display_size and None in stated_size:
        raise UnreadableMediaError(
            f"{video.path}: it is stored at {stored_size[0]} x {stored_size[1]} pixels and displayed at "
            f"{display_size[0]} x {display_size[1]}. Add a videos file with the tracks' width and height to `boxes`."
        )
    source_size = stored_size if stated_size == stored_size else display_size
    boxes = np.concatenate([track.boxes.reshape(-1, 4) for track in tracks])
    check_box_coordinates(video.path, boxes, np.array(stated_size, float), source_size)
    scale = np.tile(np.divide(display_size, source_size), 2)
    return tuple(track._replace(boxes=track.boxes * scale) for track in tracks)


def _build_features(video: Video, tracks: Sequence[Track], samples: Sequence[Sample], extractor: Extractor) -> dict:
    if not extractor.backbone:
        return {}
    byte_count = 2 * extractor.backbone.width * sum(int(track.frames[-1]) + 1 for track in tracks)
    if byte_count > _MAX_FEATURE_BYTES:
        raise UnreadableMediaError(
            f"{video.path}: the features of its {len(tracks):,} entities would take {byte_count / 2**30:.0f} GiB. "
            "Split the video, or pass `classes` or `backbone=None`."
        )
    return {track.entity: interpolate_features(track, samples) for track in tracks}


def _compute_enclosing_boxes(tracks: Sequence[Track], frame_number: int) -> dict[str, np.ndarray]:
    observed = {track.entity: boxes for track in tracks if len(boxes := get_frame_boxes(track, frame_number))}
    return {entity: np.r_[boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)] for entity, boxes in observed.items()}
