"""Argument checks that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, get_args, get_origin

from hoi_jax.errors import InputError
from hoi_jax.io.files import Paths, to_path_list
from hoi_jax.io.storage import is_url


def require_files(paths: Paths, description: str) -> None:
    """Raises `InputError` unless there is at least one path and all exist, which format detection requires.

    Args:
        paths: Files or directories.
        description: What they contain, for the message.
    """
    if not to_path_list(paths):
        raise InputError(f"No file was passed for the {description}.")
    for path in to_path_list(paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or directory.")


def reject_unsupported_options(context: str, only: Collection[str] | None = None, /, **options: object) -> None:
    """Raises `InputError` if an option that does not apply is set.

    Args:
        context: What the options do not apply to, such as `"images"`.
        only: The names to reject, such as `Task.unsupported_options`. By default, all of `options`.
        **options: Arguments by parameter name. A true value counts as set.
    """
    if names := [f"`{name}`" for name, value in options.items() if value and (only is None or name in only)]:
        raise InputError(f"{', '.join(names)} cannot be used with {context}.")


def check_threshold(threshold: float) -> None:
    """Raises `InputError` unless the `threshold` argument is from 0 to 1.

    Args:
        threshold: The minimum score of a triplet that is printed or drawn.
    """
    if not 0 <= threshold <= 1:
        raise InputError(f"`threshold` must be from 0 to 1, not {threshold:g}.")


def to_name_tuple(names: Collection[str]) -> tuple[str, ...]:
    """Normalizes an argument that is one name or several.

    Args:
        names: A collection of names, or one string.

    Returns:
        The names. A string is not split into characters.
    """
    return (names,) if isinstance(names, str) else tuple(names)


def reject_urls[**P, R](*allowed_parameters: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes a function raise `InputError` for a URL in a path argument, which `pathlib` would treat as a local path.

    Args:
        *allowed_parameters: The parameters whose URLs the function handles itself.

    Returns:
        The decorator.
    """

    def wrap_function(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        path_parameters = {name for name, item in signature.parameters.items() if accepts_path(item.annotation)}

        @functools.wraps(function)
        def call_checked(*args: P.args, **kwargs: P.kwargs) -> R:
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                if name in path_parameters and name not in allowed_parameters:
                    require_local_paths(name, value)
            return function(*args, **kwargs)

        return call_checked

    return wrap_function


def accepts_path(annotation: Any) -> bool:
    """Tests whether a parameter takes paths.

    Args:
        annotation: The parameter's type.

    Returns:
        Whether the type includes `os.PathLike`.
    """
    annotation = getattr(annotation, "__value__", annotation)  # the target of a `type` alias
    return get_origin(annotation) is os.PathLike or any(map(accepts_path, get_args(annotation)))


def require_local_paths(parameter: str, value: object) -> None:
    """Raises `InputError` if an argument is a URL, or a sequence that contains one.

    Args:
        parameter: The parameter's name, for the message.
        value: The argument.
    """
    for path in value if isinstance(value, Sequence) and not isinstance(value, str) else [value]:
        if isinstance(path, str | os.PathLike) and is_url(path):
            scheme = os.fspath(path).partition(":")[0]  # The rest of a URL may contain a password.
            raise InputError(
                f"`{parameter}` must be a local path, not a {scheme}:// URL. Only prepared data and the work "
                "directories of trained models can be on object storage (gs://)."
            )
