"""Resumes output directories of release 0.1.0, which `tests/fixtures/make_vision_0_1_0.py` wrote."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import hoi_jax
from hoi_jax.data.extractor_config import read_recipe
from hoi_jax.formats.videos.read import read_videos

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(autouse=True)
def release_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "fixtures/vision_0_1_0", tmp_path / "release"))


def assert_same_videos(actual, expected):
    np.testing.assert_equal(actual.tracks, expected.tracks)
    assert actual.videos == expected.videos
    for entity, features in expected.features["clip"]().items():
        np.testing.assert_allclose(actual.features["clip"]()[entity], features, atol=0.01)


def test_extract_resumes_without_recomputing(detector):
    original = shutil.copytree("extract", "original")
    for _ in range(2):
        summary = hoi_jax.extract("media", "extract", backbone="backbone")
        assert (summary["photos"]["boxes"], summary["videos"]["entities"], detector.picture_names) == (2, 2, [])
    assert Path("extract/detections.jsonl").read_text() == Path(original, "detections.jsonl").read_text()
    assert_same_videos(read_videos("extract"), read_videos(original))


def test_directory_keeps_its_tracker_and_a_new_one_gets_the_default(detector):
    for directory, expected in [("extract", "bytetrack"), ("new", "appearance")]:
        hoi_jax.extract("media/clip.mp4", directory, backbone="backbone")
        assert read_recipe(directory).detection.tracker == expected


def test_interrupted_video_resumes_after_its_cached_frames(detector):
    hoi_jax.extract("media/clip.mp4", "interrupted", backbone="backbone")
    assert detector.picture_names == ["11", "17", "19"]
    assert_same_videos(read_videos("interrupted"), read_videos("extract"))


def test_detect_directory_of_other_weights_is_rejected_and_unchanged(detector, siglip):
    def read_files():
        with closing(sqlite3.connect("detect/.detect.sqlite")) as database:
            cache_rows = database.execute("SELECT * FROM entries").fetchall()
        return cache_rows, {path: path.read_bytes() for path in Path("detect").rglob("[!.]*.*")}

    expected = read_files()
    with pytest.raises(hoi_jax.InputError, match="Cannot resume detect with different settings"):
        hoi_jax.detect("media", "detect")
    assert read_files() == expected and detector.picture_names == []


def test_results_that_the_release_computed_incorrectly_are_not_reused(detector):
    assert read_videos("stale").videos["anamorphic"].width == 80
    summary = hoi_jax.extract("changed", "stale", backbone=None, skip_unreadable=True)
    assert read_videos("stale").videos["anamorphic"].width == 160
    assert "photos" not in summary and [path.name for path in summary["failed"]] == ["animation.gif"]


def test_renamed_photo_is_recomputed(detector):
    hoi_jax.extract(Path("media/photo.png").rename("photo.jpg"), "extract", backbone="backbone")
    assert detector.picture_names == ["photo.jpg"]
