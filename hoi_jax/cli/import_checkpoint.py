"""The `hoi-jax import` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command


@create_command(hoi_jax.import_checkpoint, positional=("checkpoint",))
def run_import(**options: Any) -> None:
    """Imports a checkpoint.

    Args:
        **options: The arguments of `hoi_jax.import_checkpoint`.
        overrides: Overrides a config key. A checkpoint of stage 1 needs --config.train.stages=dense.
    """
    hoi_jax.import_checkpoint(**options)
