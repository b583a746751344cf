"""Combines the object detector, the box models and SigLIP to score the triplets of a picture."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from hoi_jax.data.extractor_config import DetectorConfig, Recipe
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.records import PERSON, ImageDetections, Interactions
from hoi_jax.vision.class_names import get_coco_name
from hoi_jax.vision.detector import Detector
from hoi_jax.vision.extractor import Extractor, PictureResult
from hoi_jax.vision.interactions import scoring, weights_io
from hoi_jax.vision.interactions.box_prior import load_box_priors
from hoi_jax.vision.interactions.evidence import EvidenceBuilder
from hoi_jax.vision.interactions.settings import DEFAULT_MIN_SCORE
from hoi_jax.vision.interactions.suppression import select_distinct_boxes
from hoi_jax.vision.pictures import Picture
from hoi_jax.vision.pretrained import pin_detector
from hoi_jax.vision.siglip import Siglip

_MAX_TRIPLETS = 100  # for each picture, as is usual on the benchmarks


class InteractionDetector:
    """The models of `detect`. `hoi_jax.load_detector` creates an instance.

    Args:
        config: The object detector's settings.
        verbs: The canonical verbs to score with every object. If empty, those of `vocabulary` for each object.
        region_count: The maximum number of pairs of a picture whose appearance SigLIP scores.
        siglip: The SigLIP model's hub name or directory.
        vocabulary: "hico-det" or "v-coco".

    Attributes:
        extractor: Runs the object detector.
        feature_recipe: The source of the boxes' appearance features, which training takes; None without SigLIP.
        settings: The other settings that affect the results. The result cache stores them under these keys.
    """

    def __init__(
        self, config: DetectorConfig, verbs: Sequence[str], region_count: int, siglip: str, vocabulary: str = "hico-det"
    ) -> None:
        self.extractor = load_object_detector(config)
        self._verbs, self._region_count, self._vocabulary = list(verbs), region_count, vocabulary
        directory, siglip_model = weights_io.WEIGHTS_DIRECTORY, Siglip(siglip)
        self._weights = weights_io.load_fusion_weights(directory, siglip_model.digest)
        self._builder = EvidenceBuilder(*load_box_priors(directory), siglip_model, self._weights.caption_embeddings)
        self.feature_recipe = Recipe(self.extractor.detection, siglip_model.config) if region_count else None
        self._require_verbs(set(map(get_coco_name, self.extractor.detector.classes)))
        for verb in verbs:  # A verb that is too long fails before any file is processed.
            self._builder.embed_captions([(verb, PERSON)])
        self.settings = {
            "verbs": sorted(verbs),
            "vocabulary": vocabulary,
            "regions": region_count,
            "SigLIP": siglip_model.digest[:8],
            "box_model": weights_io.compute_weights_digest(directory)[:8],
        }

    def __call__(self, picture: Picture) -> Interactions:
        """Detects the interactions in a photo.

        Args:
            picture: The photo, as `read_photo` returns it.

        Returns:
            The 100 highest-scoring triplets, in descending order.
        """
        return self.score_triplets(picture, self.detect_objects(picture))

    def detect_objects(self, picture: Picture, is_frame: bool = False) -> ImageDetections:
        """Runs the object detector.

        Args:
            picture: A photo or a frame.
            is_frame: Whether to use the input size for video frames.

        Returns:
            The boxes to pair, people first. With `feature_recipe`, they have features, which are computed on access.
        """
        detections = detect_distinct_boxes(self.extractor, picture, is_frame)
        load_features = partial(self._builder.siglip.embed_boxes, picture, detections.box)
        return detections._replace(features=load_features) if self.feature_recipe else detections

    def score_triplets(self, picture: Picture, detections: ImageDetections) -> Interactions:
        """Scores the triplets among existing boxes.

        Args:
            picture: A photo or a frame.
            detections: Its boxes, with COCO's class names.

        Returns:
            The 100 highest-scoring triplets, in descending order. A score is the probability that the triplet is true.
        """
        self._require_verbs(set(detections.class_name.tolist()))
        detections = select_distinct_boxes(detections)
        verbs: list[str] = []
        scores = np.zeros((0, 0, 0))
        if PERSON in detections.class_name and len(detections.box) > 1:
            verbs, scores = self._score_verbs(picture, detections)
        scores = scores.round(6)
        top_indices = np.argsort(-scores, axis=None, kind="stable")[: min(_MAX_TRIPLETS, np.count_nonzero(scores))]
        people, objects, columns = (indices.ravel()[top_indices] for indices in np.indices(scores.shape))
        return Interactions(
            images=(picture.name,),
            sizes=detections.size[None],
            image=np.zeros(len(people), int),
            human=detections.box[people],
            object=detections.box[objects],
            object_class=detections.class_name[objects].astype(object),
            verb=np.array(verbs, object)[columns],
            score=scores[people, objects, columns],
        )

    def _score_verbs(self, picture: Picture, detections: ImageDetections) -> tuple[list[str], np.ndarray]:
        builder = self._builder
        inputs = builder, self._weights, builder(picture, detections, self._region_count)
        if self._verbs:
            return self._verbs, scoring.score_custom_verbs(*inputs, self._verbs)
        if self._vocabulary == "v-coco":
            return list(builder.roles.verbs), scoring.score_roles(*inputs)
        return list(builder.hico.verbs), scoring.score_hico_verbs(*inputs)

    def _require_verbs(self, classes: set[str]) -> None:
        unknown = sorted(classes - {PERSON, *self._builder.object_classes})
        if unknown and not self._verbs:
            names = format_truncated_list(unknown)
            raise InputError(f"No verbs are known for {names}. Pass `verbs`, or select other objects with `classes`.")


class DistinctBoxExtractor(Extractor):
    """Extracts the boxes that `detect` outputs, for it and for a model that was trained on its output."""

    @cached_property
    def detector(self) -> Detector:
        """The object detector, optimized for speed."""
        detector = super().detector
        detector.optimize_inference()
        return detector

    def extract_photos(self, pictures: Sequence[Picture]) -> list[PictureResult]:
        """See `Extractor.extract_photos`."""
        return self.add_features(pictures, [detect_distinct_boxes(self, picture) for picture in pictures])


def load_object_detector(config: DetectorConfig) -> Extractor:
    """Loads a detector for `detect_distinct_boxes`, optimized for speed.

    Args:
        config: The detector's settings.

    Returns:
        An extractor without a backbone.
    """
    config = pin_detector(config.apply_options(classes=list(map(get_coco_name, config.classes))))
    extractor = DistinctBoxExtractor(Recipe(config.apply_options(has_distinct_boxes=True)))
    if PERSON not in extractor.detector.classes:
        raise InputError(f"{config.detector} has no class named {PERSON}, so it cannot detect interactions.")
    return extractor


def detect_distinct_boxes(extractor: Extractor, picture: Picture, is_frame: bool = False) -> ImageDetections:
    """Detects the boxes of one picture.

    Args:
        extractor: The result of `load_object_detector`.
        picture: A photo or a frame.
        is_frame: Whether to use the input size for video frames.

    Returns:
        Boxes without duplicates, with COCO's class names and with scores on DETR's scale.
    """
    config = extractor.detection
    size = config.frame_size if is_frame else config.photo_size
    (detections,) = extractor.detector([picture], config.min_score or DEFAULT_MIN_SCORE, size)
    names = np.array([get_coco_name(name) for name in detections.class_name], str)
    scores = extractor.rescale_scores(detections.score).round(4)
    return select_distinct_boxes(detections._replace(class_name=names, score=scores))
