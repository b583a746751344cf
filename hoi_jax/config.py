"""Loads a config by name or from a file, and applies overrides."""

import copy
import importlib
import inspect
import json
import pkgutil
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from hoi_jax import components, configs
from hoi_jax.config_schema import validate_value
from hoi_jax.configs import acp_hico, assign_cad120
from hoi_jax.errors import InputError, format_suggestion
from hoi_jax.io.files import PathLike
from hoi_jax.io.storage import StoragePath, parse_storage_path, read_text_file

type Overrides = Mapping[str, Any]  # by dotted key; text is parsed as on the command line

# Each task's complete config, which supplies the keys that another config omits.
_DEFAULT_CONFIGS = {"images": acp_hico, "videos": assign_cad120}


def list_config_names() -> list[str]:
    """Lists the shipped configs.

    Returns:
        Their names, sorted.
    """
    return sorted(module.name for module in pkgutil.iter_modules(configs.__path__))


def load_config(config: PathLike | ConfigDict, overrides: Overrides | None = None, *, task: str = "") -> ConfigDict:
    """Loads and validates a config.

    Args:
        config: A shipped config's name, a Python file that defines `get_config()`, a work directory's `config.json`,
            or a `ConfigDict`. `NAME:BASE` or `FILE.py:BASE` calls `get_config("BASE")`.
        overrides: New values by dotted key, such as `{"train.epochs": 3}`.
        task: `"images"` or `"videos"`, to reject a config of the other task.

    Returns:
        A locked copy of the config, with every key of its task and with `overrides` applied.

    Raises:
        InputError: If the config does not exist, or has an unknown key or an invalid value.
    """
    source = config if isinstance(config, ConfigDict) else _read_config(str(config))
    return _complete_config(source, overrides or {}, task, is_for_training=True)


def load_run_config(path: StoragePath, overrides: Overrides | None = None) -> ConfigDict:
    """Loads a work directory's config. Its losses need not be registered, since only training uses them.

    Args:
        path: The `config.json`.
        overrides: New values by dotted key.

    Returns:
        The config, as from `load_config`.
    """
    return _complete_config(_read_stored_config(path), overrides or {}, "", is_for_training=False)


def _complete_config(source: ConfigDict, overrides: Overrides, task: str, is_for_training: bool) -> ConfigDict:
    valid_tasks = [task] if task else list(_DEFAULT_CONFIGS)
    if source.get("task") not in valid_tasks:
        raise InputError(f"Invalid config value task={source.get('task')!r}. Expected {' or '.join(valid_tasks)}.")
    if "task" in overrides:
        raise InputError("The config key task cannot be overridden. Use a config of the other task.")
    defaults, values = dict(flatten_config(_DEFAULT_CONFIGS[source.task].get_config())), dict(flatten_config(source))
    option_defaults, types = _list_options(source.task, defaults, values | dict(overrides), is_for_training)
    defaults |= option_defaults
    # Editing a deep copy, instead of building a new config from its values, keeps each `FieldReference` linked.
    result = ConfigDict(copy.deepcopy(source)).unlock()
    for key, value in (values | dict(overrides)).items():
        if key in defaults:
            continue
        if (owner := components.find_option_owner(source.task, key)) is None:
            raise InputError(f"The config has no key {key}.{format_suggestion(key, defaults)}")
        # The options of a deselected component are dropped, unless their values suggest that it was meant to be used.
        selections = components.list_selections(source.task, defaults | values)
        was_selected = any(selection.component is owner.component for selection in selections)
        is_default = owner.component is not None and value == owner.component.defaults[key.rpartition(".")[2]]
        if key in overrides or not (was_selected or is_default):
            raise InputError(f"The config key {key} has no effect unless {owner.config_key} names {owner.name}.")
        _delete_key(result, key)
    for key, default in defaults.items():
        section, name = _ensure_section(result, key)
        if name not in section:
            section[name] = default
    for key, value in overrides.items():
        section, name = _ensure_section(result, key)
        with section.ignore_type():
            section[name] = validate_value(key, value, defaults[key], types.get(key))
    for key, default in defaults.items():
        value = validate_value(key, result[key], default, types.get(key))
        if type(value) is not type(result[key]):
            section, name = _ensure_section(result, key)
            del section[name]  # Assignment would cast a tuple back to the field's list.
            section[name] = value
    return result.lock()


def _list_options(
    task: str, defaults: Mapping[str, Any], values: Mapping[str, Any], is_for_training: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the defaults and the types, by dotted key, of the options of the components that `values` names."""
    names = {
        key: validate_value(key, values.get(key, defaults[key]), defaults[key])
        for key in components.list_selector_keys(task)
    }
    option_defaults: dict[str, Any] = {}
    types: dict[str, Any] = {}
    for selection in components.list_selections(task, names):
        section = f"{selection.kind}.{selection.name}"
        if selection.kind == components.LOSS_KIND and not is_for_training:
            stored = {key: value for key, value in values.items() if key.startswith(f"{section}.")}
            option_defaults, types = option_defaults | stored, types | dict.fromkeys(stored, Any)
            continue
        component = components.get_registered_component(task, selection)
        if component.defaults and section in defaults:
            raise InputError(f"The options of {selection.name!r} conflict with the config key {section}. Rename it.")
        for option, default in component.defaults.items():
            option_defaults[f"{section}.{option}"], types[f"{section}.{option}"] = default, component.types[option]
    return option_defaults, types


def _delete_key(config: ConfigDict, key: str) -> None:
    """Deletes the dotted `key`, and each section that becomes empty."""
    section, name = _ensure_section(config, key)
    del section[name]
    if not section:
        _delete_key(config, key.rpartition(".")[0])


def flatten_config(config: ConfigDict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Iterates over the leaves of a config.

    Args:
        config: A config, or one of its sections.
        prefix: Text to put before each key.

    Yields:
        Each dotted key and its value. Lists become tuples, so that a config equals its copy in JSON.
    """
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield prefix + key, tuple(value) if isinstance(value, list) else value


def _ensure_section(config: ConfigDict, key: str) -> tuple[ConfigDict, str]:
    """Returns the section of the dotted `key`, which is created if it is missing, and the key's last component."""
    *section_names, name = key.split(".")
    for section_name in section_names:
        if section_name not in config:
            config[section_name] = ConfigDict()
        config = config[section_name]
    return config, name


def _read_stored_config(path: StoragePath) -> ConfigDict:
    """Reads a `config.json`, and migrates the key that release 0.1.0 stored under another name."""
    try:
        config = ConfigDict(json.loads(read_text_file(path)))
        if "patience" in config.get("data", ()):
            config.data.track_timeout_seconds = config.data.patience
            del config.data["patience"]
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a JSON config: {error}.") from None
    return config


def _read_config(name: str) -> ConfigDict:
    if "://" in name:
        return _read_stored_config(parse_storage_path(name))
    source, *arguments = [name] if Path(name).is_file() or ":" not in name else name.rsplit(":", 1)
    if source in (names := list_config_names()):
        get_config = importlib.import_module(f"{configs.__name__}.{source}").get_config
    elif not Path(source).is_file():
        hint = format_suggestion(source, names)
        raise InputError(f"{source} is neither a file nor a config name.{hint} Configs: {', '.join(names)}.")
    elif not source.endswith(".py"):
        return _read_stored_config(Path(source))
    elif (get_config := runpy.run_path(source).get("get_config")) is None:
        raise InputError(f"{source} does not define get_config().")
    if len(arguments) > len(inspect.signature(get_config).parameters):
        raise InputError(f"The config {source} takes no base config. Remove ':{arguments[0]}'.")
    return get_config(*arguments)
