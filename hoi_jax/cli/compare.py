"""The `hoi-jax compare` command."""

from collections.abc import Sequence
from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.cli.printing import print_gains


@create_command(hoi_jax.compare, positional=("run", "baseline"))
def run_compare(
    run: str,
    baseline: str,
    more_runs: Sequence[str] = (),
    more_baselines: Sequence[str] = (),
    json: bool = False,
    **options: Any,
) -> None:
    """Compares two runs and prints the gains.

    Args:
        run: A work directory, with one or several seeds.
        baseline: The work directory to compare it with.
        more_runs: Work directories of `run` with other seeds, to average over.
        more_baselines: Work directories of `baseline` with other seeds, to average over.
        json: Print one JSON object.
        **options: The other arguments of `hoi_jax.compare`.
    """
    print_gains(hoi_jax.compare([run, *more_runs], [baseline, *more_baselines], **options), json)
