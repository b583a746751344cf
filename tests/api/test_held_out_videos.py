"""`evaluate` scores every held-out label of videos, and no training video."""

import json
import shutil

import numpy as np
import pytest

import hoi_jax
from hoi_jax import InputError
from hoi_jax.api.report import examine, write_analysis_report
from hoi_jax.data.videos.dataset import write_prepared_videos
from hoi_jax.data.videos.folds import Fold
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.records import VideoInfo
from hoi_jax.tasks.videos.held_out import compute_fold_keys, get_key_set_name, select_split_clips, select_unseen_clips
from tests.api.helpers import (
    ONE_EPOCH_OVERRIDES,
    train_video_run,
)
from tests.tasks.videos.helpers import build_video_set, make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")

OVERRIDES = {"train.stages": "learned"}


def rename_clip(clip, name, subjects=()):
    segments = {entity: tuple(row._replace(video=name) for row in rows) for entity, rows in clip.segments.items()}
    return clip._replace(name=name, segments=segments, info=clip.info._replace(subjects=tuple(subjects)))


def prepare_clips(directory, clips):
    write_videos(build_video_set(clips), directory / "plain")
    hoi_jax.prepare_videos(directory / "data", directory / "plain")
    return directory / "data"


def make_clips():
    """Returns videos of subjects a and b. In video_0, only an object has a track, and only the human has labels."""
    clips = [make_clip(seed, 24, 1, 1, subjects="ab"[seed % 2]) for seed in range(6)]
    clips[0] = clips[0]._replace(tracks=clips[0].tracks[1:], segments={"human_0": clips[0].segments["human_0"]})
    return clips


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_video_run(tmp_path_factory.mktemp("held_out"), make_clips(), "boxes_video", [None], OVERRIDES)


def test_labels_without_a_track_count_as_missed(run, tmp_path):
    write_videos(build_video_set(make_clips()[::2]), tmp_path / "plain")
    hoi_jax.predict(run.path, tmp_path / "plain", tmp_path / "predicted.csv", fold="a")
    expected = hoi_jax.score(tmp_path / "plain/segments.csv", tmp_path / "predicted.csv")["human"]
    actual = hoi_jax.evaluate(run.path, fold="a")["human"]
    assert expected["micro_f1"] > 0
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


def test_video_without_tracks_is_scored_and_reported(run, tmp_path):
    clips = [make_clip(10, 24, 1, 1, subjects="c"), make_clip(11, 24, 1, 1, subjects="c")._replace(tracks=())]
    tracked_score = hoi_jax.evaluate(run.path, data=prepare_clips(tmp_path / "one", clips[:1]), fold="a")
    write_prepared_videos(tmp_path / "both", build_video_set(clips))
    analysis = examine(run.path, data=tmp_path / "both", fold="a")
    assert tracked_score["human"]["micro_f1"] > 0
    assert analysis.scores["human"]["micro_f1"] == pytest.approx(tracked_score["human"]["micro_f1"] / 2)
    assert "video_11" in write_analysis_report(analysis, tmp_path / "report.html").read_text()


def test_random_split_includes_its_fraction_of_untracked_videos():
    clips = [make_clip(seed, 4, 1, 0)._replace(tracks=()) for seed in range(10)]
    assert len(select_split_clips("split", Fold(), "test", clips, 0.2)) == 2
    assert select_split_clips("none", Fold(), "test", clips, 0.2) == []


