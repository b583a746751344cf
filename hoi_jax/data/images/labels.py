"""Assigns training labels to candidate pairs, and samples negative pairs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.boxes import box_iou
from hoi_jax.data.images.collation import BOXES, PAIRS, PairColumns, PairTable
from hoi_jax.data.ranges import compute_offsets, join_on_keys

_MIN_IOU = 0.5  # A candidate gets a true pair's verb if the IoU of both boxes exceeds this.


class TruePairs(NamedTuple):
    """Annotated triplets, with their classes as indices."""

    image: Int[np.ndarray, " rows"]  # ascending
    human: Float[np.ndarray, "rows 4"]
    object: Float[np.ndarray, "rows 4"]  # the human box for a verb without an object
    object_class: Int[np.ndarray, " rows"]
    slot: Int[np.ndarray, " rows"]


class IgnoredPeople(NamedTuple):
    """Annotated people whose actions are not labeled."""

    image: Int[np.ndarray, " rows"]  # ascending
    box: Float[np.ndarray, "rows 4"]


def assign_pair_labels(table: PairTable, truth: TruePairs, ignored: IgnoredPeople) -> PairTable:
    """Labels each pair with the verbs of the true pairs that it matches, and drops the pairs of unlabeled people.

    Args:
        table: The candidates.
        truth: The true pairs, with their images as entries of `table`.
        ignored: The unlabeled people, indexed in the same way.

    Returns:
        The labeled candidates.
    """
    human_box, object_box = table.get_pair_boxes()
    # Candidates are ordered by person and then by object, so their keys ascend. The last key is a sentinel.
    box_count = len(table.box)
    keys = np.append(human_box * box_count + object_box, box_count**2)
    human_row, matched_human = _match_boxes(table, truth.image, truth.human)
    object_row, matched_object = _match_boxes(table, truth.image, truth.object)
    label = np.zeros_like(table.pairs.label)
    for humans, objects in join_on_keys(human_row, object_row):
        matched_keys = matched_human[humans] * box_count + matched_object[objects]
        pairs = np.searchsorted(keys, matched_keys)
        is_candidate = keys[pairs] == matched_keys
        pairs, rows = pairs[is_candidate], human_row[humans[is_candidate]]
        is_same_class = table.pairs.object_class[pairs] == truth.object_class[rows]
        label[pairs[is_same_class], truth.slot[rows[is_same_class]]] = True

    unlabeled_people = np.setdiff1d(_match_boxes(table, *ignored)[1], matched_human)
    is_retained = ~np.isin(human_box, unlabeled_people)
    counts = table.counts.copy()
    counts[:, PAIRS] = np.bincount(table.get_image_indices(PAIRS)[is_retained], minlength=len(counts))
    columns = PairColumns(*(column[is_retained] for column in table.pairs._replace(label=label)))
    base_features = None if table.base_features is None else table.base_features[is_retained]
    return table._replace(counts=counts, offsets=compute_offsets(counts), pairs=columns, base_features=base_features)


def compute_sample_counts(
    table: PairTable, verb_counts: Int[np.ndarray, " objects"], ratio: int
) -> Int[np.ndarray, " images"]:
    """Computes the number of training pairs of each image.

    Args:
        table: Labeled candidates.
        verb_counts: The number of verbs of each object class.
        ratio: The maximum number of negative (pair, verb) rows per positive row, or in total if there is no positive.

    Returns:
        The number of positive pairs plus the number of negative pairs to sample.
    """
    image, label, pair_counts = table.get_image_indices(PAIRS), table.pairs.label, table.counts[:, PAIRS]
    is_negative = ~label.any(axis=1)
    positive_rows, negative_pairs, negative_rows = (
        np.bincount(image, weights, len(pair_counts))
        for weights in (label.sum(axis=1), is_negative, is_negative * verb_counts[table.pairs.object_class])
    )
    mean_verb_count = negative_rows.clip(1) / negative_pairs.clip(1)
    allowed_negatives = np.ceil(ratio * positive_rows.clip(1) / mean_verb_count)
    return (pair_counts - negative_pairs + np.minimum(allowed_negatives, negative_pairs)).astype(int)


def sample_pairs(
    label: Bool[np.ndarray, "pairs slots"], count: int | np.integer, rng: np.random.Generator
) -> Int[np.ndarray, " count"]:
    """Samples the training pairs of one image.

    Args:
        label: The labels of the image's pairs.
        count: The total number of pairs to select.
        rng: The random generator.

    Returns:
        The indices of all positive pairs, followed by those of random negative pairs.
    """
    return np.argsort(rng.random(len(label)) - label.any(axis=1))[:count]


def _match_boxes(
    table: PairTable, image: Int[np.ndarray, " rows"], box: Float[np.ndarray, "rows 4"]
) -> tuple[Int[np.ndarray, " matches"], Int[np.ndarray, " matches"]]:
    """Returns the rows of `box` (ascending) and of `table.box` that overlap within one image."""
    matches = [
        np.stack([rows, candidates])[:, box_iou(box[rows], table.box[candidates]) > _MIN_IOU]
        for rows, candidates in join_on_keys(image, table.get_image_indices(BOXES))
    ]
    return tuple(np.concatenate(matches, axis=1))
