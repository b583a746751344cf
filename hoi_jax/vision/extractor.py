"""Combines the detector, the tracker and the backbone, for photos or for consecutive video frames."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hoi_jax.data.extractor_config import DetectorConfig, Recipe, join_revision
from hoi_jax.records import ImageDetections
from hoi_jax.vision.backbone import Backbone
from hoi_jax.vision.detector import Detector
from hoi_jax.vision.pictures import Picture
from hoi_jax.vision.pretrained import PINNED_REVISIONS
from hoi_jax.vision.tracking import Sample, Tracker


class _ScoreThresholds(NamedTuple):
    photo: float  # to output a box of a photo
    track: float  # to start a track. Half of it continues a track.


_DEFAULT_THRESHOLDS, _PROMPTED_THRESHOLDS = _ScoreThresholds(0.3, 0.8), _ScoreThresholds(0.1, 0.15)


class PictureResult(NamedTuple):
    """The output of the models for one picture. The result cache stores the fields by position."""

    detections: ImageDetections
    features: Float[np.ndarray, "boxes width"] | None  # None without a backbone


class Extractor:
    """The models that a `Recipe` describes. The detector is loaded on first use.

    Args:
        recipe: The settings. If `recipe.appearance` is None, no features are computed.

    Attributes:
        recipe: `recipe` with the default detector settings if it has none, and with the backbone's digest.
        detection: `recipe.detection`.
        backbone: The feature model, or None.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.detection = recipe.detection or DetectorConfig()
        self.backbone = Backbone(recipe.appearance) if recipe.appearance else None
        self.recipe = Recipe(self.detection, self.backbone.config if self.backbone else None)

    @cached_property
    def detector(self) -> Detector:
        """The object detector."""
        reference = join_revision(self.detection.detector, self.detection.detector_revision)
        return Detector(reference, self.detection.classes, self.detection.spellings)

    @property
    def has_pinned_detector(self) -> bool:
        """Whether the detector is one of the tested hub models, at the tested commit."""
        return PINNED_REVISIONS.get(self.detection.detector) == self.detection.detector_revision

    @property
    def _thresholds(self) -> _ScoreThresholds:
        if min_score := self.detection.min_score:
            return _ScoreThresholds(min_score, min_score)
        return _PROMPTED_THRESHOLDS if self.detector.is_prompted else _DEFAULT_THRESHOLDS

    def rescale_scores(self, scores: Float[np.ndarray, " boxes"]) -> Float[np.ndarray, " boxes"]:
        """Makes a prompted detector's low scores comparable with those of other detectors.

        Args:
            scores: Detection scores.

        Returns:
            Scores that are near 1 for a confident detection.
        """
        scale = _DEFAULT_THRESHOLDS.photo / _PROMPTED_THRESHOLDS.photo if self.detector.is_prompted else 1
        return np.minimum(scale * scores, 1)

    def extract_photos(self, pictures: Sequence[Picture]) -> list[PictureResult]:
        """Runs the models with the input size and the score threshold for photos.

        Args:
            pictures: The photos.

        Returns:
            The detections and features of each.
        """
        return self.add_features(pictures, self.detector(pictures, self._thresholds.photo, self.detection.photo_size))

    def extract_frames(self, pictures: Sequence[Picture]) -> list[PictureResult]:
        """Runs the models with the input size and the score threshold for video frames.

        Args:
            pictures: The frames.

        Returns:
            The detections and features of each.
        """
        min_score = self._thresholds.track / 2
        return self.add_features(pictures, self.detector(pictures, min_score, self.detection.frame_size))

    def add_features(self, pictures: Sequence[Picture], detections: Sequence[ImageDetections]) -> list[PictureResult]:
        """Computes the features of existing boxes.

        Args:
            pictures: Photos or frames.
            detections: The boxes of each picture.

        Returns:
            The detections and features of each.
        """
        if not self.backbone:
            return [PictureResult(item, None) for item in detections]
        return list(map(PictureResult, detections, self.backbone(pictures, [item.box for item in detections])))

    def create_tracker(self, fps: float) -> Callable[[int, Picture, PictureResult], Sample]:
        """Creates a stateful tracking function for one video.

        Args:
            fps: The video's frame rate.

        Returns:
            A function from a frame's number, picture and result to its entities. Call it in frame order.
        """
        tracker = Tracker(min(self.detection.fps, fps), self._thresholds.track, self.detection.tracker)

        def track_frame(frame_number: int, picture: Picture, result: PictureResult) -> Sample:
            entities, rows = tracker.update_tracks(result.detections, picture, frame_number / fps), result.features
            features = {} if rows is None else {entity.name: rows[index] for index, entity in entities.items()}
            return Sample(frame_number, list(entities.values()), features)

        return track_frame

    def follow(self, fps: float) -> Callable[[int, Picture], Sample]:
        """Creates a stateful function that detects and tracks the entities of one video.

        Args:
            fps: The video's frame rate.

        Returns:
            A function from a frame's number and picture to the arguments of `VideoStream.step`. Call it in frame order.
        """
        track_frame = self.create_tracker(fps)
        return lambda frame_number, picture: track_frame(frame_number, picture, self.extract_frames([picture])[0])
