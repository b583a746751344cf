"""Scores interactions in images under a named protocol."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from hoi_jax.boxes import require_boxes_inside, require_equal_sizes
from hoi_jax.errors import InputError, format_suggestion, format_truncated_list
from hoi_jax.metrics.bootstrap import sample_image_counts
from hoi_jax.metrics.error_analysis import MatchResults, classify_predictions
from hoi_jax.metrics.triplets import TRIPLET_PROTOCOLS, rank_triplets, score_triplets
from hoi_jax.metrics.v_coco import rank_v_coco, score_v_coco
from hoi_jax.names import match_images
from hoi_jax.records import NO_OBJECT, ImageLabels, Interactions, TripletClass, Vocabulary, factorize_classes
from hoi_jax.vocabularies import ACTION_OF_ROLE, match_built_in_vocabulary

IMAGE_PROTOCOLS = (*TRIPLET_PROTOCOLS, "v-coco")


def score_interactions(
    truth: Interactions,
    predictions: Interactions,
    *,
    protocol: str | None = None,
    vocabulary: Vocabulary | None = None,
    image_labels: ImageLabels | None = None,
    unseen: Collection[TripletClass] = (),
    bootstrap: bool = False,
) -> dict[str, Any]:
    """Computes average precision over the ground truth's images.

    Args:
        truth: The ground truth.
        predictions: Scored triplets. Those of other images or classes are ignored: see `notices.interaction_notices`.
        protocol: One of `IMAGE_PROTOCOLS`. The default is `v-coco` for V-COCO's vocabulary, otherwise `official`.
        vocabulary: Defines the rare classes and the order of `per_class`. HICO-DET's and V-COCO's are inferred.
        image_labels: Image-level labels, for `known-object` only.
        unseen: Classes excluded from training. Adds the means `unseen` and `seen`.
        bootstrap: Whether to add `interval`, with each mean's 95% bootstrap interval over the images.

    Returns:
        `protocol`, the protocol's mean APs, and `per_class`, in percent. The AP of a class without ground truth is
        None and is excluded from the means.
    """
    vocabulary = vocabulary or infer_vocabulary(truth)
    protocol, predictions = _resolve_protocol(protocol, vocabulary, image_labels), _ensure_scores(predictions)
    # A detector's boxes are often in the coordinates of its resized input.
    true_sizes = np.vstack([truth.sizes, [np.nan, np.nan]])[match_images(predictions.images, truth.images)]
    require_equal_sizes("The predictions", predictions.images, predictions.sizes, true_sizes)
    require_boxes_inside("The predictions", predictions.images, true_sizes, predictions.image, predictions.human)
    counts = sample_image_counts(truth.images) if bootstrap else None
    if protocol == "v-coco":
        if unseen:
            raise InputError("The v-coco protocol has no unseen classes, as it ignores object classes. Omit `unseen`.")
        return {"protocol": protocol} | score_v_coco(truth, predictions, counts)
    for description, triplets in (("The ground truth", truth), ("The predictions", predictions)):
        if (triplets.object_class != NO_OBJECT).any():
            require_object_classes(description, triplets)
    ranking = rank_triplets(truth, predictions, TRIPLET_PROTOCOLS[protocol], vocabulary, image_labels)
    return {"protocol": protocol} | score_triplets(ranking, TRIPLET_PROTOCOLS[protocol], vocabulary, unseen, counts)


def judge_interactions(
    truth: Interactions,
    predictions: Interactions,
    *,
    protocol: str | None = None,
    vocabulary: Vocabulary | None = None,
    image_labels: ImageLabels | None = None,
) -> MatchResults:
    """Classifies each prediction that `score_interactions` counts as a true positive or a type of false positive.

    Args:
        truth: The ground truth.
        predictions: Scored triplets.
        protocol: See `score_interactions`. For `v-coco`, only roles are classified, under scenario 1.
        vocabulary: See `score_interactions`.
        image_labels: See `score_interactions`.

    Returns:
        The outcome of each prediction.
    """
    vocabulary = vocabulary or infer_vocabulary(truth)
    protocol, predictions = _resolve_protocol(protocol, vocabulary, image_labels), _ensure_scores(predictions)
    if protocol == "v-coco":
        return classify_predictions(truth, predictions, rank_v_coco(truth, predictions), verbs=ACTION_OF_ROLE)
    ranking = rank_triplets(truth, predictions, TRIPLET_PROTOCOLS[protocol], vocabulary, image_labels)
    return classify_predictions(truth, predictions, ranking)


def infer_vocabulary(truth: Interactions) -> Vocabulary | None:
    """Infers a built-in vocabulary from the classes and image names of the ground truth.

    Args:
        truth: The ground truth.

    Returns:
        HICO-DET's or V-COCO's vocabulary, or None.
    """
    return match_built_in_vocabulary(factorize_classes(truth)[0], truth.images)


def require_object_classes(description: str, triplets: Interactions) -> None:
    """Checks that each object box has a class.

    Args:
        description: The source of `triplets`, for the error message.
        triplets: True or predicted triplets.

    Raises:
        InputError: An object box has no class.
    """
    is_unclassified = (triplets.object_class == NO_OBJECT) & ~np.isnan(triplets.object[:, 0])
    if is_unclassified.any():
        names = format_truncated_list([triplets.images[index] for index in np.unique(triplets.image[is_unclassified])])
        raise InputError(f"{description}: an object box has no object_class, in {names}. Add the class.")


def _resolve_protocol(protocol: str | None, vocabulary: Vocabulary | None, image_labels: ImageLabels | None) -> str:
    protocol = protocol or ("v-coco" if vocabulary and vocabulary.name == "v-coco" else "official")
    if protocol not in IMAGE_PROTOCOLS:
        choices, suggestion = ", ".join(IMAGE_PROTOCOLS), format_suggestion(protocol, IMAGE_PROTOCOLS)
        raise InputError(f"{protocol} is not a protocol for images. Set `protocol` to one of {choices}.{suggestion}")
    if protocol == "known-object" and image_labels is None:
        raise InputError("The known-object protocol needs image-level labels. Pass HICO's anno.mat as `image_labels`.")
    if protocol != "known-object" and image_labels is not None:
        raise InputError(f"`image_labels` applies to the known-object protocol only, but the protocol is {protocol}.")
    return protocol


def _ensure_scores(predictions: Interactions) -> Interactions:
    if predictions.score is None and len(predictions.image):
        raise InputError("`predictions` has no scores, which are required for ranking.")
    return replace(predictions, score=np.zeros(0)) if predictions.score is None else predictions
