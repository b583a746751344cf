"""The `hoi-jax export` command."""

from typing import Any

from tabulate import tabulate

import hoi_jax
from hoi_jax.cli.parameters import create_command


@create_command(hoi_jax.export, positional=("workdir",))
def run_export(**options: Any) -> None:
    """Calls `hoi_jax.export` with `options`, and prints the signature of the exported function."""
    description = hoi_jax.export(**options)
    rows = [
        (role, name, array["dtype"], f"({', '.join(map(str, array['shape']))})")
        for role in ("input", "output")
        for name, array in description[f"{role}s"].items()
    ]
    print(f"Wrote {options['out']} for {', '.join(description['platforms'])}.\n{tabulate(rows, tablefmt='plain')}")
