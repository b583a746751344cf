"""Runs the jobs of `extract`: writes the boxes, features and overlays of many files into one directory."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from hoi_jax.data.extractor_config import RECIPE_FILE
from hoi_jax.errors import format_count_warning
from hoi_jax.formats.images.plain import write_detections
from hoi_jax.formats.videos.features import get_feature_file_name, save_features
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.io.manifest import EXTRACT_CACHE_FILE
from hoi_jax.records import ImageDetections, Track, VideoInfo, VideoSet
from hoi_jax.vision.extractor import Extractor
from hoi_jax.vision.failures import skip_unreadable_file
from hoi_jax.vision.frames import Video
from hoi_jax.vision.input_boxes import VideoTracks, check_box_coordinates
from hoi_jax.vision.jobs import Job, JobRunner, show_progress
from hoi_jax.vision.media import MediaFile
from hoi_jax.vision.numbered_overlay import draw_numbered_boxes
from hoi_jax.vision.overlay import build_track_marks, write_overlay_video
from hoi_jax.vision.pictures import read_photo
from hoi_jax.vision.result_cache import ResultCache, open_result_cache
from hoi_jax.vision.video_tracking import extract_track_features, track_video

logger = logging.getLogger(__name__)

DETECTIONS_FILE, TRACKS_FILE, VIDEOS_FILE = "detections.jsonl", "tracks.csv", "videos.csv"


def extract_files(
    files: Mapping[MediaFile, Any],
    directory: Path,
    extractor: Extractor,
    overlay: bool,
    batch_size: int,
    subset_directory: Path | None = None,
) -> dict[str, Any]:
    """Extracts the files that have no current result in `directory`, and writes its tables.

    Args:
        files: The input boxes of each file, or None to detect them.
        directory: The output directory. Its tables also cover the files of earlier calls.
        extractor: The models.
        overlay: Whether to draw the boxes.
        batch_size: The number of pictures in a forward pass.
        subset_directory: An existing directory for additional tables that cover only `files`.

    Returns:
        The summary that `hoi_jax.extract` returns.
    """
    if not (directory / RECIPE_FILE).exists() and None in files.values():
        extractor.detector  # noqa: B018 (Loading fails before invalid settings are saved in a new directory.)
    with open_result_cache(directory / EXTRACT_CACHE_FILE, extractor.recipe) as cache:
        runner = _ExtractionRunner(directory, cache, extractor)
        jobs = runner.prepare_jobs(files)
        if extractor.backbone:
            extractor.recipe.save(directory / "features")
        for batch in batched(show_progress([job for job in jobs if not job.file.is_video], "Photos"), batch_size):
            runner.run_photo_jobs(batch)
        for job in (job for job in jobs if job.file.is_video):
            with skip_unreadable_file(job.file.path, runner.failures):
                runner.run_video_job(job, batch_size)
        photos, videos = _decode_results(runner.iterate_results("photos"), runner.iterate_results("videos"))
        runner.write_tables(partial(_write_tables, photos, videos))
        summary = _summarize_results(photos, videos)
        for file in show_progress(list(files) if overlay else [], "Overlays"):
            runner.write_overlay(file)
        if subset_directory:
            photo_results = runner.get_results(file for file in files if not file.is_video)
            video_results = runner.get_results(file for file in files if file.is_video)
            _write_tables(*_decode_results(photo_results, video_results), subset_directory)
    runner.require_any_result(len(files))
    return summary | {"failed": runner.failures}


class _ExtractionRunner(JobRunner):
    """A photo's result is an `ImageDetections`, and a video's is a `VideoTracks`."""

    table_names = (DETECTIONS_FILE, VIDEOS_FILE, TRACKS_FILE)

    def __init__(self, directory: Path, cache: ResultCache, extractor: Extractor) -> None:
        # Other detectors may have class names that release 0.1.0 did not translate.
        super().__init__(directory, cache, extractor.has_pinned_detector)
        self.extractor = extractor

    def _get_feature_paths(self, file: MediaFile, name: str) -> list[Path]:
        relative_path = get_feature_file_name(name) if file.is_video else Path(name).with_suffix(".npy")
        return [self.directory / "features" / relative_path] if self.extractor.backbone else []

    def _write_overlay(self, file: MediaFile, result: Any, path: Path) -> None:
        if file.is_video:
            video = _decode_video_tracks(result)
            write_overlay_video(Video(file.path, video.info.fps), partial(build_track_marks, video.tracks), path)
        else:
            draw_numbered_boxes(read_photo(file.path), ImageDetections(*result)).save(path, quality=90)

    def run_photo_jobs(self, jobs: Sequence[Job]) -> None:
        pictures, boxes = [], []
        for job in jobs:
            with skip_unreadable_file(job.file.path, self.failures):
                picture = read_photo(job.file.path, job.file.name)
                if job.input_boxes:
                    check_box_coordinates(job.file.path, job.input_boxes.box, job.input_boxes.size, picture.size)
                    boxes.append(job.input_boxes._replace(image=picture.name, size=np.array(picture.size, float)))
                pictures.append(picture)
        if pictures:
            results = self.extractor.add_features(pictures, boxes) if boxes else self.extractor.extract_photos(pictures)
            readable_jobs = [job for job in jobs if job.file.path not in self.failures]
            for job, (detections, features) in zip(readable_jobs, results, strict=True):
                for path in self._get_feature_paths(job.file, detections.image):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    np.save(path, features)
                self._complete_job(job, detections.image, detections)

    def run_video_job(self, job: Job, batch_size: int) -> None:
        extract_video = extract_track_features if job.input_boxes else track_video
        video, features = extract_video(job, self.extractor, self.cache, batch_size)
        for path in self._get_feature_paths(job.file, video.name):
            save_features(features, path)
        self._complete_job(job, video.name, video)


def _write_tables(photos: Sequence[ImageDetections], videos: Sequence[VideoTracks], directory: Path) -> None:
    if photos:
        write_detections(photos, directory / DETECTIONS_FILE)
    if videos:
        tracks, infos = {video.name: video.tracks for video in videos}, {video.name: video.info for video in videos}
        write_videos(VideoSet(tracks, videos=infos), directory)


def _summarize_results(photos: Sequence[ImageDetections], videos: Sequence[VideoTracks]) -> dict[str, Any]:
    """Counts the results, and logs the names of the empty ones."""
    summary = {}
    if photos:
        summary["photos"] = {"photos": len(photos), "boxes": sum(len(photo.box) for photo in photos)}
    if videos:
        frame_count = sum(video.info.frames or 0 for video in videos)
        entity_count = sum(len(video.tracks) for video in videos)
        summary["videos"] = {"videos": len(videos), "frames": frame_count, "entities": entity_count}
    for warning in format_count_warning(
        "Photos without boxes", [photo.image for photo in photos if not photo.box.size]
    ):
        logger.warning(warning)
    for warning in format_count_warning("Videos without tracks", [video.name for video in videos if not video.tracks]):
        logger.warning(warning)
    return summary


def _decode_results(photos: Iterable, videos: Iterable) -> tuple[list[ImageDetections], list[VideoTracks]]:
    return list(map(ImageDetections._make, photos)), list(map(_decode_video_tracks, videos))


def _decode_video_tracks(fields: list) -> VideoTracks:
    name, info, tracks = fields
    return VideoTracks(name, VideoInfo(*info), tuple(map(Track._make, tracks)))
