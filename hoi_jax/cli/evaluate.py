"""The `hoi-jax evaluate` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.cli.printing import print_scores


@create_command(hoi_jax.evaluate, positional=("workdir",))
def run_evaluate(json: bool = False, **options: Any) -> None:
    """Evaluates a run and prints the scores.

    Args:
        json: Print one JSON object.
        **options: The arguments of `hoi_jax.evaluate`.
    """
    print_scores(hoi_jax.evaluate(**options), json)
