"""The registry of networks, cells, message functions, gates, heads and losses, both built-in and user-defined."""

import inspect
import logging
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from hoi_jax.config_schema import get_option_type, validate_value
from hoi_jax.errors import InputError, format_suggestion

logger = logging.getLogger(__name__)

LOSS_KIND = "loss"  # the only kind that prediction does not use


class Component(NamedTuple):
    """One entry of the registry."""

    function: Callable[..., Any] | str  # A built-in one is a "module:name", so that loading a config imports no JAX.
    defaults: Mapping[str, Any] = {}  # by option
    types: Mapping[str, Any] = {}  # by option
    source_file: Path | None = None  # the file that registered it

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.function, str)


class _Kind(NamedTuple):
    config_keys: tuple[str, ...]  # the keys whose values name components of this kind
    parameters: tuple[str, ...]  # the positional parameters of a component
    components: dict[str, Component]


class Selection(NamedTuple):
    """A component that a config names."""

    config_key: str
    kind: str
    name: str
    component: Component | None  # None if it is not registered

    @property
    def is_user_defined(self) -> bool:
        return self.component is None or not self.component.is_built_in


def _list_built_ins(location: str, *names: str) -> dict[str, Component]:
    return {name: Component(f"hoi_jax.{location.format(name)}") for name in names}


_FINETUNE_FACTORY = "hoi_jax.tasks.images.networks:create_finetune_network"
_REGISTRY = {
    "images": {
        "network": _Kind(
            ("model.network",),
            ("head", "metadata", "config"),
            _list_built_ins("tasks.images.networks:create_{}_network", "acp")
            | {"finetune": Component(_FINETUNE_FACTORY, {"weights": ""}, {"weights": str})},
        ),
        "head": _Kind(
            ("model.head",),
            ("metadata", "config"),
            _list_built_ins(
                "tasks.images.networks:create_{}_head", "hierarchical", "sum", "flat", "multitask", "two_stream"
            ),
        ),
        LOSS_KIND: _Kind(
            ("loss.function", "loss.extra"),
            ("scores", "batch", "context"),
            _list_built_ins("tasks.images.model:compute_{}_loss", "acp", "finetune"),
        ),
    },
    "videos": {
        "network": _Kind(
            ("model.network",),
            ("encoder", "spec", "config"),
            _list_built_ins(
                "tasks.videos.networks:create_{}_network", "assign", "frame_level", "independent", "relational"
            ),
        ),
        "cell": _Kind(("model.cell",), ("hidden",), _list_built_ins("video.cells:GruCell", "gru")),
        "message": _Kind(
            ("model.message_function",), ("hidden",), _list_built_ins("video.messages:AttentionMessages", "attention")
        ),
        "gate": _Kind(
            ("gate.function",),
            ("logits", "first", "last", "config"),
            _list_built_ins("tasks.videos.model:apply_{}_gate", "threshold"),
        ),
        "head": _Kind(("model.head",), ("label_count",), _list_built_ins("video.heads:LinearHead", "linear")),
        LOSS_KIND: _Kind(
            ("loss.function", "loss.extra"),
            ("outputs", "batch", "context"),
            _list_built_ins("tasks.videos.model:compute_{}_loss", "assign"),
        ),
    },
}


