"""The schema, folds and normalization statistics of a video run, stored in its work directory as `model.json`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.examples import ResampledVideo
from hoi_jax.data.videos.features import NormalizationStats
from hoi_jax.data.videos.folds import Fold, create_folds
from hoi_jax.data.videos.normalization import compute_feature_sums, compute_normalization_stats
from hoi_jax.data.videos.presence import has_hidden_object_labels
from hoi_jax.data.videos.schema import Schema, check_video_info, infer_schema
from hoi_jax.data.videos.size_limits import check_video_size
from hoi_jax.data.videos.standardization import FeatureMoments, FeatureStats, compute_feature_stats
from hoi_jax.io.manifest import read_stored_json, write_json
from hoi_jax.io.storage import StoragePath
from hoi_jax.tasks.videos.model import TrainedVideoModel, VideoModel
from hoi_jax.tasks.videos.probe import probe_video_model
from hoi_jax.training.workdir import Workdir

logger = logging.getLogger(__name__)

_FILE_NAME = "model.json"


class VideoModelMetadata(NamedTuple):
    """The properties of a run that are derived from its data before training."""

    schema: Schema
    folds: Mapping[str, Fold]
    normalization: Mapping[str, NormalizationStats]  # by fold; empty without geometry; stored as "moments"
    # By fold. It is empty if the model takes raw features, as imported checkpoints and the runs of release 0.1 do.
    feature_stats: Mapping[str, FeatureStats] = MappingProxyType({})

    def save(self, directory: Path) -> None:
        """Writes `model.json`.

        Args:
            directory: The work directory.
        """
        folds = {name: fold._asdict() for name, fold in self.folds.items()}
        stats = {"moments": dict(self.normalization), "feature_moments": dict(self.feature_stats)}
        stats = jax.tree.map(np.ndarray.tolist, stats)
        write_json(directory / _FILE_NAME, {"schema": asdict(self.schema), "folds": folds, **stats})


def load_video_metadata(directory: StoragePath) -> VideoModelMetadata:
    """Reads `model.json`.

    Args:
        directory: The work directory.

    Returns:
        The run's metadata.
    """
    stored = read_stored_json(directory / _FILE_NAME)
    schema, folds = Schema(**stored["schema"]), {name: Fold(**fold) for name, fold in stored["folds"].items()}
    # Release 0.1 stored the default rate both for videos that specify it and for videos that specify none.
    has_defaults = (schema.fps, schema.diagonal) == (Schema.fps, None)
    is_imported = not any(fold.train for fold in folds.values())
    if "has_stated_fps" not in stored["schema"] and has_defaults and not is_imported:
        schema = replace(schema, has_stated_fps=None)
    stats = {name: NormalizationStats(*map(np.float32, rows)) for name, rows in stored["moments"].items()}
    feature_stats = {
        name: {group: FeatureMoments(*np.array(rows, np.float32)) for group, rows in groups.items()}
        for name, groups in stored.get("feature_moments", {}).items()
    }
    return VideoModelMetadata(schema, folds, stats, feature_stats)


def build_video_metadata(config: ConfigDict, clips: Sequence[Clip], widths: Mapping[str, int]) -> VideoModelMetadata:
    """Derives a new run's metadata from its data.

    Args:
        config: The run's config.
        clips: The videos that have labels.
        widths: The width of the features of each kind and pair of kinds.

    Returns:
        The metadata.

    Raises:
        InputError: If the videos are inconsistent, exceed a size limit, or do not match `data.folds`.
    """
    folds, clips = create_folds(clips, config.data), [clip for clip in clips if clip.is_labeled]
    schema = infer_schema(clips, widths, config.model)
    check_video_info(schema, clips)
    has_hidden_labels = has_hidden_object_labels(clips, schema.fps, config.predict.max_gap_seconds)
    schema = replace(schema, absent_labeled_kinds=["object"] if has_hidden_labels else [])
    if has_hidden_labels and config.predict.label_absent == "auto":
        logger.info("The labels cover objects that are out of view, so predictions will too. See predict.label_absent.")
    for clip in clips:
        check_video_size(ResampledVideo(clip, schema, config))
    feature_stats = compute_feature_stats(clips, folds, schema.feature_groups) if config.data.standardize else {}
    if not schema.corners:
        return VideoModelMetadata(schema, folds, {}, feature_stats)
    sums = {clip.name: compute_feature_sums(ResampledVideo(clip, schema, config)) for clip in clips}
    stats = {name: compute_normalization_stats(sums[video] for video in fold.train) for name, fold in folds.items()}
    return VideoModelMetadata(schema, folds, stats, feature_stats)


def load_video_models(workdir: Workdir, folds: Sequence[str]) -> dict[str, TrainedVideoModel]:
    """Loads trained models. They share one `VideoModel`, and therefore its compilations.

    Args:
        workdir: The run.
        folds: The names of the folds to load.

    Returns:
        Each fold's model.
    """
    schema, _, stats, feature_stats = load_video_metadata(workdir.path)
    probe_video_model(workdir.config, schema, workdir.path, is_training=False)
    model, stage = VideoModel(workdir.config, schema), workdir.manifest["stages"][-1]
    return {
        fold: TrainedVideoModel(model, workdir.load_params(fold), stats.get(fold), stage, feature_stats.get(fold))
        for fold in folds
    }
