"""Trains models on the output of `extract`, and predicts from synthetic photos and videos."""

import json
import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import hoi_jax
from hoi_jax.data.extractor_config import read_recipe
from hoi_jax.formats.images.read import read_interactions
from hoi_jax.formats.videos.read import read_segments
from hoi_jax.vision.detector import Detector
from hoi_jax.vision.drawing import draw
from hoi_jax.vision.frames import Video
from hoi_jax.vision.pictures import read_photo
from tests.tasks.videos.helpers import TINY_OVERRIDES, assert_same_segments
from tests.vision.helpers import (
    PERSON_BOX,
    SHORT_TRAINING,
    create_fake_detector,
    detect_rectangles,
    draw_scene,
    has_person_outline,
    write_cup_video,
    write_video,
)

pytestmark = pytest.mark.usefixtures("quick_compilation", "detector")

OVERRIDES = SHORT_TRAINING | {"data.validation_fraction": 0.0}


@pytest.fixture(scope="module")
def root(tmp_path_factory, backbones):
    """A directory with media, labels, and their extractions by two backbones in `train` and `other`."""
    root = tmp_path_factory.mktemp("vision")
    segments, lines = ["video,entity,kind,start,end,label"], []
    for index in range(2):
        write_cup_video(root / f"media/clip{index}.mp4", 40 + index)
        for entity, kind in (("human_1", "human"), ("object_1", "object")):
            segments += [f"clip{index},{entity},{kind},{row}" for row in ("0,20,near", "20,40,far")]
    for x in range(60, 120, 10):
        draw_scene(x).save(root / f"media/{x}.png")
        pair = {"human": PERSON_BOX, "object": [x, 40, x + 30, 70], "object_class": "cup"}
        lines.append(
            json.dumps({"image": f"{x}.png", "interactions": [pair | {"verb": "hold" if x < 90 else "watch"}]})
        )
    (root / "segments.csv").write_text("\n".join(segments))
    (root / "labels.jsonl").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hoi_jax.vision.extractor.Detector", lambda *_: create_fake_detector())
        for name, backbone in zip(("train", "other"), backbones, strict=True):
            hoi_jax.extract(root / "media", root / name, backbone=backbone, classes="Cup")
    return root


def prepare_images(root, name, source):
    files = {"train_detections": root / source / "detections.jsonl", "features": root / source / "features"}
    hoi_jax.prepare_images(root / name, root / "labels.jsonl", **files)
    return root / name


@pytest.fixture(scope="module")
def image_run(root):
    hoi_jax.train("boxes_image", prepare_images(root, "image_data", "train"), root / "image_run", overrides=OVERRIDES)
    return root / "image_run"


@pytest.fixture(scope="module")
def video_run(root):
    hoi_jax.prepare_videos(root / "video_data", root / "train", root / "segments.csv")
    overrides = TINY_OVERRIDES | OVERRIDES | {"data.fps": 5.0, "train.stages": ("learned",)}
    hoi_jax.train("boxes_video_causal", root / "video_data", root / "video_run", fold="none", overrides=overrides)
    return root / "video_run"


def test_work_directory_stores_the_recipe(root, image_run, video_run):
    recipe = read_recipe(root / "train")
    assert recipe.detection.classes == ("cup",) and len(recipe.appearance.weights) == 64
    assert read_recipe(image_run) == read_recipe(video_run) == recipe


def test_photo_predictions_equal_predictions_from_extracted_files(root, image_run, command):
    direct = hoi_jax.predict(image_run, root / "media")
    from_files = hoi_jax.predict(image_run, root / "train/detections.jsonl", features=root / "train/features")
    assert direct.images == from_files.images and len(direct.score) == 12
    np.testing.assert_allclose(direct.score, from_files.score, atol=1e-4)
    title, row = command("predict", image_run, root / "media/60.png", "--threshold", "0").out.splitlines()
    assert title == "60.png:" and row.startswith("   1. person [10, 10, 50, 80] and cup [60, 40, 90, 70]: ")
    assert "hold 0." in row and "watch 0." in row