def register_component[F: Callable[..., Any]](task: str, kind: str, name: str) -> Callable[[F], F]:
    """Creates a decorator that registers a function or class, so that a config can select it by name.

    After the positional parameters of its kind, each parameter whose default is a bool, number, string or tuple becomes
    the config key `KIND.NAME.PARAMETER`. Registering a name again replaces it, unless it is built in.

    Args:
        task: `"images"` or `"videos"`.
        kind: `"network"`, `"head"` or `"loss"`; for videos also `"cell"`, `"message"` or `"gate"`.
        name: An identifier.

    Returns:
        The decorator, which returns its argument unchanged.

    Raises:
        InputError: If an argument is invalid, `name` is built in, or the function has the wrong parameters.
    """
    if task not in _REGISTRY:
        raise InputError(f"Invalid task {task!r}. Expected {' or '.join(_REGISTRY)}.")
    if kind not in _REGISTRY[task]:
        raise InputError(f"Invalid kind {kind!r}. For {task}, expected one of {', '.join(_REGISTRY[task])}.")
    _, parameters, components = _REGISTRY[task][kind]
    if not name.isidentifier() or name.startswith("_") or hasattr(ConfigDict, name):
        raise InputError(f"Invalid name {name!r}. Expected a public identifier that is no attribute of ConfigDict.")
    if name in components and components[name].is_built_in:
        raise InputError(f"The {kind} {name!r} is built in, and stored runs depend on it. Register another name.")
    caller_file = sys._getframe(1).f_globals.get("__file__")
    source_file = Path(caller_file).resolve() if caller_file else None

    def register_function(function: F) -> F:
        signature, defaults, types = inspect.signature(function), {}, {}
        try:
            bound = signature.bind(*parameters)
        except TypeError as error:
            raise InputError(
                f"The {kind} {name!r} must take ({', '.join(parameters)}), and any other parameter needs a default: "
                f"{error}."
            ) from None
        for option, parameter in signature.parameters.items():
            if option not in bound.arguments and (option_type := get_option_type(parameter, function)):
                default = validate_value(f"{kind}.{name}.{option}", parameter.default, parameter.default, option_type)
                defaults[option], types[option] = default, option_type
        if name in components and (previous_file := components[name].source_file) != source_file:
            sources = (file or "an interactive session" for file in (previous_file, source_file))
            logger.warning("The %s %r of %s is replaced by that of %s.", kind, name, *sources)
        components[name] = Component(function, defaults, types, source_file)
        return function

    return register_function


def list_selections(task: str, values: Mapping[str, Any] | ConfigDict) -> Iterator[Selection]:
    """Lists the components that a config names.

    Args:
        task: The config's task.
        values: The config, or its values by dotted key.

    Yields:
        Each component, registered or not.
    """
    for kind, (config_keys, _, components) in _REGISTRY[task].items():
        for key in config_keys:
            for name in [values[key]] if isinstance(values[key], str) else values[key]:
                yield Selection(key, kind, name, components.get(name))


def list_selector_keys(task: str) -> list[str]:
    """Lists the config keys whose values name components.

    Args:
        task: The config's task.

    Returns:
        The dotted keys.
    """
    return [key for kind in _REGISTRY[task].values() for key in kind.config_keys]


def find_option_owner(task: str, key: str) -> Selection | None:
    """Finds the registered component that a config key is an option of.

    Args:
        task: The config's task.
        key: A dotted key.

    Returns:
        The component with the config key that would select it, or None.
    """
    for kind, (config_keys, _, components) in _REGISTRY[task].items():
        for name, component in components.items():
            if key in (f"{kind}.{name}.{option}" for option in component.defaults):
                return Selection(config_keys[-1], kind, name, component)
    return None


def get_registered_component(task: str, selection: Selection) -> Component:
    """Returns the registry entry of a selection.

    Args:
        task: The config's task.
        selection: An item of `list_selections`.

    Returns:
        The entry.

    Raises:
        InputError: If the name is not registered.
    """
    key, kind, name, component = selection
    if component is None:
        names = _REGISTRY[task][kind].components
        raise InputError(
            f"Invalid config value {key}={name!r}. Expected one of {', '.join(names)}.{format_suggestion(name, names)} "
            f"To use a user-defined {kind}, load the code that registers it: import it in Python, or pass "
            "--plugin FILE.py or --plugin MODULE to hoi-jax, or set HOI_JAX_PLUGINS."
        )
    return component


def resolve_components(config: ConfigDict, kind: str) -> dict[str, Callable[..., Any]]:
    """Looks up the components of one kind that a config names.

    Args:
        config: A loaded config.
        kind: The kind.

    Returns:
        By name, each function with its options bound. Only losses have more than one.
    """
    functions: dict[str, Callable[..., Any]] = {}
    for selection in list_selections(config.task, config):
        if selection.kind == kind:
            function, defaults, _, _ = get_registered_component(config.task, selection)
            options = config[kind][selection.name].to_dict() if defaults else {}
            function = pkgutil.resolve_name(function) if isinstance(function, str) else function
            functions[selection.name] = partial(function, **options)
    return functions


def resolve_component(config: ConfigDict, kind: str) -> Callable[..., Any]:
    """Looks up the only component of one kind that a config names.

    Args:
        config: A loaded config.
        kind: Any kind but `"loss"`.

    Returns:
        The function, with its options bound.
    """
    (function,) = resolve_components(config, kind).values()
    return function
