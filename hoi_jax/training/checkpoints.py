"""Saves and restores one stage's checkpoints with Orbax. Arrays are stored unsharded, so any devices can resume."""

import dataclasses
import glob
import logging
import shutil
import tempfile
import zlib
from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from hoi_jax.errors import InputError
from hoi_jax.io.files import flush_to_disk
from hoi_jax.io.storage import StoragePath, is_remote, resolve_path
from hoi_jax.training.problem import Params
from hoi_jax.training.step import TrainState

logger = logging.getLogger(__name__)

# The names under which format version 1 stores the fields of `TrainState`, in the order that the checksum uses.
_StoredTrainState = namedtuple("_StoredTrainState", "params optimiser key average")


@dataclasses.dataclass
class Progress:
    """The progress of a stage. The field names are the keys of a checkpoint's JSON record."""

    step: int = 0  # Batches are a function of the step, so this is also the position in the data.
    finished: bool = False
    epoch_sums: dict[str, float] = dataclasses.field(default_factory=dict)  # of the current epoch's step metrics
    best_epoch: int | None = None
    best_rank: float | None = None  # the validation metric, signed so that higher is better


class Checkpoint(NamedTuple):
    """The content of one checkpoint."""

    progress: Progress
    best_params: Params  # selected by validation, or the latest if there is no validation data
    state: TrainState | None = None  # None if it was not restored


