"""Matching in images with many true pairs."""

import numpy as np
import pytest

from hoi_jax.metrics import blocks, matching
from hoi_jax.metrics.matching import GroupedPairs, MatchRules, assign_matches, find_best_matches, find_nearest_boxes


def create_pairs(generator, row_count):
    """Small integer coordinates give ties, duplicates, empty boxes and overlaps of exactly 0.5."""
    corners = generator.integers(0, 4, (2, row_count, 2)) + 20 * generator.integers(0, 2, (row_count, 2))
    human, target = np.concatenate([corners, corners + generator.integers(0, 9, corners.shape)], axis=2).astype(float)
    target[generator.random(row_count) < 0.2] = np.nan
    return GroupedPairs(generator.choice(4, row_count, p=[0.5, 0.02, 0.4, 0.08]), human, target)


@pytest.mark.parametrize(
    "rules",
    [MatchRules(), MatchRules(any_object_if_none=True), MatchRules(strict=True, first_free=True, ignore_slivers=True)],
)
def test_block_matching_equals_exhaustive_matching(monkeypatch, rules):
    generator = np.random.default_rng(0)
    truth, predictions = create_pairs(generator, 400), create_pairs(generator, 2000)

    def compute_results():
        nearest = find_nearest_boxes(truth.group, truth.human, predictions.group, predictions.human)
        return assign_matches(truth, predictions, rules), find_best_matches(truth, predictions, rules), nearest

    monkeypatch.setattr(blocks, "_MAX_BLOCK_CELLS", 200)
    monkeypatch.setattr(blocks, "_MAX_BLOCK_ROWS", 8)
    monkeypatch.setattr(matching, "_FIRST_FREE_CHUNK_SIZE", 300)
    actual = compute_results()
    monkeypatch.setattr(matching, "_MAX_SMALL_GROUP_SIZE", 400)
    np.testing.assert_array_equal(actual, compute_results())
    assert (actual[0] >= 0).sum() > 30


def test_distant_boxes_are_not_compared():
    corners = 50.0 * np.stack(np.divmod(np.arange(10_000), 100), axis=1)
    true_boxes = np.concatenate([corners, corners + 40], axis=1)[:, None]
    index_blocks = blocks.iterate_blocks(true_boxes, np.tile(true_boxes, (10, 1, 1)) + 1, 0.5)
    assert 100_000 <= sum(len(rows) * len(true_rows) for rows, true_rows in index_blocks) < 10**7
