"""Human-object interaction in images (ACP) and videos (ASSIGN). Every command is also a function of this package."""

import importlib
from typing import Any

from hoi_jax.errors import InputError

# The module of each public function. It is imported on first use, so that `score` and `convert` do not import JAX.
_FUNCTION_MODULES = {
    "compare": "api.compare",
    "convert": "api.convert",
    "create_labeling_tasks": "api.label",
    "demo": "api.demo",
    "detect": "api.detect",
    "draw_interactions": "api.draw",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "extract": "api.extract",
    "import_checkpoint": "api.import_checkpoint",
    "load_config": "config",
    "load_detector": "api.detect",
    "load_extractor": "api.stream",
    "load_stream": "api.stream",
    "predict": "api.predict",
    "predict_stream": "api.stream",
    "prepare_images": "api.prepare_images",
    "prepare_videos": "api.prepare_videos",
    "priors": "api.priors",
    "register_component": "components",
    "score": "api.score",
    "train": "api.train",
    "write_report": "api.report",
}
__all__ = ["InputError"]
__all__ += _FUNCTION_MODULES


def __getattr__(name: str) -> Any:
    if name not in _FUNCTION_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_FUNCTION_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