class CheckpointStore:
    """The checkpoints of one stage of one fold.

    Attributes:
        directory: The absolute path or URL that has a subdirectory for each saved step.
    """

    def __init__(self, directory: StoragePath) -> None:
        self.directory = resolve_path(directory)

    def has_checkpoint(self) -> bool:
        """Returns whether any checkpoint is committed."""
        return bool(self._list_committed_steps())

    def find_latest_step(self) -> int:
        """Returns the step of the latest checkpoint. One must exist."""
        return self._list_committed_steps()[0]

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint. Once it is committed, all others but the previous one are deleted.

        Args:
            checkpoint: The content, including the state.
        """
        state = checkpoint.state and _StoredTrainState(*checkpoint.state)
        arrays = jax.device_get({"state": state, "best": checkpoint.best_params})
        checksums = {name: _compute_checksum(tree) for name, tree in arrays.items()}
        record = ocp.args.JsonSave(dataclasses.asdict(checkpoint.progress) | {"checksums": checksums})
        items = {name: ocp.args.StandardSave(tree) for name, tree in arrays.items()}
        with self.translate_write_errors((OSError, ValueError)):  # TensorStore raises ValueError for a full disk.
            if isinstance(self.directory, Path):
                self.directory.mkdir(parents=True, exist_ok=True)
            for step in self._list_step_directories():
                if not self._is_committed(step):  # Orbax would count it as a saved step, and skip this save.
                    self._remove_step(step)
            with self._open_manager(max_to_keep=2, cleanup_tmp_directories=True) as manager:
                manager.save(checkpoint.progress.step, args=ocp.args.Composite(progress=record, **items))
            if isinstance(self.directory, Path):
                flush_to_disk(self.directory)  # Orbax does not call fsync.

    @contextmanager
    def translate_write_errors(self, error_types: tuple[type[Exception], ...] = (OSError,)) -> Iterator[None]:
        """Converts errors in the block to an `InputError` that names the last usable checkpoint.

        Args:
            error_types: The exceptions that indicate a failed write.
        """
        try:
            yield
        except error_types as error:
            steps, cause = self._list_committed_steps(), str(error).split(" [source locations")[0]
            status = f"The checkpoint of step {steps[0]} is still usable" if steps else "It has no checkpoint yet"
            hint = "Is the bucket writable?" if is_remote(self.directory) else "Is the disk full?"
            raise InputError(f"Cannot save the stage {self.directory}. {status}. {hint} {cause}") from None

    @cached_property
    def latest(self) -> Checkpoint:
        """The latest checkpoint, without its state. There is no fallback: an older one gives other predictions."""
        step, checkpoint = self.find_latest_step(), self._restore_latest_valid(best=None)
        if checkpoint.progress.step < step:
            raise InputError(
                f"The checkpoint {self.directory / str(step)} is corrupt. Run `hoi-jax train` again to restore it, or "
                f"remove that directory to use the checkpoint of step {checkpoint.progress.step}."
            )
        return checkpoint

    def resume(self, state_template: TrainState) -> Checkpoint:
        """Restores the latest valid checkpoint, and removes later, corrupt ones so that their steps can be saved again.

        Args:
            state_template: A state with the structure and shapes of the stored one.

        Returns:
            The checkpoint, including its state.
        """
        checkpoint = self._restore_latest_valid(best=None, state=_StoredTrainState(*state_template))
        for step in self._list_committed_steps():
            if step > checkpoint.progress.step:
                logger.warning("Using the checkpoint of step %d instead of step %d.", checkpoint.progress.step, step)
                self._remove_step(step)
        return checkpoint

    def _restore_latest_valid(self, **templates: Any) -> Checkpoint:
        for step in self._list_committed_steps():
            try:
                return self._restore_step(step, templates)
            except (MemoryError, InputError):
                raise
            except Exception as error:  # Orbax propagates any exception of the corrupt file's parser.
                logger.warning("Cannot read the corrupt checkpoint %s: %.200s", self.directory / str(step), error)
        raise InputError(
            f"Every checkpoint in {self.directory} is corrupt or inaccessible. If the errors above are not access "
            "errors, remove that directory to train the stage again."
        )

    def _restore_step(self, step: int, templates: dict[str, Any]) -> Checkpoint:
        items = {name: ocp.args.StandardRestore(template) for name, template in templates.items()}
        with self._open_manager() as manager:
            restored = manager.restore(step, args=ocp.args.Composite(progress=ocp.args.JsonRestore(), **items))
        record = dict(restored["progress"])
        checksums = record.pop("checksums")
        if record["step"] != step or any(_compute_checksum(restored[name]) != checksums[name] for name in items):
            raise ValueError("its step or checksum does not match")
        return Checkpoint(
            Progress(**record), restored["best"], TrainState(*restored["state"]) if "state" in items else None
        )

    def _list_committed_steps(self) -> list[int]:
        """Returns the steps in descending order."""
        return sorted(filter(self._is_committed, self._list_step_directories()), reverse=True)

    def _list_step_directories(self) -> list[int]:
        paths = self.directory.iterdir() if self.directory.is_dir() else ()
        return [int(path.name) for path in paths if path.name.isdecimal()]

    def _is_committed(self, step: int) -> bool:
        """Orbax commits a local checkpoint by renaming it to its step, and a remote one by writing a marker file."""
        return not is_remote(self.directory) or (self.directory / str(step) / "commit_success.txt").exists()

    def _remove_step(self, step: int) -> None:
        if isinstance(path := self.directory / str(step), Path):
            shutil.rmtree(path)
        else:
            path.rmtree()

    @contextmanager
    def _open_manager(self, **options: Any) -> Iterator[ocp.CheckpointManager]:
        manager_options = ocp.CheckpointManagerOptions(
            create=False,
            enable_async_checkpointing=False,
            # Skip reading metadata at startup, so one corrupt checkpoint cannot block restoring the others.
            lightweight_initialize=True,
            # Only the primary process uses checkpoints, so Orbax must not wait for the other processes.
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
            **options,
        )
        with _link_directory(self.directory) as link, ocp.CheckpointManager(link, options=manager_options) as manager:
            yield manager


@contextmanager
def _link_directory(directory: StoragePath) -> Iterator[StoragePath]:
    """Yields a temporary symbolic link to a local `directory`, or the URL of a remote one.

    Orbax parses its directory as a glob pattern. With brackets in the path, it writes unreadable checkpoints.
    """
    if not isinstance(directory, Path):
        yield directory
        return
    with tempfile.TemporaryDirectory(prefix="hoi-jax-") as parent:
        if glob.escape(parent) != parent or "\\" in parent:
            raise InputError(f"Orbax cannot use {parent}. Set TMPDIR to a path without the characters [ * ? and \\.")
        link = Path(parent, directory.name)
        link.symlink_to(directory)
        yield link


def _compute_checksum(tree: Any) -> int:
    """Orbax does not detect changed bytes in an array."""
    checksum = 0
    for leaf in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum
