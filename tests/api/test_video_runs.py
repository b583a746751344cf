"""Every kind of video model, from files through training to scores."""

import io
import json
import sys
from itertools import pairwise
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import hoi_jax
from hoi_jax import InputError
from hoi_jax.cli.main import main
from hoi_jax.config import list_config_names
from hoi_jax.formats.videos.read import read_segments
from hoi_jax.formats.videos.write import write_segments
from hoi_jax.metrics.segments import frame_f1
from hoi_jax.records import Segment
from tests.api.helpers import (
    get_segment_span,
    make_three_subject_clips,
    train_video_run,
)
from tests.tasks.videos.helpers import (
    LABELS,
    assert_same_segments,
    build_video_set,
    create_random_model,
    make_clip,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

VIDEO_CONFIGS = [name for name in list_config_names() if hoi_jax.load_config(name).task == "videos"]


@pytest.fixture(scope="module")
def causal_run(tmp_path_factory):
    """A causal model of geometry and appearance, trained through both stages on one fold of three."""
    clips = make_three_subject_clips(features=True, observed={"object_1": np.r_[7:12, 18:20]})
    overrides = {"train.stages": "dense,learned"}
    return train_video_run(tmp_path_factory.mktemp("causal"), clips, "boxes_video_causal", ["a"], overrides)


def build_stream_arguments(run, tracks, out):
    flags = ["--videos", run.test / "videos.csv", "--features", run.test / "features"]
    return [str(argument) for argument in ("predict", run.path, tracks, "--stream", "--out", out, *flags)]


def test_predict_then_score_equals_evaluate(causal_run, tmp_path):
    hoi_jax.predict(causal_run.path, causal_run.test, tmp_path / "out.csv", anticipation=tmp_path / "next.csv")
    for protocol in ("assign", "ms-tcn"):
        scored = hoi_jax.score(causal_run.test / "segments.csv", tmp_path / "out.csv", protocol=protocol)
        evaluated = hoi_jax.evaluate(causal_run.path, protocol=protocol)
        for kind in LABELS:
            assert scored[kind]["micro_f1"] > 0
            assert {key: evaluated[kind][key] for key in scored[kind]} == pytest.approx(scored[kind])
    timelines = [timeline for clip in causal_run.clips for timeline in clip.segments.values()]
    next_labels = [first._replace(label=second.label) for timeline in timelines for first, second in pairwise(timeline)]
    for kind, scores in frame_f1(next_labels, read_segments(tmp_path / "next.csv")).items():
        assert evaluated[kind]["anticipation_micro_f1"] == pytest.approx(scores["micro_f1"])


def test_summary_lists_missing_folds(causal_run, capsys):
    assert main(["evaluate", str(causal_run.path)]) == 0
    assert "Missing folds: b, c" in capsys.readouterr().out
    rows = [json.loads(line) for line in (causal_run.path / "metrics.jsonl").read_text().splitlines()]
    assert [(row["fold"], row["stage"]) for row in rows] == [("a", "dense"), ("a", "learned")]


def test_details_are_written_for_each_video(causal_run, tmp_path):
    result = hoi_jax.predict(causal_run.path, causal_run.test, details=tmp_path / "details")
    stored = np.load(tmp_path / "details" / "video_3.npz")
    assert stored["frame"].tolist() == [2, 5, 8, 11, 14, 17, 20, 23, 24]
    for column, entity in enumerate(stored["entities"]):
        segments = [segment for segment in result.segments if (segment.video, segment.entity) == ("video_3", entity)]
        ends = [segment.end for segment in segments if segment.end >= segments[0].start + 3]  # after a full step
        # A delayed model's segment ends in the middle of the step after its boundary, or with the video.
        assert np.minimum(stored["frame"][stored["boundary"][:, column]] + 3, 25).tolist() == ends


def test_streaming_files_and_pipes_matches_offline_prediction(causal_run, tmp_path, monkeypatch, capsys):
    offline = hoi_jax.predict(causal_run.path, causal_run.test).segments
    assert main(build_stream_arguments(causal_run, causal_run.test / "tracks.csv", tmp_path / "out.csv.gz")) == 0
    assert_same_segments(read_segments(tmp_path / "out.csv.gz"), offline)

    lines, printed = (causal_run.test / "tracks.csv").read_bytes().splitlines(keepends=True), []

    class Pipe(io.RawIOBase):
        """Returns one line per read, and records the output printed before each read."""

        def readable(self):
            return True

        def readinto(self, buffer):
            printed.append(capsys.readouterr().out)
            line = lines.pop(0) if lines else b""
            buffer[: len(line)] = line
            return len(line)

    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BufferedReader(Pipe())))
    assert main(build_stream_arguments(causal_run, "-", "-")) == 0
    assert "video_0" in "".join(printed[: len(printed) * 2 // 3])
    (tmp_path / "piped.csv").write_text("".join(printed) + capsys.readouterr().out)
    assert_same_segments(read_segments(tmp_path / "piped.csv"), offline)


def test_streaming_rejects_bad_input_and_overwrites_nothing(causal_run, tmp_path, capsys):
    header, *rows = (causal_run.test / "tracks.csv").read_text().splitlines(keepends=True)
    tracks, out = tmp_path / "tracks.csv", tmp_path / "out.csv"

    def get_error_output(rows, *flags):
        tracks.write_text("".join([header, *rows]))
        assert main([*build_stream_arguments(causal_run, tracks, out), *flags]) == 2
        return capsys.readouterr().err

    assert "no tracks" in get_error_output([])
    assert "--anticipation cannot be used with --stream" in get_error_output(
        rows, "--anticipation", str(tmp_path / "next.csv")
    )
    assert "none for other" in get_error_output([rows[0].replace("video_0", "other")])
    assert not out.exists()
    assert "resume after another video" in get_error_output([*rows, rows[0]])
    assert {segment.video for segment in read_segments(out)} == {"video_0", "video_3"}
    assert "already exists" in get_error_output(rows)
    assert main(["predict", str(causal_run.path), str(tracks), "--out", "-"]) == 2


def test_predict_errors_name_missing_features_and_fold(causal_run):
    with pytest.raises(InputError, match="features"):
        hoi_jax.predict(causal_run.path, causal_run.test / "tracks.csv")
    with pytest.raises(InputError, match="no fold b, only a"):
        hoi_jax.predict(causal_run.path, causal_run.test, fold="b")


def test_known_segments_are_labeled_without_changing_boundaries(tmp_path):
    clips = make_three_subject_clips(features=True, humans=1, objects=1)
    run = train_video_run(tmp_path, clips, "assign_known_segments:assign_cad120", ["a"], {"train.stages": "given"})
    truth = sorted(build_video_set(run.clips).segments)
    write_segments([segment._replace(label="unknown") for segment in truth], tmp_path / "bounds.csv")
    inputs = {"videos": run.test / "videos.csv", "features": run.test / "features"}
    predicted = hoi_jax.predict(run.path, run.test / "tracks.csv", segments=tmp_path / "bounds.csv", **inputs).segments
    assert [get_segment_span(segment) for segment in sorted(predicted)] == [
        get_segment_span(segment) for segment in truth
    ]
    is_correct = [
        actual.label == expected.label
        for actual, expected in zip(sorted(predicted), truth, strict=True)
        if actual.kind == "object"
    ]
    assert hoi_jax.evaluate(run.path)["object"]["segment_micro_f1"] == pytest.approx(100 * np.mean(is_correct))
    with pytest.raises(InputError, match="Pass `segments`"):
        hoi_jax.predict(run.path, run.test / "tracks.csv", **inputs)


def test_baseline_learns_object_only_videos_without_subjects(tmp_path):
    clips = [make_clip(seed, 24, 0, 1) for seed in range(6)]
    clips = [
        clip._replace(segments={"object_0": [Segment(clip.name, "object_0", "object", 0, 24, label)]})
        for clip, label in zip(clips, LABELS["object"] * 3, strict=True)
    ]
    overrides = {"train.epochs": 30, "train.learning_rate": 0.03, "train.batch_size": 6}
    run = train_video_run(tmp_path, clips, "birnn_relational:assign_cad120", ["none"], overrides)
    predicted = [(get_segment_span(segment), segment.label) for segment in hoi_jax.predict(run.path, run.test).segments]
    assert predicted == [(get_segment_span(segment), segment.label) for segment in build_video_set(run.clips).segments]
    with pytest.raises(InputError, match="no test videos"):
        hoi_jax.evaluate(run.path)
    with pytest.raises(InputError, match="no anticipation"):
        hoi_jax.predict(run.path, run.test, details=True)


def test_human_only_videos_are_cross_validated(tmp_path):
    clips = make_three_subject_clips(humans=1, objects=0)
    overrides = {"data.validation_fraction": 0.25, "train.stages": "learned"}
    run = train_video_run(tmp_path, clips, "boxes_video", [None], overrides)
    result = hoi_jax.evaluate(run.path)
    scores = [result["folds"][fold]["human"]["micro_f1"] for fold in "abc"]
    assert (result["human"]["micro_f1"], result["std"]["human"]["micro_f1"]) == pytest.approx(
        (np.mean(scores), np.std(scores))
    )
    assert not {"object", "missing_folds"} & set(result)
    with pytest.raises(InputError, match="`fold`: a, b, c"):
        hoi_jax.predict(run.path, run.test)


@pytest.mark.parametrize("name", VIDEO_CONFIGS)
def test_every_config_builds_a_model(name):
    config = hoi_jax.load_config(name)
    clips = [make_clip(seed, 6, subjects=pair) for seed, pair in enumerate(["14", "25", "45", "13", "23"])]
    params = create_random_model(name, clips=clips).params
    layers = {jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)}
    is_assign = config.model.network == "assign"
    assert any("_to_" in layer for layer in layers) == (
        config.model.network in ("assign", "frame_level") and config.model.messages
    )
    assert any("segment_level" in layer for layer in layers) == is_assign
    assert any("backward" in layer for layer in layers) != config.model.causal
