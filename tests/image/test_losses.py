"""Eq. 6 and 16-18, and the anchor loss, on plain arrays."""

from functools import partial
from math import log

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hoi_jax.image.heads import LOG_ZERO
from hoi_jax.image.losses import DistillationWeights, anchor_cross_entropy, binary_cross_entropy, distillation_loss
from hoi_jax.image.projection import project

VERBS = np.array([[0.8, 0.5], [0.2, 0.1]])  # A positive pair, and a background pair.
DETECTOR = np.array([0.9 * 0.5, 0.6 * 0.5])
LABEL = np.array([[True, False], [False, False]])
PROJECT = partial(
    project, present=np.array([[1, 0.5], [0.75, 1]]), absent=np.array([[0, 0.6], [0.4, 0]]), alpha=1.8, beta=0.2
)
JOINT = VERBS * DETECTOR[:, None]  # Eq. 6
TARGETS = [
    LABEL,
    # Eq. 17. The first projection is (1.8 * (0.8 + 0.375) + 0.2 * 0.2) / 2 = 1.0775, and is clipped.
    DETECTOR[:, None] * [[1, (1.62 + 0.024) / 2], [(0.495 + 0.072) / 2, (0.36 + 0.096) / 2]],
    # Eq. 18. A background pair has no true person and object, so its target stays zero.
    np.array([[(1.8 + 0.08) / 2, 0.9 / 2], [0, 0]]),
]


def compute_loss(log_prob, weights):
    return distillation_loss(log_prob, np.log(DETECTOR), LABEL, PROJECT, DistillationWeights(*weights))


@pytest.mark.parametrize("weights", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0.7, 0.1, 0.3)])
def test_distillation_loss_is_weighted_sum_of_three_cross_entropies(weights):
    terms = [-(target * np.log(JOINT) + (1 - target) * np.log(1 - JOINT)) for target in TARGETS]
    expected = sum(weight * term for weight, term in zip(weights, terms, strict=True))
    assert_allclose(jax.jit(partial(compute_loss, weights=weights))(np.log(VERBS)), expected, rtol=1e-5)


def test_no_gradient_flows_through_the_teacher():
    gradient = jax.jit(jax.grad(lambda log_prob: compute_loss(log_prob, (0, 1, 0)).sum()))(np.log(VERBS))
    assert_allclose(gradient, (JOINT - TARGETS[1]) / (1 - JOINT), rtol=1e-4, atol=1e-6)


def test_cross_entropy_is_finite_at_probabilities_0_and_1():
    log_prob, target = np.array([0, 0, LOG_ZERO, -200], "f"), np.array([0, 1, 0, 1], "f")
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(binary_cross_entropy)))(log_prob, target)
    assert_allclose(values[1:], [0, 0, 200], atol=1e-6)
    assert 10 < values[0] < np.inf
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize(
    ("label", "known", "probability"),
    [
        ([1, 1, 0], [1, 1, 1], 0.5),
        ([0, 1, 0], [1, 1, 1], 0.2),
        ([0, 0, 0], [1, 1, 1], 0.2),
        ([1, 0, 1], [1, 1, 1], 0.5 + 0.3),
        ([0, 1, 0], [1, 1, 0], 0.2 + 0.3),
        ([1, 0, 0], [1, 1, 0], 0.5),
    ],
    ids=["anchor", "regular verb", "background", "two anchors", "unseen anchor", "seen and unseen anchors"],
)
def test_anchor_loss_sums_probabilities_of_valid_targets(label, known, probability):
    anchor_log_prob = np.array([[log(0.5), LOG_ZERO, log(0.3), log(0.2)]], "f")
    value = jax.jit(anchor_cross_entropy)(anchor_log_prob, np.array([label], bool), np.array([known], bool))
    assert_allclose(value, [-log(probability)], rtol=1e-5)
