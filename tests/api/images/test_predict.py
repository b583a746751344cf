"""`predict` with an image model."""

import json
from dataclasses import replace

import numpy as np
import pytest

import hoi_jax
from hoi_jax.errors import InputError
from hoi_jax.report.projection import plot_projection
from tests.formats.images.helpers import HUMAN, OBJECT, list_rows, write_lines
from tests.tasks.images.scenes import read_csv


def create_image(name, *classes, score=0.9):
    boxes = [{"class": cls, "box": HUMAN if cls == "person" else OBJECT, "score": score} for cls in classes]
    return {"image": name, "width": 640, "height": 480, "detections": boxes}


@pytest.fixture
def detections_path(data_directory):
    return data_directory.parent / "test_detections.jsonl"


def test_predict_then_score_equals_evaluate(data_directory, detections_path, untrained_run, tmp_path, command):
    """An untrained model's mAP is sensitive to the entire ranking."""
    projection_flag = "--config.predict.project=true"
    evaluated = json.loads(command("evaluate", untrained_run, "--json", projection_flag).out)
    assert evaluated["before_projection"] == hoi_jax.evaluate(untrained_run)
    assert evaluated["before_projection"]["full"] != evaluated["full"]
    command("predict", untrained_run, detections_path, "--out", tmp_path / "out.jsonl", projection_flag)
    scored = command(
        "score", "--truth", data_directory.parent / "test.jsonl", "--predictions", tmp_path / "out.jsonl", "--json"
    )
    for key in ("protocol", "full", "per_class"):
        assert json.loads(scored.out)[key] == evaluated[key]


def test_images_without_pairs_are_listed_and_unknown_classes_logged(trained_run, tmp_path, command):
    images = (
        create_image("a", "horse"),
        create_image("b"),
        create_image("c", "person", "zebra", "wine glass"),
        create_image("d", "person"),
    )
    out = tmp_path / "out.jsonl"
    output = command("predict", trained_run, write_lines(tmp_path / "in.jsonl", *images), "--out", out)
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    verbs = {line["image"]: [row["verb"] for row in line["interactions"]] for line in lines}
    assert verbs == {"a": [], "b": [], "c": ["hold", "sip", "wash"], "d": []}
    assert "classes without a verb: zebra" in output.err


def test_input_without_people_gives_warning_and_empty_output(trained_run, tmp_path, command):
    path = write_lines(tmp_path / "in.jsonl", create_image("a", "horse"))
    output = command("predict", trained_run, path, "--out", tmp_path / "out.jsonl", "--details", tmp_path / "details")
    assert "a box of the class person" in output.err
    assert json.loads((tmp_path / "out.jsonl").read_text())["interactions"] == []
    assert read_csv(tmp_path / "details" / "scores.csv") == []


def test_details_contain_scores_before_and_after_projection(trained_run, tmp_path):
    name = "=$\\frac{$.jpg"  # A spreadsheet formula, and invalid Matplotlib mathtext.
    path = write_lines(tmp_path / "in.jsonl", create_image(name, "person", "horse"))
    before, after = hoi_jax.predict(trained_run, path, details=tmp_path / "details")
    assert list_rows(after) == list_rows(hoi_jax.predict(trained_run, path))
    assert list_rows(before) == list_rows(hoi_jax.predict(trained_run, path, overrides={"predict.project": False}))
    table = read_csv(tmp_path / "details" / "scores.csv")
    assert [(row["verb"], float(row["before"]), float(row["after"])) for row in table] == list(
        zip(before.verb, before.score, after.score, strict=True)
    )
    assert [table[0][key] for key in ("image", "human_x1", "object_y2")] == [f"'{name}", "10.0", "200.0"]
    assert (tmp_path / "details" / "projection.png").read_bytes().startswith(b"\x89PNG")


def test_plot_shows_most_changed_pair_of_each_object_class(trained_run, detections_path):
    before = hoi_jax.predict(trained_run, detections_path)
    change = np.select([before.image == 1, before.image == 2, before.image == 4], [0.1, 0.2, 0.9])
    after = replace(before, score=before.score + change)
    glass, horse = plot_projection(before, after).axes
    assert [glass.get_title(), horse.get_title()] == ["wine_glass\ntest_4.jpg", "horse\ntest_2.jpg"]
    plotted_scores = dict(
        zip((label.get_text() for label in glass.get_yticklabels()), glass.containers[1].datavalues, strict=True)
    )
    assert plotted_scores == {row[1]: row[-1] for row in list_rows(after) if row[0] == "test_4.jpg"}


@pytest.mark.parametrize(
    ("score", "options", "message"),
    [
        (90, {}, "not from 0 to 1"),
        (1, {"features": "."}, "trained without appearance features"),
        (1, {"fold": "a"}, "cannot be used with images"),
        (1, {"to_format": "v-coco-results", "details": "details"}, "V-COCO has no verb"),
        (1, {"out": "details/out.jsonl", "details": "details"}, "separate directory"),
        (1, {"details": "."}, "already exists"),
    ],
)
def test_invalid_input_writes_nothing(trained_run, tmp_path, monkeypatch, score, options, message):
    monkeypatch.chdir(tmp_path)
    path = write_lines(tmp_path / "in.jsonl", create_image("a", "person", "horse", score=score))
    with pytest.raises(InputError, match=message):
        hoi_jax.predict(trained_run, path, **{"out": "out.jsonl"} | options)
    assert list(tmp_path.iterdir()) == [path]
