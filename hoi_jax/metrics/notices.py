"""Formats warnings about mismatches between ground truth and predictions. The metric functions log nothing."""

from collections.abc import Iterator, Sequence

import numpy as np

from hoi_jax.errors import InputError, format_count_warning, format_suggestion
from hoi_jax.metrics.segments import count_unpredicted_frames
from hoi_jax.metrics.triplets import TRIPLET_PROTOCOLS, format_class_name
from hoi_jax.names import match_images
from hoi_jax.records import Interactions, Segment, factorize_classes


class EmptySplitError(InputError):
    """The run and the data are valid, but there are no held-out labels to score."""


def interaction_notices(truth: Interactions, predictions: Interactions, protocol: str) -> Iterator[str]:
    """Describes the images and classes that `score_interactions` ignores or counts as missed.

    Args:
        truth: The ground truth.
        predictions: The predicted triplets.
        protocol: One of `IMAGE_PROTOCOLS`.

    Yields:
        One warning for each type of mismatch.
    """

    def warn_images(description: str, indices: np.ndarray, source: Interactions = truth) -> list[str]:
        return format_count_warning(description, [source.images[index] for index in indices.tolist()])

    true_image = match_images(predictions.images, truth.images)
    image = true_image[predictions.image]
    unknown, missed = np.unique(predictions.image[image < 0]), np.setdiff1d(truth.image, true_image)
    yield from warn_images("Ignored: predictions for images missing from the ground truth", unknown, predictions)
    yield from warn_images("Counted as missed: ground truth images missing from the predictions", missed)
    true, predicted = (
        {pair[0] if protocol == "v-coco" else format_class_name(pair) for pair in factorize_classes(triplets)[0]}
        for triplets in (truth, predictions)
    )
    yield from _warn_unknown_names("Ignored: predictions of classes missing from the ground truth", predicted, true)
    outcome = "Scored 0" if predictions.template_index is None else "Scored on CacheTemplate's default predictions"
    yield from format_count_warning(f"{outcome}: classes that are never predicted", sorted(true - predicted))

    if options := TRIPLET_PROTOCOLS.get(protocol):
        counts = np.bincount(image[image >= 0], minlength=len(truth.images))
        if options.skip_empty_images:
            empty_images = np.setdiff1d(np.flatnonzero(counts), truth.image)
            yield from warn_images(f"Ignored by {protocol}: predictions for images without a true pair", empty_images)
        if limit := options.max_per_image:
            description = f"Truncated by {protocol} to their top {limit} predictions: images with more"
            yield from warn_images(description, np.flatnonzero(counts > limit))


def segment_notices(truth: Sequence[Segment], predictions: Sequence[Segment]) -> Iterator[str]:
    """Describes the entities, frames and labels that `score_segments` ignores or counts as errors.

    Args:
        truth: The true segments.
        predictions: The predicted segments.

    Yields:
        One warning for each type of mismatch.
    """
    true, predicted = (set(map(_format_entity_name, segments)) for segments in (truth, predictions))
    unknown, missed = sorted(predicted - true), sorted(true - predicted)
    yield from format_count_warning("Ignored: predictions for entities missing from the ground truth", unknown)
    yield from format_count_warning("Counted as failures: entities missing from the predictions", missed)
    truth_with_predictions = [segment for segment in truth if _format_entity_name(segment) in predicted]
    if frame_count := count_unpredicted_frames(truth_with_predictions, predictions):
        yield f"Counted as wrong: labeled frames that their entity's predictions do not cover ({frame_count:,})."
    true, predicted = ({segment.label for segment in segments} for segments in (truth, predictions))
    yield from _warn_unknown_names("Predicted labels missing from the ground truth", predicted, true)
    missed = sorted(true - predicted)
    yield from format_count_warning("Never predicted, possibly due to a lack of training examples: labels", missed)


def _format_entity_name(segment: Segment) -> str:
    return f"{segment.kind} {segment.entity} of {segment.video}"


def _warn_unknown_names(description: str, predicted: set[str], true: set[str]) -> Iterator[str]:
    unknown = sorted(predicted - true)
    for warning in format_count_warning(description, unknown):
        yield warning + format_suggestion(unknown[0], sorted(true - predicted))
