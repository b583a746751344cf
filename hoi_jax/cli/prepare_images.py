"""The `hoi-jax prepare images` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.cli.printing import print_counts


@create_command(hoi_jax.prepare_images)
def run_prepare_images(**options: Any) -> None:
    """Calls `hoi_jax.prepare_images` with `options`, and prints the counts."""
    print_counts(hoi_jax.prepare_images(**options))
