"""Training on large and varied data compiles a few times, and decodes cached data once."""

import re
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import hoi_jax
from hoi_jax.data.cache import Cache
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.records import Segment, Track, VideoInfo, VideoSet
from hoi_jax.tasks.videos.model import VideoModel
from hoi_jax.tasks.videos.training import VideoTrainingProblem
from hoi_jax.training.problem import LossTerm
from tests.training.helpers import (
    assert_runs_identical,
    train_tiny_model,
)


def generate_varied_videos(count):
    """Returns videos of three subjects, with 3 to 600 frames and 1 to 6 entities."""
    rng, videos, segments = np.random.default_rng(0), VideoSet({}, (), {}), []
    for index in range(count):
        name, frame_count = str(index), int(3 * 200 ** rng.random())
        boxes = np.tile([0.0, 0, 9, 9], (frame_count, 1, 1))
        kinds = ["human"] + ["object"] * rng.integers(6)
        videos.tracks[name] = tuple(
            Track(str(n), kind, "", ("",), np.arange(frame_count), boxes) for n, kind in enumerate(kinds)
        )
        videos.videos[name] = VideoInfo(("abc"[index % 3],), frame_count, 10.0, 64.0, 48.0)
        segments += [Segment(name, "0", "human", 0, 1, "wait"), Segment(name, "0", "human", 1, frame_count, "go")]
    return replace(videos, segments=tuple(segments))


def test_all_folds_share_a_few_compilations_of_each_stage(tmp_path, monkeypatch):
    traces = []

    def compute_loss(self, stage, params, batch, context):
        traces.append((stage, batch["human"].step.shape))
        return {"weight": LossTerm(params["weight"] ** 2, jnp.ones(()))}

    monkeypatch.setattr(VideoModel, "compute_loss", compute_loss)
    monkeypatch.setattr(VideoModel, "init_params", lambda *_: {"weight": np.ones((), np.float32)})
    monkeypatch.setattr(VideoTrainingProblem, "create_validator", lambda *_: None)
    monkeypatch.setattr("hoi_jax.tasks.videos.task.probe_video_model", lambda *_, **__: None)
    write_videos(generate_varied_videos(45), tmp_path / "plain")
    hoi_jax.prepare_videos(tmp_path / "data", tmp_path / "plain")
    hoi_jax.train(
        "assign_cad120", tmp_path / "data", tmp_path / "run", overrides={"train.epochs": 1, "train.batch_size": 1}
    )
    assert len(set(traces)) == len(traces)
    for stage in ("dense", "learned"):
        assert 1 < sum(name == stage for name, _ in traces) <= 4


def test_no_built_in_config_allows_more_than_eight_compilations():
    names = [name for name in hoi_jax.config.list_config_names() if name != "acp_vcoco_hico_priors"]
    assert max(hoi_jax.load_config(name).train.max_shapes for name in names) <= 8


@pytest.mark.parametrize(("gigabytes", "decode_count"), [(1, 10), (0.0035, 22), (0, 30)])
def test_only_records_beyond_the_cache_size_are_decoded_each_epoch(gigabytes, decode_count):
    decoded = []

    def decode_record(index):
        decoded.append(index)
        return np.full(10**6, index, np.uint8)

    load_record = Cache(gigabytes).memoize_loader(decode_record)
    assert [load_record(index)[0] for _ in range(3) for index in range(10)] == 3 * list(range(10))
    assert len(decoded) == decode_count


@pytest.mark.parametrize("task", ["images", "videos"])
def test_uncached_data_trains_identically_to_cached_data(scenes, get_reference_run, tmp_path, monkeypatch, task):
    expected = get_reference_run(task)
    monkeypatch.setattr("hoi_jax.data.images.dataset._CHUNK_IMAGES", 7)
    train_tiny_model(scenes, task, tmp_path / "run", {"data.cache_gb": 0})
    assert_runs_identical(tmp_path / "run", expected)


def test_only_the_command_line_changes_the_allocator():
    sources = Path(hoi_jax.__file__).parent.rglob("*.py")
    users = {path.parent.name for path in sources if re.search(r"mallopt|cli\.allocator", path.read_text())}
    assert users == {"cli"}
