"""The training loop: every stage of every fold, from the start or from the latest checkpoint."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grain
import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from hoi_jax.config import flatten_config
from hoi_jax.io.storage import StoragePath
from hoi_jax.training import distributed
from hoi_jax.training.compilation import start_initialization
from hoi_jax.training.initialization import Initialization, create_initialization, load_initialization
from hoi_jax.training.monitor import TrainingMonitor, check_finite_metrics
from hoi_jax.training.probe_record import ensure_probe_record
from hoi_jax.training.problem import Params, TrainingBatches
from hoi_jax.training.signals import defer_interrupts
from hoi_jax.training.step import SCHEDULES, StepSchedule, TrainStep, get_local_shards
from hoi_jax.training.task import TrainingPlan
from hoi_jax.training.workdir import Workdir

logger = logging.getLogger(__name__)

_PROGRESS_BAR_METRICS = ("train/loss", "validation/score")

type StepCallback = Callable[[int, Mapping[str, float]], object]


@dataclass
class TimingStats:
    """The durations of a stage. The stage's last log record has them as `record.timing`."""

    epoch_seconds: list[float] = field(default_factory=list)  # including validation and checkpoints
    input_wait_seconds: float = 0.0


def resolve_initialization(
    plan: TrainingPlan, config: ConfigDict, data_directory: StoragePath, work_directory: StoragePath
) -> Initialization | None:
    """Reads the parameters of `train.init_from`: from that source for a new run, and otherwise from the run's copy.

    Args:
        plan: The result of `Task.plan_training`.
        config: The run's config.
        data_directory: The prepared data.
        work_directory: The run's directory, which need not exist.

    Returns:
        The initialization, or None if the config has no source.
    """
    if not config.train.init_from:
        return None
    if Workdir.exists(work_directory):
        return load_initialization(work_directory, plan.selected_folds)
    return create_initialization(config, data_directory, plan.selected_folds, plan.plan_transfer)


def ensure_workdir(
    plan: TrainingPlan, config: ConfigDict, work_directory: StoragePath, initialization: Initialization | None
) -> Workdir:
    """Opens a work directory, after creating it if it does not exist.

    Args:
        plan: The result of `Task.plan_training`.
        config: The run's config.
        work_directory: Its path.
        initialization: The result of `resolve_initialization`.

    Returns:
        The work directory.
    """

    def save_metadata(directory: Path) -> None:
        plan.save_metadata(directory)
        if initialization:
            initialization.save(directory)

    if not Workdir.exists(work_directory):
        stages, last_epoch_folds = list(plan.problem.losses), _list_last_epoch_folds(plan, config.train)
        Workdir.create(work_directory, config, plan.folds, stages, save_metadata, plan.fingerprint, last_epoch_folds)
    if plan.probe_record:
        ensure_probe_record(work_directory, plan.probe_record)
    return Workdir(work_directory)


def _list_last_epoch_folds(plan: TrainingPlan, train_config: ConfigDict) -> list[str]:
    """Returns the folds with too few validation examples. A run stores them, so resuming never changes its rule."""
    minimum = 0 if train_config.select == "last" else train_config.min_validation_count
    counts = {fold: count for fold, count in plan.validation_counts.items() if 0 < count < minimum}
    if counts:
        logger.info(
            "Keeping the last epoch: %d validation examples are too few to select one (train.min_validation_count=%d).",
            max(counts.values()),
            minimum,
        )
    return list(counts)


def train_folds(
    plan: TrainingPlan,
    config: ConfigDict,
    data_directory: StoragePath,
    work_directory: StoragePath,
    on_step: StepCallback | None = None,
    shared_steps: dict[str, TrainStep] | None = None,
) -> None:
    """Trains the remaining steps of `plan.selected_folds`. The folds share each stage's compilations.

    Args:
        plan: The result of `Task.plan_training`.
        config: The run's config.
        data_directory: The prepared data, whose location the work directory records.
        work_directory: Created if it does not exist. Only the primary process uses it.
        on_step: Called with each step's number in its stage, from 1, and its metrics. Metrics are read
            asynchronously, so the next step may already be running.
        shared_steps: By stage, the compiled steps of other seeds. Missing stages are added to it.

    Raises:
        InputError: If training diverges, or a checkpoint cannot be written.
        KeyboardInterrupt: After SIGINT or SIGTERM, once a checkpoint is saved.
    """
    problem, stages, workdir, initialization = plan.problem, list(plan.problem.losses), None, None
    if distributed.is_primary_process():
        initialization = resolve_initialization(plan, config, data_directory, work_directory)
        workdir = ensure_workdir(plan, config, work_directory, initialization)
        workdir.save_example_keys(plan.compute_key_sets)
    distributed.check_equal_across_processes(
        config=sorted(flatten_config(config)), data=plan.fingerprint, fold=list(plan.selected_folds)
    )
    logger.info("Devices: %s.", distributed.format_devices())
    with workdir.open_for_training(config, data_directory) if workdir else nullcontext():
        init_key, *stage_keys = jax.random.split(jax.random.key(config.seed), 1 + len(stages))
        param_shapes, initial_params = start_initialization(problem.init_params, init_key)
        steps = {} if shared_steps is None else shared_steps
        for name in stages:
            if name not in steps:
                steps[name] = TrainStep(problem.losses[name], param_shapes, problem.constants, config.train)
        train_steps = [steps[name] for name in stages]
        for fold in plan.selected_folds:
            batches = problem.create_batches(fold, get_local_shards())
            # A started stage no longer depends on earlier stages, even if train.epochs has increased since.
            started = [workdir and workdir.get_checkpoints(fold, name).has_checkpoint() for name in stages]
            last_started = int(distributed.broadcast_from_primary(np.int32(max(np.flatnonzero(started), default=-1))))
            for train_step in train_steps[last_started + 1 :]:
                train_step.precompile(batches.example_batches)
            params = initial_params.result()
            if initialization:  # The other processes receive the state of the primary process.
                params = initialization.merge_params(fold, params)
            for index in range(max(last_started, 0), len(stages)):
                stage, key, monitor = stages[index], stage_keys[index], None
                if workdir:
                    monitor = TrainingMonitor(workdir, fold, stage, problem.create_validator(fold, stage), batches)
                title = f"{fold}/{stage}"
                params = _train_stage(title, train_steps[index], batches, monitor, params, key, config.train, on_step)


