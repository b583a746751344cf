"""The `hoi-jax label` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command


@create_command(hoi_jax.create_labeling_tasks, hoi_jax.load_detector, positional=("inputs",), python_only=("fps",))
def run_label(**options: Any) -> None:
    """Writes a round of tasks, and prints the steps to follow in Label Studio.

    Args:
        **options: The arguments of `hoi_jax.create_labeling_tasks`.
    """
    directory, photos, instructions = hoi_jax.create_labeling_tasks(**options)
    print(f"Wrote {len(photos):,} tasks to {directory}. Next:\n{instructions}")
