"""Eq. 4 and 7-11. The tests check the outputs, so they do not depend on a head's parameter layout."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from hoi_jax.image.heads import (
    FlatHead,
    HierarchicalHead,
    LogitHead,
    MultiTaskHead,
    TwoStreamHead,
    total_log_probability,
)

ANCHORS = np.array([3, 0])  # Verbs 1 and 2 are regular.
ALL_VERBS = np.array([[0, 1, 2, 3]])
SLOTS = np.array([[0, 1, 2, 3], [1, 3, -1, -1], [2, -1, -1, -1]])
LINE = np.linspace(-1, 1, 9)[:, None]
FEATURES = (np.array([0.3, -0.5, 0.2]) + LINE * np.array([1.0, 2.0, -1.5])).astype("f")  # evenly spaced along a line


def compute_probabilities(head, object_class=0, param_value=None):
    """Returns the verb and anchor probabilities. `param_value` sets all parameters; by default they are random."""
    classes, rng = np.full(len(FEATURES), object_class), np.random.default_rng(0)
    shapes = jax.eval_shape(head.init, jax.random.key(0), FEATURES, classes)
    params = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape) * (param_value is None) + (param_value or 0), shapes)
    scores = jax.jit(head.apply)(params, FEATURES, classes)
    return jax.tree.map(lambda values: np.exp(np.asarray(values, float)), (scores.log_prob, scores.anchor_log_prob))


def is_linear(values):
    return np.allclose(np.diff(values, 2, axis=0), 0, atol=1e-3) and np.ptp(values, axis=0).min() > 0.01


def test_logit_head_applies_sigmoid_to_each_slot():
    logits = np.array([[0.0, 1.0, -2.0, 3.0], [4.0, -1.0, 0.5, 2.0]], "f")
    scores = jax.jit(LogitHead(SLOTS).apply)({}, logits, np.array([0, 1]))
    assert_allclose(np.exp(scores.log_prob[0]), expit(logits[0]), rtol=1e-5)
    assert_allclose(np.exp(scores.log_prob[1, :2]), expit([-1, 2]), rtol=1e-5)


def test_flat_head_is_sigmoid_of_linear_layer():
    verbs, anchors = compute_probabilities(FlatHead(ALL_VERBS))
    assert is_linear(logit(verbs))
    assert anchors is None


@pytest.mark.parametrize("head", [MultiTaskHead, TwoStreamHead, HierarchicalHead])
def test_anchor_heads_follow_equations_8_and_11(head):
    verbs, anchors = compute_probabilities(head(ALL_VERBS, ANCHORS))
    assert_allclose(anchors.sum(axis=1), 1, rtol=1e-5)
    assert not anchors[:, [1, 2]].any()
    assert is_linear(np.log(anchors[:, ANCHORS] / anchors[:, -1:]))
    # Table 2: only MultiTask ignores its softmax, and only Hierarchical conditions the regular verbs on it.
    assert np.allclose(verbs[:, ANCHORS], anchors[:, ANCHORS]) == (head is not MultiTaskHead)
    assert is_linear(logit(verbs[:, [1, 2]])) == (head is not HierarchicalHead)


def test_total_probability_matches_manual_values():
    anchor, conditional = np.array([0.5, 0.3, 0.2]), np.array([[0.9, 0.1], [0.2, 0.4], [0.5, 1.0]])
    total = jax.jit(total_log_probability)(np.log(anchor), np.log(conditional))
    assert_allclose(np.exp(total), [0.45 + 0.06 + 0.1, 0.05 + 0.12 + 0.2], rtol=1e-5)


def test_verb_in_one_group_is_conditioned_on_its_anchor():
    groups = np.array([[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0]], bool)  # Verb 1 is in the group of 3; 2 in "other".
    verbs, anchors = compute_probabilities(HierarchicalHead(ALL_VERBS, ANCHORS, groups=groups))
    assert is_linear(logit(verbs[:, [1, 2]] / anchors[:, [3, -1]]))


def test_equal_parameters_give_uniform_anchor_softmax():
    """All logits are equal, so the softmax is uniform and all conditional probabilities are equal."""
    groups = np.array([[0, 1, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]], bool)  # Verb 2 has no samples: it is in all groups.
    verbs, _ = compute_probabilities(HierarchicalHead(ALL_VERBS, ANCHORS, groups=groups), param_value=0.5)
    conditional = expit(0.5 * FEATURES.sum(axis=1) + 0.5)
    assert_allclose(verbs, [[1 / 3, 2 / 3 * p, p, 1 / 3] for p in conditional], rtol=1e-5)


@pytest.mark.parametrize(
    ("object_class", "all_anchors", "expected"),
    [(1, False, [1 / 2, 1 / 2]), (1, True, [1 / 2, 1 / 3]), (2, False, [1 / 2])],
)
def test_softmax_excludes_disallowed_anchors_unless_all_anchors_is_set(object_class, all_anchors, expected):
    verbs, _ = compute_probabilities(
        HierarchicalHead(SLOTS, ANCHORS, all_anchors=all_anchors), object_class, param_value=0
    )
    assert_allclose(verbs[0, : len(expected)], expected, rtol=1e-5)


@pytest.mark.parametrize(("anchors", "expected"), [([], 1 / 2), ([0, 1, 2, 3], 1 / 5)])
def test_head_accepts_no_anchors_and_only_anchors(anchors, expected):
    assert_allclose(
        compute_probabilities(HierarchicalHead(ALL_VERBS, np.array(anchors, int)), param_value=0)[0],
        expected,
        rtol=1e-5,
    )
