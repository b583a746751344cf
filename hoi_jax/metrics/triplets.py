"""Computes the mean AP of (human, verb, object) triplets, as each HICO-DET evaluator does."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.metrics import precision
from hoi_jax.metrics.bootstrap import ImageCounts, compute_bootstrap_interval, resample_average_precision
from hoi_jax.metrics.matching import GroupedPairs, MatchRules, Ranking, align_prediction_rows, assign_matches
from hoi_jax.metrics.precision import MATLAB_RECALLS, NUMPY_RECALLS, argsort_within_groups, average_defined_scores
from hoi_jax.names import match_images
from hoi_jax.records import ImageLabels, Interactions, TripletClass, Vocabulary, factorize_classes, find_indices


class TripletProtocol(NamedTuple):
    """The options of a HICO-DET evaluator."""

    rules: MatchRules = MatchRules()
    recalls: Sequence[float] = MATLAB_RECALLS  # the thresholds of 11-point AP
    skip_empty_images: bool = False  # ignore predictions in images without true pairs
    max_per_image: int | None = None  # count only this many top-scoring predictions per image


TRIPLET_PROTOCOLS = {
    "official": TripletProtocol(),
    "known-object": TripletProtocol(),  # differs only in requiring image labels
    "qpic": TripletProtocol(MatchRules(ignore_slivers=True), NUMPY_RECALLS, skip_empty_images=True, max_per_image=100),
    "no-frills": TripletProtocol(MatchRules(strict=True, first_free=True, ignore_slivers=True), NUMPY_RECALLS),
    "pocket": TripletProtocol(MatchRules(strict=True), skip_empty_images=True),
}


def format_class_name(triplet_class: TripletClass) -> str:
    """Formats a class as a key of `per_class`.

    Args:
        triplet_class: A verb and an object class.

    Returns:
        A name such as "ride bicycle", or only the verb if there is no object.
    """
    return " ".join(filter(None, triplet_class))


def score_triplets(
    ranking: Ranking,
    protocol: TripletProtocol,
    vocabulary: Vocabulary | None,
    unseen: Collection[TripletClass],
    image_counts: ImageCounts | None = None,
) -> dict[str, Any]:
    """Computes each class's AP and the mean APs.

    Args:
        ranking: The result of `rank_triplets`.
        protocol: The evaluator's options.
        vocabulary: Defines the rare classes. If it is None, so are `rare` and `non_rare`.
        unseen: Classes excluded from training.
        image_counts: Resamples of the images. They add `interval`, with the confidence interval of each mean.

    Returns:
        `full`, `rare`, `non_rare` and `per_class`, in percent. Also `unseen` and `seen`, if `unseen` is not empty.
    """
    is_match = assign_matches(*ranking.split_groups(), ranking.rules) >= 0
    true_counts = np.bincount(ranking.true_label, minlength=len(ranking.classes))
    class_aps = precision.compute_class_average_precisions(ranking.label, is_match, true_counts, protocol.recalls)
    ap = dict(zip(ranking.classes, class_aps, strict=True))

    def partition_labels(subset: Collection[TripletClass]) -> list[list[int]]:
        return [[label for label in labels if (ranking.classes[label] in subset) == side] for side in (True, False)]

    labels = np.flatnonzero(true_counts).tolist()
    subsets: dict[str, list[int]] = {"full": labels, "rare": [], "non_rare": []}
    if vocabulary:
        # A class outside the vocabulary has no training pairs, so it is rare.
        subsets["rare"], subsets["non_rare"] = partition_labels(vocabulary.rare | (ap.keys() - vocabulary.classes))
    if unseen:
        subsets["unseen"], subsets["seen"] = partition_labels(set(unseen))
    result: dict[str, Any] = {
        name: average_defined_scores(class_aps[label] for label in subset) for name, subset in subsets.items()
    }
    if image_counts is not None:
        resampled = {}
        for label in labels:
            rows = slice(*np.searchsorted(ranking.label, [label, label + 1]))
            images = ranking.image[rows], ranking.true_pairs.group[ranking.true_label == label]
            resampled[label] = resample_average_precision(is_match[rows], *images, image_counts, protocol.recalls)
        result["interval"] = {
            name: compute_bootstrap_interval(result[name], (resampled[label] for label in subset))
            for name, subset in subsets.items()
        }
    return result | {"per_class": {format_class_name(key): score for key, score in ap.items()}}


def rank_triplets(
    truth: Interactions,
    predictions: Interactions,
    protocol: TripletProtocol,
    vocabulary: Vocabulary | None,
    image_labels: ImageLabels | None,
) -> Ranking:
    """Selects and sorts the predictions that a protocol counts.

    Args:
        truth: The ground truth.
        predictions: Scored triplets.
        protocol: The evaluator's options.
        vocabulary: The classes to list first. The other classes of `truth` follow in sorted order.
        image_labels: If not None, a prediction counts only in images that are labeled with its object class.

    Returns:
        The true and the ranked predicted pairs, grouped by image.
    """
    assert predictions.score is not None
    true_classes, true_class = factorize_classes(truth)
    predicted_classes, predicted_class = factorize_classes(predictions)
    classes = list(dict.fromkeys([*(vocabulary.classes if vocabulary else ()), *sorted(true_classes)]))
    true_label = find_indices(classes, true_classes)[true_class]
    label = find_indices(classes, predicted_classes)[predicted_class]

    rows, image = align_prediction_rows(truth, predictions)
    if vocabulary:  # Invalid classes do not count toward `max_per_image`.
        rows = rows[label[rows] >= 0]
    if protocol.max_per_image:
        rows = rows[argsort_within_groups(image[rows], predictions.score[rows])]
        rank_in_image = np.arange(len(rows)) - np.searchsorted(image[rows], image[rows])
        rows = rows[rank_in_image < protocol.max_per_image]
    rows = rows[label[rows] >= 0]
    if protocol.skip_empty_images:
        rows = rows[np.isin(image[rows], truth.image)]
    if image_labels is not None:
        rows = rows[_build_object_mask(image_labels, truth.images, classes, true_label)[image[rows], label[rows]]]

    rows = rows[argsort_within_groups(label[rows], predictions.score[rows])]
    true_pairs = GroupedPairs(truth.image, truth.human, truth.object)
    pairs = GroupedPairs(image[rows], predictions.human[rows], predictions.object[rows])
    return Ranking(classes, true_label, true_pairs, rows, pairs.group, label[rows], pairs, protocol.rules)


def _build_object_mask(
    labels: ImageLabels, images: Sequence[str], classes: Sequence[TripletClass], true_label: np.ndarray
) -> Bool[np.ndarray, "images classes"]:
    """Returns whether each image is labeled with any interaction with each class's object."""
    image_index = match_images(images, labels.images)
    if missing := [images[index] for index in np.flatnonzero(image_index < 0).tolist()]:
        names = format_truncated_list(missing)
        raise InputError(f"`image_labels` is missing ground truth images: {names}. Check that it is of the same split.")
    objects = sorted({object_class for _, object_class in labels.classes})
    label_object = find_indices(objects, [object_class for _, object_class in labels.classes])
    class_object = find_indices(objects, [object_class for _, object_class in classes])
    if missing := [format_class_name(classes[index]) for index in np.unique(true_label) if class_object[index] < 0]:
        raise InputError(f"`image_labels` is missing the objects of these classes: {format_truncated_list(missing)}.")
    has_object = np.stack([labels.positive[:, label_object == index].any(1) for index in range(len(objects))], 1)
    return has_object[image_index][:, class_object]
