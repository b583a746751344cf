"""Evaluation of a run, retaining the intermediate results that the report's plots take."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hoi_jax.config import flatten_config
from hoi_jax.data.manifest import read_fingerprint
from hoi_jax.data.videos.clips import Clip, build_tracked_clips
from hoi_jax.data.videos.dataset import PreparedVideos
from hoi_jax.data.videos.schema import check_clips
from hoi_jax.errors import format_truncated_list
from hoi_jax.io.storage import StoragePath, resolve_path
from hoi_jax.metrics.error_analysis import MatchResults
from hoi_jax.metrics.images import judge_interactions
from hoi_jax.metrics.notices import EmptySplitError
from hoi_jax.metrics.precision import average_defined_scores
from hoi_jax.metrics.segments import ConfusionCounts, compute_frame_confusion, get_background_labels, score_segments
from hoi_jax.metrics.triplets import format_class_name
from hoi_jax.records import KINDS, Segment
from hoi_jax.report.curves import History
from hoi_jax.report.timelines import Timeline
from hoi_jax.tasks.images.metadata import ImageModelMetadata, load_image_metadata
from hoi_jax.tasks.images.task import ImageTask
from hoi_jax.tasks.videos.metadata import load_video_metadata, load_video_models
from hoi_jax.tasks.videos.model import GIVEN_STAGE, LEARNED_STAGE
from hoi_jax.tasks.videos.predictions import VideoPredictions, predict_clips
from hoi_jax.tasks.videos.task import VideoTask
from hoi_jax.training.task import EvaluationOptions
from hoi_jax.training.workdir import Workdir

_MAX_TRAINING_VIDEOS = 3
_MAX_DETAIL_ENTITIES = 32  # The plots show at most 12 entities and 24 pairs; attention is quadratic in this count.
_VALIDATION_NOTE = "These are the validation {}. They selected the checkpoint, so the scores are optimistic."


@dataclass(kw_only=True)
class RunAnalysis:
    """The contents of a report that both tasks have."""

    name: str  # of the work directory
    config: Mapping[str, Any]  # by dotted key
    history: History
    notes: list[str]  # caveats about the scores
    split: str | None = None  # None if the model was not run
    scores: dict[str, Any] | None = None  # the result of `evaluate`; None without held-out labels or a checkpoint


@dataclass(kw_only=True)
class ImageRunAnalysis(RunAnalysis):
    """The contents of an image model's report. Under V-COCO's protocol, a class is a role."""

    knowledge: ImageModelMetadata  # the run's vocabulary and priors
    verdicts: MatchResults | None = None  # the outcome of each prediction
    ap: Mapping[str, float | None] = field(default_factory=dict)  # in percent, by class
    training_pairs: Mapping[str, int] = field(default_factory=dict)  # by class
    unseen: frozenset[str] = frozenset()  # the zero-shot classes


@dataclass(kw_only=True)
class VideoRunAnalysis(RunAnalysis):
    """The contents of a video model's report."""

    timelines: list[Timeline] = field(default_factory=list)  # by descending F1@50
    confusion: Mapping[str, ConfusionCounts] = field(default_factory=dict)  # by entity kind, over all folds


def analyze_image_run(run: Workdir, options: EvaluationOptions) -> ImageRunAnalysis:
    """Evaluates an image model and classifies its errors.

    Args:
        run: The work directory.
        options: The data, split and protocol.

    Returns:
        The analysis. If the run has no checkpoint or no held-out labels, it has a note instead of scores.
    """
    metadata = load_image_metadata(run.path)
    analysis = ImageRunAnalysis(**_summarize_training(run, None, list_folds=False), knowledge=metadata)
    if not _has_checkpoint(run):
        return analysis
    try:
        evaluation = ImageTask().evaluate(run, options)
    except EmptySplitError:
        if options.split:
            raise
        analysis.notes.append("There are no scores: the data has no held-out labels. Pass other data as `data`.")
        return analysis
    analysis.scores, analysis.split = evaluation.scores, evaluation.split
    if evaluation.split == "val":
        analysis.notes.append(_VALIDATION_NOTE.format("images"))
    matching_options = {key: evaluation.options[key] for key in ("protocol", "vocabulary", "image_labels")}
    analysis.verdicts = judge_interactions(evaluation.truth, evaluation.predictions, **matching_options)

    is_by_role, ap = evaluation.scores["protocol"] == "v-coco", evaluation.scores["per_class"]
    analysis.ap = ap["role_scenario_1"] if is_by_role else ap
    analysis.training_pairs = pair_counts = Counter[str]()
    for hoi_class, count in zip(metadata.class_table.vocabulary.classes, metadata.training_pairs.tolist(), strict=True):
        pair_counts[hoi_class[0] if is_by_role else format_class_name(hoi_class)] += count
    analysis.unseen = frozenset(map(format_class_name, evaluation.options.get("unseen", ())))
    return analysis


