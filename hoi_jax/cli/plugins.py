"""The global option `--plugin`, which runs the user's code that registers components."""

import importlib
import os
import runpy
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from hoi_jax.errors import InputError

_FLAG = "--plugin"
_VARIABLE = "HOI_JAX_PLUGINS"
PLUGIN_HELP = f"""Global options:
  {_FLAG} FILE.py|MODULE  Load code that registers components. Repeatable; also {_VARIABLE}=A,B."""


def split_plugin_arguments(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Removes each `--plugin VALUE` or `--plugin=VALUE` that precedes any `--`.

    Args:
        argv: The arguments after the program name.

    Returns:
        The values, of which a missing one is "", and the other arguments.
    """
    plugins, arguments, tokens = [], [], iter(argv)
    for token in tokens:
        flag, separator, value = token.partition("=")
        if flag == _FLAG:
            plugins.append(value if separator else next(tokens, ""))
        else:
            arguments += [token, *tokens] if token == "--" else [token]
    return plugins, arguments


def read_environment_plugins() -> list[str]:
    """Reads `HOI_JAX_PLUGINS`.

    Returns:
        Its comma-separated items.
    """
    return [name for item in os.environ.get(_VARIABLE, "").split(",") if (name := item.strip())]


def load_plugins(plugins: Iterable[str]) -> None:
    """Runs Python files and imports modules. An exception in their code propagates with its traceback.

    Args:
        plugins: Paths that end in `.py`, and module names. A file may import the modules in its directory.

    Raises:
        InputError: If a file or module does not exist.
    """
    for plugin in dict.fromkeys(plugins):
        if plugin.endswith(".py"):
            if not (path := Path(plugin).expanduser().resolve()).is_file():
                raise InputError(f"The plugin file {plugin} does not exist.")
            sys.path.append(str(path.parent))  # It is last, so that no file there shadows an installed module.
            runpy.run_path(str(path))
        elif not all(part.isidentifier() for part in plugin.split(".")):
            raise InputError(f"Invalid plugin {plugin!r}. Expected {_FLAG} FILE.py or {_FLAG} MODULE.")
        else:
            try:
                importlib.import_module(plugin)
            except ModuleNotFoundError as error:
                if not f"{plugin}.".startswith(f"{error.name}."):
                    raise
                raise InputError(
                    f"The plugin module {plugin} is not installed or on PYTHONPATH. For a file, pass its path with .py."
                ) from None
