"""Trains, evaluates and runs ASSIGN on videos."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ml_collections import ConfigDict

from hoi_jax.data.videos.clips import build_tracked_clips
from hoi_jax.data.videos.dataset import PreparedVideos
from hoi_jax.data.videos.folds import ALL_DATA_FOLD
from hoi_jax.data.videos.schema import check_clips, check_video_info
from hoi_jax.errors import InputError, format_suggestion, format_truncated_list
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.formats.videos.write import write_segments
from hoi_jax.io.storage import StoragePath
from hoi_jax.names import canonicalize_name
from hoi_jax.records import NO_OBJECT, PERSON
from hoi_jax.tasks.videos.evaluation import VideoEvaluation, evaluate_folds, read_annotated_clips
from hoi_jax.tasks.videos.metadata import build_video_metadata, load_video_metadata, load_video_models
from hoi_jax.tasks.videos.model import GIVEN_STAGE, VideoModel
from hoi_jax.tasks.videos.networks import BASELINE_NETWORKS
from hoi_jax.tasks.videos.predictions import VideoPredictions, predict_clips
from hoi_jax.tasks.videos.probe import probe_video_model
from hoi_jax.tasks.videos.serving import build_video_serving_function
from hoi_jax.tasks.videos.training import VideoTrainingProblem
from hoi_jax.tasks.videos.transfer import compute_run_keys, plan_video_transfer
from hoi_jax.training.serving import ServingFunction
from hoi_jax.training.task import EvaluationOptions, InputRequirements, PredictionOptions, Task, TrainingPlan
from hoi_jax.training.workdir import Workdir

logger = logging.getLogger(__name__)


class VideoTask(Task):
    """Segments and labels each entity of a video. `Task` documents the methods."""

    name, is_video, box_type = "videos", True, "tracks"
    unsupported_options = frozenset({"image_labels", "to_format", "photos"})

    def plan_training(
        self, config: ConfigDict, data_directory: StoragePath, work_directory: StoragePath, fold: str | None
    ) -> TrainingPlan:
        data = PreparedVideos(data_directory)
        fingerprint, annotated_clips = data.manifest["fingerprint"], read_annotated_clips(data)
        if Workdir.exists(work_directory):
            Workdir(work_directory).check_resumable(config, data_directory, fingerprint)
            metadata = load_video_metadata(work_directory)
        else:
            metadata = build_video_metadata(config, annotated_clips, data.manifest["feature_widths"])
        folds, clips = metadata.folds, [clip for clip in annotated_clips if clip.is_labeled]
        if fold is not None and fold not in folds:
            raise InputError(f"There is no fold {fold}, only {', '.join(folds)}.{format_suggestion(fold, folds)}")
        check_clips(metadata.schema, clips)
        # Batch shapes depend on all cross-validation folds, so a fold trains identically alone and with the others.
        fold_group = {name: folds[name] for name in folds if (name == ALL_DATA_FOLD) == (fold == ALL_DATA_FOLD)}

        def create_problem(seed_config: ConfigDict) -> VideoTrainingProblem:
            model = VideoModel(seed_config, metadata.schema)
            return VideoTrainingProblem(model, clips, fold_group, metadata.normalization, metadata.feature_stats)

        problem, selected_folds = create_problem(config), [fold] if fold else list(fold_group)
        for name in selected_folds:
            video_counts = map(len, (folds[name].train, folds[name].val, folds[name].test))
            logger.info("Fold %s: %d videos to train on, %d to validate on, %d to test.", name, *video_counts)
        compute_key_sets = partial(compute_run_keys, folds, clips)
        plan_transfer = partial(plan_video_transfer, problem.model, folds, clips)
        probe_record = probe_video_model(config, metadata.schema, work_directory, is_training=True)
        return TrainingPlan(
            problem,
            fingerprint,
            list(folds),
            selected_folds,
            metadata.save,
            compute_key_sets,
            create_problem,
            plan_transfer,
            probe_record,
            {name: len(split.val) for name, split in folds.items()},
        )

    def evaluate(self, workdir: Workdir, options: EvaluationOptions) -> VideoEvaluation:
        return evaluate_folds(workdir, options)

    def check_prediction_options(self, workdir: Workdir, options: PredictionOptions) -> None:
        if options.split:  # Unlike those of `unsupported_options`, this parameter applies to evaluation.
            raise InputError("`split` cannot be used with videos.")
        if (options.details or options.anticipation) and (network := workdir.config.model.network) in BASELINE_NETWORKS:
            raise InputError(f"model.network={network} has no anticipation, boundaries or attention.")
        if options.segments and workdir.manifest["stages"][-1] != GIVEN_STAGE:
            raise InputError(
                f"{workdir.path} predicts its own segments. To label `segments`, train assign_known_segments."
            )

    def predict(self, workdir: Workdir, paths: Sequence[Path], options: PredictionOptions) -> VideoPredictions:
        videos, fold = read_videos(paths, features=options.features), workdir.select_fold(options.fold)
        trained, clips = load_video_models(workdir, [fold])[fold], build_tracked_clips(videos)
        if videos.features and not trained.model.schema.feature_groups:
            logger.warning(
                "%s was trained without appearance features, so it ignores those of the input.", workdir.path
            )
        if trained.stage == GIVEN_STAGE and (unlabeled := [clip.name for clip in clips if not clip.is_labeled]):
            names = format_truncated_list(unlabeled)
            raise InputError(f"{workdir.path} labels known segments, but there are none for {names}. Pass `segments`.")
        check_clips(trained.model.schema, clips)
        check_video_info(trained.model.schema, clips)
        predictions = predict_clips(trained, clips, bool(options.details))
        if options.anticipation and predictions.segments and not predictions.anticipated:
            raise InputError(f"model.network={workdir.config.model.network} has no anticipation. Omit `anticipation`.")
        for segments, path in ((predictions.segments, options.out), (predictions.anticipated, options.anticipation)):
            if path:
                write_segments(segments, path)
        return predictions

    def build_serving_function(self, workdir: Workdir, fold: str) -> ServingFunction:
        return build_video_serving_function(load_video_models(workdir, [fold])[fold])

    def get_input_requirements(self, workdir: Workdir) -> InputRequirements:
        schema = load_video_metadata(workdir.path).schema
        parts = [part for names in schema.parts.values() if schema.corners and "" not in names for part in names]
        extra_inputs = (
            "3D boxes" if schema.corners == 6 else f"the parts {format_truncated_list(parts)}" if parts else ""
        )
        classes = set(map(canonicalize_name, schema.classes)) - {NO_OBJECT, PERSON}
        return InputRequirements(bool(schema.feature_groups), classes, extra_inputs)
