"""Runs with user-defined components, through training, a fresh process and changes of their code."""

import json
import runpy
import shutil
import subprocess
import sys

import pytest

import hoi_jax
from hoi_jax import InputError, components
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.image import streams
from hoi_jax.scenes.videos import generate_videos
from hoi_jax.tasks.patches import list_patches
from hoi_jax.training.probe_record import load_probe_record
from tests.tasks.images.scenes import generate_scenes, prepare_dataset, train_tiny_model
from tests.training.helpers import read_metrics

IMAGE_COMPONENTS = {"model.network": "box_mlp", "model.head": "normalized", "loss.function": "focal"}


def edit_plugin(path, old, new):
    source = path.read_text()
    assert old in source
    path.write_text(source.replace(old, new))
    runpy.run_path(str(path))


def test_video_run_scores_the_same_in_a_fresh_process(tmp_path, plugin_file, monkeypatch, command):
    write_videos(generate_videos(6, seed=0), tmp_path / "tables")
    hoi_jax.prepare_videos(tmp_path / "data", tmp_path / "tables")
    names = {"model.network": "tcn", "model.head": "mlp", "loss.extra": "smoothness", "network.tcn.dilations": "2"}
    small = {"model.hidden": 8, "model.geometry_width": 4, "train.epochs": 2, "train.max_shapes": 1}
    hoi_jax.train("boxes_video", tmp_path / "data", run := tmp_path / "run", overrides=names | small)
    assert read_metrics(run)[-1]["train/smoothness_human"] > 0
    # Stored runs are compared with these values, so they must not change between releases.
    assert load_probe_record(run).outputs["recognition/human"][0] == pytest.approx(-2.47482, abs=1e-4)
    with pytest.raises(InputError, match="has no anticipation"):
        hoi_jax.predict(run, tmp_path / "tables", anticipation=tmp_path / "next.csv")

    shutil.copy(plugin_file, run)  # A file in the work directory must not be imported.
    del components._REGISTRY["videos"]["network"].components["tcn"]
    message = command("evaluate", run, status=2).err
    assert "model.network='tcn'" in message and "--plugin FILE.py" in message

    runpy.run_path(str(plugin_file))
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # as in this process, to share its compilations
    arguments = "-m", "hoi_jax", "evaluate", run, "--json", "--plugin", plugin_file
    output = subprocess.check_output([sys.executable, *arguments], timeout=300)
    assert json.loads(output) == json.loads(json.dumps(hoi_jax.evaluate(run)))

    edit_plugin(plugin_file, "nn.gelu, nn.Dense(label_count)", "nn.relu, nn.Dense(label_count)")
    with pytest.raises(InputError, match=r"model\.head=mlp.* behaves differently.*recognition/human differs"):
        hoi_jax.evaluate(run)


def test_image_run_accepts_only_equivalent_code(tmp_path, plugin_file):
    data = prepare_dataset(tmp_path, {"train": generate_scenes("train", 10), "test": generate_scenes("test", 5)})
    run = train_tiny_model(data, tmp_path / "run", overrides=IMAGE_COMPONENTS)
    assert "train/focal" in read_metrics(run)[0] and "train/interaction" not in read_metrics(run)[0]
    assert load_probe_record(run).outputs["log_prob"][0] == pytest.approx(-0.31615, abs=1e-4)  # as in stored runs
    expected = hoi_jax.evaluate(run)

    edit_plugin(plugin_file, "gamma * log_error", "log_error")
    edit_plugin(plugin_file, "features**2", "features * features")
    assert hoi_jax.evaluate(run) == expected
    with pytest.raises(InputError, match="the loss focal differs"):
        train_tiny_model(data, run, overrides=IMAGE_COMPONENTS | {"train.epochs": 2})

    edit_plugin(plugin_file, "nn.Dense(self.verb_count)", "nn.Dense(self.verb_count, use_bias=False)")
    with pytest.raises(InputError, match=r"the parameter head/Dense_0/bias was \[\d+\] and is now absent"):
        hoi_jax.evaluate(run)

    edit_plugin(plugin_file, "nn.gelu(x)", "nn.gelu(x - x.mean(axis=0))")
    with pytest.raises(InputError, match="depends on the other examples"):
        train_tiny_model(data, tmp_path / "invalid", overrides=IMAGE_COMPONENTS)
    assert not (tmp_path / "invalid").exists()


def test_monkeypatched_run_fails_without_the_patch(tmp_path, monkeypatch):
    data = prepare_dataset(tmp_path, {"train": generate_scenes("train", 10), "test": generate_scenes("test", 5)})
    with monkeypatch.context() as patch:
        patch.setattr(
            streams, "Dense", lambda *args, create=streams.Dense, **kwargs: lambda x: -create(*args, **kwargs)(x)
        )
        run = train_tiny_model(data, tmp_path / "run", overrides={"model.head": "flat", "model.depth": 1})
    assert list_patches() == []
    with pytest.raises(InputError, match=r"a patch of hoi_jax\.image\.streams\.Dense.*log_prob differs"):
        hoi_jax.evaluate(run)
