"""Merging duplicate annotated boxes into one detection per instance."""

import tracemalloc

import numpy as np
import pytest

from hoi_jax.data.images.annotations import build_label_samples, convert_annotations_to_detections
from hoi_jax.records import Interactions, Vocabulary

LEFT, RIGHT, BENCH = [0, 0, 40, 90], [10, 0, 50, 90], [0, 60, 200, 99]  # LEFT and RIGHT have an IoU of 0.6.
NO_BOX = [np.nan] * 4


def create_truth(rows):
    human, verb, target, object_class = map(np.array, zip(*rows, strict=True))
    human, target = human.astype(float), target.astype(float)
    return Interactions(("a",), np.full((1, 2), np.nan), np.zeros(len(rows), int), human, target, object_class, verb)


@pytest.mark.parametrize(
    ("rows", "expected_boxes"),
    [
        ([(LEFT, "hug", RIGHT, "person")], [LEFT, RIGHT]),
        ([(LEFT, "hug", RIGHT, "person"), (RIGHT, "kiss", [0, 0, 42, 90], "person")], [[0, 0, 41, 90], RIGHT]),
        ([(LEFT, "hug", LEFT, "person"), (LEFT, "kiss", LEFT, "person")], [LEFT, LEFT]),
        ([(LEFT, "sit_on", BENCH, "bench"), (RIGHT, "sit_on", BENCH, "bench")], [LEFT, RIGHT, BENCH]),
        ([(BENCH, "hold", LEFT, "ski"), (BENCH, "hold", RIGHT, "ski")], [BENCH, LEFT, RIGHT]),
        ([(LEFT, "smile", NO_BOX, ""), (RIGHT, "smile", NO_BOX, "")], [LEFT, RIGHT]),
        ([(LEFT, "sit_on", BENCH, "bench")] * 2, [LEFT, BENCH]),
        ([(LEFT, "sit_on", BENCH, "bench"), (RIGHT, "lie_on", BENCH, "bench")], [[5, 0, 45, 90], BENCH]),
        ([(LEFT, "sit_on", BENCH, "bench"), (LEFT, "hold", NO_BOX, "cup")], [LEFT, BENCH]),
    ],
)
def test_labeled_pairs_remain_distinct_candidates(rows, expected_boxes):
    (detections,) = convert_annotations_to_detections(create_truth(rows))
    assert sorted(detections.box.tolist()) == sorted(expected_boxes)


def test_memory_is_linear_in_the_pair_count():
    truth = create_truth([([9 * x, 0, 9 * x + 4, 4], "hold", [9 * x, 5, 9 * x + 4, 9], "cup") for x in range(1500)])
    tracemalloc.start()
    try:
        (detections,) = convert_annotations_to_detections(truth)
        samples = build_label_samples(truth, Vocabulary((("hold", "cup"),)), "pair")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(detections.box), len(samples.labels)) == (3000, 1500)
    assert peak_bytes < 8 * 2**20
