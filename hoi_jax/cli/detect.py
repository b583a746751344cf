"""The `hoi-jax detect` command."""

import logging
import shlex
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.cli.triplets import print_top_pairs
from hoi_jax.vision.interactions.settings import DEFAULT_THRESHOLD

logger = logging.getLogger(__name__)


@create_command(hoi_jax.detect, hoi_jax.load_detector, positional=("inputs",), python_only=("on_result",))
def run_detect(out: str | None = None, threshold: float = DEFAULT_THRESHOLD, **options: Any) -> None:
    """Detects interactions and prints each image's top pairs when its file is complete.

    Args:
        out: The directory for interactions.jsonl, detections.jsonl and overlays/: a new one, or one to resume. By
            default, the first of runs/detect, runs/detect-2, ... that does not exist.
        threshold: The minimum score of a triplet that is printed and drawn.
        **options: The other arguments of `hoi_jax.detect`.
    """
    directory = Path(out) if out else _find_unused_directory()
    print_result = partial(print_top_pairs, threshold=threshold)
    try:
        hoi_jax.detect(out=directory, threshold=threshold, on_result=print_result, **options)
    except KeyboardInterrupt:
        if directory.exists():
            logger.info(
                "The completed files' results are in %s. To resume, rerun with `out=%s`.",
                directory,
                shlex.quote(str(directory)),
            )
        raise
    table_path = directory / ("interactions.csv" if options.get("to_format") else "interactions.jsonl")
    logger.info("The overlays are in %s, and the triplets in %s.", directory / "overlays", table_path)


def _find_unused_directory() -> Path:
    candidates = (Path("runs", f"detect-{number}" if number > 1 else "detect") for number in count(1))
    return next(directory for directory in candidates if not directory.exists())
