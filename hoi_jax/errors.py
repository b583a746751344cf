"""The exception for invalid input, and formatting shared by error messages."""

import difflib
from collections.abc import Collection, Iterable
from itertools import islice


class InputError(ValueError):
    """An invalid file, argument or config. The message names the location and the cause."""


def format_truncated_list(names: Collection[object], limit: int = 3) -> str:
    """Joins the first few of `names` for a message.

    Args:
        names: The items to list.
        limit: The maximum number of items to include.

    Returns:
        Text such as "a, b, c and 7 more".
    """
    prefix = ", ".join(map(str, islice(names, limit)))
    return prefix if len(names) <= limit else f"{prefix} and {len(names) - limit:,} more"


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Suggests a correction for a misspelled name.

    Args:
        name: The invalid name.
        candidates: The valid names.

    Returns:
        " Did you mean X?", to append to a message, or "" if no candidate is similar.
    """
    matches = difflib.get_close_matches(name, list(candidates), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def format_count_warning(description: str, names: Collection[object]) -> list[str]:
    """Formats a warning that counts `names` and lists the first few.

    Args:
        description: The start of the warning.
        names: The items that the warning applies to.

    Returns:
        A list of one warning, or an empty list if `names` is empty.
    """
    return [f"{description} ({len(names):,}): {format_truncated_list(names)}."] if names else []
