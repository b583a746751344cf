"""Serializes a task's inference function with `jax.export`, and describes its inputs and outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from hoi_jax.errors import InputError

type NamedArrays = dict[str, Array]


class InputSpec(NamedTuple):
    """One keyword argument of an exported function."""

    shape: tuple[int | str, ...]  # A string names a dimension of any positive size.
    dtype: str
    description: str


class ServingFunction(NamedTuple):
    """A trained model as a traceable function of a user's arrays, with its parameters as constants."""

    compute_outputs: Callable[[NamedArrays], NamedArrays]
    inputs: Mapping[str, InputSpec]
    outputs: Mapping[str, str]  # the description of each output that the function may return
    metadata: Mapping[str, Any]  # JSON values: the labels, and the settings of the steps that the caller performs


def export_function(function: ServingFunction, platforms: Sequence[str]) -> jax.export.Exported:
    """Traces a function with symbolic dimensions, and lowers it.

    Args:
        function: The function.
        platforms: The platforms to lower for. Their devices are not required.

    Returns:
        A function that takes `function.inputs` as keyword arguments.

    Raises:
        InputError: If the model does not support symbolic dimensions or one of `platforms`.
    """
    scope = jax.export.SymbolicScope()
    arguments = {
        name: jax.ShapeDtypeStruct(jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope), dtype)
        for name, (shape, dtype, _) in function.inputs.items()
    }
    jitted = jax.jit(lambda **inputs: function.compute_outputs(inputs))
    try:
        return jax.export.export(jitted, platforms=platforms)(**arguments)
    except InputError:
        raise
    except Exception as error:  # JAX raises many types, and the network may have components of the user's.
        cause = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
        raise InputError(
            f"Cannot export the model for {', '.join(platforms)}. {cause}\nEach component must accept symbolic "
            "dimensions (`x.shape[0]` instead of `len(x)`, and no NumPy on them) and use no host callbacks."
        ) from error


def describe_function(function: ServingFunction, exported: jax.export.Exported) -> dict[str, Any]:
    """Describes an exported function.

    Args:
        function: The function.
        exported: Its result from `export_function`.

    Returns:
        JSON values: the platforms, the shape, dtype and meaning of each input and output, and `function.metadata`.
    """

    def describe_array(array: Any, description: str) -> dict[str, Any]:
        shape = [size if isinstance(size, int) else str(size) for size in array.shape]
        return {"shape": shape, "dtype": str(array.dtype), "description": description}

    outputs = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    return {
        "jax_version": jax.__version__,
        "platforms": list(exported.platforms),
        "inputs": {name: describe_array(spec, spec.description) for name, spec in function.inputs.items()},
        "outputs": {name: describe_array(array, function.outputs[name]) for name, array in outputs.items()},
        **function.metadata,
    }
