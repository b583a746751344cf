"""Scores each fold's video model on its held-out videos."""

import logging
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from hoi_jax.data.videos.clips import Clip, build_clips
from hoi_jax.data.videos.dataset import PreparedVideos
from hoi_jax.data.videos.folds import ALL_DATA_FOLD, Fold
from hoi_jax.data.videos.schema import check_clips, check_video_info
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.metrics.boundaries import score_boundaries
from hoi_jax.metrics.folds import summarise_folds
from hoi_jax.metrics.notices import EmptySplitError, segment_notices
from hoi_jax.metrics.segments import check_background, frame_f1, score_segments, segment_f1
from hoi_jax.tasks.videos.held_out import compute_fold_keys, get_key_set_name, select_split_clips, select_unseen_clips
from hoi_jax.tasks.videos.metadata import load_video_metadata, load_video_models
from hoi_jax.tasks.videos.model import GIVEN_STAGE, TrainedVideoModel
from hoi_jax.tasks.videos.predictions import VideoPredictions, predict_clips
from hoi_jax.training.task import EvaluationOptions
from hoi_jax.training.workdir import Workdir

logger = logging.getLogger(__name__)


class VideoEvaluation(NamedTuple):
    """The result of `evaluate_folds`."""

    scores: dict[str, Any]
    folds: dict[str, tuple[list[Clip], VideoPredictions]]  # each fold's scored videos and its predictions


def evaluate_folds(workdir: Workdir, options: EvaluationOptions) -> VideoEvaluation:
    """Scores `options.fold` or, by default, all comparable cross-validation folds.

    Args:
        workdir: A video run.
        options: The data, split and protocol. The defaults are the test split and the `assign` protocol.

    Returns:
        The scores averaged over the folds, and each fold's predictions.

    Raises:
        EmptySplitError: If a fold has no held-out videos in the data.
    """
    data, metadata = PreparedVideos(workdir.get_data_directory(options.data)), load_video_metadata(workdir.path)
    clips, split, folds = read_annotated_clips(data), options.split or "test", metadata.folds
    labels = {segment.label for clip in clips for timeline in clip.segments.values() for segment in timeline}
    check_background(options.background, labels.union(*metadata.schema.labels.values()))
    is_training_data = data.manifest["fingerprint"] == workdir.manifest["fingerprint"]
    if split == "val" and not is_training_data:
        raise InputError(f"{workdir.path} has no validation videos in {data.directory}, which it was not trained on.")
    expected_folds = [name for name in folds if name != ALL_DATA_FOLD]
    names = [workdir.select_fold(options.fold)] if options.fold else _select_comparable_folds(workdir, expected_folds)
    if is_training_data:
        fraction = workdir.config.data.test_fraction
        fold_clips = {name: select_split_clips(name, folds[name], split, clips, fraction) for name in names}
    else:
        fold_clips = _select_external_clips(workdir, folds, names, clips)
    if empty_folds := [name for name in names if not fold_clips[name]]:
        raise EmptySplitError(
            f"The fold {empty_folds[0]} has no {split} videos in {data.directory}: it was trained on all of them, or "
            "on their subjects. Pass other videos as `data`, or another `fold`."
        )
    scores, outputs, max_entities = {}, {}, options.max_detail_entities
    for name, trained in load_video_models(workdir, names).items():
        tracked_clips = [clip for clip in fold_clips[name] if clip.tracks]
        check_clips(metadata.schema, tracked_clips)
        if not is_training_data:
            check_video_info(metadata.schema, tracked_clips)
        outputs[name] = fold_clips[name], predict_clips(trained, tracked_clips, max_entities is not None, max_entities)
        scores[name] = _score_predictions(*outputs[name], trained, options)
    missing = [name for name in expected_folds if name not in scores and ALL_DATA_FOLD not in scores]
    return VideoEvaluation(summarise_folds(scores) | ({"missing_folds": missing} if missing else {}), outputs)


def read_annotated_clips(data: PreparedVideos) -> list[Clip]:
    """Reads the videos that have labels, whether or not the labeled entities have tracks.

    Args:
        data: The prepared data.

    Returns:
        A clip for each such video.
    """
    return [clip for clip in build_clips(data.read()) if clip.segments]


