"""Decoding of per-step label distributions into segments."""

from itertools import product

import numpy as np
import pytest

from hoi_jax.tasks.videos.decoding import decode_track_segments, decode_viterbi, interpolate_log_probs

ENTITY_KEY = ("video", "entity", "human")


@pytest.mark.parametrize("cost", [0.0, 0.4, 1.5, 99.0])
def test_viterbi_matches_exhaustive_search_over_allowed_label_changes(cost):
    def score_path(labels):
        return log_prob[np.arange(7), labels].sum() - cost * np.count_nonzero(np.diff(labels))

    for log_prob in np.log(np.random.default_rng(0).dirichlet(np.ones(3), (5, 7))):
        is_constant = np.diff(log_prob.argmax(axis=1)) == 0
        allowed = [labels for labels in product(range(3), repeat=7) if not np.diff(labels)[is_constant].any()]
        assert tuple(decode_viterbi(log_prob, cost)) == max(allowed, key=score_path)


def test_switch_cost_removes_short_run_and_scores_the_decoded_label():
    log_prob = np.log([[0.9, 0.1], [0.4, 0.6], [0.8, 0.2]])
    (segment,) = decode_track_segments(ENTITY_KEY, log_prob, "ab", first_step=0, stride=2, frame_count=6, switch_cost=1)
    assert (segment.start, segment.end, segment.label, segment.score) == (0, 6, "a", pytest.approx(0.7))


def test_interpolation_moves_label_change_toward_less_confident_step():
    interpolated = interpolate_log_probs(np.log([[0.99, 0.01], [0.3, 0.7]]), np.array([0, 10]), np.arange(-1, 12))
    assert interpolated.argmax(axis=1).tolist() == [0] * 10 + [1] * 3


@pytest.mark.parametrize(
    ("stride", "frame_count", "expected"),
    [
        (3, 14, [(0, 6, "a"), (6, 9, "b"), (9, 14, "a")]),
        (1.5, 7, [(0, 3, "a"), (3, 5, "b"), (5, 7, "a")]),
        (0.3, 2, [(0, 1, "a"), (1, 2, "a")]),
    ],
)
def test_segments_use_frame_numbers_of_the_video(stride, frame_count, expected):
    log_prob = np.log([[0.9, 0.1], [0.7, 0.3], [0.4, 0.6], [0.6, 0.4], [0.6, 0.4]])
    segments = list(
        decode_track_segments(ENTITY_KEY, log_prob, "ab", first_step=0, stride=stride, frame_count=frame_count)
    )
    assert [(segment.start, segment.end, segment.label) for segment in segments] == expected
    assert segments[0].score == pytest.approx(0.8)
