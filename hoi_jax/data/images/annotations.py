"""Derives detections and co-occurrence samples from annotated triplets."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from hoi_jax.boxes import cluster_boxes
from hoi_jax.data.images.instances import SAME_INSTANCE_IOU, find_instances
from hoi_jax.errors import InputError
from hoi_jax.records import (
    NO_OBJECT,
    PERSON,
    ImageDetections,
    Interactions,
    Vocabulary,
    factorize_classes,
    factorize_strings,
    find_indices,
)

COOCCURRENCE_LEVELS = ("image", "pair")


def compute_image_slices(image: Int[np.ndarray, " rows"], image_count: int) -> list[slice]:
    """Groups rows by image.

    Args:
        image: The image index of each row, ascending.
        image_count: The number of images.

    Returns:
        The rows of each image.
    """
    return [slice(*bounds) for bounds in pairwise(np.searchsorted(image, np.arange(image_count + 1)).tolist())]


def convert_annotations_to_detections(truth: Interactions) -> Iterator[ImageDetections]:
    """Converts annotated boxes to detections with a score of 1.

    Args:
        truth: The annotations.

    Yields:
        The detections of each image. The duplicates of a box, annotated for different verbs, are averaged.
    """
    pair_slices, idle_slices = (
        compute_image_slices(index, len(truth.images)) for index in (truth.image, truth.idle_image)
    )
    verb = factorize_strings(truth.verb)[1]
    for image, size, rows, idle_rows in zip(truth.images, truth.sizes, pair_slices, idle_slices, strict=True):
        people = np.concatenate([truth.human[rows], truth.idle_box[idle_rows]])
        has_object = (truth.object_class[rows] != NO_OBJECT) & ~np.isnan(truth.object[rows, 0])
        boxes = np.concatenate([people, truth.object[rows][has_object]])
        class_names = np.array([PERSON] * len(people) + truth.object_class[rows][has_object].tolist(), dtype=object)
        object_box = np.where(has_object, len(people) + np.cumsum(has_object) - 1, -1)
        pair_boxes = np.column_stack([np.arange(len(object_box)), object_box])
        box_instance = find_instances(boxes, factorize_strings(class_names)[1], pair_boxes, verb[rows])
        box_counts = np.bincount(box_instance, minlength=len(boxes))
        instances, box_sums = np.flatnonzero(box_counts), np.zeros_like(boxes, float)
        np.add.at(box_sums, box_instance, boxes)
        mean_boxes = box_sums[instances] / box_counts[instances, None]
        yield ImageDetections(image, size, mean_boxes, class_names[instances], np.ones(len(instances)))


def get_class_indices(truth: Interactions, vocabulary: Vocabulary) -> Int[np.ndarray, " rows"]:
    """Looks up the class of each triplet.

    Args:
        truth: The triplets.
        vocabulary: The classes.

    Returns:
        Each row's index into `vocabulary.classes`, or -1.
    """
    classes, row_class = factorize_classes(truth)
    return find_indices(vocabulary.classes, classes)[row_class]


class LabelSamples(NamedTuple):
    """The samples from which co-occurrences are counted."""

    labels: Bool[np.ndarray, "samples verbs"]
    object_class: Int[np.ndarray, " samples"]


def build_label_samples(truth: Interactions, vocabulary: Vocabulary, level: str = "image") -> LabelSamples:
    """Groups annotated verbs into multi-hot samples.

    Args:
        truth: The annotations. Rows outside the vocabulary are ignored.
        vocabulary: The classes.
        level: "image" for one sample per image and object class (the paper), or "pair" for one per box pair.

    Returns:
        The verbs and the object class of each sample.

    Raises:
        InputError: If `level` is invalid.
    """
    if level not in COOCCURRENCE_LEVELS:
        raise InputError(f"`level={level}` is invalid. Expected one of {', '.join(COOCCURRENCE_LEVELS)}.")
    rows = np.flatnonzero(get_class_indices(truth, vocabulary) >= 0)
    verb = find_indices(vocabulary.verbs, truth.verb[rows].tolist())
    object_class = find_indices(vocabulary.objects, truth.object_class[rows].tolist())
    group = _find_duplicate_pairs(truth, rows, object_class) if level == "pair" else truth.image[rows]
    codes, sample = np.unique(group * len(vocabulary.objects) + object_class, return_inverse=True)
    labels = np.zeros((len(codes), len(vocabulary.verbs)), bool)
    labels[sample, verb] = True
    return LabelSamples(labels, codes % len(vocabulary.objects))


def _find_duplicate_pairs(truth: Interactions, rows: np.ndarray, object_class: np.ndarray) -> Int[np.ndarray, " rows"]:
    """Returns, for each of `rows`, the index of the first one with the same human and object instances."""
    boxes = np.stack([truth.human, np.where(np.isnan(truth.object), truth.human, truth.object)])[:, rows]
    first_index = np.arange(len(rows))
    for span in compute_image_slices(truth.image[rows], len(truth.images)):
        if span.stop - span.start > 1:
            first_index[span] = span.start + cluster_boxes(boxes[:, span], object_class[span], SAME_INSTANCE_IOU)
    return first_index
