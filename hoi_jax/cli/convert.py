"""The `hoi-jax convert` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.formats.registry import INPUT_FORMATS, OUTPUT_FORMATS

_FORMAT_LIST = "\n".join(
    f"{flag} for {content}: {', '.join(names)}"
    for flag, formats in (("--from", INPUT_FORMATS), ("--to", OUTPUT_FORMATS))
    for content, names in formats.items()
)


@create_command(hoi_jax.convert, positional=("inputs",), details=_FORMAT_LIST)
def run_convert(**options: Any) -> None:
    """Calls `hoi_jax.convert` with `options`."""
    hoi_jax.convert(**options)
