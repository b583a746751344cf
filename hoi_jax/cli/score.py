"""The `hoi-jax score` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.cli.printing import print_scores


@create_command(hoi_jax.score)
def run_score(json: bool = False, **options: Any) -> None:
    """Scores predictions and prints the scores.

    Args:
        json: Print one JSON object, which includes the AP of each class.
        **options: The arguments of `hoi_jax.score`.
    """
    print_scores(hoi_jax.score(**options), json)
