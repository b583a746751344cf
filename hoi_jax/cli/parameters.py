"""Derivation of a command's arguments, flags and help text from the signature and docstring of an API function."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import takewhile
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin

from cyclopts import App, CycloptsError, Parameter, Token

from hoi_jax.cli.help import HelpFormatter
from hoi_jax.cli.messages import Parameters, format_flag, translate_message
from hoi_jax.errors import InputError

type Handler = Callable[..., None]

_ARGS_SECTION = re.compile(r"^Args:\n((?: .*\n?)+)", re.MULTILINE)
# A hidden flag without effect, which ends the values of a preceding multi-value flag.
_SEPARATOR = inspect.Parameter(
    "end_of_values", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, Parameter(show=False)]
)


def create_command(
    *functions: Callable[..., Any],
    positional: Collection[str] = (),
    python_only: Collection[str] = (),
    details: str = "",
) -> Callable[[Handler], Handler]:
    """Creates a Cyclopts command that has the parameters of API functions and of the decorated handler.

    The handler declares only the parameters that it adds or changes, and documents them under `Args`. It receives by
    keyword the arguments that are on the command line, so the API's defaults apply to the others.

    Args:
        *functions: The API functions. The first one's docstring describes the command.
        positional: The parameters that are positional arguments. All others are flags.
        python_only: The parameters that the command line does not have, such as callbacks.
        details: Further help text, such as the valid values of a flag.

    Returns:
        The decorator.
    """

    def decorate(handler: Handler) -> Handler:
        sources = (*functions, handler)
        parameters = {
            name: _convert_parameter(parameter, is_positional=name in positional)
            for source in sources
            for name, parameter in inspect.signature(source).parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD and name not in python_only
        }
        signature = inspect.Signature(sorted([*parameters.values(), _SEPARATOR], key=lambda parameter: parameter.kind))

        def run_command(*args, **kwargs):  # type: ignore[no-untyped-def]  # `__signature__` has the annotations.
            kwargs.pop(_SEPARATOR.name, None)
            handler(**signature.bind(*args, **kwargs).arguments)

        run_command.__doc__ = _merge_docstrings(sources, details, parameters)
        run_command.__signature__ = signature  # type: ignore[attr-defined]
        return run_command

    return decorate


def parse_arguments(name: str, handler: Handler, argv: Sequence[str]) -> tuple[Handler, inspect.BoundArguments]:
    """Parses the arguments of one command.

    Args:
        name: The command's name.
        handler: The result of `create_command`.
        argv: The arguments after the name.

    Returns:
        `handler`, or the function that prints its help, and the arguments for it.

    Raises:
        InputError: The usage is invalid.
    """
    app = App(
        name=f"hoi-jax {name}",
        default_command=handler,
        help_format="plaintext",
        help_formatter=HelpFormatter(),
        version_flags=[],
        default_parameter=Parameter(negative=(), json_list=False, allow_repeating=True),
    )
    try:
        return app.parse_args(list(_normalize_tokens(argv)), print_error=False, exit_on_error=False)[:2]
    except CycloptsError as error:
        raise InputError(str(error)) from None


def _normalize_tokens(argv: Sequence[str]) -> Iterator[str]:
    """Rewrites `--config.seed=1` as `--config.KEY=seed=1`, and limits `--flag=value` to one value, before any `--`."""
    options = list(takewhile(lambda token: token != "--", argv))
    tokens = iter(options)
    for token in tokens:
        if token.startswith("--config."):
            assignment = token.removeprefix("--config.")
            if "=" not in assignment:
                if (value := next(tokens, None)) is None:
                    raise InputError(f"{token} requires a value. Write {token}=VALUE.")
                assignment += f"={value}"
            yield f"{format_flag('overrides')}={assignment}"
        elif token.startswith("--") and "=" in token:
            yield from (token, format_flag(_SEPARATOR.name))
        else:
            yield token
    yield from argv[len(options) :]


def _merge_docstrings(sources: Sequence[Callable[..., Any]], details: str, parameters: Parameters) -> str:
    """Joins the first description and all `Args` sections, in which a parameter's last entry applies."""
    docstrings = [inspect.getdoc(source) or "" for source in sources]
    entries = "\n".join(section for docstring in docstrings for section in _ARGS_SECTION.findall(docstring))
    description = docstrings[0].partition("\nArgs:")[0]
    # Cyclopts wraps plain text to the terminal's width, but also preserves its line breaks.
    description, entries = re.sub(r"(?<=\S)\n(?=\S)", " ", description), re.sub(r"\n {8,}", " ", entries)
    return f"{description}\n{details}\n\nArgs:\n{translate_message(entries, parameters)}"


def _convert_parameter(parameter: inspect.Parameter, is_positional: bool) -> inspect.Parameter:
    """Reduces the annotation to bool, int, float, str or a list, so that Cyclopts never coerces text such as "none"."""
    types = _get_union_members(parameter.annotation) - {NoneType}
    collection = next((member for member in types if get_origin(member) in (Collection, Sequence)), None)
    item_types = set(get_args(collection)) if collection else types
    item_type: Any = next((scalar for scalar in (bool, int, float) if item_types == {scalar}), str)
    settings: dict[str, Any] = {"show_default": bool(parameter.default)}
    if not is_positional:
        settings |= {"name": format_flag(parameter.name), "consume_multiple": 1 if collection else None}
        if os.PathLike[str] in types:
            settings["metavar"] = "PATH..." if collection else "PATH"
    if parameter.name == "overrides":
        collection, settings = list, settings | {"converter": _parse_overrides, "metavar": "VALUE"}
    elif parameter.name in ("classes", "verbs"):
        settings |= {"converter": _split_on_commas, "metavar": "A,B", "consume_multiple": None}
    elif item_type is int:
        settings["converter"] = _parse_integers
    annotation = Annotated[list[item_type] if collection else item_type, Parameter(**settings)]  # type: ignore[valid-type]
    kind = parameter.POSITIONAL_ONLY if is_positional else parameter.KEYWORD_ONLY
    return parameter.replace(kind=kind, annotation=annotation)


def _get_union_members(annotation: Any) -> set[Any]:
    if isinstance(annotation, TypeAliasType):
        return _get_union_members(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        return set().union(*map(_get_union_members, get_args(annotation)))
    return {annotation}


def _parse_integers(annotation: Any, tokens: Sequence[Token]) -> int | list[int]:
    """Rejects a value such as 1.5, which Cyclopts would round."""
    values = [int(token.value) for token in tokens]
    return values[-1] if annotation is int else values


def _split_on_commas(_: Any, tokens: Sequence[Token]) -> list[str]:
    return [name for token in tokens for name in token.value.split(",") if name.strip()]


def _parse_overrides(_: Any, tokens: Sequence[Token]) -> dict[str, str]:
    return dict(token.value.split("=", 1) for token in tokens)
