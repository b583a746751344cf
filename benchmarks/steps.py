"""Compiled work, timed inside one process: the steps that the released programs are compared with, and an epoch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import hoi_jax
from benchmarks.case import Directories, Timing, capture_training_log, measure_best_time
from benchmarks.generated import (
    VIDEO_INFO,
    add_features,
    generate_crowded_image,
    generate_labeled_videos,
    generate_noise,
    generate_tracks,
    train_one_epoch,
)
from hoi_jax.data.images.class_table import ClassTable
from hoi_jax.data.images.dataset import TrainingSplit
from hoi_jax.data.videos.clips import build_tracked_clips
from hoi_jax.data.videos.dataset import write_prepared_videos
from hoi_jax.data.videos.examples import ResampledVideo
from hoi_jax.data.videos.folds import ALL_DATA_FOLD
from hoi_jax.formats.images.read import read_interactions
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.records import VideoSet
from hoi_jax.tasks.images.candidates import build_inference_candidates
from hoi_jax.tasks.images.metadata import ImageModelMetadata, compute_priors
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.tasks.images.predictions import predict_pairs
from hoi_jax.tasks.images.training import ImageTrainingProblem
from hoi_jax.tasks.videos.inference import compute_video_outputs
from hoi_jax.tasks.videos.metadata import build_video_metadata, load_video_metadata
from hoi_jax.tasks.videos.model import LEARNED_STAGE, TrainedVideoModel, VideoModel
from hoi_jax.tasks.videos.training import VideoTrainingProblem
from hoi_jax.training.problem import TrainingProblem
from hoi_jax.training.step import StepSchedule, TrainStep, get_local_shards
from hoi_jax.vocabularies import load_vocabulary

_FEATURE_WIDTH = 2048
_FLOP_PER_CELL = 88e6  # to train `assign_cad120` on one real (step, entity)
_ROWS = 10_100  # (pair, verb) rows of an average HICO-DET image in the released ACP code


def measure_matmul(_: Directories) -> Timing:
    matrix, square = jax.device_put(generate_noise(4096, 4096)), jax.jit(lambda matrix: matrix @ matrix)
    seconds, flop = measure_best_time(lambda: square(matrix).block_until_ready(), 8), 2 * 4096**3
    return Timing(seconds, flop, f"{flop / seconds / 1e9:.0f} GFLOP/s")


def read_cad120(directories: Directories) -> VideoSet:
    return read_videos([directories.data / "cad120" / name for name in ("tracks.csv.gz", "segments.csv", "videos.csv")])


def sample_cad120(directories: Directories) -> VideoSet:
    """Selects 16 videos whose lengths are spread evenly over the dataset."""
    videos = read_cad120(directories)
    by_length = sorted(videos.tracks, key=lambda name: videos.videos[name].frames)
    names = [by_length[round(rank)] for rank in np.linspace(0, len(by_length) - 1, 16)]
    return replace(videos, tracks={name: videos.tracks[name] for name in names})


def generate_unpadded_videos(_: Directories) -> VideoSet:
    return generate_labeled_videos(16, 300, 1, 5)


def generate_bimanual_videos(_: Directories, count: int = 32) -> VideoSet:
    videos = generate_labeled_videos(count, 300, 2, 9)
    return replace(videos, segments=tuple(segment for segment in videos.segments if segment.kind == "human"))


def measure_assign_step(
    config: str, source: Callable[[Directories], VideoSet], directories: Directories, **overrides: object
) -> Timing:
    problem, videos = _create_video_problem(config, source(directories), overrides)
    cells = _count_real_cells(videos)
    seconds = _measure_step(problem, problem.model.config, ALL_DATA_FOLD, repeats=3)
    return Timing(seconds, _FLOP_PER_CELL * cells * (config == "assign_cad120"), f"{cells:,} cells")


def measure_assign_inference(
    config: str,
    source: Callable[[Directories], VideoSet],
    directories: Directories,
    stage: str = LEARNED_STAGE,
    **overrides: object,
) -> Timing:
    """From each video's arrays, through packing, to each video's log-probabilities. The weights are untrained."""
    problem, videos = _create_video_problem(config, source(directories), overrides)
    trained = TrainedVideoModel(problem.model, problem.init_params(jax.random.key(0)), None, stage)
    for video in videos:
        _precompute_batch(video)
    predict = partial(compute_video_outputs, trained, videos)
    gates = np.concatenate([gate.ravel() for outputs in predict() for gate in outputs.boundary.values()])
    return Timing(measure_best_time(predict, 10), note=f"gates fire in {gates.mean():.0%} of cells")


def measure_assign_forward(directories: Directories) -> Timing:
    """The network alone on one video's arrays, as the released code is timed."""
    problem, (video,) = _create_video_problem("assign_bimanual", generate_bimanual_videos(directories, 1), {})
    model, cells = problem.model, jax.device_put(video.build_batch(None, video.load_features()))
    params = problem.init_params(jax.random.key(0))

    @jax.jit
    def forward(params: Any, cells: Any) -> Any:
        outputs = model.compute_outputs(params, cells, LEARNED_STAGE, model.compute_inference_noise(cells))
        return outputs.recognition, outputs.anticipation, outputs.boundary_logit, outputs.boundary

    return Timing(measure_best_time(lambda: jax.block_until_ready(forward(params, cells)), 50))


