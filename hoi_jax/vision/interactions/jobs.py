"""Runs the jobs of `detect`: writes the triplets, detections and overlays of many files into one directory."""

import sys
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from tqdm.auto import tqdm

from hoi_jax.data.bucketing import concatenate_rows
from hoi_jax.data.extractor_config import Recipe
from hoi_jax.formats.images import plain, triplet_table
from hoi_jax.io.files import open_output
from hoi_jax.io.manifest import DETECT_CACHE_FILE
from hoi_jax.records import ImageDetections, Interactions
from hoi_jax.vision.drawing import write_overlay_photo
from hoi_jax.vision.extractor import Extractor
from hoi_jax.vision.failures import skip_unreadable_file
from hoi_jax.vision.frames import Video
from hoi_jax.vision.interactions.summary import build_pair_marks
from hoi_jax.vision.jobs import Job, JobRunner
from hoi_jax.vision.media import MediaFile
from hoi_jax.vision.overlay import write_overlay_video
from hoi_jax.vision.pictures import Picture, read_photo
from hoi_jax.vision.result_cache import ResultCache, open_result_cache

INTERACTIONS_FILE, DETECTIONS_FILE, CSV_FILE = "interactions.jsonl", "detections.jsonl", "interactions.csv"
# These grow during a call and are deleted at its end, so an incomplete table never has the name of a complete one.
_PARTIAL_FILES = "interactions.partial.jsonl", "detections.partial.jsonl"


@runtime_checkable
class TripletDetector(Protocol):
    """The interface of `InteractionDetector` and `TrainedDetector`."""

    extractor: Extractor
    feature_recipe: Recipe | None
    settings: dict[str, Any]

    def __call__(self, picture: Picture) -> Interactions:
        """See `InteractionDetector.__call__`."""

    def detect_objects(self, picture: Picture, is_frame: bool = False) -> ImageDetections:
        """See `InteractionDetector.detect_objects`."""

    def score_triplets(self, picture: Picture, detections: ImageDetections) -> Interactions:
        """See `InteractionDetector.score_triplets`."""


class _PictureRecord(NamedTuple):
    """The output for a photo or a sampled frame. The result cache stores the fields by position."""

    frame_number: int  # 0 for a photo
    triplets: Interactions
    detections: ImageDetections


def detect_files(
    files: Sequence[MediaFile],
    directory: Path,
    detector: TripletDetector,
    threshold: float | None,
    write_csv: bool = False,
    on_result: Callable[[Interactions], object] | None = None,
) -> tuple[Interactions, dict[Path, str]]:
    """Processes the files that have no current result in `directory`, one at a time, and writes its tables.

    Args:
        files: The photos and videos.
        directory: The output directory. Its tables also cover the files of earlier calls.
        detector: The models.
        threshold: The minimum score to draw, or None for no overlays.
        write_csv: Whether to also write the triplets as CSV. An existing CSV table is always updated.
        on_result: Called with each picture's triplets, as soon as the outputs of its file are written.

    Returns:
        The triplets of `files`, and the error message of each file that failed.
    """
    with open_result_cache(directory / DETECT_CACHE_FILE, detector.extractor.recipe, detector.settings) as cache:
        runner = _DetectionRunner(directory, cache, detector)
        write_csv = write_csv or (directory / CSV_FILE).exists()
        jobs = {job.file: job for job in runner.prepare_jobs(dict.fromkeys(files))}
        if jobs:
            runner.create_partial_tables()
        if detector.feature_recipe and not all(file.is_video for file in files):
            detector.feature_recipe.save(directory / "features")
        pictures = []
        # The bar is shown only on a terminal, where `tqdm.write` separates it from the output of `on_result`.
        for file in tqdm(files, desc="Detecting", unit="file", leave=False, disable=len(files) == 1 or None):
            if file in jobs:
                with skip_unreadable_file(file.path, runner.failures):
                    runner.run_job(jobs[file])
            if threshold is not None:
                runner.update_overlay(file, threshold)
            for record in _decode_records(runner.get_results([file])):
                pictures.append(record.triplets)
                if on_result:
                    on_result(record.triplets)
        runner.write_final_tables(write_csv)
    runner.require_any_result(len(files))
    return _concatenate_pictures(pictures), runner.failures


