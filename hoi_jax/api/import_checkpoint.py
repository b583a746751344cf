"""Converts a released ASSIGN checkpoint to a work directory."""

import logging
from operator import attrgetter
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from hoi_jax.api.arguments import reject_urls, require_files
from hoi_jax.components import list_selections
from hoi_jax.config import Overrides, load_config
from hoi_jax.data.videos.folds import ALL_DATA_FOLD
from hoi_jax.errors import InputError
from hoi_jax.io.files import PathLike, check_output_available, write_atomically
from hoi_jax.io.torch_checkpoint import read_state_dict
from hoi_jax.tasks.videos.checkpoint_import.parameters import convert_state_dict
from hoi_jax.tasks.videos.checkpoint_import.releases import identify_released_model
from hoi_jax.tasks.videos.metadata import VideoModelMetadata, load_video_metadata
from hoi_jax.tasks.videos.model import VideoModel
from hoi_jax.training.checkpoints import Checkpoint, Progress
from hoi_jax.training.step import TrainState
from hoi_jax.training.workdir import Workdir

logger = logging.getLogger(__name__)


@reject_urls("config")
def import_checkpoint(
    checkpoint: PathLike,
    config: PathLike | ConfigDict,
    workdir: PathLike,
    *,
    fold: str | None = None,
    overrides: Overrides | None = None,
) -> None:
    """Converts a released ASSIGN checkpoint to a work directory for `predict` and `evaluate`.

    No code from the file is run. Files in the format of PyTorch 1.6 or later require the `torch` extra.

    Args:
        checkpoint: The `.tar` file of a released CAD-120 or Bimanual Actions model.
        config: `assign_cad120`, `assign_bimanual`, or another config with the checkpoint's layer sizes.
        workdir: A new directory, or one that has other imported folds of the same model.
        fold: The subject that the checkpoint held out. `evaluate` scores only that subject.
        overrides: New config values by dotted key. A checkpoint of stage 1 requires `train.stages=dense`.
    """
    config, work_directory = load_config(config, overrides), Path(workdir)
    model = config.model
    if config.task != "videos" or model.network != "assign" or model.causal or model.geometry or not model.appearance:
        raise InputError(
            "The released models are bidirectional ASSIGN networks that take only appearance features. "
            "Pass assign_cad120 or assign_bimanual as `config`."
        )
    if keys := [item.config_key for item in list_selections(config.task, config) if item.is_user_defined]:
        raise InputError(f"The released models have only built-in components. Remove the override of {keys[0]}.")
    require_files(checkpoint, "checkpoint")
    if not Workdir.exists(work_directory):
        check_output_available(work_directory)
    state_dict = read_state_dict(Path(checkpoint))
    try:
        release = identify_released_model(state_dict)
        metadata = release.build_metadata(state_dict)
        param_shapes = jax.eval_shape(VideoModel(config, metadata.schema).init_params, jax.random.key(0))
        params = convert_state_dict(state_dict, param_shapes)
    except InputError as error:
        raise InputError(f"{checkpoint}: {error}") from None
    fold, stages = release.get_fold_name(fold), config.train.stages
    empty_state = TrainState({}, (), np.zeros(2, np.uint32))  # An imported model cannot resume training.
    converted = Checkpoint(Progress(finished=True), params, empty_state)
    if Workdir.exists(work_directory):
        _check_fold_compatible(run := Workdir(work_directory), config, metadata, fold)
        run.get_checkpoints(fold).save(converted)
    else:
        with write_atomically(work_directory.resolve()) as temporary_directory:
            Workdir.create(temporary_directory, config, list(metadata.folds), stages, metadata.save)
            Workdir(temporary_directory).get_checkpoints(fold).save(converted)
    logger.info("Imported a model of %s as the fold %s, with %s boundaries.", release.name, fold, stages[-1])
    if fold == ALL_DATA_FOLD:
        logger.warning("`fold` does not name the held-out subject, so the model can predict but cannot be evaluated.")


def _check_fold_compatible(run: Workdir, config: ConfigDict, metadata: VideoModelMetadata, fold: str) -> None:
    """Raises `InputError` unless `run` is an import of the same model that does not have `fold` yet."""
    get_dimensions = attrgetter("schema.labels", "schema.feature_widths")
    is_same_import = run.manifest["fingerprint"] is None and run.config.to_dict() == config.to_dict()
    if not is_same_import or get_dimensions(load_video_metadata(run.path)) != get_dimensions(metadata):
        raise InputError(f"{run.path} has another model or config. Use a new work directory.")
    if run.get_checkpoints(fold).has_checkpoint():
        raise InputError(f"{run.path} already has the fold {fold}. Pass another `fold`, or use a new work directory.")
