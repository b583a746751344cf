"""Detects monkeypatches of the model code, which another process would not have."""

import inspect
import sys
from functools import partial

_MODEL_MODULES = "hoi_jax.layers", "hoi_jax.image.", "hoi_jax.video.", "hoi_jax.tasks.images.", "hoi_jax.tasks.videos."
# The packages that define, generate or wrap the functions and classes of those modules.
_LIBRARIES = {"hoi_jax", "beartype", "flax", "jax", "jaxtyping", "ml_collections", "numpy", "optax", "scipy"}


def list_patches() -> list[str]:
    """Finds the functions, classes and methods of the model code that were replaced by a user's.

    Returns:
        Their dotted names.
    """
    patches = []
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(_MODEL_MODULES):
            members = dict(vars(module))
            for name, value in vars(module).items():
                if inspect.isclass(value) and value.__module__ == module_name:
                    members |= {f"{name}.{key}": member for key, member in vars(value).items()}
            patches += [f"{module_name}.{name}" for name, value in members.items() if _is_user_code(value)]
    return sorted(patches)


def _is_user_code(value: object) -> bool:
    if isinstance(value, partial):
        return _is_user_code(value.func)
    if inspect.isfunction(value):  # Unlike `__module__`, the globals are not copied by `functools.wraps`.
        module_name = value.__globals__.get("__name__", "__main__")
    else:
        module_name = value.__module__ if inspect.isclass(value) else "builtins"
    package = module_name.partition(".")[0]
    return (
        package not in _LIBRARIES and package not in sys.stdlib_module_names and not package.startswith("namedtuple_")
    )