def test_detect_with_model_equals_predict(root, image_run, command, tmp_path):
    photos = [root / "media/60.png", root / "media/100.png", tmp_path / "empty.png"]
    draw_scene(None, has_person=False).save(photos[2])
    predicted = command("predict", image_run, *photos, "--threshold", "0", "--overlays", tmp_path / "overlays")
    detected = command("detect", *photos, "--model", image_run, "--threshold", "0", "--out", tmp_path / "out")
    assert predicted.out == detected.out and "empty.png: no person with an object" in detected.out
    for name in ("60.jpg", "100.jpg", "empty.jpg"):
        assert (tmp_path / "overlays" / name).read_bytes() == (tmp_path / "out/overlays" / name).read_bytes()
    assert has_person_outline(Image.open(tmp_path / "overlays/60.jpg"))
    assert read_recipe(tmp_path / "out").appearance == read_recipe(image_run).appearance

    expected, picture = hoi_jax.predict(image_run, photos[0]), read_photo(photos[0])
    model = hoi_jax.load_detector(model=image_run)
    for actual in (model(picture), model.score_triplets(picture, detect_rectangles(picture))):
        np.testing.assert_allclose(actual.score, np.sort(expected.score)[::-1], atol=1e-4)
    frames = hoi_jax.detect(root / "media/clip0.mp4", model=image_run)
    assert frames.images == ("clip0.mp4@0", "clip0.mp4@29", "clip0.mp4@39") and len(frames.score) == 6


def test_detect_resumes_only_with_the_same_parameters(root, box_run, siglip, detector, tmp_path):
    photo, out = root / "media/60.png", tmp_path / "out"
    hoi_jax.detect(photo, out, model=box_run)
    hoi_jax.detect(photo, out, model=shutil.copytree(box_run, tmp_path / "run"))
    shutil.rmtree(tmp_path / "run")
    hoi_jax.train("boxes_image", root / "box_data", tmp_path / "run", overrides=OVERRIDES | {"seed": 1})
    shutil.copy(box_run / "config.json", tmp_path / "run")  # Only the parameters differ.
    for options, message in [({"model": tmp_path / "run"}, "model was"), ({}, "different settings")]:
        with pytest.raises(hoi_jax.InputError, match=message):
            hoi_jax.detect(photo, out, **options)
    assert detector.picture_names == ["60.png"]


def test_detect_rejects_options_that_do_not_apply_to_a_run(root, box_run, video_run, command, tmp_path):
    arguments = "detect", root / "media/60.png", "--out", tmp_path / "out", "--model"
    for flag, value in [("--verbs", "hold"), ("--vocabulary", "v-coco"), ("--regions", "0"), ("--siglip", "a/b")]:
        assert f"{flag} cannot be used with --model" in command(*arguments, box_run, flag, value, status=2).err
    assert "requires a model of images" in command(*arguments, video_run, status=2).err
    assert "work directory" in command(*arguments, tmp_path, status=2).err
    assert not (tmp_path / "out").exists()
    config = hoi_jax.load_detector(model=box_run, min_score=0.7, size=320).extractor.detection
    assert (config.min_score, config.photo_size, config.fps) == (0.7, 320, 1)


def test_threshold_applies_to_overlays_and_not_to_the_output_file(root, box_run, command, tmp_path):
    arguments = (
        "predict",
        box_run,
        root / "media/60.png",
        "--out",
        tmp_path / "out.csv",
        "--overlays",
        tmp_path / "drawn",
    )
    command(*arguments, "--threshold", "1", "--details", tmp_path / "details")
    assert len(read_interactions(tmp_path / "out.csv").score) == 2
    assert not has_person_outline(Image.open(tmp_path / "drawn/60.jpg"))
    command(*arguments, "--threshold", "0", "--overwrite")
    assert has_person_outline(Image.open(tmp_path / "drawn/60.jpg"))


def test_invalid_display_options_are_rejected_before_detection(root, box_run, video_run, command, detector, tmp_path):
    draw_scene().save(photo := tmp_path / "a.jpg")
    clip, out = root / "media/clip0.mp4", tmp_path / "out"
    for arguments, message in [
        ((box_run, photo, "--overlays", tmp_path), "already exists"),
        ((box_run, photo, "--overlays", tmp_path, "--overwrite"), "is also an input"),
        ((box_run, photo, "--overlays", photo, "--overwrite"), "must be a directory"),
        ((box_run, photo, "--overlays", out / "overlays", "--extract-to", out), "outside --extract-to"),
        ((box_run, photo, "--threshold", "2"), "from 0 to 1"),
        ((box_run, photo, "--threshold", "0", "--out", out), "--threshold does not apply to --out"),
        (
            (box_run, root / "train/detections.jsonl", "--overlays", out),
            "--overlays cannot be used with files of boxes",
        ),
        ((video_run, clip, "--threshold", "0"), "--threshold cannot be used with videos"),
        ((video_run, clip, "--threshold", "0", "--stream"), "--threshold cannot be used with --stream"),
        ((video_run, clip, "--overlays", clip.parent, "--overwrite"), "is also an input"),
        ((video_run, clip, "--overlays", out, "--stream"), "--overlays cannot be used with --stream"),
    ]:
        assert message in command("predict", *arguments, status=2).err
    assert detector.picture_names == [] and list(tmp_path.iterdir()) == [photo]


