"""The arguments and results of a benchmark case."""

import logging
import time
from collections.abc import Callable
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import NamedTuple


class Directories(NamedTuple):
    temporary: Path  # shared by the cases of one run
    data: Path  # HICO-DET and CAD-120 in the plain formats


class Timing(NamedTuple):
    seconds: float
    flop: float = 0.0  # of useful work, where it is counted
    note: str = ""


class Command(NamedTuple):
    """Arguments of `hoi-jax`, to time in a separate process."""

    arguments: list[object]
    runs: int = 1  # Only the last run is reported.
    output_directory: Path | None = None  # removed before each run


def measure_best_time(function: Callable[[], object], repeats: int) -> float:
    """Returns the minimum seconds over `repeats` calls of `function`, after one call that compiles."""
    seconds = []
    for _ in range(repeats + 1):
        start_time = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start_time)
    return min(seconds[1:])


def capture_training_log() -> BufferingHandler:
    """Returns a handler that collects the training loop's records. A stage's last record has its `timing`."""
    logger, handler = logging.getLogger("hoi_jax.training.loop"), BufferingHandler(99)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    return handler