def measure_assign_epoch(directories: Directories) -> Timing:
    """The median of the second to fourth epoch of `train`, with its input pipeline and validation."""
    data, workdir = directories.temporary / "cad120-features", Path(mkdtemp(dir=directories.temporary))
    videos, handler = read_cad120(directories), capture_training_log()
    write_prepared_videos(data, add_features(videos, _FEATURE_WIDTH))
    config = hoi_jax.load_config("assign_cad120", {"train.epochs": 4, "train.stages": LEARNED_STAGE})
    hoi_jax.train(config, data, workdir, fold="Subject1")
    timing, metadata = handler.buffer[-1].timing, load_video_metadata(workdir)
    training_clips = [clip for clip in build_tracked_clips(videos) if clip.name in metadata.folds["Subject1"].train]
    cells = _count_real_cells([ResampledVideo(clip, metadata.schema, config) for clip in training_clips])
    seconds, wait_share = timing.epoch_seconds, timing.input_wait_seconds / sum(timing.epoch_seconds)
    note = f"{cells:,} cells; first epoch {seconds[0]:.0f} s; {wait_share:.0%} waiting for input"
    return Timing(median(seconds[1:]), _FLOP_PER_CELL * cells, note)


def measure_acp_step(directories: Directories) -> Timing:
    model = _create_image_model(directories)
    image = generate_crowded_image(model.metadata.class_table.vocabulary, _ROWS)
    seconds = _measure_step(
        ImageTrainingProblem(model, TrainingSplit([image.truth], image.detections), image), model.config, "", repeats=20
    )
    return Timing(seconds, note=f"{_ROWS / seconds:,.0f} rows/s")


def measure_acp_inference(directories: Directories) -> Timing:
    """From an image's pairs to its scored triplets, with the projection."""
    model = _create_image_model(directories)
    pairs = build_inference_candidates(
        model, generate_crowded_image(model.metadata.class_table.vocabulary, _ROWS).detections, "Benchmark"
    )
    params = model.init_params(jax.random.key(0))
    rows = len(predict_pairs(model, params, pairs).after_projection.verb)
    return Timing(measure_best_time(lambda: predict_pairs(model, params, pairs), 30), note=f"{rows:,} rows")


def measure_stream(fps: float, directories: Directories, frames: int = 3000) -> Timing:
    """One human of three boxes, and five objects."""
    model, tracks = (
        hoi_jax.load_stream(train_one_epoch("boxes_video_causal", directories.temporary)),
        generate_tracks(frames, 1, 5, 3),
    )
    boxes = [
        [
            (track.entity, track.kind, box, "", part)
            for track in tracks
            for part, box in zip(track.parts, track.boxes[frame].tolist(), strict=True)
        ]
        for frame in range(frames)
    ]

    def run_stream() -> None:
        state = model.init_state(fps=fps, width=VIDEO_INFO.width, height=VIDEO_INFO.height)
        for frame, frame_boxes in enumerate(boxes):
            state, _ = model.step(state, frame, frame_boxes)

    seconds = measure_best_time(run_stream, 1)
    return Timing(seconds, note=f"{frames / seconds:,.0f} frames/s")


def _precompute_batch(video: ResampledVideo) -> None:
    """Builds the video's arrays before the timing, as the released code's tensors are."""
    batch = video.build_batch(None, video.load_features())
    vars(video).update(load_features=lambda *_: {}, build_batch=lambda *_: batch)  # The dataclass is frozen.


def _create_video_problem(
    name: str, videos: VideoSet, overrides: dict[str, object]
) -> tuple[VideoTrainingProblem, list[ResampledVideo]]:
    config = hoi_jax.load_config(name, {"train.epochs": 1, "train.stages": LEARNED_STAGE} | overrides)
    clips = build_tracked_clips(add_features(videos, _FEATURE_WIDTH))
    schema, folds, *_ = build_video_metadata(config, clips, {"human": _FEATURE_WIDTH, "object": _FEATURE_WIDTH})
    model = VideoModel(config, schema)
    problem = VideoTrainingProblem(model, clips, {ALL_DATA_FOLD: folds[ALL_DATA_FOLD]}, {})
    return problem, [model.resample_clip(clip, index) for index, clip in enumerate(clips)]


def _create_image_model(directories: Directories) -> ImageModel:
    table = ClassTable(load_vocabulary("hico-det"))
    priors = compute_priors([read_interactions(directories.data / "hico-det" / "train.jsonl.gz")], table)
    classes = len(table.vocabulary.classes)
    metadata = ImageModelMetadata(
        table, priors, np.zeros(classes, bool), np.ones(classes, int), generate_noise(80, 300), 1024, 18
    )
    return ImageModel(hoi_jax.load_config("acp_hico", {"data.negatives_per_positive": 2 * _ROWS}), metadata)


def _count_real_cells(videos: Sequence[ResampledVideo]) -> int:
    return sum(int((values.entity >= 0).sum()) for video in videos for values in video.annotations.values())


def _measure_step(problem: TrainingProblem, config: ConfigDict, fold: str, repeats: int) -> float:
    (loss,) = problem.losses.values()
    key = jax.random.key(0)
    params = problem.init_params(key)
    train_step = TrainStep(loss, params, problem.constants, config.train)
    state = train_step.copy_to_devices(train_step.create_state(params, key))
    batch = train_step.shard_batch(problem.create_batches(fold, get_local_shards()).dataset[0])
    schedule = StepSchedule(np.int32(0), np.float32(0), np.float32(config.train.learning_rate))

    def run_step() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(train_step(state, batch, schedule))

    return measure_best_time(run_step, repeats)
