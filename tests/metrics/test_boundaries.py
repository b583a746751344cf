"""Precision and recall of detected boundaries."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from hoi_jax.metrics.boundaries import score_boundaries
from hoi_jax.records import Segment


def create_segments(*rows, kind="human"):
    return [Segment("video", "entity", kind, *row) for row in rows]


def test_true_boundaries_are_label_changes_and_gap_edges():
    segments = create_segments((10, 50, "a"), (50, 100, "a"), (100, 150, "b"), (200, 250, "b"))
    # 5 and 260 are outside the annotations, 50 is no change, and only one of 96 and 103 can match.
    scores = score_boundaries([(segments, [5, 50, 96, 103, 154, 205, 260], 10.0)])
    assert scores == {"human": {"precision": pytest.approx(40), "recall": pytest.approx(200 / 3)}}


def test_counts_are_pooled_by_kind_with_tolerance_in_seconds():
    human, cup = (create_segments((0, 50, "a"), (50, 99, "b"), kind=kind) for kind in ("human", "object"))
    scores = score_boundaries([(human, [60], 30.0), (human, [20, 60], 10.0), (cup, [], 30.0)])
    assert scores["human"] == {"precision": pytest.approx(100 / 3), "recall": 50}
    assert scores["object"] == {"precision": None, "recall": 0}


@pytest.mark.parametrize("seed", range(20))
def test_matching_is_maximum(seed):
    rng = np.random.default_rng(seed)
    true, detected = (np.sort(rng.choice(np.arange(1, 80), count, replace=False)) for count in (12, 15))
    edges = [0, *true.tolist(), 80]
    segments = create_segments(*((edges[index], edges[index + 1], str(index)) for index in range(13)))
    is_close = abs(true[:, None] - detected) <= 4
    match_count = is_close[linear_sum_assignment(is_close, maximize=True)].sum()
    recall = score_boundaries([(segments, detected.tolist(), 10.0)])["human"]["recall"]
    assert recall == pytest.approx(100 * match_count / 12)
