"""Loss weights for rare classes, and the correction of the resulting scores."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from hoi_jax.image.losses import binary_cross_entropy, compute_odds_correction, compute_rarity_weights

COUNTS = np.array([[0, 3, 96], [7, 0, 0]])


def test_weight_is_inverse_frequency_within_object_class():
    assert_allclose(compute_rarity_weights(COUNTS, 0.5), [[1, 5, (100 / 97) ** 0.5], [1, 1, 1]], rtol=1e-6)
    assert (compute_rarity_weights(COUNTS, 0.0) == 1).all()


def test_odds_correction_restores_true_rate_at_weighted_optimum():
    rate, weight, learned = 0.2, 6.0, 0.6

    def compute_expected_loss(log_prob):
        return rate * weight * binary_cross_entropy(log_prob, 1.0) + (1 - rate) * binary_cross_entropy(log_prob, 0.0)

    assert abs(jax.grad(compute_expected_loss)(np.log(learned))) < 1e-5
    assert_allclose(learned * compute_odds_correction(jnp.array(learned), jnp.array(weight)), rate, rtol=1e-6)
