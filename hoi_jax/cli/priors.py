"""The `hoi-jax priors` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.errors import format_truncated_list
from hoi_jax.io.files import PathLike


@create_command(hoi_jax.priors, positional=("data",))
def run_priors(out: PathLike, **options: Any) -> None:
    """Calls `hoi_jax.priors` with `out`, which is required here, and `options`, and prints the anchors."""
    priors = hoi_jax.priors(out=out, **options)
    anchors = format_truncated_list(priors.anchors, 10)
    print(f"{len(priors.anchors):,} of {len(priors.pooled.verbs):,} verbs are anchors: {anchors}")
