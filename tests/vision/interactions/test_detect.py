"""The outputs, options and resuming of `detect`, on synthetic pictures. No test depends on the shipped weights."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hoi_jax
from hoi_jax import InputError
from hoi_jax.cli.main import parse_command_line
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.vision.frames import Video
from tests.vision.helpers import PERSON_BOX, draw_scene, has_person_outline, write_cup_video
from tests.vision.interactions.stub_detector import StubDetector

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture
def photo(tmp_path):
    draw_scene(45).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.fixture
def photo_directory(tmp_path):
    (directory := tmp_path / "photos").mkdir()
    for name in "abc":
        draw_scene(45).save(directory / f"{name}.png")
    return directory


@pytest.fixture
def stub_detector(monkeypatch):
    parse_command_line(["detect", "."])  # The flags come from the original `load_detector`.
    stub = StubDetector()
    monkeypatch.setattr("hoi_jax.api.detect.load_detector", lambda: stub)
    return stub


def read_outputs(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_default_command_prints_triplets_and_writes_overlay(command, siglip, photo, monkeypatch):
    monkeypatch.chdir(photo.parent)
    for directory in ("runs/detect", "runs/detect-2"):  # The second call must not use the first one's overlay as input.
        printed = command("detect", ".", "--threshold", "0")
        title, row = printed.out.splitlines()
        assert title == "a.png:" and row.startswith("   1. person [10, 10, 50, 80] and cup [45, 40, 75, 70]: ")
        assert "drink_with" in row and f"{directory}/overlays" in printed.err
        assert has_person_outline(Image.open(f"{directory}/overlays/a.jpg"))
        assert "drink_with" in read_interactions(f"{directory}/interactions.jsonl").verb


def test_changing_threshold_redraws_without_detecting(siglip, detector, photo, tmp_path):
    for threshold in (0, 1):
        hoi_jax.detect(photo, tmp_path / "out", threshold=threshold)
        assert has_person_outline(Image.open(tmp_path / "out/overlays/a.jpg")) == (threshold == 0)
    assert detector.picture_names == ["a.png"]


def test_directory_with_video_resumes_and_skips_corrupt_file(command, siglip, detector, photo, tmp_path):
    write_cup_video(tmp_path / "in/clip.mp4", 70)
    draw_scene(None, has_person=False).save(tmp_path / "in/empty.png")
    (tmp_path / "in/bad.jpg").write_text("no picture")
    arguments = "detect", tmp_path / "in", "--out", tmp_path / "out"
    detector.interrupt_after = 3
    command(*arguments, status=130)
    assert not (tmp_path / "out/interactions.jsonl").exists()
    detector.interrupt_after = np.inf
    assert "1 of the files could not be used" in command(*arguments, status=2).err
    printed = command(*arguments, "--skip-unreadable")
    assert detector.picture_names == ["0", "29", "59", "69", "empty.png"]
    assert "bad.jpg" in printed.err and "empty.png: no person with an object" in printed.out
    assert Video(tmp_path / "out/overlays/clip.mp4").length == 70
    assert hoi_jax.detect(photo, tmp_path / "out").images == ("a.png",)
    names = ("a.png", "empty.png", *(f"clip.mp4@{frame}" for frame in (0, 29, 59, 69)))
    assert read_interactions(tmp_path / "out/interactions.jsonl").images == names
    assert tuple(record.image for record in read_detections(tmp_path / "out/detections.jsonl")) == names


def test_conflicting_rerun_overwrites_nothing(siglip, photo, tmp_path):
    hoi_jax.extract(photo, tmp_path / "extracted", backbone=None)
    with pytest.raises(InputError, match="already exists"):
        hoi_jax.detect(photo, tmp_path / "extracted")
    hoi_jax.detect(photo, tmp_path / "out")
    (tmp_path / "out/interactions.jsonl").write_text("corrected")
    for options, message in [({"verbs": "hold"}, r"verbs was \[\]"), ({}, "has been edited")]:
        with pytest.raises(InputError, match=message):
            hoi_jax.detect(photo, tmp_path / "out", **options)
    assert (tmp_path / "out/interactions.jsonl").read_text() == "corrected"


def test_invalid_options_create_no_output(command, siglip, detector, photo, tmp_path):
    detector.classes = {"person", "helmet"}
    for flags, message in [
        (["--verbs", "verbs.txt"], "not a verb"),
        (["--threshold", "50"], "from 0 to 1"),
        (["--regions", "-1"], "at least 0"),
        (["--to", "v-coco-results"], "--to must be csv"),
        (["--vocabulary", "coco"], "--vocabulary must be hico-det or v-coco"),
        (["--vocabulary", "v-coco", "--verbs", "hold"], "--verbs cannot be used with --vocabulary v-coco"),
        (["--backbone", "models/a"], "--backbone cannot be used with the shipped model"),
        (["--on-result", "print"], "Unknown option"),
        (["--classes", "helmet"], "No verbs are known for helmet"),
        ([], "No verbs are known for helmet"),
    ]:
        assert message in command("detect", photo, "--out", tmp_path / "out", *flags, status=2).err
    assert not (tmp_path / "out").exists()


def test_each_file_is_written_and_reported_before_the_next_is_processed(stub_detector, photo_directory, tmp_path):
    out, reported_names = tmp_path / "out", []

    def check_outputs(triplets):
        reported_names.extend(triplets.images)
        assert stub_detector.picture_names == reported_names
        assert list(read_interactions(out / "interactions.partial.jsonl").images) == reported_names
        assert [record.image for record in read_detections(out / "detections.partial.jsonl")] == reported_names
        assert len(list(out.glob("overlays/*.jpg"))) == len(reported_names)

    assert hoi_jax.detect(photo_directory, out, on_result=check_outputs).images == tuple(reported_names)
    assert reported_names == ["a.png", "b.png", "c.png"] and not list(out.glob("*partial*"))


def test_interrupted_command_prints_completed_files_and_resumes(command, stub_detector, photo_directory, tmp_path):
    arguments, stub_detector.interrupt_after = ("detect", photo_directory, "--to", "csv", "--out"), 1
    printed = command(*arguments, tmp_path / "out", status=130)
    assert printed.out == "a.png:\n   1. person [10, 10, 50, 80] and cup [45, 40, 75, 70]: verb_0 0.90\n"
    assert f"rerun with --out {tmp_path / 'out'}" in printed.err
    stub_detector.interrupt_after = 2
    command(*arguments, tmp_path / "out", status=130)
    assert read_interactions(tmp_path / "out/interactions.partial.jsonl").images == ("a.png", "b.png")
    assert not (tmp_path / "out/interactions.jsonl").exists()
    stub_detector.interrupt_after = np.inf
    resumed_text = command(*arguments, tmp_path / "out").out
    assert stub_detector.picture_names == ["a.png", "b.png", "c.png"]
    assert resumed_text == command(*arguments, tmp_path / "expected").out
    assert read_outputs(tmp_path / "out") == read_outputs(tmp_path / "expected")


KILLED_COMMAND = """
import sys
import hoi_jax.api.detect
from hoi_jax.cli.main import main, parse_command_line
from tests.vision.interactions.stub_detector import StubDetector

