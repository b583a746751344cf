"""The `hoi-jax report` command."""

from typing import Any

import hoi_jax
from hoi_jax.api.report import examine
from hoi_jax.cli.parameters import create_command


@create_command(hoi_jax.write_report, examine, positional=("workdir",))
def run_report(**options: Any) -> None:
    """Calls `hoi_jax.write_report` with `options`, and prints the path of the page."""
    print(hoi_jax.write_report(**options))
