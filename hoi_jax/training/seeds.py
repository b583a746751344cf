"""Trains and opens the seeds of a run. Each seed is a complete work directory, `seed-N`, inside the run's directory."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from hoi_jax.components import list_selections
from hoi_jax.config import Overrides, load_config
from hoi_jax.data.videos.folds import ALL_DATA_FOLD
from hoi_jax.errors import InputError
from hoi_jax.io.files import PathLike
from hoi_jax.io.storage import StoragePath, check_directory_available, parse_storage_path
from hoi_jax.training import distributed, loop
from hoi_jax.training.step import TrainStep
from hoi_jax.training.task import Task
from hoi_jax.training.workdir import SEED_PREFIX, Workdir, list_seed_directories

logger = logging.getLogger(__name__)


class SeedRuns(NamedTuple):
    """The seeds of a run that can be scored together."""

    runs: list[Workdir]  # in ascending order of seed
    missing_seeds: list[int]  # those with fewer finished folds or epochs


def train_seeds(
    task: Task,
    config: ConfigDict,
    data_directory: StoragePath,
    work_directory: StoragePath,
    fold: str | None,
    seeds: Sequence[int],
) -> None:
    """Trains or resumes one seed after another. They share the loaded data and the compiled step of each batch shape.

    Args:
        task: The config's task.
        config: The run's config, whose `seed` is ignored.
        data_directory: The prepared data.
        work_directory: A new directory, or that of a run with the same config and data.
        fold: The only fold to train, or None for all cross-validation folds.
        seeds: The distinct seeds to train. Other seeds in `work_directory` remain unchanged.
    """
    runs = _open_seed_runs(work_directory)
    if distributed.is_primary_process() and not runs and not list_seed_directories(work_directory):
        check_directory_available(work_directory)
    configs = {seed: load_config(config, {"seed": seed}) for seed in (*runs, *seeds)}
    paths = {seed: runs[seed].path if seed in runs else work_directory / f"{SEED_PREFIX}{seed}" for seed in configs}
    first_seed = next(iter(configs))  # If it exists, new seeds copy its metadata and initialization.
    plan = task.plan_training(configs[first_seed], data_directory, paths[first_seed], fold)
    for seed, run in runs.items():
        run.check_resumable(configs[seed], data_directory, plan.fingerprint)
    distributed.check_equal_across_processes(seeds=list(seeds))
    if distributed.is_primary_process():
        initialization = loop.resolve_initialization(plan, configs[first_seed], data_directory, paths[first_seed])
        for seed in seeds:  # After an interrupt, `evaluate` can then name the seeds that have not started.
            loop.ensure_workdir(plan, configs[seed], paths[seed], initialization)
    # A user-defined component may read `config.seed`, which a shared step would have compiled in.
    is_shareable = not any(selection.is_user_defined for selection in list_selections(config.task, config))
    shared_steps: dict[str, TrainStep] | None = {} if is_shareable else None
    for number, seed in enumerate(seeds, 1):
        logger.info("Seed %d (%d of %d), in %s.", seed, number, len(seeds), paths[seed])
        seed_plan = plan._replace(problem=plan.create_problem(configs[seed]))
        loop.train_folds(seed_plan, configs[seed], data_directory, paths[seed], shared_steps=shared_steps)


def open_comparable_seeds(path: PathLike, fold: str | None = None, overrides: Overrides | None = None) -> SeedRuns:
    """Opens the seeds that have finished the same folds and epochs, and logs the others.

    Args:
        path: A work directory, with or without several seeds.
        fold: The only fold to consider, or None for all cross-validation folds.
        overrides: New values for the config's `predict` keys.

    Returns:
        The seeds with the most finished epochs. A run with one seed is returned even if it is unfinished.

    Raises:
        InputError: If the seeds differ in their config or data, or none has finished.
    """
    runs = _open_seed_runs(parse_storage_path(path), overrides)
    if len(runs) < 2:
        return SeedRuns(list(runs.values()) or [Workdir(path, overrides)], [])
    first_run, *other_runs = runs.values()
    for run in other_runs:
        changes = first_run.format_config_changes(run.config, ignored_keys=["seed"])
        if changes or run.manifest["fingerprint"] != first_run.manifest["fingerprint"]:
            raise InputError(
                f"{first_run.path} and {run.path} are not seeds of one run: {changes or 'their data differs'}."
            )
    epoch_counts = {seed: _count_finished_epochs(run, fold) for seed, run in runs.items()}
    expected_counts = max(epoch_counts.values(), key=_rank_progress)
    if not expected_counts:
        description = "training" if fold is None else f"the fold {fold}"
        raise InputError(f"No seed in {path} has finished {description}. Run `hoi-jax train` with --seeds to resume.")
    missing_seeds = [seed for seed, counts in epoch_counts.items() if counts != expected_counts]
    for seed in missing_seeds:
        logger.warning("Skipped %s, which has not finished the same folds and epochs as the others.", runs[seed].path)
    return SeedRuns([run for seed, run in runs.items() if seed not in missing_seeds], missing_seeds)


def _open_seed_runs(directory: StoragePath, overrides: Overrides | None = None) -> dict[int, Workdir]:
    """`directory` is itself one of the seeds if it was first trained without `seeds`."""
    runs: dict[int, Workdir] = {}
    for path in filter(Workdir.exists, [directory, *list_seed_directories(directory)]):
        run = Workdir(path, overrides)
        if (other_run := runs.setdefault(run.config.seed, run)) is not run:
            raise InputError(f"{other_run.path} and {path} both have seed={run.config.seed}. Move one of them.")
    return dict(sorted(runs.items()))


def _count_finished_epochs(run: Workdir, fold: str | None) -> dict[str, tuple[int, ...]]:
    """Returns the epochs by stage of each finished fold that `evaluate` would score."""
    stores = {name: run.get_checkpoints(name) for name in run.manifest["folds"] if fold in (None, name)}
    finished = [name for name, store in stores.items() if store.has_checkpoint() and store.latest.progress.finished]
    return {name: run.count_epochs(name) for name in [name for name in finished if name != ALL_DATA_FOLD] or finished}


def _rank_progress(epoch_counts: dict[str, tuple[int, ...]]) -> tuple[int, int]:
    """Returns the number of finished cross-validation folds, and the total number of epochs."""
    return len(epoch_counts.keys() - {ALL_DATA_FOLD}), sum(map(sum, epoch_counts.values()))
