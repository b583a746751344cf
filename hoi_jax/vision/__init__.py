"""Detection, tracking and appearance features for photos and videos, with pretrained PyTorch models.

Modules that import PyTorch or PyAV need the `vision` extra. `media` and `pictures` do not.
"""

from importlib.util import find_spec

from hoi_jax.errors import InputError


def require_vision_extra() -> None:
    """Raises `InputError` unless the `vision` extra is installed. Call it before importing a module that needs it."""
    if missing_packages := [name for name in ("torch", "transformers", "av", "trackers") if not find_spec(name)]:
        raise InputError(
            f"Photos and videos require the vision extra. Missing packages: {', '.join(missing_packages)}. "
            "In the checkout, run: pip install '.[vision]'"
        )
