"""The work directory, which has everything needed to resume a run or to use its model, and can be moved."""

import io
import logging
import math
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import quote
from zipfile import BadZipFile

import numpy as np
from ml_collections import ConfigDict

from hoi_jax.config import Overrides, flatten_config, load_run_config
from hoi_jax.data.content_keys import ContentKeys
from hoi_jax.data.extractor_config import RECIPE_FILE, check_same_backbone, read_recipe
from hoi_jax.data.manifest import read_content_digests, read_fingerprint
from hoi_jax.errors import InputError, format_suggestion, format_truncated_list
from hoi_jax.io import storage
from hoi_jax.io.files import PathLike, acquire_file_lock
from hoi_jax.io.manifest import read_manifest, write_json, write_manifest
from hoi_jax.io.storage import StoragePath, is_remote, parse_storage_path
from hoi_jax.training.checkpoints import CheckpointStore
from hoi_jax.training.logs import RemoteStageLog, StageLog, read_metrics_log
from hoi_jax.training.probe_record import PROBE_FILE
from hoi_jax.training.problem import Params

logger = logging.getLogger(__name__)

SEED_PREFIX = "seed-"
SOURCE_DIRECTORY = "init_from"  # what the run has copied from `train.init_from`
SOURCE_KEYS_FILE = f"{SOURCE_DIRECTORY}/example_keys.npz"
BASE_MODEL_FILE = "base_model.zip"  # the frozen weights that the image network `finetune` corrects
_MANIFEST_FILE = "run.json"
_CONFIG_FILE = "config.json"
_METRICS_FILE = "metrics.jsonl"
_KEYS_FILE = "example_keys.npz"
_LOCK_FILE = "lock"
_METADATA_FILES = RECIPE_FILE, "model.json", "vocabulary.csv"
_PROTECTED_FILES = _MANIFEST_FILE, _CONFIG_FILE, _METRICS_FILE, PROBE_FILE, BASE_MODEL_FILE, *_METADATA_FILES
_PROTECTED_DIRECTORIES = "checkpoints", SOURCE_DIRECTORY
_KEYS_MUTABLE_ON_RESUME = (
    "train.epochs",
    "train.checkpoint_seconds",
    "train.min_validation_count",
    "data.cache_gb",
    "predict.label_absent",
)

type KeySets = Mapping[str, ContentKeys]


