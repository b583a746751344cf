"""Derivatives of the heads and their loss, at extreme logits and in forward and reverse mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from hoi_jax.image.heads import FlatHead, HierarchicalHead, TwoStreamHead
from hoi_jax.image.losses import DistillationWeights, binary_cross_entropy, distillation_loss

SLOTS, ANCHORS = np.arange(3)[None], np.array([0])
FEATURES, OBJECT_CLASS = np.zeros((1, 2), np.float32), np.zeros(1, int)


@pytest.mark.parametrize(
    ("head", "layer", "verb"),
    [
        (FlatHead(SLOTS), "verbs", 1),
        (TwoStreamHead(SLOTS, ANCHORS), "anchors", 0),
        (HierarchicalHead(SLOTS, ANCHORS), "anchors", 0),
        (HierarchicalHead(SLOTS, ANCHORS), "groups", 1),
    ],
)
def test_confident_false_positive_has_unit_gradient(head, layer, verb):
    params = jax.jit(head.init)(jax.random.key(0), FEATURES, OBJECT_CLASS)["params"]
    bias_mask = np.array([1, 0]) if layer == "anchors" else np.ones(params[layer]["bias"].shape)

    def compute_loss(logit):
        shifted = params | {layer: params[layer] | {"bias": logit * bias_mask}}
        scores = head.apply({"params": shifted}, FEATURES, OBJECT_CLASS)
        label, weights = np.zeros((1, 3), bool), DistillationWeights()
        loss = distillation_loss(scores.log_prob, jnp.zeros(1), label, jnp.asarray, weights, scores.log_complement)
        return loss[0, verb]

    logits = np.float32([17, 40, 300])
    loss, gradient = jax.jit(jax.vmap(jax.value_and_grad(compute_loss)))(logits)
    np.testing.assert_allclose(loss, logits, rtol=1e-5)
    np.testing.assert_allclose(gradient, 1, rtol=1e-5)


def test_cross_entropy_without_log_complement_has_unit_gradient():
    gradient = jax.vmap(jax.grad(lambda logit: binary_cross_entropy(jax.nn.log_sigmoid(logit), 0.0)))
    np.testing.assert_allclose(jax.jit(gradient)(np.float32([17, 40, 60])), 1, rtol=1e-4)


def test_hierarchical_head_has_complementary_scores_and_correct_derivatives():
    head, features = HierarchicalHead(SLOTS, np.array([0, 2])), jnp.array([[0.3, -1.2]])
    variables = jax.jit(head.init)(jax.random.key(0), features, OBJECT_CLASS)
    scores = jax.jit(head.apply)(variables, features, OBJECT_CLASS)
    np.testing.assert_allclose(np.exp(scores.log_prob) + np.exp(scores.log_complement), 1, rtol=1e-5)
    check_grads(jax.jit(lambda x: head.apply(variables, x, OBJECT_CLASS).log_prob), (features,), order=1, eps=1e-2)
