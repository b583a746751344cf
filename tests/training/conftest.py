import pytest

import hoi_jax
from hoi_jax.formats.images.write import write_detections, write_interactions
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.scenes.images import generate_images
from hoi_jax.scenes.videos import generate_videos
from tests.training.helpers import (
    train_tiny_model,
)


@pytest.fixture(scope="module", autouse=True)
def uniform_compilation(quick_compilation):
    """Runs are compared bit for bit, and compiler optimizations change rounding."""


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Small prepared datasets, in the directories `images` and `videos`. The videos have two subjects."""
    directory = tmp_path_factory.mktemp("scenes with spaces é")
    truth, detections = generate_images(40, seed=0)
    write_interactions(truth, directory / "truth.jsonl")
    write_detections(detections, directory / "boxes.jsonl")
    hoi_jax.prepare_images(directory / "images", directory / "truth.jsonl", train_detections=directory / "boxes.jsonl")
    videos = generate_videos(10, seed=0)
    videos.videos.update(
        {name: info._replace(subjects=("ab"[int(name[-1]) % 2],)) for name, info in videos.videos.items()}
    )
    write_videos(videos, directory / "plain")
    hoi_jax.prepare_videos(directory / "videos", directory / "plain")
    return directory


@pytest.fixture(scope="session")
def get_reference_run(scenes, tmp_path_factory):
    """Returns the work directory of an uninterrupted run of a task, which is trained on first use."""
    directory = tmp_path_factory.mktemp("reference")

    def get_run(task):
        if not (directory / task).exists():
            train_tiny_model(scenes, task, directory / task)
        return directory / task

    return get_run