def analyze_video_run(run: Workdir, options: EvaluationOptions) -> VideoRunAnalysis:
    """Evaluates a video model and builds a timeline for each video.

    Args:
        run: The work directory.
        options: The data, split, protocol and fold.

    Returns:
        The analysis. If no video was held out, it has a note and timelines of training videos instead of scores.
    """
    analysis = VideoRunAnalysis(**_summarize_training(run, options.fold, list_folds=True))
    if not _has_checkpoint(run) and options.fold is None:
        return analysis
    stage, protocol = run.manifest["stages"][-1], options.protocol or "assign"
    options = options._replace(protocol=protocol, max_detail_entities=_MAX_DETAIL_ENTITIES)
    try:
        scores, outputs_by_fold = VideoTask().evaluate(run, options)
    except EmptySplitError:
        fold = options.fold or run.list_trained_folds()[0]
        if options.split or not (clips := _load_training_clips(run, run.get_data_directory(options.data), fold)):
            raise
        analysis.notes.append("There are no scores: no video was held out of training. Pass other videos as `data`.")
        predictions = predict_clips(load_video_models(run, [fold])[fold], clips, True, _MAX_DETAIL_ENTITIES)
        analysis.split, analysis.timelines = "train", list(_build_timelines(clips, predictions, stage, options))
        return analysis
    analysis.scores, analysis.split = scores, options.split or "test"
    if "missing_folds" in scores:
        names = format_truncated_list(scores["missing_folds"], 20)
        analysis.notes.append(f"The cross-validation is incomplete. Missing folds: {names}.")
    if options.split == "val":
        analysis.notes.append(_VALIDATION_NOTE.format("videos"))
    if stage == GIVEN_STAGE:
        analysis.notes.append("The model takes the true segments as input, and only labels them.")
    if background_labels := get_background_labels(protocol, options.background):
        names = format_truncated_list(background_labels, 20)
        analysis.notes.append(f"Excluded from F1@k and the edit score as background: {names}.")
    timelines: list[Timeline] = []
    for fold_clips, fold_predictions in outputs_by_fold.values():
        timelines += _build_timelines(fold_clips, fold_predictions, stage, options)
    analysis.timelines = sorted(timelines, key=_compute_ranking_key, reverse=True)
    confusion: dict[str, ConfusionCounts] = defaultdict(Counter)
    for timeline in timelines:
        for kind, counts in compute_frame_confusion(timeline.truth, timeline.predictions).items():
            confusion[kind].update(counts)
    analysis.confusion = {kind: confusion[kind] for kind in KINDS if kind in confusion}
    return analysis


ANALYZERS = {ImageTask.name: analyze_image_run, VideoTask.name: analyze_video_run}


def _has_checkpoint(run: Workdir) -> bool:
    return any(run.get_checkpoints(fold).has_checkpoint() for fold in run.manifest["folds"])


def _summarize_training(run: Workdir, fold: str | None, list_folds: bool) -> dict[str, Any]:
    """Returns the required fields of `RunAnalysis`, for one fold or all. With `list_folds`, a note names the folds."""
    history = [row for row in run.read_history() if fold in (None, row["fold"])]
    last_stage = run.manifest["stages"][-1]
    fold_stages = {(row["fold"], row["stage"]) for row in history}
    fold_stages |= {(name, last_stage) for name in run.manifest["folds"] if fold in (None, name)}
    checkpoints = {key: run.get_checkpoints(*key) for key in fold_stages}
    progress = {key: store.latest.progress for key, store in checkpoints.items() if store.has_checkpoint()}
    for row in history:
        key = row["fold"], row["stage"]
        row["kept"] = key in progress and progress[key].best_epoch == row["epoch"]
    finished = {name for name, stage in progress if stage == last_stage and progress[name, stage].finished}
    unfinished = sorted({row["fold"] for row in history}.union(name for name, _ in progress) - finished)
    notes = []
    if not _has_checkpoint(run):
        notes.append("There are no scores: training has not saved a model yet. Run `hoi-jax train` to resume it.")
    elif unfinished:
        fold_names = f" of {format_truncated_list(unfinished, 20)}" if list_folds else ""
        notes.append(f"Training{fold_names} is not finished, so these results may still change.")
    config = dict(flatten_config(run.config))
    return {"name": resolve_path(run.path).name, "config": config, "history": history, "notes": notes}


def _load_training_clips(run: Workdir, data_directory: StoragePath, fold: str) -> list[Clip]:
    """Returns the first training videos of `fold`, or none if the run was trained on other data."""
    if read_fingerprint(data_directory) != run.manifest["fingerprint"]:
        return []
    metadata = load_video_metadata(run.path)
    names = set(metadata.folds[fold].train)
    clips = [clip for clip in build_tracked_clips(PreparedVideos(data_directory).read()) if clip.name in names]
    check_clips(metadata.schema, clips[:_MAX_TRAINING_VIDEOS])
    return clips[:_MAX_TRAINING_VIDEOS]


def _build_timelines(
    clips: Sequence[Clip], predictions: VideoPredictions, stage: str, options: EvaluationOptions
) -> Iterator[Timeline]:
    assert options.protocol is not None
    segments_by_video: dict[str, list[Segment]] = defaultdict(list)
    for segment in predictions.segments:
        segments_by_video[segment.video].append(segment)
    for clip in clips:
        truth = [segment for entity_segments in clip.segments.values() for segment in entity_segments]
        predicted, details = segments_by_video[clip.name], predictions.details.get(clip.name)
        scores = score_segments(truth, predicted, protocol=options.protocol, background=options.background)
        kinds = {track.entity: track.kind for track in clip.tracks} | {
            segment.entity: segment.kind for segment in truth
        }
        frame_count = clip.frames or max(segment.end for segment in truth)
        yield Timeline(clip.name, frame_count, kinds, truth, predicted, details, stage == LEARNED_STAGE, scores)


def _compute_ranking_key(timeline: Timeline) -> list[float]:
    """Returns F1@50 and, to break ties, the frame-level micro F1, each averaged over the entity kinds."""
    kind_scores = [timeline.scores[kind] for kind in KINDS if kind in timeline.scores]
    return [average_defined_scores(scores[key] for scores in kind_scores) or 0 for key in ("f1@50", "micro_f1")]
