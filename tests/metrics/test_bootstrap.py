"""Bootstrap intervals, against scoring each resample from the start."""

from dataclasses import replace

import numpy as np
import pytest

from hoi_jax.metrics.bootstrap import sample_image_counts
from hoi_jax.metrics.images import score_interactions
from hoi_jax.records import Interactions, select_rows

_IMAGE_COUNT = 12


def create_triplets(seed, row_count, verbs, image_count=_IMAGE_COUNT):
    """Each (image, verb) has at most one row, whose object is at one of two positions."""
    rng = np.random.default_rng(seed)
    image, verb = np.divmod(np.sort(rng.permutation(image_count * len(verbs))[:row_count]), len(verbs))
    box = np.tile([0.0, 0, 10, 10], (row_count, 1))
    names = tuple(f"{index}.jpg" for index in range(image_count))
    objects = box + 20 + 20 * (rng.random((row_count, 1)) < 0.2)
    columns = image, box, objects, np.full(row_count, "cup", object), np.array(verbs, object)[verb]
    return Interactions(names, np.full((image_count, 2), 99.0), *columns, rng.random(row_count))


def repeat_images(triplets, counts):
    sources = np.repeat(np.arange(len(counts)), counts.astype(int))
    image, rows = np.nonzero(sources[:, None] == triplets.image)
    return replace(select_rows(triplets, rows), image=image)


@pytest.mark.parametrize(("protocol", "key"), [("official", "full"), ("v-coco", "role_scenario_1")])
def test_interval_matches_rescored_resamples(protocol, key, monkeypatch):
    monkeypatch.setattr("hoi_jax.metrics.bootstrap._RESAMPLE_COUNT", 20)
    verbs = "hold_obj", "look_obj", "carry_obj"
    truth, predictions = create_triplets(0, 12, verbs), create_triplets(1, 30, verbs)
    scores = score_interactions(truth, predictions, protocol=protocol, bootstrap=True)
    resampled = [
        score_interactions(repeat_images(truth, counts), repeat_images(predictions, counts), protocol=protocol)[key]
        for counts in sample_image_counts(truth.images).T
    ]
    expected = np.clip(scores[key] + 1.96 * np.std(resampled) * np.array([-1, 1]), 0, 100)
    assert scores["interval"][key] == pytest.approx(expected, abs=0.01)
    assert 0 < np.ptp(expected) < 100


def test_counts_do_not_depend_on_image_order():
    np.testing.assert_array_equal(sample_image_counts(["b", "c", "a"]), sample_image_counts(["a", "b", "c"])[[1, 2, 0]])


def test_single_image_has_no_interval():
    truth = create_triplets(0, 2, ("hold", "lift"), image_count=1)
    scores = score_interactions(truth, select_rows(truth, np.array([0])), bootstrap=True)
    assert (scores["full"], scores["interval"]["full"]) == (50, None)
