"""Lets JAX and PyTorch share the memory of a GPU."""

import os

_PREALLOCATE_VARIABLE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def start_jax_without_preallocation() -> None:
    """Initializes JAX's backends so that they allocate on demand, and not 75% of the GPU at once.

    JAX reads the variable only at initialization, so this has no effect on a backend that has already started. A value
    that the user has set takes precedence, and the environment is unchanged on return.
    """
    import jax

    if _PREALLOCATE_VARIABLE not in os.environ:
        os.environ[_PREALLOCATE_VARIABLE] = "false"
        try:
            jax.devices()
        finally:
            del os.environ[_PREALLOCATE_VARIABLE]
