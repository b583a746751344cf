"""The `hoi-jax extract` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.errors import InputError


@create_command(hoi_jax.extract, positional=("inputs",))
def run_extract(no_features: bool = False, **options: Any) -> None:
    """Extracts boxes and features, and prints their counts.

    Args:
        no_features: Extract boxes only.
        **options: The arguments of `hoi_jax.extract`.
    """
    if no_features:
        if "backbone" in options:
            raise InputError("--backbone cannot be used with --no-features.")
        options["backbone"] = None
    summary = hoi_jax.extract(**options)
    failures = summary.pop("failed")
    for counts in summary.values():
        print(", ".join(f"{name}: {count:,}" for name, count in counts.items()))
    if failures:
        print(f"skipped: {len(failures):,}")
