"""A linear layer for use inside a scan, whose weight gradient is one large product after the scan.

By default, the backward scan reads and writes a full gradient matrix at every step. Reverse-mode derivatives of any
order are exact. Forward mode raises an error, as it does for every `jax.custom_vjp`.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import PrecisionLike
from jaxtyping import Array, ArrayLike, Float

from hoi_jax.layers import Dimension, Kernel, Linear, apply_kernel, get_product_precision

type DeferredLayer = Callable[[Float[Array, "*lanes inputs"]], Float[Array, "*lanes outputs"]]
# A dummy input that is never read. Its cotangent carries the layer's inputs and output gradients out of the scan.
type _Probe = tuple[Float[ArrayLike, "*cells inputs"], Float[ArrayLike, "*cells outputs"]]


def defer_weight_gradient(layer: Linear, cell_shape: tuple[Dimension, ...]) -> DeferredLayer:
    """Wraps `layer` for a scan.

    Args:
        layer: A stack of layers, one per direction.
        cell_shape: The shape (steps, directions, *lanes) of the scan's inputs, without their width.

    Returns:
        A callable pytree to pass among the scan's inputs. Each step must call it exactly once.
    """
    # Backward rules are traced outside the caller's precision context.
    precision = get_product_precision(layer.kernel.dtype)
    apply = partial(_apply_layer, precision, layer, layer.kernel.mT)
    return jax.tree_util.Partial(apply, _create_probe(cell_shape, precision, layer))


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _create_probe(cell_shape: tuple[Dimension, ...], precision: PrecisionLike, layer: Linear) -> _Probe:
    return tuple(jnp.zeros((*cell_shape, width)) for width in layer.kernel.shape[-2:])


def _compute_weight_gradient(_: tuple, precision: PrecisionLike, layer: Linear, probe: _Probe) -> tuple[Linear]:
    # One product per direction: the batched form is several times slower on a CPU.
    kernels, biases = [], []
    for direction in range(len(layer.kernel)):
        x, gradient = (jax.lax.collapse(values[:, direction], 0, -1) for values in probe)
        kernels.append(apply_kernel(x.T, gradient.astype(layer.kernel.dtype), precision))
        biases.append(gradient.sum(axis=0))
    return (Linear(jnp.stack(kernels).astype(layer.kernel.dtype), jnp.stack(biases)),)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply_layer(precision: PrecisionLike, layer: Linear, transposed_kernel: ArrayLike, _: _Probe, x: Array) -> Array:
    return layer(x, precision)


def _compute_input_gradient(precision: PrecisionLike, residuals: tuple[Kernel, Array], gradient: Array) -> tuple:
    transposed_kernel, x = residuals
    return None, None, (x, gradient), apply_kernel(gradient, transposed_kernel, precision)


_create_probe.defvjp(
    lambda shape, precision, layer: (_create_probe.fun(shape, precision, layer), layer), _compute_weight_gradient
)
_apply_layer.defvjp(
    lambda precision, layer, transposed_kernel, _, x: (layer(x, precision), (transposed_kernel, x)),
    _compute_input_gradient,
)