def _train_stage(
    title: str,
    train_step: TrainStep,
    batches: TrainingBatches,
    monitor: TrainingMonitor | None,
    params: Params,
    key: PRNGKeyArray,
    train_config: ConfigDict,
    on_step: StepCallback | None,
) -> Params:
    """Trains from `params`, unless the stage has a checkpoint.

    The primary process, which alone has a `monitor`, returns the best parameters. The others return `params`.
    """
    state = train_step.create_state(params, key)
    state, start_step = monitor.restore_state(state) if monitor else (state, 0)
    state = distributed.broadcast_from_primary(state)
    start_step, step_count = int(distributed.broadcast_from_primary(np.int32(start_step))), len(batches.dataset)
    if start_step >= step_count:
        return monitor.best_params if monitor else params
    state, timing = train_step.copy_to_devices(state), TimingStats()
    compute_rate_factor, peak_rate = SCHEDULES[train_config.schedule], train_config.learning_rate
    dataset = batches.dataset[start_step:].map(train_step.shard_batch).to_iter_dataset(grain.ReadOptions(0, 0))
    with (
        monitor.open_log() if monitor else nullcontext(),
        closing(iter(grain.experimental.ThreadPrefetchIterDataset(dataset, prefetch_buffer_size=2))) as iterator,
        defer_interrupts() as interrupt,
        tqdm(desc=title, initial=start_step, total=step_count, unit="step", mininterval=1, disable=not monitor) as bar,
    ):
        pending_metrics, start_time = [], time.monotonic()
        for step, batch in enumerate(_measure_input_wait(iterator, timing), start_step + 1):
            progress = (step - 0.5) / step_count
            learning_rate = np.float32(peak_rate * compute_rate_factor(progress))
            schedule = StepSchedule(np.int32(step - 1), np.float32(progress), learning_rate)
            state, metrics = train_step(state, batch, schedule)
            pending_metrics.append((step, metrics))
            bar.update()

            should_stop = distributed.is_stop_requested(interrupt.is_set(), step)
            should_save = should_stop or step == step_count or (monitor is not None and monitor.is_save_due())
            is_epoch_end = step % batches.steps_per_epoch == 0
            # Reading a step's metrics blocks until the step completes, so the latest stay unread until needed.
            while len(pending_metrics) > (0 if should_save or is_epoch_end else 1):
                completed_step, metrics = pending_metrics.pop(0)
                check_finite_metrics(values := metrics.to_dict(), completed_step)
                if monitor:
                    monitor.record_step(values)
                if on_step:
                    on_step(completed_step, values)
            if monitor and is_epoch_end:
                values = monitor.end_epoch(train_step.copy_to_host(state.eval_params))
                bar.set_postfix({name: values[name] for name in _PROGRESS_BAR_METRICS if name in values}, refresh=False)
                timing.epoch_seconds.append(time.monotonic() - start_time - sum(timing.epoch_seconds))
            if monitor and should_save:
                monitor.save_checkpoint(train_step.copy_to_host(state))
            if should_stop:
                break
        # This is also a barrier: no process exits before the primary process has saved.
        if distributed.gather_from_processes(np.array(interrupt.is_set())).any():
            raise KeyboardInterrupt
    if not monitor:
        return params
    wait_percent = 100 * timing.input_wait_seconds / sum(timing.epoch_seconds)
    logger.info("%s: %.0f%% of the time was spent waiting for input.", title, wait_percent, extra={"timing": timing})
    return monitor.best_params


def _measure_input_wait(batches: Iterator[Any], timing: TimingStats) -> Iterator[Any]:
    request_time = time.monotonic()
    for batch in batches:
        timing.input_wait_seconds += time.monotonic() - request_time
        yield batch
        request_time = time.monotonic()