def test_external_videos_are_identified_by_content():
    training_clip, new_clip = make_clip(0, subjects="b"), make_clip(1)
    static_track = new_clip.tracks[-1]._replace(boxes=np.ones_like(new_clip.tracks[-1].boxes))
    training_clip = training_clip._replace(tracks=(*training_clip.tracks[:-1], static_track))
    new_clip = new_clip._replace(tracks=(*new_clip.tracks[:-1], static_track))
    folds = {"a": Fold(["video_0"], subjects=["a"]), "none": Fold(["video_0"])}
    keys = compute_fold_keys(folds, [training_clip])

    def list_scoring_folds(clip):
        return [name for name in folds if select_unseen_clips(name, keys[get_key_set_name(name)], [clip])]

    assert list_scoring_folds(rename_clip(new_clip, "video_0")) == ["a", "none"]
    assert list_scoring_folds(rename_clip(new_clip, "new", "b")) == ["none"]
    renamed = rename_clip(training_clip, "renamed")
    assert list_scoring_folds(renamed) == []
    assert list_scoring_folds(renamed._replace(tracks=renamed.tracks[:1], segments=new_clip.segments)) == []
    assert list_scoring_folds(rename_clip(training_clip, "video_0")._replace(tracks=new_clip.tracks)) == []


def test_renamed_training_videos_are_rejected_with_or_without_stored_keys(run, tmp_path):
    data = prepare_clips(tmp_path, [rename_clip(clip, f"copy_{clip.name}") for clip in make_clips()[1::2]])
    work_directory = shutil.copytree(run.path, tmp_path / "moved/run")
    with pytest.raises(InputError, match="trained on all of them"):
        hoi_jax.evaluate(work_directory, data=data, fold="a")
    assert hoi_jax.evaluate(work_directory, data=data, fold="b") == hoi_jax.evaluate(run.path, fold="b")
    (work_directory / "example_keys.npz").unlink()
    with pytest.raises(InputError, match="trained on all of them"):
        hoi_jax.evaluate(work_directory, data=data, fold="a")
    manifest = json.loads((work_directory / "run.json").read_text())
    (work_directory / "run.json").write_text(json.dumps(manifest | {"data": ["missing"]}))
    with pytest.raises(InputError, match="Cannot exclude the training examples"):
        hoi_jax.evaluate(work_directory, data=data, fold="a")


def test_imported_model_is_scored_only_on_its_held_out_subject(run, tmp_path):
    work_directory = shutil.copytree(run.path, tmp_path / "run")
    manifest = json.loads((work_directory / "run.json").read_text())
    (work_directory / "run.json").write_text(json.dumps(manifest | {"fingerprint": None, "data": []}))
    assert hoi_jax.evaluate(work_directory, data=run.data) == hoi_jax.evaluate(run.path)
    with pytest.raises(InputError, match="holds out a, who is in no video"):
        hoi_jax.evaluate(work_directory, data=prepare_clips(tmp_path, [make_clip(9)]), fold="a")


def test_folds_with_fewer_epochs_are_missing(run, tmp_path):
    work_directory = shutil.copytree(run.path, tmp_path / "run")
    assert list(hoi_jax.evaluate(work_directory)["folds"]) == ["a", "b"]
    overrides = ONE_EPOCH_OVERRIDES | OVERRIDES | {"train.epochs": 2}
    hoi_jax.train("boxes_video", run.data, work_directory, fold="b", overrides=overrides)
    result = hoi_jax.evaluate(work_directory)
    assert (list(result["folds"]), result["missing_folds"]) == (["b"], ["a"])
    (work_directory / "metrics.jsonl").unlink()
    with pytest.raises(InputError, match="cannot be checked for equal training"):
        hoi_jax.evaluate(work_directory)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        (VideoInfo(("c",), width=640, height=480), r"frame rate \(fps\) of video_9 is missing"),
        (VideoInfo(("c",), fps=30), r"frame size \(width and height\) of video_9 is missing"),
        (VideoInfo(("c",), 10**6, 0.01, 640, 480), "The limits are 10,000,000 steps"),
    ],
)
def test_every_command_rejects_unknown_scale_or_too_many_steps(run, tmp_path, info, message):
    data = prepare_clips(tmp_path, [make_clip(8, subjects="d"), make_clip(9)._replace(info=info)])
    with pytest.raises(InputError, match=message):
        hoi_jax.predict(run.path, tmp_path / "plain", fold="a")
    with pytest.raises(InputError, match=message):
        hoi_jax.evaluate(run.path, data=data)
    with pytest.raises(InputError, match=message):
        hoi_jax.train("boxes_video", data, tmp_path / "run")
