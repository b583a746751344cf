"""The boundary gate and its noise."""

import jax
import numpy as np
import pytest

from hoi_jax.video.gate import boundary_gate, compute_dither, sample_gumbel_noise


def to_logits(probabilities):
    probabilities = np.array(probabilities, np.float32)
    return np.log(probabilities / (1 - probabilities))


def apply_gate(logits, first_steps=(0,), last_steps=None, **options):
    steps = np.arange(len(logits))
    return boundary_gate(logits, np.isin(steps, first_steps), np.isin(steps, last_steps or steps[-1:]), **options)


PROBABILITIES = np.array([0.6, 0.3, 0.05, 0.08, 0.04, 0.2, 0.7, 0.4, 0.02, 0.03])


def test_peak_filter_keeps_peaks_above_threshold_and_last_step():
    assert apply_gate(to_logits(PROBABILITIES), threshold=0.1, peaks_only=True).tolist() == [
        1,
        0,
        0,
        0,
        0,
        0,
        1,
        0,
        0,
        1,
    ]
    assert apply_gate(to_logits(PROBABILITIES), threshold=0.1).tolist() == [1, 1, 0, 0, 0, 1, 1, 1, 0, 1]


@pytest.mark.parametrize(
    ("peaks_only", "has_gradient"), [(True, [1, 0, 1, 1, 1, 0, 1, 0, 1, 0]), (False, [1, 1, 1, 1, 1, 1, 1, 1, 1, 0])]
)
def test_gradient_is_zero_only_at_suppressed_and_last_steps(peaks_only, has_gradient):
    jacobian = jax.jit(jax.jacobian(lambda x: apply_gate(x, threshold=0.1, peaks_only=peaks_only)))(
        to_logits(PROBABILITIES)
    )
    np.testing.assert_allclose(jacobian, np.diag(has_gradient * PROBABILITIES * (1 - PROBABILITIES)), atol=1e-6)


def test_threshold_is_inclusive_only_with_peak_filter():
    logits = np.array([-1.0, 0.0, -1.0, -2.0])
    assert (apply_gate(logits, threshold=0.5, peaks_only=True)[1], apply_gate(logits, threshold=0.5)[1]) == (1, 0)


@pytest.mark.parametrize(("logits", "expected"), [([0, 2, 2, 2, 0, 0], 1), ([20, 30, 40, 30, 20, 0], 2)])
def test_plateau_or_saturated_sigmoid_has_one_peak(logits, expected):
    assert np.flatnonzero(apply_gate(np.float32(logits), threshold=0.1, peaks_only=True)).tolist() == [expected, 5]


def test_entities_in_same_lane_do_not_suppress_each_other():
    logits = to_logits([0.5, 0.2, 0.9, 0.5, 0.2, 0.8])
    assert apply_gate(logits, (0, 3), (2, 5), threshold=0.1, peaks_only=True).tolist() == [1, 0, 1, 1, 0, 1]


def test_noise_is_logistic_and_depends_only_on_cell_ids():
    sample_noise, key, cells = jax.jit(sample_gumbel_noise), jax.random.key(0), np.indices((100, 200))
    noise = np.asarray(sample_noise(key, *cells))
    assert (noise.mean(), noise.std()) == pytest.approx((0, np.pi / 3**0.5), abs=0.05)
    np.testing.assert_array_equal(sample_noise(key, *cells[:, ::-1, ::-1]), noise[::-1, ::-1])
    assert abs(np.corrcoef(noise.ravel(), np.ravel(sample_noise(jax.random.key(1), *cells)))[0, 1]) < 0.05


@pytest.mark.parametrize("start", [0, 10**8])
def test_dither_has_evenly_spaced_logistic_quantiles(start):
    quantiles = jax.jit(lambda steps: jax.nn.sigmoid(compute_dither(steps)))(start + np.arange(34))
    np.testing.assert_allclose(np.sort(quantiles), (np.arange(34) + 0.5) / 34, atol=0.04)