def read_arrays(path: StoragePath) -> dict[str, np.ndarray]:
    """Reads a `.npz` file of a work directory.

    Args:
        path: A local or remote file.

    Returns:
        The arrays by name.
    """
    try:
        return dict(np.load(io.BytesIO(path.read_bytes())))
    except (ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is corrupt: {error}") from None


def list_seed_directories(directory: StoragePath) -> list[StoragePath]:
    """Lists the subdirectories that `train` creates for several seeds.

    Args:
        directory: Any path.

    Returns:
        The paths, in ascending order of seed.
    """
    names = [path.name for path in directory.iterdir()] if directory.is_dir() else []
    seeds = [int(match[1]) for name in names if (match := re.fullmatch(f"{SEED_PREFIX}(0|[1-9][0-9]*)", name))]
    return [directory / f"{SEED_PREFIX}{seed}" for seed in sorted(seeds)]


class Workdir:
    """An existing work directory.

    Attributes:
        path: Its local path or `gs://` URL.
        manifest: The content of `run.json`. Its training data `fingerprint` is None for an imported model.
        config: The stored config, with any overrides.
    """

    def __init__(self, path: PathLike, overrides: Overrides | None = None) -> None:
        """Opens a work directory.

        Args:
            path: Its path or URL.
            overrides: New values for the config's `predict` keys.
        """
        self.path = parse_storage_path(path)
        self._lock_token = uuid.uuid4().hex
        if not self.exists(self.path) and (seed_directories := list_seed_directories(self.path)):
            raise InputError(
                f"{self.path} has a model for each seed. Pass one of them: {format_truncated_list(seed_directories)}."
            )
        self.manifest = read_manifest(self.path / _MANIFEST_FILE, "a work directory (see `hoi-jax train`)")
        self.config = load_run_config(self.path / _CONFIG_FILE, overrides)
        if keys := [key for key in overrides or {} if not key.startswith("predict.")]:
            raise InputError(f"{format_truncated_list(keys)} cannot change after training. Only predict.* keys can.")

    @staticmethod
    def exists(path: StoragePath) -> bool:
        """Returns whether `path` is a work directory."""
        return (path / _MANIFEST_FILE).exists()

    @staticmethod
    def create(
        path: StoragePath,
        config: ConfigDict,
        folds: Sequence[str],
        stages: Sequence[str],
        save_metadata: Callable[[Path], None],
        fingerprint: str | None = None,
        last_epoch_folds: Sequence[str] = (),
    ) -> None:
        """Atomically creates a work directory without checkpoints.

        Args:
            path: A new or empty directory.
            config: The run's config.
            folds: The names of all folds.
            stages: The names of the stages, in order.
            save_metadata: Writes the model's metadata into the local directory that it is passed.
            fingerprint: That of the training data, or None for an imported model.
            last_epoch_folds: The folds that keep their last epoch, whatever `train.select` is.
        """
        storage.check_directory_available(path)
        manifest = {"folds": list(folds), "stages": list(stages), "fingerprint": fingerprint, "data": []}
        manifest |= {"last_epoch_folds": list(last_epoch_folds)} if last_epoch_folds else {}
        with storage.stage_directory(path, _MANIFEST_FILE) as directory:
            directory.mkdir()
            save_metadata(directory)
            write_json(directory / _CONFIG_FILE, config.to_dict())
            write_manifest(directory / _MANIFEST_FILE, manifest)

    def check_task(self, task_name: str, command: str) -> None:
        """Raises `InputError` unless the run's `config.task` is `task_name`.

        Args:
            task_name: The only task that the command supports.
            command: The command's name, for the message.
        """
        if self.config.task != task_name:
            raise InputError(
                f"{self.path} is a model of {self.config.task}, but {command} requires a model of {task_name}."
            )

    def format_config_changes(self, config: ConfigDict, ignored_keys: Sequence[str] = ()) -> str:
        """Describes how a config differs from the stored one, except in the keys that may change on resuming.

        Args:
            config: Another config.
            ignored_keys: Further keys that may differ.

        Returns:
            The changed keys with both values, or "" if there are none.
        """
        old, new = dict(flatten_config(self.config)), dict(flatten_config(config))
        keys = [key for key in old | new if key not in (*_KEYS_MUTABLE_ON_RESUME, *ignored_keys)]
        changes = [
            f"{key} was {old.get(key)!r} and is now {new.get(key)!r}" for key in keys if old.get(key) != new.get(key)
        ]
        return format_truncated_list(changes)

    def check_resumable(self, config: ConfigDict, data_directory: StoragePath, fingerprint: str) -> None:
        """Raises `InputError` unless the run can continue with this config and data.

        Args:
            config: It must equal the stored config, except for more epochs and the keys of `_KEYS_MUTABLE_ON_RESUME`.
            data_directory: The prepared data.
            fingerprint: The data's fingerprint. It must equal the stored one.
        """
        prefix = f"Cannot resume {self.path}:"
        if changes := self.format_config_changes(config):
            raise InputError(
                f"{prefix} {changes}. Use a new work directory, or pass `config={self.path / _CONFIG_FILE}`."
            )
        if config.train.epochs < (stored_epochs := self.config.train.epochs):
            raise InputError(
                f"{prefix} train.epochs={config.train.epochs} is less than the stored value {stored_epochs}. "
                f"Set train.epochs >= {stored_epochs}."
            )
        if fingerprint != self.manifest["fingerprint"]:
            old, new = self.manifest.get("digests", {}), read_content_digests(data_directory)
            names = [name for name in sorted(old | new) if old.get(name) != new.get(name)] if old else []
            detail = f" in {format_truncated_list(names, 5)}" if names else ""
            raise InputError(
                f"{prefix} {data_directory} differs from its training data{detail}. Use a new work directory."
            )

    @contextmanager
    def open_for_training(self, config: ConfigDict, data_directory: StoragePath) -> Iterator[None]:
        """Locks the directory for the duration of the block, and records the current config and data location.

        Args:
            config: The config, which replaces the stored one.
            data_directory: The prepared data.
        """
        with self._acquire_lock():
            self.config, data_directory = config, storage.resolve_path(data_directory)
            locations = [str(data_directory)]
            if not is_remote(data_directory) and not is_remote(self.path):
                locations.insert(0, os.path.relpath(data_directory, self.path.resolve()))
            data_fields = {"data": locations, "digests": read_content_digests(data_directory)}
            write_json(self.path / _CONFIG_FILE, config.to_dict())
            write_manifest(self.path / _MANIFEST_FILE, self.manifest | data_fields)
            read_recipe(data_directory).save(self.path)
            yield

    def _acquire_lock(self) -> AbstractContextManager[None]:
        if isinstance(self.path, Path):
            return acquire_file_lock(self.path / _LOCK_FILE, f"Another process is training in {self.path}.")
        # A preempted host cannot release a lock, so the latest writer takes over, and `_check_lock` stops the other.
        (self.path / _LOCK_FILE).write_text(self._lock_token)
        return nullcontext()

    def _check_lock(self) -> None:
        if (self.path / _LOCK_FILE).read_text() != self._lock_token:
            raise InputError(f"Another process has started training in {self.path}, so this one stops without saving.")

    def get_data_directory(self, data: PathLike | None) -> StoragePath:
        """Resolves the `data` argument of a command.

        Args:
            data: Prepared data, or None for the run's training data.

        Returns:
            The data's directory.

        Raises:
            InputError: If `data` has features of another backbone, or the training data has moved or changed.
        """
        if data is not None:
            path = parse_storage_path(data)
            if (recipe := read_recipe(self.path)).appearance and self.config.model.appearance and path.is_dir():
                check_same_backbone(recipe, self.path, read_recipe(path), path)
            return path
        if (training_data := self.find_training_data()) is not None:
            return training_data
        if location := next(filter(read_fingerprint, self._list_data_locations()), None):
            raise InputError(
                f"{location} differs from the data that {self.path} was trained on. Pass the training data as "
                "`data`, or pass this directory as `data` to score its held-out examples."
            )
        raise InputError(f"Cannot find the data of {self.path}. Pass its directory as `data`.")

    def find_training_data(self) -> StoragePath | None:
        """Returns the first recorded location, relative or absolute, whose data has the run's fingerprint, or None."""
        fingerprint = self.manifest["fingerprint"]
        return next((path for path in self._list_data_locations() if read_fingerprint(path) == fingerprint), None)

    def _list_data_locations(self) -> list[StoragePath]:
        paths = map(parse_storage_path, self.manifest["data"])
        if is_remote(self.path):  # A URL cannot have `..`, so relative locations do not apply.
            return [path for path in paths if path.is_absolute()]
        return [path if is_remote(path) else self.path / path for path in paths]

    def save_example_keys(self, compute_key_sets: Callable[[], KeySets]) -> None:
        """Stores the content keys with which `evaluate` detects training examples in other data, unless they exist.

        Args:
            compute_key_sets: Returns the named key sets of the run's training and validation examples.
        """
        if not (path := self.path / _KEYS_FILE).exists():
            np.savez(buffer := io.BytesIO(), allow_pickle=False, **compute_key_sets())
            storage.write_file(path, buffer.getvalue())

    def load_example_keys(
        self, compute_key_sets: Callable[[StoragePath], KeySets], required_names: Sequence[str] = ()
    ) -> KeySets:
        """Loads the keys that `save_example_keys` stored, together with those of the source of `train.init_from`.

        Args:
            compute_key_sets: Computes the keys from the training data, for a run of release 0.1, which stored none.
            required_names: Key sets that are also computed if the stored file does not have them.

        Returns:
            The named key sets.
        """
        key_sets = read_arrays(path) if (path := self.path / _KEYS_FILE).exists() else {}
        if not key_sets or not key_sets.keys() >= set(required_names):
            if (training_data := self.find_training_data()) is None:
                raise InputError(
                    f"Cannot exclude the training examples of {self.path}: it has no {_KEYS_FILE}, and its training "
                    "data has moved or changed. Rerun its `hoi-jax train` command with the original data to write that "
                    "file, or use `hoi-jax predict` and `hoi-jax score`."
                )
            key_sets = dict(compute_key_sets(training_data))
        if not self.config.train.init_from:
            return key_sets
        if not (path := self.path / SOURCE_KEYS_FILE).exists():
            raise InputError(
                f"Cannot exclude the training examples of {self.path}: those of its source, "
                f"{self.config.train.init_from}, are unknown. Use `hoi-jax predict` and `hoi-jax score`."
            )
        return key_sets | {name: np.union1d(key_sets.get(name, keys), keys) for name, keys in read_arrays(path).items()}

    def list_protected_paths(self) -> list[Path]:
        """Returns the local files and directories that commands read from this run, and that no output may replace."""
        names = *_PROTECTED_FILES, *_PROTECTED_DIRECTORIES
        return [self.path / name for name in names] if isinstance(self.path, Path) else []

    def read_history(self) -> list[dict[str, Any]]:
        """Returns the complete rows of `metrics.jsonl`."""
        return read_metrics_log(self.path / _METRICS_FILE)

    def count_epochs(self, fold: str) -> tuple[int, ...]:
        """Counts the logged epochs up to each stage's latest checkpoint.

        Args:
            fold: The fold's name.

        Returns:
            The count for each stage.
        """
        rows, counts = [row for row in self.read_history() if row["fold"] == fold], []
        for stage in self.manifest["stages"]:
            checkpoints = self.get_checkpoints(fold, stage)
            saved_step = checkpoints.find_latest_step() if checkpoints.has_checkpoint() else math.inf
            counts.append(sum(row["stage"] == stage and row["step"] <= saved_step for row in rows))
        return tuple(counts)

    def _get_stage_directory(self, root_name: str, fold: str, stage: str) -> StoragePath:
        # A fold is named after a subject, which may be any text.
        return self.path / root_name / quote(fold, safe="+").replace(".", "%2E") / stage

    def create_log(self, fold: str, stage: str) -> StageLog:
        """Creates the metrics log of one stage.

        Args:
            fold: The fold's name.
            stage: The stage's name.

        Returns:
            The log, not yet opened.
        """
        metrics_path, event_directory = self.path / _METRICS_FILE, self._get_stage_directory("tensorboard", fold, stage)
        if isinstance(metrics_path, Path) and isinstance(event_directory, Path):
            return StageLog(metrics_path, event_directory, fold, stage)
        return RemoteStageLog(metrics_path, event_directory, fold, stage, self._check_lock)

    def get_checkpoints(self, fold: str, stage: str | None = None) -> CheckpointStore:
        """Locates the checkpoints of one stage.

        Args:
            fold: The fold's name.
            stage: The stage's name. By default, the last stage.

        Returns:
            The store, which may be empty.
        """
        return CheckpointStore(self._get_stage_directory("checkpoints", fold, stage or self.manifest["stages"][-1]))

    def list_trained_folds(self) -> list[str]:
        """Returns the folds whose last stage has a checkpoint, and raises `InputError` if there are none."""
        folds = [fold for fold in self.manifest["folds"] if self.get_checkpoints(fold).has_checkpoint()]
        if not folds:
            raise InputError(f"{self.path} has no trained model yet. Run `hoi-jax train` to resume training.")
        return folds

    def select_fold(self, fold: str | None) -> str:
        """Resolves the `fold` argument of a command.

        Args:
            fold: A trained fold. It may be None if there is only one.

        Returns:
            The fold's name.
        """
        folds = self.list_trained_folds()
        if fold is None and len(folds) > 1:
            raise InputError(f"{self.path} has several models. Select one with `fold`: {', '.join(folds)}.")
        if fold is not None and fold not in folds:
            raise InputError(
                f"{self.path} has no fold {fold}, only {', '.join(folds)}.{format_suggestion(fold, folds)}"
            )
        return fold or folds[0]

    def load_params(self, fold: str) -> Params:
        """Loads a trained model, with a warning if its training is unfinished.

        Args:
            fold: A trained fold.

        Returns:
            The best parameters of its last stage.
        """
        checkpoint = self.get_checkpoints(fold).latest
        if not checkpoint.progress.finished:
            logger.warning("Training of %s in %s is not finished. Using its best checkpoint so far.", fold, self.path)
        return checkpoint.best_params
