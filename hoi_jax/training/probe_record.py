"""Stores how a model with user-defined code behaves, to detect another implementation under the same names."""

from typing import NamedTuple

import numpy as np

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.io.manifest import read_stored_json, write_json
from hoi_jax.io.storage import StoragePath

PROBE_FILE = "probe.json"
_TOLERANCE = 1e-3  # allows for the float32 rounding of another device

type Summaries = dict[str, list[float]]  # a few numbers for each named array


class ProbeRecord(NamedTuple):
    """A model's results for fixed parameters and inputs."""

    components: list[str]  # the user-defined ones, such as "model.cell=lstm"
    param_shapes: dict[str, list[int]]  # by path
    outputs: Summaries  # empty if only losses are user-defined
    losses: Summaries  # empty outside training


def load_probe_record(directory: StoragePath) -> ProbeRecord | None:
    """Reads a run's record.

    Args:
        directory: The work directory.

    Returns:
        The record, or None if there is none.
    """
    path = directory / PROBE_FILE
    return ProbeRecord(**read_stored_json(path)) if path.exists() else None


def ensure_probe_record(directory: StoragePath, record: ProbeRecord) -> None:
    """Stores a record or, if the run already has one, applies `check_same_record`.

    Args:
        directory: The work directory.
        record: The record of the loaded implementation.
    """
    if stored := load_probe_record(directory):
        check_same_record(directory, stored, record)
    else:
        write_json(directory / PROBE_FILE, record._asdict())


def check_same_record(directory: StoragePath, stored: ProbeRecord, record: ProbeRecord) -> None:
    """Raises `InputError` unless the loaded implementation is equivalent to that of a run.

    Args:
        directory: The work directory, for the message.
        stored: Its record.
        record: The record of the loaded implementation.
    """
    old, new = stored.param_shapes, record.param_shapes
    differences = [
        f"the parameter {name} was {old.get(name, 'absent')} and is now {new.get(name, 'absent')}"
        for name in sorted(old | new)
        if old.get(name) != new.get(name)
    ]
    differences = differences or [
        f"the output {name} differs" for name in list_differences(stored.outputs, record.outputs)
    ]
    if record.losses and not differences:
        differences = [f"the loss {name} differs" for name in list_differences(stored.losses, record.losses)]
    if differences:
        raise InputError(
            f"{directory} was trained with {', '.join(stored.components)}, and the loaded code behaves differently: on "
            f"a fixed input, {format_truncated_list(differences)}. Load the original code, or train a new run."
        )


def list_differences(first: Summaries, second: Summaries, tolerance: float = _TOLERANCE) -> list[str]:
    """Compares two sets of summaries.

    Args:
        first: One set.
        second: The other set.
        tolerance: Both the relative and the absolute tolerance.

    Returns:
        The names whose values differ, or that only one set has.
    """
    return [
        name
        for name in first | second
        if name not in first or name not in second or not np.allclose(first[name], second[name], tolerance, tolerance)
    ]
