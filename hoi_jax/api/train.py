"""Trains a model, or resumes its training."""

import logging
from collections.abc import Sequence

from ml_collections import ConfigDict

from hoi_jax.api.arguments import reject_unsupported_options
from hoi_jax.config import Overrides, load_config
from hoi_jax.data.extractor_config import read_recipe
from hoi_jax.data.manifest import read_dataset_task
from hoi_jax.errors import InputError
from hoi_jax.io.files import PathLike, check_output_available
from hoi_jax.io.storage import StoragePath, parse_storage_path
from hoi_jax.vision.interactions.settings import DEFAULT_SIGLIP

logger = logging.getLogger(__name__)


def train(
    config: PathLike | ConfigDict | None,
    data: PathLike,
    workdir: PathLike,
    *,
    fold: str | None = None,
    seeds: Sequence[int] | None = None,
    overrides: Overrides | None = None,
) -> None:
    """Trains every stage and, for videos, every fold. An existing run resumes from its latest checkpoint.

    Training uses all devices and, after `jax.distributed.initialize`, all hosts.

    Args:
        config: The name of a built-in config, such as `boxes_image`, or a config file. In Python, also a `ConfigDict`.
            With None, `finetune_image` for the photos of `detect` or `extract`, `boxes_image` for other images, and
            `boxes_video` for videos.
        data: A directory of prepared data, or its `gs://` URL.
        workdir: A new directory, or that of the run to resume. It may be a `gs://` URL.
        fold: For videos, the only subject to hold out, or `none` to train on all videos.
        seeds: The seeds to train, such as 0 1 2, each in the subdirectory `seed-N` of `workdir`. Seeds can be added to
            an existing run. By default, the config's `seed` is trained in `workdir` itself.
        overrides: New config values by dotted key, such as `seed`, `train.epochs`, `train.batch_size` or
            `train.learning_rate`.
    """
    # The CLI imports this module for `--help` and usage errors, which need not wait for JAX.
    from hoi_jax.tasks.registry import get_task
    from hoi_jax.training.distributed import check_requested_platform, is_primary_process
    from hoi_jax.training.loop import train_folds
    from hoi_jax.training.seeds import train_seeds
    from hoi_jax.training.workdir import Workdir, list_seed_directories

    data_directory, work_directory = parse_storage_path(data), parse_storage_path(workdir)
    config = load_config(_select_default_config(data_directory) if config is None else config, overrides)
    check_requested_platform()
    task = get_task(config)
    reject_unsupported_options(task.name, task.unsupported_options, fold=fold)
    if seeds is not None:
        if not isinstance(seeds, Sequence) or not 0 < len(set(seeds)) == len(seeds):
            raise InputError(f"`seeds` must list one or more distinct integers, not {seeds!r}.")
        if "seed" in (overrides or {}):
            raise InputError("`seeds` replaces the config key seed. Pass only one of them.")
        train_seeds(task, config, data_directory, work_directory, fold, seeds)
        return
    if is_primary_process() and not Workdir.exists(work_directory):
        if list_seed_directories(work_directory):
            raise InputError(f"{work_directory} has a model for each seed. Pass `seeds` to resume or add seeds.")
        check_output_available(work_directory)
    plan = task.plan_training(config, data_directory, work_directory, fold)
    train_folds(plan, config, data_directory, work_directory)


def _select_default_config(data_directory: StoragePath) -> ConfigDict:
    """The model of `detect` was trained on a detector's boxes, so only such data starts from it."""
    recipe, is_video = read_recipe(data_directory), read_dataset_task(data_directory) == "videos"
    name = "boxes_video" if is_video else "finetune_image" if recipe.detection else "boxes_image"
    logger.info("Using the config %s.", name)
    if name == "finetune_image" and recipe.appearance and "siglip" not in recipe.appearance.backbone.lower():
        logger.info(
            "It ignores the features of %s. To use features, extract with `backbone=%s`.",
            recipe.appearance.backbone,
            DEFAULT_SIGLIP,
        )
        return load_config(name, {"model.appearance": False})
    return load_config(name)