def test_video_and_stream_predictions_equal_predictions_from_extracted_files(root, video_run, command, tmp_path):
    expected = hoi_jax.predict(video_run, root / "train").segments
    command("predict", video_run, root / "media", "--out", tmp_path / "a.csv", "--extract-to", tmp_path / "extraction")
    (tmp_path / "b.csv").write_text(command("predict", video_run, root / "media", "--stream").out)
    for name in ("a.csv", "b.csv"):
        assert_same_segments(read_segments(tmp_path / name), expected)
    assert (tmp_path / "extraction/overlays/clip0.mp4").exists()


def test_video_overlay_shows_the_label_of_each_frame_in_which_an_entity_is_present(video_run, tmp_path, monkeypatch):
    images = [draw_scene(60 + frame, has_person=11 <= frame <= 29) for frame in range(40)]
    clip, drawn_labels = write_video(tmp_path / "clip.mp4", images), []

    def record_marks(picture, marks, caption):
        marks = list(marks)
        drawn_labels.append({mark.label for mark in marks})
        return draw(picture, marks, caption)

    monkeypatch.setattr("hoi_jax.vision.overlay.draw", record_marks)
    segments = hoi_jax.predict(video_run, clip, overlays=tmp_path / "drawn").segments
    expected = [{f"{row.entity}: {row.label}" for row in segments if row.start <= i < row.end} for i in range(40)]
    assert drawn_labels == expected
    assert [frame for frame, labels in enumerate(expected) if len(labels) == 2] == list(range(17, 30))
    assert has_person_outline(list(Video(tmp_path / "drawn/clip.mp4").iterate_frames())[20].picture().image)
    hoi_jax.predict_stream(video_run, clip, tmp_path / "stream.csv")
    assert_same_segments(read_segments(tmp_path / "stream.csv"), segments)


def test_network_camera_is_streamed(video_run, command, tmp_path, monkeypatch):
    write_cup_video(tmp_path / "live.ts")
    monkeypatch.setattr("hoi_jax.vision.frames.time", SimpleNamespace(monotonic=lambda: 0.0))  # No frame is late.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/live.ts"
        assert "--stream" in command("predict", video_run, url, status=2).err
        command("predict", video_run, url, "--stream", "--out", tmp_path / "out.csv")
        server.shutdown()
    ends = {(segment.video, segment.entity): segment.end for segment in read_segments(tmp_path / "out.csv")}
    assert ends == {("camera", "human_1"): 37, ("camera", "object_1"): 37}


def test_features_from_another_backbone_are_rejected(root, image_run, video_run, backbones, command, tmp_path):
    other, out = root / "other", ["--out", tmp_path / "out"]
    for arguments in [
        ("predict", image_run, other / "detections.jsonl", "--features", other / "features", *out),
        ("predict", video_run, other, *out),
        ("predict", video_run, other / "tracks.csv", "--features", other / "features", "--stream", *out),
        ("predict", image_run, root / "media/60.png", "--backbone", backbones[1], *out),
        ("evaluate", image_run, "--data", prepare_images(root, "other_data", "other")),
    ]:
        assert read_recipe(other).appearance.weights[:8] in command(*arguments, status=2).err
    features_without_recipe = shutil.copytree(
        root / "train/features", tmp_path / "features", ignore=shutil.ignore_patterns("*.json")
    )
    printed = command(
        "predict", image_run, root / "train/detections.jsonl", "--features", features_without_recipe, *out, status=2
    )
    assert "does not record its backbone" in printed.err
    assert not (tmp_path / "out").exists()


def test_media_input_is_rejected_for_features_of_unknown_origin(root, image_run, command, tmp_path):
    run = shutil.copytree(image_run, tmp_path / "run", ignore=shutil.ignore_patterns("extractor.json"))
    assert "features of unknown origin" in command("predict", run, root / "media/60.png", status=2).err


