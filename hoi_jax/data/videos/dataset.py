"""Storage of prepared videos: a segments table, one record per track, and one of features per entity or pair."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

from hoi_jax.data import storage
from hoi_jax.data.cache import Cache
from hoi_jax.data.manifest import open_dataset, write_dataset_manifest
from hoi_jax.data.spill import concatenate_on_disk
from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import read_segments
from hoi_jax.formats.videos.write import write_segments
from hoi_jax.io.storage import StoragePath
from hoi_jax.records import Track, VideoInfo, VideoSet, get_feature_groups

_SPLIT = "videos"  # the only split: folds are created at training time
_TEXT_FIELDS = ("video", "entity", "kind", "class_name")
_NO_BOXES = np.full((1, 1, 1), np.nan)  # TFDS cannot decode an empty tensor.


def write_prepared_videos(directory: Path, videos: VideoSet) -> None:
    """Writes a prepared dataset.

    Args:
        directory: The output directory.
        videos: The data. Features are loaded one video at a time.

    Raises:
        InputError: If one kind's features differ in width, or if no features belong to a tracked entity.
    """
    record_indices: dict[str, dict[str, int]] = defaultdict(dict)
    widths: dict[str, int] = {}

    def iterate_tracks() -> Iterator[storage.Record]:
        for video, tracks in videos.tracks.items():
            for track in tracks:
                boxes = np.asarray(track.boxes, np.float64) if track.parts else _NO_BOXES
                frames = np.asarray(track.frames, np.int64)
                yield track._asdict() | {"video": video, "parts": list(track.parts), "frames": frames, "boxes": boxes}

    def iterate_features() -> Iterator[storage.Record]:
        record_count = 0
        for video, load_features in videos.features.items():
            features = load_features()
            for name, group in get_feature_groups(features, videos.tracks[video]).items():
                values = np.asarray(features[name], np.float32)
                if widths.setdefault(group, values.shape[1]) != values.shape[1]:
                    raise InputError(
                        f"The features of {name} in {video} are {values.shape[1]} wide, "
                        f"but other {group} features are {widths[group]} wide."
                    )
                record_indices[video][name] = record_count
                record_count += 1
                yield {"appearance": values}
        if not record_count:
            raise InputError("No entity name in the features matches a tracked entity.")

    spec = {name: tfds.features.Text() for name in _TEXT_FIELDS} | {
        "parts": tfds.features.Sequence(tfds.features.Text()),
        "frames": storage.create_tensor_feature(np.int64, None),
        "boxes": storage.create_tensor_feature(np.float64, None, None, None),
    }
    storage.write_records(directory, "tracks", spec, {_SPLIT: iterate_tracks()})
    if videos.features:
        storage.write_records(directory, "features", storage.create_appearance_spec(None), {_SPLIT: iterate_features()})
    write_segments(videos.segments, directory / "segments.csv")
    infos = {video: info._asdict() for video, info in videos.videos.items()}
    manifest = {"videos": infos, "feature_widths": widths, "feature_records": dict(record_indices)}
    # Data without splits keeps the fingerprint that release 0.1.0 gave it.
    write_dataset_manifest(directory, "videos", manifest | ({"video_splits": videos.splits} if videos.splits else {}))


class PreparedVideos:
    """A dataset written by `write_prepared_videos`.

    Attributes:
        directory: The dataset's directory or URL.
        manifest: The contents of `dataset.json`.
        local_directory: The local directory that the records are read from.
    """

    def __init__(self, directory: StoragePath) -> None:
        self.directory = directory
        self.manifest, self.local_directory = open_dataset(directory, "videos")

    def read(self) -> VideoSet:
        """Reads the dataset.

        Returns:
            The videos. Tracks are decoded into a memory-mapped temporary file; features are loaded on demand.
        """
        features = {}
        if record_indices := self.manifest["feature_records"]:
            load_record = storage.create_appearance_loader(self.local_directory, _SPLIT, Cache())
            features = {video: partial(_load_features, load_record, record_indices[video]) for video in record_indices}
        segments = read_segments(self.local_directory / "segments.csv", infer_convention=False)
        infos = self.manifest["videos"].items()
        videos = {video: VideoInfo(**info | {"subjects": tuple(info["subjects"])}) for video, info in infos}
        return VideoSet(self._read_tracks(), segments, videos, features, self.manifest.get("video_splits", {}))

    def _read_tracks(self) -> dict[str, tuple[Track, ...]]:
        tracks, headers = defaultdict(list), []

        def decode_arrays() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            yield np.zeros(0, np.int64), np.zeros(0)  # There may be no tracks.
            for record in storage.iterate_records(storage.read_records(self.local_directory, "tracks", _SPLIT)):
                names = [record[field].decode() for field in _TEXT_FIELDS]
                parts = tuple(part.decode() for part in record["parts"])
                headers.append((names, parts, record["boxes"].shape if parts else (len(record["frames"]), 0, 0)))
                yield record["frames"], record["boxes"].ravel() if parts else np.zeros(0)

        frames, boxes = concatenate_on_disk(decode_arrays())
        for (video, entity, kind, class_name), parts, shape in headers:
            track_frames, frames = np.split(frames, shape[:1])
            track_boxes, boxes = np.split(boxes, [math.prod(shape)])
            tracks[video].append(Track(entity, kind, class_name, parts, track_frames, track_boxes.reshape(shape)))
        return {video: tuple(video_tracks) for video, video_tracks in tracks.items()}


def _load_features(load_record: Callable[[int], np.ndarray], indices: dict[str, int]) -> dict[str, np.ndarray]:
    return {entity: load_record(index) for entity, index in indices.items()}