def _select_external_clips(
    workdir: Workdir, folds: Mapping[str, Fold], names: Sequence[str], clips: Sequence[Clip]
) -> dict[str, list[Clip]]:
    """Returns the test videos of each fold in `names`, from data that is not the run's training data."""
    if workdir.manifest["fingerprint"] is not None:
        keys = workdir.load_example_keys(
            lambda path: compute_fold_keys(folds, read_annotated_clips(PreparedVideos(path)))
        )
        return {name: select_unseen_clips(name, keys[get_key_set_name(name)], clips) for name in names}
    # An imported checkpoint does not list its training videos. Only its held-out subject is known to be unseen.
    fold_clips = {name: list(filter(folds[name].is_test_subject, clips)) for name in names}
    for name in names:
        if not fold_clips[name]:
            cause = "was imported without `fold`" if name == ALL_DATA_FOLD else f"holds out {name}, who is in no video"
            raise InputError(
                f"{workdir.path} {cause}, so it may have been trained on every video. Import the checkpoint with the "
                "`fold` of a subject in the data, or use `hoi-jax predict` and `hoi-jax score`."
            )
    return fold_clips


def _select_comparable_folds(workdir: Workdir, expected_folds: Sequence[str]) -> list[str]:
    """Returns the finished cross-validation folds with the most epochs or, if none finished, the first trained fold."""
    trained = workdir.list_trained_folds()
    finished = [
        name for name in trained if name in expected_folds and workdir.get_checkpoints(name).latest.progress.finished
    ]
    if len(finished) < 2 or workdir.manifest["fingerprint"] is None:
        return finished or trained[:1]
    epoch_counts = {name: workdir.count_epochs(name) for name in finished}
    if unlogged := [name for name, counts in epoch_counts.items() if not counts[-1]]:
        raise InputError(
            f"metrics.jsonl in {workdir.path} has no epochs of {format_truncated_list(unlogged)}, so the folds cannot "
            "be checked for equal training. Restore that file, or evaluate each fold with `fold`."
        )
    max_epochs = max(counts[-1] for counts in epoch_counts.values())
    longest = {name: counts for name, counts in epoch_counts.items() if counts[-1] == max_epochs}
    if len(set(longest.values())) > 1:
        raise InputError(
            f"The folds of {workdir.path} have different epoch counts by stage: {longest}. "
            "Evaluate each with `fold`, or train all in a new work directory."
        )
    return list(longest)


def _score_predictions(
    clips: Sequence[Clip], predictions: VideoPredictions, trained: TrainedVideoModel, options: EvaluationOptions
) -> dict[str, Any]:
    stage, default_fps = trained.stage, trained.model.schema.fps
    timelines = [timeline for clip in clips for timeline in clip.segments.values()]
    truth, protocol = [segment for timeline in timelines for segment in timeline], options.protocol or "assign"
    scores = score_segments(truth, predictions.segments, protocol=protocol, background=options.background)
    for warning in segment_notices(truth, predictions.segments):
        logger.warning(warning)
    extra_scores: dict[str, Any] = {"segment": segment_f1(truth, predictions.segments)} if stage == GIVEN_STAGE else {}
    next_labels = [first._replace(label=second.label) for timeline in timelines for first, second in pairwise(timeline)]
    if next_labels and predictions.anticipated:
        extra_scores["anticipation"] = frame_f1(next_labels, predictions.anticipated)
        if stage == GIVEN_STAGE:
            extra_scores["segment_anticipation"] = segment_f1(next_labels, predictions.anticipated)
    if predictions.boundaries:
        extra_scores["boundary"] = score_boundaries(
            (timeline, predictions.boundaries.get((clip.name, entity), ()), clip.info.fps or default_fps)
            for clip in clips
            for entity, timeline in clip.segments.items()
        )
    for prefix, scores_by_kind in extra_scores.items():
        for kind, values in scores_by_kind.items():
            scores[kind] |= {f"{prefix}_{name}": value for name, value in values.items()}
    return scores