class _DetectionRunner(JobRunner):
    """A file's result is a list of `_PictureRecord`s. Only one file's result is in memory at a time."""

    table_names = (INTERACTIONS_FILE, DETECTIONS_FILE, CSV_FILE)

    def __init__(self, directory: Path, cache: ResultCache, detector: TripletDetector) -> None:
        super().__init__(directory, cache, has_version_1_models=False)
        self._detector, self._partial_paths = detector, [directory / name for name in _PARTIAL_FILES]

    def _get_feature_paths(self, file: MediaFile, name: str) -> list[Path]:
        has_features = self._detector.feature_recipe and not file.is_video
        return [self.directory / "features" / Path(name).with_suffix(".npy")] if has_features else []

    def run_job(self, job: Job) -> None:
        name, path = job.file
        if job.file.is_video:
            records = list(self._detect_frames(job))
        else:
            records = [self._detect_picture(read_photo(path, name), None, self._get_feature_paths(job.file, name))]
        self._complete_job(job, name, records)
        interactions_path, detections_path = self._partial_paths
        with interactions_path.open("ab") as interactions_file, detections_path.open("ab") as detections_file:
            # One write per file, so that a kill does not leave a truncated line.
            interactions_file.write(b"".join(_encode_interactions(records)))
            detections_file.write(b"".join(_encode_detections(records)))

    def _detect_picture(
        self, picture: Picture, frame_number: int | None, feature_paths: Sequence[Path] = ()
    ) -> _PictureRecord:
        detections = self._detector.detect_objects(picture, is_frame=frame_number is not None)
        triplets = self._detector.score_triplets(picture, detections)
        for path in feature_paths:
            assert detections.features
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, detections.features())
        return _PictureRecord(frame_number or 0, triplets, detections._replace(features=None))

    def _detect_frames(self, job: Job) -> Iterator[_PictureRecord]:
        video = Video(job.file.path)
        for frame in video.show_progress(video.sample_frames(self._detector.extractor.detection.fps)):
            if fields := self.cache.get_value(job.cache_key, frame.number):
                record = _decode_record(fields)
            else:
                record = self._detect_picture(frame.picture(), frame.number)
                self.cache.put_values(job.cache_key, {frame.number: record})
            name = f"{job.file.name}{job.file.path.suffix}@{frame.number}"
            triplets, detections = replace(record.triplets, images=(name,)), record.detections._replace(image=name)
            yield _PictureRecord(frame.number, triplets, detections)

    def _iterate_records(self) -> Iterator[_PictureRecord]:
        """Reads the records of this call and all earlier calls."""
        return _decode_records(chain(self.iterate_results("photos"), self.iterate_results("videos")))

    def _write_json_lines(self, interactions_path: Path, detections_path: Path) -> None:
        with open_output(interactions_path) as interactions_file, open_output(detections_path) as detections_file:
            for record in self._iterate_records():
                interactions_file.writelines(_encode_interactions([record]))
                detections_file.writelines(_encode_detections([record]))

    def create_partial_tables(self) -> None:
        """Writes the cached results, to which `run_job` appends."""
        self._write_json_lines(*self._partial_paths)

    def write_final_tables(self, write_csv: bool) -> None:
        """Replaces the partial tables with complete ones, unless there is no result."""

        def write_files(directory: Path) -> None:
            self._write_json_lines(directory / INTERACTIONS_FILE, directory / DETECTIONS_FILE)
            if write_csv:
                chunks = (record.triplets for record in self._iterate_records())
                triplet_table.write_interactions(chunks, directory / CSV_FILE)

        if any(self._iterate_records()):
            self.write_tables(write_files)
        for path in self._partial_paths:
            path.unlink(missing_ok=True)

    def update_overlay(self, file: MediaFile, threshold: float) -> None:
        """Draws an overlay that is missing or was drawn with another threshold."""
        self._threshold = threshold
        if file.path not in self.failures and self.cache.get_value("thresholds", file.output_key) != threshold:
            self._get_overlay_path(file).unlink(missing_ok=True)
            self.cache.put_values("thresholds", {file.output_key: threshold})
        self.write_overlay(file)

    def _write_overlay(self, file: MediaFile, result: Any, path: Path) -> None:
        records = list(map(_decode_record, result))
        marks = [list(build_pair_marks(record.triplets, self._threshold)) for record in records]
        if file.is_video:  # Each frame gets the marks of the nearest sampled frame.
            midpoints = [(earlier.frame_number + later.frame_number) / 2 for earlier, later in pairwise(records)]
            write_overlay_video(Video(file.path), lambda frame_number: marks[bisect(midpoints, frame_number)], path)
        else:
            write_overlay_photo(file.path, marks[0], path)


def _encode_interactions(records: Iterable[_PictureRecord]) -> Iterator[bytes]:
    return chain.from_iterable(plain.encode_interactions(record.triplets) for record in records)


def _encode_detections(records: Iterable[_PictureRecord]) -> Iterator[bytes]:
    return (plain.encode_detections(record.detections) for record in records)


def _decode_records(results: Iterable[list]) -> Iterator[_PictureRecord]:
    return map(_decode_record, chain.from_iterable(results))


def _decode_record(fields: list) -> _PictureRecord:
    """The cache stores a dataclass as a dictionary, a tuple as a list, and strings at a fixed width."""
    frame_number, columns, detections = fields
    names = {key: np.array(list(map(sys.intern, columns[key].tolist())), object) for key in ("object_class", "verb")}
    triplets = Interactions(**columns | names | {"images": tuple(columns["images"])})
    return _PictureRecord(frame_number, triplets, ImageDetections(*detections))


def _concatenate_pictures(pictures: Sequence[Interactions]) -> Interactions:
    return Interactions(
        images=tuple(picture.images[0] for picture in pictures),
        sizes=concatenate_rows((picture.sizes for picture in pictures), float, 2),
        image=np.repeat(np.arange(len(pictures)), [len(picture.image) for picture in pictures]),
        human=concatenate_rows((picture.human for picture in pictures), float, 4),
        object=concatenate_rows((picture.object for picture in pictures), float, 4),
        object_class=concatenate_rows((picture.object_class for picture in pictures), object),
        verb=concatenate_rows((picture.verb for picture in pictures), object),
        score=concatenate_rows((np.asarray(picture.score) for picture in pictures), float),
    )
