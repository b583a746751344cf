"""Prepared data and work directories of format version 1 open, predict the same and resume after being moved."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hoi_jax.cli.main import main
from hoi_jax.formats.images.read import read_interactions
from hoi_jax.formats.videos.read import read_segments
from hoi_jax.training.workdir import Workdir
from tests.api.helpers import get_segment_span
from tests.tasks.videos.helpers import assert_same_segments
from tests.training.helpers import (
    read_metrics,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture
def enter_fixture(tmp_path, monkeypatch):
    """Copies the stored files of a task to a new current directory."""

    def copy_fixture(task):
        fixture = Path(__file__).parent / "fixtures/version_1" / task
        monkeypatch.chdir(shutil.copytree(fixture, tmp_path / "déjà vu [1] {a} @2 100%"))

    return copy_fixture


def assert_same_scores(capsys, *keys):
    capsys.readouterr()
    assert main(["evaluate", "run", "--json"]) == 0
    actual, expected = json.loads(capsys.readouterr().out), json.loads(Path("scores.json").read_text())
    for key in keys:
        assert {name: actual[key][name] for name in expected[key]} == pytest.approx(expected[key])


def test_image_run_predicts_the_same_and_trains_further(enter_fixture, capsys):
    enter_fixture("images")
    assert main(["predict", "run", "input.jsonl", "--out", "actual.jsonl"]) == 0
    actual, expected = map(read_interactions, ("actual.jsonl", "expected.jsonl"))
    for column in ("image", "human", "object", "object_class", "verb"):
        np.testing.assert_array_equal(getattr(actual, column), getattr(expected, column))
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-4)
    assert_same_scores(capsys, "per_class")
    assert main(["train", "--config=run/config.json", "--data=data", "--workdir=run", "--config.train.epochs=21"]) == 0
    assert [line["epoch"] for line in read_metrics(Path("run"))] == list(range(1, 22))


def test_video_run_predicts_the_same_and_accepts_one_frame(enter_fixture, capsys):
    enter_fixture("videos")
    names = sorted({segment.video for segment in read_segments("expected.csv")} | {"still"})
    Path("videos.csv").write_text("video,fps,width,height\n" + "".join(f"{name},10,640,480\n" for name in names))
    assert main(["predict", "run", "input.csv", "--videos", "videos.csv", "--out", "actual.csv"]) == 0
    assert_same_segments(read_segments("actual.csv"), read_segments("expected.csv"))
    assert_same_scores(capsys, "human", "object")
    Path("still.csv").write_text("video,frame,entity,kind,x1,y1,x2,y2\nstill,0,hand,human,10,10,50,50\n")
    assert main(["predict", "run", "still.csv", "--videos", "videos.csv", "--out", "one.csv"]) == 0
    assert [get_segment_span(segment) for segment in read_segments("one.csv")] == [("still", "hand", "human", 0, 1)]


@pytest.mark.parametrize("task", ["images", "videos"])
def test_unfinished_run_resumes(enter_fixture, task):
    """The stored run is edited to one that stopped after epoch 20 of 21. Its config keeps the keys of version 1."""
    enter_fixture(task)
    config = json.loads(Path("run/config.json").read_text())
    assert task == "images" or "patience" in config["data"]
    config["train"]["epochs"] = 21
    Path("run/config.json").write_text(json.dumps(config))
    for path in Path("run").glob("checkpoints/*/*/*/progress/metadata"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"finished": False}))
    workdir, stored_rows = Workdir("run"), read_metrics(Path("run"))
    fold = workdir.select_fold(None)
    assert not workdir.get_checkpoints(fold).latest.progress.finished
    assert main(["train", "--config=run/config.json", "--data=data", "--workdir=run"]) == 0
    *rows, last_row = read_metrics(Path("run"))
    assert (rows, last_row["epoch"]) == (stored_rows, 21)
    assert workdir.get_checkpoints(fold).latest.progress.finished


@pytest.mark.parametrize("manifest", ["run/run.json", "data/dataset.json"])
def test_later_format_version_is_rejected(enter_fixture, capsys, manifest):
    enter_fixture("images")
    Path(manifest).write_text(json.dumps({"format_version": 2}))
    assert main(["evaluate", "run"]) == 2
    assert "format version 2" in capsys.readouterr().err
