"""The devices and processes of a run. Only the primary process uses the work directory, so no shared disk is needed."""

import hashlib
import os
import re
from collections import Counter
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from hoi_jax.errors import InputError

_POLL_INTERVAL_STEPS = 8  # Each poll of the other processes drains the queue of dispatched steps.


def initialize_distributed(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connects this process to the others. Slurm, Open MPI and TPU pods supply the arguments that are None.

    Args:
        coordinator: `HOST:PORT` of process 0.
        processes: The process count.
        process_id: This process's index, from 0.
    """
    # JAX would otherwise handle SIGTERM itself, and wait five minutes for the other processes after an error.
    jax.config.update("jax_enable_preemption_service", False)
    # JAX binds every interface by default. A host name needs that, because its host may resolve it to loopback.
    is_address = re.fullmatch(r"([\d.]+|\[.*\]|localhost):\d+", coordinator or "")
    bind_address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or (coordinator if is_address else None)
    try:
        jax.distributed.initialize(
            coordinator, processes, process_id, coordinator_bind_address=bind_address, shutdown_timeout_seconds=20
        )
    except ValueError as error:
        hint = "Outside Slurm and TPU pods, pass `coordinator`, `processes` and `process_id`."
        raise InputError(f"Cannot connect to the other processes: {error} {hint}") from None


def is_primary_process() -> bool:
    """Returns whether this is process 0."""
    return jax.process_index() == 0


def broadcast_from_primary[T](arrays: T) -> T:
    """Sends the primary process's arrays to all processes.

    Args:
        arrays: A tree of arrays, with the same shapes in every process.

    Returns:
        The primary process's `arrays`.
    """
    return arrays if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(arrays)


def gather_from_processes(array: np.ndarray) -> np.ndarray:
    """Collects an array from every process. It blocks until all have called it.

    Args:
        array: This process's value.

    Returns:
        The values, stacked in process order.
    """
    return array[None] if jax.process_count() == 1 else multihost_utils.process_allgather(array)


def is_stop_requested(is_requested_locally: bool, step: int) -> bool:
    """Polls the processes for a stop request, at intervals if there are several.

    Args:
        is_requested_locally: Whether this process has received a signal.
        step: The step number.

    Returns:
        Whether to stop. All processes get the same result at the same step.
    """
    is_poll_step = jax.process_count() == 1 or step % _POLL_INTERVAL_STEPS == 0
    return is_poll_step and bool(gather_from_processes(np.array(is_requested_locally)).any())


def check_equal_across_processes(**values: Any) -> None:
    """Raises `InputError` unless each value has the same `repr` in every process.

    Args:
        **values: The values, by the name to use in the message.
    """
    for name, value in values.items():
        digests = gather_from_processes(np.frombuffer(hashlib.sha256(repr(value).encode()).digest(), np.uint8))
        if mismatches := np.flatnonzero((digests != digests[0]).any(axis=1)).tolist():
            raise InputError(f"The {name} of process {mismatches[0]} differs from that of process 0.")


def format_devices() -> str:
    """Returns the devices of all processes as text, such as `8 x NVIDIA H100 in 2 processes`."""
    counts = Counter(device.device_kind for device in jax.devices())
    processes = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return ", ".join(f"{count} x {kind}" for kind, count in counts.items()) + processes


def check_requested_platform() -> None:
    """Raises `InputError` unless the first platform in `JAX_PLATFORMS` has devices.

    With `JAX_PLATFORMS=cuda,cpu` and no GPU, JAX itself would continue on the CPU.
    """
    platforms = jax.config.jax_platforms
    if not platforms:
        return
    platform = platforms.split(",")[0]
    try:
        jax.devices(platform)
    except (RuntimeError, AssertionError) as error:  # JAX asserts when it has skipped every listed platform.
        raise InputError(f"JAX_PLATFORMS={platforms}, but JAX has no {platform} device. {error}".strip()) from None
