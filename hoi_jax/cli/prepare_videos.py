"""The `hoi-jax prepare videos` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.cli.printing import print_counts


@create_command(hoi_jax.prepare_videos)
def run_prepare_videos(**options: Any) -> None:
    """Calls `hoi_jax.prepare_videos` with `options`, and prints the counts."""
    print_counts(hoi_jax.prepare_videos(**options))
