"""XLA options, passed to each compilation so that no global JAX setting changes."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from hoi_jax.training.problem import Params

COMPILER_POOL = ThreadPoolExecutor(os.cpu_count(), "compile")  # XLA compiles without the interpreter lock.

_OPTIMIZATION_LEVEL = "xla_backend_optimization_level"
_OPTIONS_BY_PLATFORM: dict[str, dict[str, Any]] = {
    # The models compile to about a thousand small kernels. Higher levels take longer and run no faster.
    "cpu": {_OPTIMIZATION_LEVEL: 1},
    "gpu": {
        # Otherwise scatters add in any order and autotuning selects kernels by timing, so runs of one seed differ.
        "xla_gpu_deterministic_ops": True,
        # Only process 0 writes the compilation cache. On a hit, the others would wait for its autotuning shard.
        "xla_gpu_shard_autotuning": False,
    },
}


def jit_with_options(function: Callable[..., Any], **jit_arguments: Any) -> Any:
    """Applies `jax.jit` with this project's XLA options for the default backend.

    Args:
        function: The function to compile. JAX does not allow the result to be called from traced code.
        **jit_arguments: Passed to `jax.jit`.

    Returns:
        The jitted function.
    """
    return jax.jit(function, compiler_options=_get_compiler_options(), **jit_arguments)


def start_initialization(
    init_params: Callable[[PRNGKeyArray], Params], key: PRNGKeyArray
) -> tuple[Params, Future[Params]]:
    """Computes the initial parameters in the background, while the training steps compile.

    Args:
        init_params: A traceable function of a key.
        key: Its argument.

    Returns:
        The parameters' shapes, and their future values on the host.
    """
    # It runs once, so optimizing it costs more than it saves. Only the CPU backend supports unoptimized code.
    options = {_OPTIMIZATION_LEVEL: 0} if jax.default_backend() == "cpu" else _get_compiler_options()
    lowered = jax.jit(init_params, compiler_options=options).lower(key)
    return lowered.out_info, COMPILER_POOL.submit(lambda: jax.device_get(lowered.compile()(key)))


def _get_compiler_options() -> dict[str, Any]:
    options = dict(_OPTIONS_BY_PLATFORM.get(jax.default_backend(), {}))
    if jax.config.read("jax_disable_most_optimizations"):
        options.pop(_OPTIMIZATION_LEVEL, None)
    return options
