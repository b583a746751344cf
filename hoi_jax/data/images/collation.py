"""Stores the candidates of many images as flat columns, and gathers padded batches from them with array operations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.data.bucketing import Shape, concatenate_rows, pad_rows
from hoi_jax.data.images.pairing import CandidatePairs
from hoi_jax.data.ranges import compute_offsets, expand_ranges
from hoi_jax.errors import InputError
from hoi_jax.image.inputs import AnyArray, PairInputs
from hoi_jax.records import ImageDetections

PAIRS, BOXES, PEOPLE = range(3)  # the axes of a batch's shape


class PairBatch(NamedTuple):
    """The network inputs and labels of a padded batch."""

    pairs: PairInputs
    pair_mask: Bool[AnyArray, " pairs"]  # False for padding
    label: Bool[AnyArray, "pairs slots"]


class PairColumns(NamedTuple):
    """The per-pair columns of a `PairTable`. Indices are relative to the first person or box of the pair's image."""

    person: Int[np.ndarray, " pairs"]
    object_box: Int[np.ndarray, " pairs"]
    object_class: Int[np.ndarray, " pairs"]
    label: Bool[np.ndarray, "pairs slots"]


class PairTable(NamedTuple):
    """The candidates of consecutive images, without their appearance features."""

    counts: Int[np.ndarray, "images 3"]  # of pairs, boxes and people
    offsets: Int[np.ndarray, "images 3"]  # the first row of each
    image_size: Float[np.ndarray, "images 2"]
    box: Float[np.ndarray, "boxes 4"]
    log_score: Float[np.ndarray, " boxes"]
    detection_index: Int[np.ndarray, " boxes"]  # into the image's detections
    person_box: Int[np.ndarray, " people"]  # relative to the image's first box
    keypoints: Float[np.ndarray, "people joints 3"] | None
    pairs: PairColumns
    base_features: Float[np.ndarray, "pairs features"] | None

    def get_rows(self, images: Int[np.ndarray, " selected"], axis: int) -> Int[np.ndarray, " rows"]:
        """Looks up the rows of a set of images.

        Args:
            images: Image indices.
            axis: PAIRS, BOXES or PEOPLE.

        Returns:
            The concatenated rows of `images` along `axis`.
        """
        return expand_ranges(self.offsets[images, axis], self.counts[images, axis])

    def get_image_indices(self, axis: int) -> Int[np.ndarray, " rows"]:
        """Looks up the image of each row.

        Args:
            axis: PAIRS, BOXES or PEOPLE.

        Returns:
            The image index of each row along `axis`.
        """
        return np.repeat(np.arange(len(self.counts)), self.counts[:, axis])

    def get_pair_boxes(self) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
        """Returns each pair's human and object, as rows of `box`."""
        _, first_box, first_person = np.repeat(self.offsets, self.counts[:, PAIRS], axis=0).T
        return first_box + self.person_box[first_person + self.pairs.person], first_box + self.pairs.object_box


def get_candidate_counts(candidates: CandidatePairs) -> Shape:
    """Returns the unpadded batch shape of one image.

    Args:
        candidates: The candidates of the image.

    Returns:
        The numbers of pairs, boxes and people.
    """
    return len(candidates.person), len(candidates.detection_index), len(candidates.person_box)


def build_pair_table(
    images: Sequence[CandidatePairs], *, slot_count: int, joint_count: int, base_width: int = 0
) -> PairTable:
    """Concatenates candidates.

    Args:
        images: Each image's candidates.
        slot_count: The width of the labels, which are all False.
        joint_count: The model's number of keypoints per person, or 0.
        base_width: The width of each image's `base_features`, or 0 if there are none.

    Returns:
        A table with an entry for each of `images`.

    Raises:
        InputError: If an image has a different number of keypoints per person.
    """
    counts = np.array([get_candidate_counts(image) for image in images], int).reshape(-1, 3)
    detection_index, person_box, person, object_box, object_class = (
        concatenate_rows([getattr(image, field) for image in images], np.int32)
        for field in ("detection_index", "person_box", "person", "object_box", "object_class")
    )
    detection_counts = np.array([len(image.detections.box) for image in images], int)
    box_rows = detection_index + np.repeat(compute_offsets(detection_counts), counts[:, BOXES])
    keypoints = (_get_keypoints(image, joint_count) for image in images)
    base_features = (image.base_features for image in images if image.base_features is not None)
    return PairTable(
        counts,
        compute_offsets(counts),
        np.array([_get_image_size(image.detections) for image in images], np.float32).reshape(-1, 2),
        concatenate_rows([image.detections.box for image in images], float, 4)[box_rows],
        np.log(concatenate_rows([image.detections.score for image in images], np.float32)[box_rows]),
        detection_index,
        person_box,
        concatenate_rows(keypoints, np.float32, joint_count, 3) if joint_count else None,
        PairColumns(person, object_box, object_class, np.zeros((len(person), slot_count), bool)),
        concatenate_rows(base_features, np.float32, base_width) if base_width else None,
    )


