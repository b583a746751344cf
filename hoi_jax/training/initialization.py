"""The parameters that a run takes from `train.init_from`. It stores a copy, so the source can be deleted."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from hoi_jax.errors import InputError
from hoi_jax.io.manifest import read_stored_json, write_json
from hoi_jax.io.storage import StoragePath
from hoi_jax.training.parameter_matching import ParameterMatch, Shapes, flatten_params, format_matches, format_path
from hoi_jax.training.problem import Params
from hoi_jax.training.workdir import SOURCE_DIRECTORY, SOURCE_KEYS_FILE, KeySets, Workdir, read_arrays

_DESCRIPTION_FILE = "source.json"


class TransferPlan(NamedTuple):
    """A task's rules for initializing a run from one source."""

    source_folds: Mapping[str, str]  # by fold, the source's fold that has not seen its held-out examples
    fold_errors: Mapping[str, str]  # for each other fold, the reason why there is none
    key_sets: KeySets | None  # the source's examples, under the names of the new run's key sets; None if unknown
    match_parameters: Callable[[Shapes], Mapping[str, ParameterMatch]]  # of the shapes of the source's parameters


class Initialization(NamedTuple):
    """The reused parameters of all folds. They do not depend on the seed."""

    source_folds: Mapping[str, str]
    fold_errors: Mapping[str, str]
    report: str
    key_sets: KeySets | None
    values: Mapping[str, Mapping[str, np.ndarray]]  # by source fold and parameter path; NaN where a value is new

    def merge_params(self, fold: str, params: Params) -> Params:
        """Combines the reused values with a random initialization.

        Args:
            fold: A key of `source_folds`.
            params: The randomly initialized parameters.

        Returns:
            The initial parameters of `fold`.
        """

        def merge_values(key_path: tuple, initial: np.ndarray) -> np.ndarray:
            reused = self.values[self.source_folds[fold]].get(format_path(key_path), initial)
            return np.where(np.isnan(reused), initial, reused)

        return jax.tree.map_with_path(merge_values, params)

    def save(self, work_directory: Path) -> None:
        """Writes the files that `load_initialization` reads.

        Args:
            work_directory: A local directory.
        """
        (directory := work_directory / SOURCE_DIRECTORY).mkdir()
        description = {"source_folds": self.source_folds, "fold_errors": self.fold_errors, "report": self.report}
        write_json(directory / _DESCRIPTION_FILE, description)
        for fold, name in _get_file_names(self.source_folds).items():
            np.savez(directory / name, allow_pickle=False, **self.values[fold])
        if self.key_sets is not None:
            np.savez(work_directory / SOURCE_KEYS_FILE, allow_pickle=False, **self.key_sets)


def load_initialization(work_directory: StoragePath, folds: Sequence[str]) -> Initialization:
    """Reads the initialization of an existing run.

    Args:
        work_directory: A run with `train.init_from`.
        folds: The folds to train.

    Returns:
        The initialization.
    """
    directory, keys_path = work_directory / SOURCE_DIRECTORY, work_directory / SOURCE_KEYS_FILE
    stored = read_stored_json(directory / _DESCRIPTION_FILE)
    _check_folds(stored["fold_errors"], folds)
    values = {fold: read_arrays(directory / name) for fold, name in _get_file_names(stored["source_folds"]).items()}
    return Initialization(**stored, key_sets=read_arrays(keys_path) if keys_path.exists() else None, values=values)


def create_initialization(
    config: ConfigDict,
    data_directory: StoragePath,
    folds: Sequence[str],
    plan_transfer: Callable[[Workdir], TransferPlan],
) -> Initialization:
    """Reads the source of a new run, and prints which parameters are reused.

    Args:
        config: The run's config, with `train.init_from`.
        data_directory: The run's prepared data.
        folds: The folds to train.
        plan_transfer: The task's rules.

    Returns:
        The initialization.

    Raises:
        InputError: If the source is incompatible, or was trained on the held-out examples of one of `folds`.
    """
    try:
        source = Workdir(config.train.init_from)
        source.check_task(config.task, "this config")
        if config.model.appearance:
            source.get_data_directory(data_directory)  # This rejects the features of another backbone.
        plan = plan_transfer(source)
    except InputError as error:
        raise InputError(f"Cannot use train.init_from={config.train.init_from}. {error}") from None
    _check_folds(plan.fold_errors, folds)
    params = {fold: flatten_params(source.load_params(fold)) for fold in _get_file_names(plan.source_folds)}
    source_shapes = {path: values.shape for path, values in next(iter(params.values())).items()}
    matches = plan.match_parameters(source_shapes)
    reused = {path: match for path, match in matches.items() if match.reused_count}
    if not reused:
        raise InputError(f"train.init_from={source.path} has no parameter in common with this model.")
    values = {
        fold: {path: match.copy_values(np.asarray(arrays[path])) for path, match in reused.items()}
        for fold, arrays in params.items()
    }
    lines = [f"Initializing from {source.path}."]
    if len(source.manifest["folds"]) > 1:
        lines += [f"Fold {fold} starts from its fold {name}." for fold, name in plan.source_folds.items()]
    report = "\n".join([*lines, format_matches(matches, source_shapes)])
    tqdm.write(report, file=sys.stderr)  # Like the progress bars, it must be visible in Python without logging setup.
    return Initialization(plan.source_folds, plan.fold_errors, report, plan.key_sets, values)


def check_equal_settings(source: Workdir, config: ConfigDict, keys: Iterable[str]) -> None:
    """Raises `InputError` if the source differs in a setting that gives its hidden layers another size or meaning.

    Args:
        source: The run of `train.init_from`.
        config: The new run's config.
        keys: The dotted keys that must be equal.
    """
    if changed_keys := [key for key in keys if source.config[key] != config[key]]:
        actual, expected = (
            ", ".join(f"{key}={values[key]}" for key in changed_keys) for values in (config, source.config)
        )
        raise InputError(
            f"It has {expected}, so its layers do not fit {actual}. Set the source's "
            f"values, or start from `config={source.path / 'config.json'}`."
        )


def _check_folds(fold_errors: Mapping[str, str], folds: Sequence[str]) -> None:
    for fold in folds:
        if fold in fold_errors:
            raise InputError(fold_errors[fold])


def _get_file_names(source_folds: Mapping[str, str]) -> dict[str, str]:
    """Numbers the source's folds, whose names may be any text."""
    return {fold: f"params-{index}.npz" for index, fold in enumerate(dict.fromkeys(source_folds.values()))}
