"""Runs a trained image model on one picture at a time, with the extractor settings of its training data."""

from dataclasses import replace

import jax
import numpy as np

from hoi_jax.data.extractor_config import Recipe
from hoi_jax.records import ImageDetections, Interactions, select_rows
from hoi_jax.tasks.images.candidates import CandidateBuilder
from hoi_jax.tasks.images.predictions import predict_pairs
from hoi_jax.tasks.images.task import load_image_model
from hoi_jax.training.workdir import Workdir
from hoi_jax.vision.extractor import Extractor, PictureResult
from hoi_jax.vision.pictures import Picture
from hoi_jax.vision.result_cache import hash_value

_MAX_TRIPLETS = 100  # per picture, as for the shipped model


class TrainedDetector:
    """The models of `detect --model`, with the interface of `InteractionDetector`.

    Args:
        run: A trained image model.
        extractor: The result of `build_run_extractor` for `run`.

    Attributes:
        extractor: Computes the boxes and their features.
        feature_recipe: None, since `detect --model` writes no features.
        settings: A digest of everything else that affects the results. It does not depend on the run's location.
    """

    def __init__(self, run: Workdir, extractor: Extractor) -> None:
        self.extractor = extractor
        self.feature_recipe: Recipe | None = None
        self._model, params = load_image_model(run)
        self._params = jax.device_put(params)
        arrays = list(map(np.asarray, jax.tree.leaves((params, self._model.constants))))
        classes = self._model.metadata.class_table.vocabulary.classes
        self.settings = {"model": hash_value([arrays, classes, run.config.to_json(sort_keys=True)])[:16]}

    def __call__(self, picture: Picture) -> Interactions:
        """Detects the interactions in a photo.

        Args:
            picture: The photo, as `read_photo` returns it.

        Returns:
            The 100 highest-scoring triplets, in descending order.
        """
        return self.score_triplets(picture, self.detect_objects(picture))

    def detect_objects(self, picture: Picture, is_frame: bool = False) -> ImageDetections:
        """Runs the object detector and any backbone.

        Args:
            picture: A photo or a frame.
            is_frame: Ignored: frames get the settings for photos, on which the model was trained.

        Returns:
            The boxes, with their features if the model uses any.
        """
        return _attach_features(self.extractor.extract_photos([picture])[0])

    def score_triplets(self, picture: Picture, detections: ImageDetections) -> Interactions:
        """Scores the triplets among existing boxes, as `predict` does.

        Args:
            picture: A photo or a frame.
            detections: Its boxes. Missing features are computed.

        Returns:
            The 100 highest-scoring triplets, in descending order.
        """
        if detections.features is None:
            detections = _attach_features(self.extractor.add_features([picture], [detections])[0])
        candidates = CandidateBuilder(self._model, keep_ties=True)(detections)
        triplets = predict_pairs(self._model, self._params, [candidates]).select_output(self._model.config)
        assert triplets.score is not None
        top_rows = np.argsort(-triplets.score, kind="stable")[:_MAX_TRIPLETS]
        return replace(select_rows(triplets, top_rows), images=(picture.name,), sizes=detections.size[None])


def _attach_features(result: PictureResult) -> ImageDetections:
    detections, features = result
    return detections if features is None else detections._replace(features=lambda: features.astype(np.float32))
