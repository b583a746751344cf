"""A layer with a deferred weight gradient has the derivatives of the plain layer."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hoi_jax.layers import Linear
from hoi_jax.video.deferred_gradient import defer_weight_gradient
from hoi_jax.video.scan import gated_scan

RNG = np.random.default_rng(0)
LAYER = Linear(*(RNG.normal(size=shape).astype(np.float32) for shape in [(2, 3, 3), (2, 3)]))
INPUTS = RNG.normal(size=(4, 2, 5, 3)).astype(np.float32)  # steps, directions, lanes, width
RESET = np.zeros(INPUTS.shape[:-1], bool)


def compute_deferred_loss(layer):
    def update_state(state, inputs):
        x, deferred_layer = inputs
        return jnp.tanh(x + deferred_layer(state)), None

    inputs = INPUTS, defer_weight_gradient(layer, RESET.shape)
    return gated_scan(update_state, jnp.zeros(INPUTS.shape[1:]), inputs, reset=RESET)[1].sum()


def compute_plain_loss(layer):
    initial = jnp.zeros(INPUTS.shape[1:])
    return gated_scan(lambda state, x: (jnp.tanh(x + layer(state)), None), initial, INPUTS, reset=RESET)[1].sum()


def differentiate_twice(loss):
    return jax.grad(lambda layer: (jax.grad(loss)(layer).kernel ** 2).sum())


@pytest.mark.parametrize("differentiate", [jax.grad, differentiate_twice, jax.hessian])
def test_derivatives_match_plain_layer(differentiate):
    actual, expected = (jax.jit(differentiate(loss))(LAYER) for loss in (compute_deferred_loss, compute_plain_loss))
    chex.assert_trees_all_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_forward_mode_raises():
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(compute_deferred_loss, (LAYER,), (LAYER,))