parse_command_line(sys.argv[1:])  # The flags come from the original `load_detector`.
hoi_jax.api.detect.load_detector = lambda: StubDetector(kill_after=2)
main(sys.argv[1:])
"""


def test_killed_command_has_flushed_completed_files(stub_detector, photo_directory, tmp_path):
    arguments = [sys.executable, "-c", KILLED_COMMAND, "detect", photo_directory, "--out", tmp_path / "out"]
    process = subprocess.run(arguments, capture_output=True, text=True, cwd=Path(__file__).parents[3], timeout=240)
    assert process.returncode == -9, process.stderr
    assert process.stdout.splitlines()[::2] == ["a.png:", "b.png:"]
    assert read_interactions(tmp_path / "out/interactions.partial.jsonl").images == ("a.png", "b.png")
    assert len(hoi_jax.detect(photo_directory, tmp_path / "out").images) == 3
    assert stub_detector.picture_names == ["c.png"]


def test_detections_and_csv_match_the_triplets(stub_detector, photo_directory, tmp_path):
    out = tmp_path / "out"
    hoi_jax.detect(photo_directory / "a.png", out, to_format="csv")
    triplets = hoi_jax.detect(photo_directory, out)  # An existing CSV table is updated.
    for path in (out / "interactions.csv", out / "interactions.jsonl", out):
        assert read_interactions(path).to_table() == triplets.to_table()
    assert hoi_jax.score(out / "interactions.csv", out)["full"] == pytest.approx(100)
    first_line = json.loads((out / "detections.jsonl").read_text().splitlines()[0])
    assert first_line["detections"][0] == {"box": list(PERSON_BOX), "class": "person", "score": 0.9}
    with pytest.raises(InputError, match="requires `out`"):
        hoi_jax.detect(photo_directory, to_format="csv")


def test_only_unreadable_inputs_leave_earlier_tables_complete(stub_detector, photo, tmp_path):
    hoi_jax.detect(photo, tmp_path / "out")
    expected = read_outputs(tmp_path / "out")
    (tmp_path / "bad.jpg").write_text("not a photo")
    with pytest.raises(InputError, match="None of the files"):
        hoi_jax.detect(tmp_path / "bad.jpg", tmp_path / "out")
    assert read_outputs(tmp_path / "out") == expected


def test_peak_memory_does_not_depend_on_earlier_results(stub_detector, photo, tmp_path):
    stub_detector.verb_count, peak_bytes = 100, []
    for photo_count in (1, 1, 60):  # The first iteration fills the libraries' caches.
        directory, out = tmp_path / f"in_{len(peak_bytes)}", tmp_path / f"out_{len(peak_bytes)}"
        directory.mkdir()
        for index in range(photo_count):
            shutil.copy(photo, directory / f"{index}.png")
        hoi_jax.detect(directory, out)
        tracemalloc.start()
        hoi_jax.detect(photo, out, to_format="csv")
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] - peak_bytes[1] < 300_000  # The decoded results of 60 photos take 900 kB.
