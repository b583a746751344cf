"""The type and valid values of each config key."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta

from hoi_jax.errors import InputError, format_suggestion

_FLOAT_MAX = sys.float_info.max
_POSITIVE_INT = Annotated[int, Meta(gt=0)]
_POSITIVE_FLOAT = Annotated[float, Meta(gt=0, le=_FLOAT_MAX)]
_FRACTION = Annotated[float, Meta(ge=0, lt=1)]
_UNIT_INTERVAL = Annotated[float, Meta(ge=0, le=1)]
_LIMIT = Annotated[float, Meta(ge=0)]  # Infinity disables it.

# A key that `_TYPES_BY_KEY` does not list has the type of its default value.
_DEFAULT_TYPES = {
    int: Annotated[int, Meta(ge=0)],
    float: Annotated[float, Meta(ge=0, le=_FLOAT_MAX)],
    tuple: tuple[str | int, ...],
}
_TYPES_BY_KEY: dict[str, Any] = {
    "seed": Annotated[int, Meta(ge=0, lt=2**32)],  # JAX truncates a larger seed to 32 bits.
    **dict.fromkeys(("data.min_score", "gate.teacher_forcing", "predict.frame_weight"), _UNIT_INTERVAL),
    "priors.level": Literal["image", "pair"],
    "model.box_features": Literal["no_frills", "symmetric", "mirror_invariant"],
    "loss.extra": tuple[str, ...],
    "model.precision": Literal["float32", "tensorfloat32", "bfloat16"],
    "gate.noise": Literal["constant", "annealed", "none"],
    "train.stages": tuple[Literal["dense", "learned", "given"], ...],
    "train.schedule": Literal["constant", "cosine"],
    "train.select": Literal["score", "loss", "last"],
    "predict.label_absent": Literal["auto", "always", "never"],
    "predict.noise": Literal["dither", "none", "random"],
    **dict.fromkeys(("data.max_per_class", "model.width", "model.hidden"), _POSITIVE_INT),
    **dict.fromkeys(("train.epochs", "train.batch_size", "train.max_shapes"), _POSITIVE_INT),
    **dict.fromkeys(("data.fps", "loss.sigma", "train.learning_rate"), _POSITIVE_FLOAT),
    **dict.fromkeys(("data.validation_fraction", "data.test_fraction", "gate.threshold"), _FRACTION),
    **dict.fromkeys(("augment.scale", "augment.speed", "train.average", "model.dropout"), _FRACTION),
    **dict.fromkeys(("data.track_timeout_seconds", "data.cache_gb"), _LIMIT),
    **dict.fromkeys(("train.checkpoint_seconds", "train.clip_norm"), _LIMIT),
}


def validate_value(key: str, value: Any, default: Any, value_type: Any = None) -> Any:
    """Converts a config value to the type of its key, and checks its range.

    Args:
        key: The dotted key, such as `"train.epochs"`.
        value: The value, or its text as typed on the command line.
        default: The key's default value.
        value_type: The type of a registered component's option. This module defines the other keys' types.

    Returns:
        The value, with the type of `default`.

    Raises:
        InputError: If the value has another type or is out of range.
    """
    value_type = value_type or _TYPES_BY_KEY.get(key) or _DEFAULT_TYPES.get(type(default), type(default))
    try:
        return msgspec.convert(_parse_text(value, type(default)), value_type, strict=not isinstance(value, str))
    except msgspec.ValidationError as error:
        cause = re.sub(r"`float` <= 1\.79\S*", "a finite number", f"{error}.").replace("`", "")
        if choices := _get_choices(value_type):
            cause = f"Expected one of {', '.join(choices)}.{format_suggestion(str(value), choices)}"
        raise InputError(f"Invalid config value {key}={value!r}. {cause}") from None


def get_option_type(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """Determines the type of the config key for a parameter of a registered component.

    Args:
        parameter: The parameter.
        function: The function or class that has it.

    Returns:
        Its annotation or else the type of its default, or None if the default is not a config value.
    """
    default, annotation = parameter.default, parameter.annotation
    items = default if type(default) is tuple else (default,)
    if not all(type(item) in (bool, int, float, str) for item in items):
        return None
    if isinstance(annotation, str):  # The module has `from __future__ import annotations`.
        namespace = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
        annotation = eval(annotation, namespace)
    if annotation not in (parameter.empty, Any, tuple) and get_origin(annotation) is not Sequence:
        return annotation
    item_type = next(iter(get_args(annotation)), type(items[0]) if items else str)
    return tuple[item_type, ...] if type(default) is tuple else item_type  # type: ignore[valid-type]


def _parse_text(value: Any, default_type: type) -> Any:
    if default_type is str:
        return value if value is None else str(value)
    if isinstance(value, str) and default_type is tuple:
        return [name for part in value.strip("()[]").split(",") if (name := part.strip().strip("'\""))]
    if isinstance(value, str) and default_type in (int, float):
        with suppress(ValueError):
            return default_type(value)  # Python also accepts ".5" and "1_000", which msgspec does not.
    return value


def _get_choices(value_type: Any) -> tuple[str, ...]:
    if get_origin(value_type) is tuple:
        return _get_choices(get_args(value_type)[0])
    return tuple(map(str, get_args(value_type))) if get_origin(value_type) is Literal else ()
