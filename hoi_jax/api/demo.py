"""Trains and scores both models on generated scenes."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from hoi_jax.api.arguments import reject_urls
from hoi_jax.api.prepare_images import prepare_images
from hoi_jax.api.prepare_videos import prepare_videos
from hoi_jax.api.report import REPORT_FILENAME, examine, write_analysis_report
from hoi_jax.api.train import train
from hoi_jax.data.videos.folds import RANDOM_SPLIT_FOLD
from hoi_jax.formats.images.write import write_detections, write_interactions
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.io.files import PathLike, check_output_available
from hoi_jax.metrics.images import score_interactions
from hoi_jax.metrics.segments import score_segments
from hoi_jax.scenes.baselines import predict_frequent_verbs, predict_majority_labels
from hoi_jax.scenes.images import generate_images
from hoi_jax.scenes.videos import generate_videos
from hoi_jax.tasks.videos.metadata import load_video_metadata

logger = logging.getLogger(__name__)

_IMAGE_OVERRIDES = {"model.width": 64, "train.max_shapes": 1}
_VIDEO_OVERRIDES = {
    "model.hidden": 24,
    "model.geometry_width": 32,
    "loss.sigma": 1.0,
    "train.epochs": 25,
    "train.learning_rate": 1e-2,
    "train.max_shapes": 1,
}


@reject_urls()
def demo(workdir: PathLike | None = None) -> dict[str, dict[str, Any]]:
    """Generates scenes, then prepares, trains, evaluates and reports both models. It downloads nothing.

    Args:
        workdir: A new directory for all files, which also serve as format examples. By default, a temporary directory.

    Returns:
        For `images` and for `videos`: the scores of the `model` and of a majority-class `baseline`, and the path of
        the `report`.
    """
    directory = Path(workdir or tempfile.mkdtemp(prefix="hoi-jax-demo-"))
    check_output_available(directory)
    return {"images": _run_image_demo(directory / "images"), "videos": _run_video_demo(directory / "videos")}


def _run_image_demo(directory: Path) -> dict[str, Any]:
    logger.info("ACP, on generated images")
    splits = {"train": generate_images(800, seed=0), "test": generate_images(200, seed=1)}
    paths: dict[str, Any] = {key: directory / f"{key}.jsonl" for name in splits for key in (name, f"{name}_detections")}
    for name, (truth, detections) in splits.items():
        write_interactions(truth, paths[name])
        write_detections(detections, paths[f"{name}_detections"])
    prepare_images(directory / "data", **paths)
    train("boxes_image", directory / "data", directory / "run", overrides=_IMAGE_OVERRIDES)
    baseline = predict_frequent_verbs(splits["train"].truth, splits["test"].detections)
    return _report_run(directory / "run", score_interactions(splits["test"].truth, baseline))


def _run_video_demo(directory: Path) -> dict[str, Any]:
    logger.info("ASSIGN, on generated videos")
    videos, data, run = generate_videos(60, seed=0), directory / "data", directory / "run"
    write_videos(videos, directory)
    prepare_videos(data, directory / "tracks.csv", directory / "segments.csv", videos=directory / "videos.csv")
    train("boxes_video", data, run, overrides=_VIDEO_OVERRIDES)
    fold = load_video_metadata(run).folds[RANDOM_SPLIT_FOLD]
    training, test = ([row for row in videos.segments if row.video in names] for names in (fold.train, fold.test))
    return _report_run(run, score_segments(test, predict_majority_labels(training, test)))


def _report_run(run: Path, baseline_scores: dict[str, Any]) -> dict[str, Any]:
    analysis = examine(run)
    analysis.name = f"Demo: generated {run.parent.name}"
    report_path = write_analysis_report(analysis, run / REPORT_FILENAME)
    return {"model": analysis.scores, "baseline": baseline_scores, "report": report_path}
