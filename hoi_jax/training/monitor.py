"""The primary process's work between training steps: validation, model selection, logging and checkpointing."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

import jax
import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.training.checkpoints import Checkpoint, Progress
from hoi_jax.training.problem import Params, TrainingBatches, Validator
from hoi_jax.training.step import TrainState
from hoi_jax.training.workdir import Workdir

# By `train.select`, an epoch's rank as a function of its validation metrics. Ties select the later epoch.
SELECTION_METRICS = {
    "score": lambda metrics: metrics["score"],
    "loss": lambda metrics: -metrics["loss"],
    "last": lambda _: 0.0,
}


class TrainingMonitor:
    """Tracks the progress of one stage of one fold.

    Attributes:
        best_params: The parameters of the best epoch so far.
    """

    def __init__(
        self, workdir: Workdir, fold: str, stage: str, validator: Validator | None, batches: TrainingBatches
    ) -> None:
        self._validator, self._batches, self._train_config = validator, batches, workdir.config.train
        self._checkpoints, self._log = workdir.get_checkpoints(fold, stage), workdir.create_log(fold, stage)
        self._selection = "last" if fold in workdir.manifest.get("last_epoch_folds", ()) else self._train_config.select
        self._progress, self._last_save_time = Progress(), time.monotonic()
        self.best_params: Params = {}

    def restore_state(self, initial_state: TrainState) -> tuple[TrainState, int]:
        """Loads the latest checkpoint, if there is one.

        Args:
            initial_state: The state at step 0.

        Returns:
            The state to continue from, and its step.
        """
        if not self._checkpoints.has_checkpoint():
            return initial_state, 0
        self._progress, self.best_params, state = self._checkpoints.resume(initial_state)
        assert state is not None
        return state, self._progress.step

    @contextmanager
    def open_log(self) -> Iterator[None]:
        """Opens the metrics log at the current step, and converts write errors in the block to `InputError`."""
        with self._checkpoints.translate_write_errors():
            self._log.open(self._progress.step)
            with closing(self._log):
                yield

    def record_step(self, metrics: Mapping[str, float]) -> None:
        """Advances the progress by one step.

        Args:
            metrics: The step's metrics, which are averaged over the epoch.
        """
        progress = self._progress
        progress.step += 1
        progress.finished = progress.step == len(self._batches.dataset)
        progress.epoch_sums = {name: progress.epoch_sums.get(name, 0.0) + value for name, value in metrics.items()}

    def is_save_due(self) -> bool:
        """Returns whether `train.checkpoint_seconds` have passed since the last checkpoint."""
        return time.monotonic() - self._last_save_time >= self._train_config.checkpoint_seconds

    def save_checkpoint(self, state: TrainState) -> None:
        """Flushes the log and saves a checkpoint.

        Args:
            state: The state after the last recorded step, on the host.
        """
        _check_finite_arrays(state, self._progress.step)
        best_params = state.eval_params if self._progress.best_epoch is None else self.best_params
        self._log.flush()
        self._checkpoints.save(Checkpoint(self._progress, best_params, state))
        self._last_save_time = time.monotonic()

    def end_epoch(self, params: Params) -> dict[str, float]:
        """Validates `params`, logs the epoch, and updates `best_params`.

        Args:
            params: The parameters at the end of the epoch, on the host.

        Returns:
            The epoch's metrics, with the prefixes `train/` and `validation/`.
        """
        progress, steps_per_epoch = self._progress, self._batches.steps_per_epoch
        epoch = progress.step // steps_per_epoch
        _check_finite_arrays(params, progress.step)
        validation = self._validator(params) if self._validator else {}
        metrics = {f"train/{name}": total / steps_per_epoch for name, total in progress.epoch_sums.items()}
        metrics |= {f"validation/{name}": value for name, value in validation.items()}
        check_finite_metrics(metrics, progress.step)  # No later epoch would rank above a NaN.
        self._log.write_epoch(epoch, progress.step, metrics)
        progress.epoch_sums = {}
        rank = SELECTION_METRICS[self._selection](validation) if validation else 0.0
        if progress.best_rank is None or rank >= progress.best_rank:
            self.best_params, progress.best_epoch, progress.best_rank = params, epoch, rank
        return metrics


def check_finite_metrics(metrics: Mapping[str, float], step: int) -> None:
    """Raises `InputError` if a metric is NaN or infinite.

    Args:
        metrics: The values by name.
        step: The step number, for the message.
    """
    if names := [name for name, value in metrics.items() if not math.isfinite(value)]:
        raise _create_divergence_error(step, ", ".join(names))


def _check_finite_arrays(arrays: TrainState | Params, step: int) -> None:
    """An update can overflow although its loss was finite."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(arrays)):
        raise _create_divergence_error(step, "the parameters")


def _create_divergence_error(step: int, names: str) -> InputError:
    return InputError(
        f"Training diverged at step {step}: non-finite values in {names}. Earlier checkpoints are unchanged. Check the "
        "features, lower train.learning_rate, or set train.clip_norm."
    )
