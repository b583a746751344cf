"""Associates the boxes of consecutive frames with entities, and interpolates the entities' tracks."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from hoi_jax.data.extractor_config import TrackerName
from hoi_jax.formats.videos.tracks import sort_tracks
from hoi_jax.records import KINDS, PERSON, ImageDetections, Track
from hoi_jax.vision.detections import find_distinct_boxes, select_detections
from hoi_jax.vision.pictures import Picture


class Entity(NamedTuple):
    """One entity in one frame. The fields are those of a box for `VideoStream.step`."""

    name: str
    kind: str  # one of KINDS
    box: tuple[float, ...]
    class_name: str


class Sample(NamedTuple):
    """The tracking result of one sampled frame."""

    frame: int
    entities: Sequence[Entity]
    features: Mapping[str, Float[np.ndarray, " width"]]  # by entity name; empty without a backbone


class Tracker:
    """One tracker for people and one for all objects, because an object's detected class varies between frames.

    Args:
        fps: The rate of the frames that are passed to `update_tracks`.
        min_score: The score that starts a track. Lower scores only continue one.
        method: The association method.
    """

    def __init__(self, fps: float, min_score: float, method: TrackerName = "appearance") -> None:
        # SciPy's solver and OpenCV are slow to import, and photos need neither.
        self._trackers: dict[str, Any]
        if method == "bytetrack":
            from hoi_jax.vision.byte_tracker import ByteTracker

            self._trackers = {kind: ByteTracker(fps, min_score) for kind in KINDS}
        else:
            from hoi_jax.vision.appearance_tracker import AppearanceTracker

            self._trackers = {kind: AppearanceTracker(min_score) for kind in KINDS}

    def update_tracks(self, detections: ImageDetections, picture: Picture, seconds: float) -> dict[int, Entity]:
        """Assigns the next frame's boxes to tracks.

        Args:
            detections: The boxes, in descending order of score.
            picture: The frame.
            seconds: Its timestamp.

        Returns:
            The tracked entities, by their index in `detections`.
        """
        kinds = np.where(detections.class_name == PERSON, *KINDS)
        distinct_rows, entities = find_distinct_boxes(detections.box, kinds), {}
        for kind, tracker in self._trackers.items():
            rows = distinct_rows[kinds[distinct_rows] == kind]
            for index, number in tracker.assign_numbers(select_detections(detections, rows), picture, seconds).items():
                row = int(rows[index])
                box, class_name = tuple(detections.box[row].tolist()), str(detections.class_name[row])
                entities[row] = Entity(f"{kind}_{number}", kind, box, class_name)
        return entities


def build_tracks(samples: Sequence[Sample]) -> tuple[Track, ...]:
    """Interpolates each entity's boxes between consecutive samples that both contain it.

    Args:
        samples: The sampled frames of one video, in order.

    Returns:
        A track for each entity, with its most frequent class.
    """
    observations: dict[str, dict[int, Entity]] = defaultdict(dict)
    for index, sample in enumerate(samples):
        for entity in sample.entities:
            observations[entity.name][index] = entity
    sample_frames, tracks = np.array([sample.frame for sample in samples]), []
    for name, entity_by_index in observations.items():
        indices, entities = np.array(list(entity_by_index)), list(entity_by_index.values())
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        frames = np.concatenate([np.arange(sample_frames[run[0]], sample_frames[run[-1]] + 1) for run in runs])
        boxes = _interpolate_rows(frames, sample_frames[indices], np.array([entity.box for entity in entities]))
        class_name = Counter(entity.class_name for entity in entities).most_common(1)[0][0]
        tracks.append(Track(name, entities[0].kind, class_name, ("",), frames, boxes.round(1)[:, None]))
    return sort_tracks(tracks)


def get_frame_boxes(track: Track, frame_number: int) -> Float[np.ndarray, "parts 4"]:
    """Looks up a track's boxes in one frame.

    Args:
        track: A track with 2D boxes.
        frame_number: The frame.

    Returns:
        The boxes of the parts that are observed in the frame.
    """
    boxes = track.boxes[slice(*np.searchsorted(track.frames, [frame_number, frame_number + 1]))].reshape(-1, 4)
    return boxes[~np.isnan(boxes).any(axis=1)]


def interpolate_features(track: Track, samples: Sequence[Sample]) -> Float[np.ndarray, "frames width"]:
    """Interpolates an entity's features between the sampled frames.

    Args:
        track: The entity's track.
        samples: The sampled frames of its video, in order.

    Returns:
        A float16 row for each frame up to the track's last. It is NaN where the track has no box.
    """
    sampled = {sample.frame: sample.features[track.entity] for sample in samples if track.entity in sample.features}
    rows = _interpolate_rows(track.frames, np.array(list(sampled)), np.array(list(sampled.values()), np.float32))
    features = np.full((track.frames[-1] + 1, rows.shape[1]), np.nan, np.float16)
    features[track.frames] = rows
    return features


def _interpolate_rows(frames: np.ndarray, sample_frames: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(frames, sample_frames, column) for column in rows.T], axis=1)