def gather_batch(
    table: PairTable,
    images: Int[np.ndarray, " selected"],
    shape: Shape,
    appearance: Float[np.ndarray, "boxes width"] | None,
    pair_mask: Bool[np.ndarray, " pairs"] | None = None,
) -> PairBatch:
    """Gathers and pads the candidates of a set of images.

    Args:
        table: The candidates.
        images: The indices of the images in `table`.
        shape: The padded numbers of pairs, boxes and people.
        appearance: The features of those images' boxes, or None.
        pair_mask: Which of those images' pairs to include. By default, all.

    Returns:
        A batch of NumPy arrays.
    """
    pair_count, box_count, person_count = shape
    counts = table.counts[images]
    pair_rows, box_rows, person_rows = (table.get_rows(images, axis) for axis in (PAIRS, BOXES, PEOPLE))
    _, first_box, first_person = compute_offsets(counts).T.astype(np.int32)
    pair_image = np.repeat(np.arange(len(images)), counts[:, PAIRS])
    if pair_mask is not None:
        pair_rows, pair_image = pair_rows[pair_mask], pair_image[pair_mask]
    pairs = PairColumns(*(column.take(pair_rows, axis=0) for column in table.pairs))
    person_box = table.person_box[person_rows] + np.repeat(first_box, counts[:, PEOPLE])
    person, object_box = pairs.person + first_person[pair_image], pairs.object_box + first_box[pair_image]
    log_score, human_box = table.log_score[box_rows], person_box[person]
    box = np.zeros((box_count, 4), np.float32)
    box[:, 2:] = 1  # Padding pairs refer to box 0, which needs a positive area even in an empty batch.
    box[: len(box_rows)] = table.box.take(box_rows, axis=0)
    inputs = PairInputs(
        box,
        pad_rows(np.repeat(table.image_size[images], counts[:, BOXES], axis=0), box_count, fill=1),
        None if appearance is None else pad_rows(appearance, box_count),
        pad_rows(person_box, person_count),
        None if table.keypoints is None else pad_rows(table.keypoints[person_rows], person_count),
        pad_rows(first_box[pair_image], pair_count, fill=-1),
        pad_rows(person, pair_count),
        pad_rows(object_box, pair_count),
        pad_rows(pairs.object_class, pair_count),
        pad_rows(compute_detector_log_prob(log_score, human_box, object_box), pair_count),
        None if table.base_features is None else pad_rows(table.base_features[pair_rows], pair_count),
    )
    return PairBatch(inputs, np.arange(pair_count) < len(person), pad_rows(pairs.label, pair_count))


def compute_detector_log_prob(
    log_score: Float[AnyArray, " boxes"], human_box: Int[AnyArray, " pairs"], object_box: Int[AnyArray, " pairs"]
) -> Float[AnyArray, " pairs"]:
    """Computes log p(h | I) + log p(o | I), or only the first term for a person paired with itself. It can be traced.

    Args:
        log_score: The logarithm of each box's detector score.
        human_box: Each pair's human, as an index into `log_score`.
        object_box: Each pair's object, as an index into `log_score`.

    Returns:
        The `detector_log_prob` of `PairInputs`.
    """
    xp = log_score.__array_namespace__()
    return log_score[human_box] + xp.where(object_box == human_box, 0, log_score[object_box])


def compute_box_extent(box: Float[AnyArray, "boxes 4"]) -> Float[AnyArray, "2"]:
    """Computes the replacement for an unknown image size. It can be traced.

    Args:
        box: All detections of the image.

    Returns:
        The maximum x2 and y2, and at least 1.
    """
    return box[:, 2:].max(axis=0, initial=1)


def _get_image_size(detections: ImageDetections) -> np.ndarray:
    """Returns the image size if it is known, and otherwise the extent of the boxes."""
    return detections.size if detections.size[0] > 0 else compute_box_extent(detections.box)


def _get_keypoints(candidates: CandidatePairs, joint_count: int) -> np.ndarray:
    image, keypoints = candidates.detections.image, candidates.detections.keypoints
    if keypoints is None or not keypoints.size:
        return np.zeros((len(candidates.person_box), joint_count, 3))
    if keypoints.shape[1] != joint_count:
        raise InputError(f"{image} has {keypoints.shape[1]} keypoints per person, but the model expects {joint_count}.")
    return keypoints[candidates.detection_index[candidates.person_box]]
