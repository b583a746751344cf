"""Linear layers and the GRU update. Products run in the dtype of the kernel and accumulate in float32.

`Linear` is a pytree rather than a Flax module, so that a scan can close over it or take it as an input.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import PrecisionLike
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from hoi_jax.errors import InputError

type Dimension = Any  # the size of an axis: an int or, during export, a symbolic dimension, which has no public type
type GruGates = Sequence[Float[Array, "... hidden"]]  # pre-activations of the gates r, z and n
type LayerInputs = Float[ArrayLike, "*batch inputs"]
type LayerOutputs = Float[Array, "*batch outputs"]
type Kernel = Float[ArrayLike, "*directions inputs outputs"]


class Precision(NamedTuple):
    """The dtypes that one value of `model.precision` selects."""

    kernel_dtype: DTypeLike
    matmul: str  # for `jax.default_matmul_precision`, whose default is TF32 on a GPU and bfloat16 on a TPU


PRECISIONS = {
    "float32": Precision(jnp.float32, "highest"),
    "tensorfloat32": Precision(jnp.float32, "high"),
    "bfloat16": Precision(jnp.bfloat16, "highest"),
}


def apply_in_precision(precision: Precision, network: nn.Module, params: PyTree, *args: Any, **kwargs: Any) -> Any:
    """Calls `network.apply` with its kernels cast. Biases, states and losses stay in float32.

    Args:
        precision: A value of `PRECISIONS`.
        network: The module to apply.
        params: Its float32 parameters.
        *args: Passed to `network.apply`.
        **kwargs: Passed to `network.apply`.

    Returns:
        The network's outputs.
    """
    cast_params = jax.tree.map_with_path(
        lambda path, param: param.astype(precision.kernel_dtype) if path[-1].key == "kernel" else param, params
    )
    with jax.default_matmul_precision(precision.matmul):
        return network.apply({"params": cast_params}, *args, **kwargs)


def get_product_precision(kernel_dtype: DTypeLike) -> PrecisionLike:
    """Reads the current product precision, for code that is traced after `apply_in_precision` has returned.

    Args:
        kernel_dtype: The dtype of the product's kernel.

    Returns:
        The `precision` argument of `jax.lax.dot_general`.
    """
    # The named algorithm also applies to the transposed products, whose cotangent operand is float32.
    if kernel_dtype == jnp.bfloat16:
        return jax.lax.DotAlgorithmPreset.BF16_BF16_F32
    return jax.config.jax_default_matmul_precision


def apply_kernel(x: LayerInputs, kernel: Kernel, precision: PrecisionLike = None) -> LayerOutputs:
    """Computes `x @ kernel`.

    Args:
        x: The inputs. They are cast to the dtype of `kernel`.
        kernel: One matrix, or a stack of matrices whose leading axes match those of `x`.
        precision: Defaults to `get_product_precision(kernel.dtype)`.

    Returns:
        The product, in float32.
    """
    stack_axes = tuple(range(kernel.ndim - 2))
    axes = ((x.ndim - 1,), (kernel.ndim - 2,)), (stack_axes, stack_axes)
    precision = precision or get_product_precision(kernel.dtype)
    return jax.lax.dot_general(x.astype(kernel.dtype), kernel, axes, precision, preferred_element_type=jnp.float32)


# `nn.Dense` through `apply_kernel`. Dtype promotion is disabled, since it would cast the kernel back to float32.
Dense = partial(
    nn.Dense, promote_dtype=lambda *arrays, **_: arrays, dot_general=lambda x, kernel, *_, **__: apply_kernel(x, kernel)
)


class Linear(NamedTuple):
    """One affine layer or, with a leading axis on the parameters and the input, one layer per direction."""

    kernel: Kernel
    bias: Float[Array, "*directions outputs"]

    def __call__(self, x: LayerInputs, precision: PrecisionLike = None) -> LayerOutputs:
        bias = jnp.expand_dims(self.bias, range(self.bias.ndim - 1, x.ndim - 1))
        return apply_kernel(x, self.kernel, precision) + bias


def declare_linear(module: nn.Module, name: str, inputs: int, outputs: int, fan_in: int | None = None) -> Linear:
    """Declares a layer's parameters, initialized from U(+-1 / sqrt(fan_in)) as in the released ASSIGN code.

    Args:
        module: The module that holds the parameters.
        name: The layer's name in the parameter tree.
        inputs: The input width.
        outputs: The output width.
        fan_in: Defaults to `inputs`.

    Returns:
        The layer.
    """

    def init_params(key: PRNGKeyArray) -> dict[str, Array]:
        bound = (fan_in or inputs) ** -0.5
        values = jax.random.uniform(key, (inputs + 1, outputs), minval=-bound, maxval=bound)
        return {"kernel": values[:-1], "bias": values[-1]}

    return Linear(**module.param(name, init_params))


def declare_module_params(parent: nn.Module, name: str, module: nn.Module, *example_inputs: Any) -> PyTree:
    """Declares the parameters of a module that is called with `apply`, as it must be inside a scan.

    Args:
        parent: The module that holds the parameters.
        name: Their name in the parameter tree.
        module: An unbound module.
        *example_inputs: Arguments of `module`, for initialization.

    Returns:
        The parameters, which may be empty.
    """
    if parent.is_initializing() and (params := module.init(parent.make_rng("params"), *example_inputs).get("params")):
        parent.put_variable("params", name, params)
    return parent.get_variable("params", name, {})


def check_module(value: Any, kind: str) -> nn.Module:
    """Checks the result of a registered function.

    Args:
        value: The result.
        kind: The component's kind, for the message.

    Returns:
        `value`.

    Raises:
        InputError: If it is not a Flax module.
    """
    if not isinstance(value, nn.Module):
        raise InputError(f"The registered {kind} returned a {type(value).__name__}. Expected a flax.linen.Module.")
    return value


def concatenate_layers(layers: Sequence[Linear]) -> Linear:
    """Fuses layers that take the same input into one product.

    Args:
        layers: Layers of equal input width.

    Returns:
        A layer whose output is the concatenation of their outputs.
    """
    return jax.tree.map(lambda *parameters: jnp.concatenate(parameters, axis=-1), *layers)


def apply_dense(module: nn.Module, name: str, x: LayerInputs, width: int) -> LayerOutputs:
    """Declares a layer with `declare_linear` and applies it.

    Args:
        module: The module that holds the parameters.
        name: The layer's name in the parameter tree.
        x: The inputs.
        width: The output width.

    Returns:
        The layer's outputs.
    """
    return declare_linear(module, name, x.shape[-1], width)(x)


def declare_gru_layers(module: nn.Module, name: str, inputs: int, hidden: int) -> tuple[Linear, Linear]:
    """Declares the parameters of a GRU.

    Args:
        module: The module that holds the parameters.
        name: The prefix of the layers' names in the parameter tree.
        inputs: The input width.
        hidden: The state width.

    Returns:
        The projections of the input and of the state, each to the gates r, z and n.
    """
    input_layer = declare_linear(module, f"{name}_input", inputs, 3 * hidden, fan_in=hidden)
    return input_layer, declare_linear(module, f"{name}_state", hidden, 3 * hidden)


def split_gates(projection: Float[Array, "... gates"]) -> GruGates:
    """Splits a GRU projection into its gates.

    Split a scan's inputs before the scan: XLA does not vectorize a slice of a slice, which takes three times as long.

    Args:
        projection: The output of a layer from `declare_gru_layers`.

    Returns:
        The pre-activations of r, z and n.
    """
    return tuple(jnp.split(projection, 3, -1))


def update_gru_state(input_gates: GruGates, state_gates: GruGates, state: Float[Array, "... hidden"]) -> Array:
    """Computes one GRU step from projections, so that the input's projection is one large product outside the scan.

    Args:
        input_gates: The projection of the input.
        state_gates: The projection of `state`.
        state: The previous state.

    Returns:
        The next state.
    """
    (input_r, input_z, input_n), (state_r, state_z, state_n) = input_gates, state_gates
    z = nn.sigmoid(input_z + state_z)
    return (1 - z) * jnp.tanh(input_n + nn.sigmoid(input_r + state_r) * state_n) + z * state
