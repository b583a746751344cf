"""The two box recipes on their real data: the whole command, its compilation, and the host's time for a step."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import jax

import hoi_jax
from benchmarks.case import Command, Directories, Timing, capture_training_log
from hoi_jax.tasks.registry import get_task
from hoi_jax.training.loop import train_folds
from hoi_jax.training.problem import LossTerm
from hoi_jax.training.step import get_local_shards

_FOLDS = {"boxes_image": None, "boxes_video": "Subject1"}


class TrainingTimes(NamedTuple):
    total_seconds: float  # after the batches are planned
    epoch_seconds: list[float]
    steps_per_epoch: int


def build_train_command(config: str, directories: Directories) -> Command:
    """Every epoch and fold, with an empty compilation cache and then with a warm one."""
    data, workdir = _prepare_data(config, directories), directories.temporary / f"{config}-run"
    return Command(["train", "--config", config, "--data", data, "--workdir", workdir], 2, workdir)


def measure_host_time(config: str, directories: Directories) -> Timing:
    """A step's input pipeline, dispatch and metrics. The loss only reads one element of each of its arrays."""

    def compute_loss(params: Any, batch: Any, _: Any) -> dict[str, LossTerm]:
        total = sum(values.ravel()[0] > 0 for values in jax.tree.leaves(batch))
        return {"sum": LossTerm(total * jax.tree.leaves(params)[0].ravel()[0], 1.0)}

    times = _time_training(config, directories, 12, compute_loss)
    return Timing(min(times.epoch_seconds[1:]) / times.steps_per_epoch)


def measure_compilation(config: str, directories: Directories) -> Timing:
    """Tracing and compiling the initialization and every batch shape: what training takes beyond its steady epochs."""
    times = _time_training(config, directories, 4)
    return Timing(times.total_seconds - len(times.epoch_seconds) * min(times.epoch_seconds))


def _time_training(
    name: str, directories: Directories, epochs: int, loss: Callable[..., Any] | None = None
) -> TrainingTimes:
    """Trains one fold without validation, with `loss` instead of the model's if it is given."""
    config = hoi_jax.load_config(name, {"train.epochs": epochs})
    paths = _prepare_data(name, directories), Path(mkdtemp(dir=directories.temporary))
    plan = get_task(config).plan_training(config, *paths, _FOLDS[name])
    plan.problem.create_validator = lambda *_: None
    if loss:
        plan.problem.losses = dict.fromkeys(plan.problem.losses, loss)
    steps_per_epoch = plan.problem.create_batches(plan.selected_folds[0], get_local_shards()).steps_per_epoch
    handler, start_time = capture_training_log(), time.perf_counter()
    train_folds(plan, config, *paths)
    return TrainingTimes(time.perf_counter() - start_time, handler.buffer[-1].timing.epoch_seconds, steps_per_epoch)


def _prepare_data(config: str, directories: Directories) -> Path:
    output_directory, hico, cad120 = (
        directories.temporary / f"{config}-prepared",
        directories.data / "hico-det",
        directories.data / "cad120",
    )
    if output_directory.exists():
        return output_directory
    if config == "boxes_image":
        hoi_jax.prepare_images(
            output_directory, hico / "train.jsonl.gz", train_detections=hico / "train_boxes.jsonl.gz"
        )
    else:
        hoi_jax.prepare_videos(
            output_directory, cad120 / "tracks.csv.gz", segments=cad120 / "segments.csv", videos=cad120 / "videos.csv"
        )
    return output_directory
