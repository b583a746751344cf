"""Labels and negative sampling of candidate pairs, computed for many images at once."""

from itertools import product

import numpy as np
import pytest

from hoi_jax.boxes import box_iou
from hoi_jax.data import ranges
from hoi_jax.data.images.collation import PAIRS, build_pair_table
from hoi_jax.data.images.labels import IgnoredPeople, TruePairs, assign_pair_labels, compute_sample_counts, sample_pairs
from hoi_jax.data.images.pairing import build_candidate_pairs
from hoi_jax.records import ImageDetections

RIDER, BYSTANDER, HORSE = [0, 0, 10, 20], [50, 0, 60, 20], [20, 0, 40, 20]
NO_IGNORED_PEOPLE = IgnoredPeople(np.zeros(0, int), np.zeros((0, 4)))


def build_table(*images):
    """Each of `images` lists the box of a horse, followed by boxes of people."""
    candidates = []
    for boxes in images:
        names = np.array(["horse"] + ["person"] * (len(boxes) - 1), object)
        detections = ImageDetections("a", np.full(2, 99.0), np.array(boxes, float), names, np.ones(len(boxes)))
        candidates.append(build_candidate_pairs(detections, np.arange(len(boxes)), {"": 0, "horse": 1}))
    return build_pair_table(candidates, slot_count=2, joint_count=0)


def label_scene(human=RIDER, object_class=1, ignored=NO_IGNORED_PEOPLE):
    truth = TruePairs(
        np.array([0]), np.array([human], float), np.array([HORSE], float), *np.array([[object_class], [1]])
    )
    return assign_pair_labels(build_table([HORSE, RIDER, BYSTANDER]), truth, ignored)


@pytest.mark.parametrize(
    ("human", "object_class", "expected"),
    [(RIDER, 1, [[0, 1]]), ([0, 0, 10, 11], 1, [[0, 1]]), ([0, 0, 10, 10], 1, []), (RIDER, 0, [])],
    ids=["same", "IoU 0.55", "IoU 0.5", "other class"],
)
def test_pair_is_labeled_with_verbs_of_overlapping_true_pairs(human, object_class, expected):
    assert np.argwhere(label_scene(human, object_class).pairs.label).tolist() == expected


def test_pairs_of_unlabeled_people_are_dropped():
    table = label_scene(ignored=IgnoredPeople(np.zeros(2, int), np.array([RIDER, BYSTANDER], float)))
    assert np.transpose(table.get_pair_boxes()).tolist() == [[1, 0], [1, 1]]


def test_sampling_includes_every_positive():
    table = label_scene()
    assert [compute_sample_counts(table, np.full(2, 2), ratio).item() for ratio in (2, 4, 1000)] == [2, 3, 4]
    samples = {tuple(sample_pairs(table.pairs.label, 2, np.random.default_rng(seed)).tolist()) for seed in range(20)}
    assert samples == {(0, 1), (0, 2), (0, 3)}


@pytest.mark.parametrize("seed", range(5))
def test_labels_match_brute_force_reference(seed, monkeypatch):
    monkeypatch.setattr(ranges, "_MAX_JOINED_ROWS", 7)
    rng = np.random.default_rng(seed)

    def sample_boxes(count):
        return np.tile(rng.integers(0, 4, (count, 2)), 2) + np.array([0.0, 0, 8, 8])

    table = build_table(*(sample_boxes(count) for count in rng.integers(1, 6, 6)))
    truth = TruePairs(np.sort(rng.integers(0, 6, 20)), sample_boxes(20), sample_boxes(20), *rng.integers(0, 2, (2, 20)))
    expected, (human_box, object_box) = np.zeros_like(table.pairs.label), table.get_pair_boxes()
    for pair, row in product(range(len(expected)), range(20)):
        overlaps = box_iou(
            table.box[[human_box[pair], object_box[pair]]], np.stack([truth.human[row], truth.object[row]])
        )
        is_same_image = table.get_image_indices(PAIRS)[pair] == truth.image[row]
        is_comparable = is_same_image and table.pairs.object_class[pair] == truth.object_class[row]
        expected[pair, truth.slot[row]] |= is_comparable and overlaps.min() > 0.5
    assert expected.any()
    np.testing.assert_array_equal(assign_pair_labels(table, truth, NO_IGNORED_PEOPLE).pairs.label, expected)