def test_invalid_input_is_rejected_before_detection(root, image_run, video_run, command, detector):
    photo, clip = root / "media/60.png", root / "media/clip0.mp4"
    assert "cannot take" in command("predict", image_run, clip, status=2).err
    assert "cannot take" in command("predict", video_run, photo, status=2).err
    assert "not both" in command("predict", image_run, photo, root / "train/detections.jsonl", status=2).err
    assert "absent_fold" in command("predict", video_run, clip, "--fold", "absent_fold", status=2).err
    assert detector.picture_names == []


@pytest.fixture(scope="module")
def box_run(root):
    hoi_jax.prepare_images(root / "box_data", root / "labels.jsonl")
    hoi_jax.train("boxes_image", root / "box_data", root / "box_run", overrides=OVERRIDES)
    return root / "box_run"


def test_box_only_run_uses_the_default_detector(root, box_run):
    recipe = hoi_jax.load_extractor(box_run).recipe
    assert (recipe.detection.detector, recipe.appearance) == ("facebook/detr-resnet-50", None)
    assert sorted(hoi_jax.predict(box_run, root / "media/60.png").verb) == ["hold", "watch"]


def test_prediction_covers_only_its_inputs(root, image_run, video_run, tmp_path):
    for name in ("60.png", "70.png"):
        assert hoi_jax.predict(image_run, root / "media" / name, extract_to=tmp_path / "photos").images == (name,)
    for name in ("clip0", "clip1"):
        segments = hoi_jax.predict(video_run, root / f"media/{name}.mp4", extract_to=tmp_path / "videos").segments
        assert {segment.video for segment in segments} == {name}


def test_unreadable_input_fails_the_prediction(root, image_run, command, tmp_path):
    (tmp_path / "bad.jpg").write_text("not a photo")
    arguments = root / "media/60.png", tmp_path / "bad.jpg", "--out", tmp_path / "out.jsonl"
    assert "1 of the files could not be used" in command("predict", image_run, *arguments, status=2).err
    assert not (tmp_path / "out.jsonl").exists()


def test_class_missing_from_default_detector_must_be_deselected(box_run, detector):
    detector.classes = {"person"}
    with pytest.raises(hoi_jax.InputError, match="does not detect: cup"):
        hoi_jax.load_extractor(box_run)
    assert hoi_jax.load_extractor(box_run, classes=["person"]).detection.classes == ("person",)


def test_detector_uses_the_class_spelling_of_the_run(root, tmp_path, monkeypatch):
    (tmp_path / "labels.jsonl").write_text((root / "labels.jsonl").read_text().replace("cup", "sofa"))
    hoi_jax.prepare_images(tmp_path / "data", tmp_path / "labels.jsonl")
    hoi_jax.train("boxes_image", tmp_path / "data", tmp_path / "run", overrides=OVERRIDES)
    monkeypatch.setattr("hoi_jax.vision.extractor.Detector", Detector)
    assert hoi_jax.load_extractor(tmp_path / "run").detector.classes == {"person", "sofa"}
    assert "sofa" in hoi_jax.load_extractor(tmp_path / "run", detector="facebook/detr-resnet-50").detector.classes


# JAX calls a backend's factory when it would create the GPU client, which reads the variable.
PREALLOCATION_PROBE = """
import os, sys
from jax.extend.backend import register_backend_factory
from hoi_jax.cli.main import main

def report_preallocation():
    print(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"), flush=True)
    os._exit(0)

register_backend_factory("probe", report_preallocation)
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize("name", ["detect", "predict", "stream"])
def test_jax_starts_without_preallocation(root, image_run, video_run, tmp_path, name):
    arguments = {
        "detect": ["detect", root / "media/60.png"],
        "predict": ["predict", image_run, root / "media/60.png"],
        "stream": ["predict", video_run, root / "media/clip0.mp4", "--stream"],
    }[name]
    environment = {key: value for key, value in os.environ.items() if key != "XLA_PYTHON_CLIENT_PREALLOCATE"}
    environment["JAX_PLATFORMS"] = "probe"
    command = [sys.executable, "-c", PREALLOCATION_PROBE, *arguments, "--out", tmp_path / "out.csv"]
    assert subprocess.check_output(command, env=environment, text=True, timeout=120) == "false\n"
