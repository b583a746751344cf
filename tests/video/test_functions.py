"""ASSIGN's pure functions, on examples with known results."""

import numpy as np
import pytest

from hoi_jax.video.attention import compute_attention_weights
from hoi_jax.video.baselines import compute_pooled_messages
from hoi_jax.video.lanes import Lanes
from hoi_jax.video.losses import compute_boundary_targets, label_loss
from hoi_jax.video.scan import broadcast_segment_values, gated_scan


def to_column(*values):
    return np.array(values, np.float32)[:, None]


@pytest.mark.parametrize(("reverse", "expected"), [(False, [0, 2, 2, 8, 24]), (True, [10, 10, 8, 8, 16])])
def test_scan_updates_only_where_gate_fires_and_zeroes_state_at_reset(reverse, expected):
    x, gate = to_column(1, 2, 4, 8, 16)[..., None], to_column(0, 1, 0, 1, 1)
    reset = to_column(0, 0, 0, 1, 0) > 0
    _, states, _ = gated_scan(
        lambda state, x: (state + x, None), np.zeros((1, 1), np.float32), x, reset=reset, gate=gate, reverse=reverse
    )
    assert states.ravel().tolist() == expected


def test_each_step_gets_value_at_end_of_its_segment():
    assert broadcast_segment_values(
        to_column(1, 2, 3, 4, 5)[..., None], to_column(0, 1, 1, 0, 1) > 0
    ).ravel().tolist() == [
        2,
        2,
        3,
        5,
        5,
    ]


def test_attention_is_scaled_softmax_over_unmasked_senders_or_zero():
    keys = np.array([[np.log(3), 0, 0, 0], [0, 0, 0, 0], [9, 9, 9, 9]])
    mask = np.array([[True, True, False], [False, False, False]])
    weights = compute_attention_weights(np.array([[2.0, 0, 0, 0]] * 2), keys, mask)
    np.testing.assert_allclose(weights, [[0.75, 0.25, 0], [0, 0, 0]], atol=1e-6)


def test_relational_baseline_averages_objects_and_sums_humans():
    def create_lanes(*present):
        return Lanes(np.zeros((1, len(present)), int), np.array([present]), None, None)

    states = {"human": to_column(1, 2)[None], "object": to_column(10, 20, 90)[None]}
    lanes = {"human": create_lanes(True, True), "object": create_lanes(True, True, False)}
    assert np.ravel(compute_pooled_messages(states, lanes, "human")).tolist() == [15, 15]
    assert np.ravel(compute_pooled_messages(states, lanes, "object")).tolist() == [3, 3, 3]


def test_boundary_target_peaks_at_end_of_each_run_except_last():
    target = compute_boundary_targets(np.repeat([4, 1], 40))
    assert (target.argmax(), target.max()) == (39, pytest.approx(0.997, abs=1e-3))
    assert np.flatnonzero(target).tolist() == list(range(39 - 16, 39 + 17))
    assert compute_boundary_targets(np.array([2])).tolist() == [0]


def test_loss_is_zero_for_unlabeled_cells():
    np.testing.assert_allclose(label_loss(np.log([[0.25, 0.75]] * 2), np.array([0, -1])), [np.log(4), 0], atol=1e-6)
