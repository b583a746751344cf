"""`hoi-jax export` on the runs that format version 1 stored."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hoi_jax
from hoi_jax.data.videos.clips import build_tracked_clips
from hoi_jax.formats.images.read import read_detections
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.tasks.videos.metadata import load_video_models
from hoi_jax.training.serving import InputSpec, ServingFunction, export_function
from hoi_jax.training.workdir import Workdir
from tests.export import helpers
from tests.tasks.videos.helpers import assert_same_segments, build_video_set

pytestmark = pytest.mark.usefixtures("quick_compilation")

FIXTURES = Path(__file__).parents[1] / "fixtures/version_1"
CLIENT_SCRIPT = """
import sys
from pathlib import Path

sys.modules["hoi_jax"] = sys.modules["flax"] = None  # Importing either now raises ImportError.
import jax
import numpy as np

jax.config.update("jax_disable_most_optimizations", True)
model = jax.export.deserialize(Path("model.jaxexport").read_bytes())
assert model.platforms == ("cpu", "cuda", "tpu")
for index in range(int(sys.argv[1])):
    np.savez(f"outputs_{index}.npz", **model.call(**np.load(f"inputs_{index}.npz")))
"""


def call_without_package(directory, calls):
    """Calls the function in `directory` in a new process, and checks its outputs against the description."""
    for index, inputs in enumerate(calls):
        np.savez(directory / f"inputs_{index}.npz", **inputs)
    subprocess.run([sys.executable, "-I", "-c", CLIENT_SCRIPT, str(len(calls))], cwd=directory, check=True)
    results = [dict(np.load(directory / f"outputs_{index}.npz")) for index in range(len(calls))]
    description = json.loads((directory / "description.json").read_text())
    for inputs, outputs in zip(calls, results, strict=True):
        sizes = {}
        for role, arrays in (("inputs", inputs), ("outputs", outputs)):
            assert arrays.keys() == description[role].keys()
            for name, array in arrays.items():
                assert array.dtype == description[role][name]["dtype"]
                for dimension, size in zip(description[role][name]["shape"], array.shape, strict=True):
                    assert size == (dimension if isinstance(dimension, int) else sizes.setdefault(dimension, size))
    return results


def test_image_artifact_matches_predict_without_the_package(tmp_path, command):
    run, path = FIXTURES / "images/run", FIXTURES / "images/input.jsonl"
    assert "(pairs, 2)" in command("export", run, "--out", tmp_path, "--config.predict.project=False").out
    description = json.loads((tmp_path / "description.json").read_text())
    calls = [helpers.build_image_inputs(description, image) for image in read_detections([path])]
    assert len({len(inputs["pairs"]) for inputs in calls}) > 1
    predictions = hoi_jax.predict(run, path, overrides={"predict.project": False}).split_by_image()
    for inputs, outputs, expected in zip(calls, call_without_package(tmp_path, calls), predictions, strict=True):
        helpers.assert_same_triplets(description, inputs, outputs, expected)


def test_video_artifact_matches_predict_without_the_package(tmp_path):
    run = Workdir(FIXTURES / "videos/run")
    description = hoi_jax.export(run.path, tmp_path / "out")
    [trained] = load_video_models(run, [description["fold"]]).values()
    clip = build_tracked_clips(read_videos([FIXTURES / "videos/input.csv"]))[0]
    clip = clip._replace(info=clip.info._replace(fps=10.0, width=640.0, height=480.0))
    track = clip.tracks[0]._replace(frames=clip.tracks[0].frames[:1], boxes=clip.tracks[0].boxes[:1])
    clips = [clip, clip._replace(name="still", frames=1, tracks=(track,))]
    write_videos(build_video_set(clips), tmp_path / "input")
    videos = list(map(trained.model.resample_clip, clips))
    results = call_without_package(tmp_path / "out", [helpers.build_video_inputs(description, v) for v in videos])
    actual = [helpers.decode_video_outputs(trained, *arguments) for arguments in zip(videos, results, strict=True)]
    assert_same_segments(actual[0] + actual[1], hoi_jax.predict(run.path, tmp_path / "input").segments)


def test_existing_output_requires_overwrite(tmp_path, command):
    arguments = "export", FIXTURES / "images/run", "--out", tmp_path, "--platforms", "cpu"
    for name in ("model.jaxexport", "notes.txt"):
        (tmp_path / name).write_bytes(b"original")
    assert "--overwrite" in command(*arguments, status=2).err
    assert (tmp_path / "model.jaxexport").read_bytes() == b"original"
    command(*arguments, "--overwrite")
    assert (tmp_path / "model.jaxexport").read_bytes() != b"original"
    assert (tmp_path / "notes.txt").read_bytes() == b"original"
    assert json.loads((tmp_path / "description.json").read_text())["platforms"] == ["cpu"]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("images", ["--fold=all"], "--fold cannot be used with images"),
        ("images", ["--platforms=gpu"], "--platforms must be one or more of"),
        ("images", ["--config.model.width=3"], "cannot change after training"),
        ("videos", ["--fold=other"], "has no fold other"),
    ],
)
def test_invalid_option_writes_nothing(tmp_path, command, task, options, message):
    assert message in command("export", FIXTURES / task / "run", "--out", tmp_path / "out", *options, status=2).err
    assert not any(tmp_path.iterdir())


def test_untrained_run_is_rejected(tmp_path):
    run = shutil.copytree(FIXTURES / "videos/run", tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(hoi_jax.InputError, match="no trained model"):
        hoi_jax.export(run, tmp_path / "out")


def test_component_that_requires_static_shapes_is_rejected():
    inputs = {"x": InputSpec(("steps",), "float32", "")}
    function = ServingFunction(lambda arrays: {"y": arrays["x"] / len(arrays["x"])}, inputs, {"y": ""}, {})
    with pytest.raises(hoi_jax.InputError, match=r"(?s)Cannot export the model for cpu.*symbolic dimensions"):
        export_function(function, ["cpu"])
