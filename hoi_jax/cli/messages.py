"""Translation of the Python parameters in library messages to command-line flags."""

import re
from collections.abc import Mapping
from inspect import Parameter

type Parameters = Mapping[str, Parameter]  # of one command, by name

# `name` or `name=value`. A shell-quoted value may contain backticks.
_PARAMETER_REFERENCE = re.compile(r"""`(\w+)(?:=((?:'[^']*'|"'"|[^`'])*|[^`]*))?`""")
# Parameters that the messages of another command may name, as `train` does for the `videos` of `prepare_videos`.
_CROSS_COMMAND_PARAMETERS = {
    *("backbone", "boxes", "classes", "data", "details", "detector", "features", "fold", "from_format", "images"),
    *("leave_out", "segments", "skip_unreadable", "split", "stream", "to_format", "val", "videos"),
}


def format_flag(parameter_name: str) -> str:
    """Returns the flag of a parameter.

    Args:
        parameter_name: The Python name, such as `leave_out` or `to_format`.

    Returns:
        The flag, such as `--leave-out` or `--to`.
    """
    if parameter_name == "overrides":
        return "--config.KEY"
    return "--" + parameter_name.removesuffix("_format").replace("_", "-")


def translate_message(message: str, parameters: Parameters) -> str:
    """Replaces backticked parameters with their command-line spelling, such as `overwrite=True` with --overwrite.

    Args:
        message: An error message, log message or docstring of the library.
        parameters: The parameters of the running command, by name.

    Returns:
        The message, in which any other backticked text is unchanged.
    """

    def translate_reference(match: re.Match[str]) -> str:
        name, value = match.groups()
        parameter = parameters.get(name)
        if parameter is None and name not in _CROSS_COMMAND_PARAMETERS:
            return match[0]
        if parameter and parameter.kind is Parameter.POSITIONAL_ONLY:
            return name.upper() if value is None else f"{name.upper()} {value}"
        if (name, value) in (("features", "False"), ("backbone", "None")):
            return "--no-features"
        if value is None or (value == "True" and name not in ("leave_out", "fold", "split")):  # These take any name.
            return format_flag(name)
        # After a space, a value with a leading hyphen would be parsed as a flag.
        return format_flag(name) + ("=" if re.match(r"'?-\D", value) else " ") + value

    return _PARAMETER_REFERENCE.sub(translate_reference, message)
