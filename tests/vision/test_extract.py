"""Tests of `extract` on synthetic pictures, with a fake detector and a tiny backbone."""

import json
import shutil

import numpy as np
import pytest
from filelock import FileLock
from msgspec.structs import replace
from PIL import Image

import hoi_jax
from hoi_jax import InputError
from hoi_jax.data.extractor_config import infer_recipe, read_recipe
from hoi_jax.formats.images.read import read_detections
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.records import VideoInfo
from hoi_jax.vision.frames import Video
from hoi_jax.vision.pretrained import pin_detector
from tests.vision.helpers import (
    PERSON_BOX,
    draw_scene,
    has_person_outline,
    write_cup_video,
    write_video,
)


@pytest.fixture
def media(tmp_path):
    directory = tmp_path / "my média"
    write_cup_video(directory / "day" / "clip.mp4")
    for index in range(5):
        draw_scene(70 + 10 * index).save(directory / f"{index}.png")
    draw_scene(None, has_person=False).save(directory / "day" / "empty.jpg")
    return directory


@pytest.fixture
def extract(tmp_path, backbones, detector):
    """`hoi_jax.extract` with the tiny backbone, and an output directory below `tmp_path`."""

    def run_extract(inputs, out="out", **options):
        return hoi_jax.extract(inputs, tmp_path / out, **{"backbone": backbones[0], "batch_size": 2} | options)

    return run_extract


def read_photos(directory):
    return {
        result.image: result
        for result in read_detections(directory / "detections.jsonl", features=directory / "features")
    }


def read_output_files(directory):
    files = (path for path in directory.rglob("*") if path.suffix in (".csv", ".jsonl", ".npy", ".npz"))
    return {path.relative_to(directory): path.read_bytes() for path in files}


def test_output_is_readable_and_correct(extract, media, tmp_path):
    assert extract(media, overlay=True) == {
        "photos": {"photos": 6, "boxes": 10},
        "videos": {"videos": 1, "frames": 40, "entities": 2},
        "failed": {},
    }
    photos, videos = read_photos(tmp_path / "out"), read_videos(tmp_path / "out")
    assert photos["1.png"].box.tolist() == [list(PERSON_BOX), [80, 40, 110, 70]]
    assert [photos[name].features().shape for name in ("1.png", "day/empty.jpg")] == [(2, 8), (0, 8)]
    assert videos.videos == {"day/clip": VideoInfo((), 40, 30, 160, 96)}
    person, cup = videos.tracks["day/clip"]
    assert (person.entity, person.kind, person.class_name) == ("human_1", "human", "person")
    assert (cup.entity, cup.kind, cup.class_name) == ("object_1", "object", "cup")
    assert cup.boxes[:, 0, 0] == pytest.approx(60 + np.arange(40), abs=1)
    assert np.isfinite(videos.features["day/clip"]()["object_1"]).sum() == 40 * 8
    overlay_frames = [frame.picture().image for frame in Video(tmp_path / "out/overlays/day/clip.mp4").iterate_frames()]
    assert len(overlay_frames) == 40
    assert has_person_outline(overlay_frames[0])
    assert Image.open(tmp_path / "out/overlays/0.jpg").width == 1600  # the layout of `draw_numbered_boxes`


def test_corrupt_files_are_reported_and_others_are_extracted(command, detector, media, tmp_path):
    (media / "1.png").write_bytes((media / "1.png").read_bytes()[:100])
    (media / "bad.mp4").write_text("not a video")
    (media / "dangling.jpg").symlink_to("missing")
    arguments = "extract", media, "--out", tmp_path / "out", "--no-features", "--overlay"
    assert "3 of the files could not be used" in command(*arguments, status=2).err
    assert len(list(read_detections(tmp_path / "out/detections.jsonl"))) == 5
    printed = command(*arguments, "--skip-unreadable")
    assert all(name in printed.err for name in ("1.png", "bad.mp4", "dangling.jpg"))
    assert printed.out.splitlines() == ["photos: 5, boxes: 8", "videos: 1, frames: 40, entities: 2", "skipped: 3"]
    assert not (tmp_path / "out/features").exists()
    assert (
        "None of" in command("extract", media / "bad.mp4", "--out", tmp_path / "unused", "--no-features", status=2).err
    )


@pytest.mark.parametrize("picture_count", [2, 10], ids=["photos", "video"])
def test_resumed_extraction_repeats_no_work_and_gives_identical_output(
    extract, detector, media, tmp_path, picture_count
):
    extract(media, "uninterrupted")
    expected_names, detector.picture_names, detector.interrupt_after = detector.picture_names, [], picture_count
    with pytest.raises(KeyboardInterrupt):
        extract(media)
    assert not (tmp_path / "out/detections.jsonl").exists()
    detector.interrupt_after = np.inf
    extract(media)
    assert detector.picture_names == expected_names
    assert read_output_files(tmp_path / "out") == read_output_files(tmp_path / "uninterrupted")


def test_rerun_processes_new_changed_and_incomplete_files(extract, detector, media, tmp_path):
    extract(media, "my média/out", overlay=True)
    detector.picture_names = []
    draw_scene(125).save(media / "0.png")
    draw_scene().save(media / "new.png")
    (media / "out/features/3.npy").unlink()
    (media / "4.png").unlink()
    assert extract(media, "my média/out")["photos"]["photos"] == 7
    assert detector.picture_names == ["0.png", "3.png", "new.png"]
    assert read_photos(media / "out")["0.png"].box[1, 0] == 125
    assert not (media / "out/overlays/0.jpg").exists()


def test_conflicting_rerun_overwrites_nothing(extract, backbones, media, tmp_path):
    extract(media)
    (tmp_path / "other").mkdir()
    draw_scene(120).save(tmp_path / "other/0.png")
    with (tmp_path / "out/videos.csv").open("a") as file:
        file.write("another,me,,,,\n")
    original_files = read_output_files(tmp_path / "out")
    for inputs, options, message in [
        (media, {"out": "other"}, "already exists"),
        (media, {"fps": 10}, "fps was 5.0 and is now 10"),
        (media, {"backbone": backbones[1]}, "weights was"),
        (tmp_path / "other", {}, "already has another 0.png"),
        (media, {}, "videos.csv has been edited"),
    ]:
        with pytest.raises(InputError, match=message):
            extract(inputs, **options)
    with FileLock(tmp_path / "out/.lock"), pytest.raises(InputError, match="Another process"):
        extract(media)
    assert read_output_files(tmp_path / "out") == original_files


def test_backbone_is_identified_by_its_weights(extract, detector, backbones, media, tmp_path):
    extract(media / "0.png")
    extract(media / "0.png", backbone=shutil.copytree(backbones[0], tmp_path / "moved"))
    assert detector.picture_names == ["0.png"]


def test_single_frame_and_empty_videos_are_extracted(extract, tmp_path):
    write_video(tmp_path / "in/one.mp4", [draw_scene()])
    write_video(tmp_path / "in/nothing.mp4", [draw_scene(None, has_person=False)] * 8)
    assert extract(tmp_path / "in", overlay=True)["videos"] == {"videos": 2, "frames": 9, "entities": 2}
    assert read_videos(tmp_path / "out").features["one"]()["human_1"].shape == (1, 8)


def test_input_detections_replace_the_detector(extract, detector, media, tmp_path, caplog):
    extract(media / "0.png", "detected")
    detector.picture_names = []
    rows = [
        {"box": [70, 40, 100, 70], "class": "Mug"},
        {"box": PERSON_BOX, "class": "person", "keypoints": [[9, 9, 1]]},
    ]
    lines = [{"image": "0", "detections": rows}, {"image": "1.png", "width": 96, "height": 160, "detections": rows}]
    (tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (error_message,) = extract(media, boxes=tmp_path / "boxes.jsonl", skip_unreadable=True)["failed"].values()
    assert "1.png: its boxes are for 96 x 160" in error_message and "does not list (5)" in caplog.text
    (result,) = read_photos(tmp_path / "out").values()
    assert (result.class_name.tolist(), result.keypoints.shape, detector.picture_names) == (
        ["mug", "person"],
        (2, 1, 3),
        [],
    )
    np.testing.assert_array_equal(result.features()[::-1], read_photos(tmp_path / "detected")["0.png"].features())


def test_annotations_are_accepted_as_boxes(extract, media, tmp_path):
    pair = {"human": PERSON_BOX, "object": [70, 40, 100, 70], "object_class": "kettle"}
    line = {"image": "0.png", "interactions": [pair | {"verb": "hold"}, pair | {"verb": "fill"}]}
    (tmp_path / "labels.jsonl").write_text(json.dumps(line))
    extract(media / "0.png", boxes=tmp_path / "labels.jsonl")
    assert read_photos(tmp_path / "out")["0.png"].class_name.tolist() == ["person", "kettle"]


def write_tracks_file(path, last_frame):
    rows = [f"clip.mp4,{frame},cook,human,head,10,10,50,30" for frame in (1, 2, last_frame)]
    rows += ["clip.mp4,2,cook,human,hand,50,80,50,80", "clip.mp4,3,cup,object,,63,40,93,70"]
    path.write_text("\n".join(["video,frame,entity,kind,part,x1,y1,x2,y2", *rows]))
    return path


def test_input_tracks_are_unchanged_and_get_features(extract, detector, media, tmp_path):
    tracks = write_tracks_file(tmp_path / "input.csv", 39)
    extract(media / "day/clip.mp4", boxes=tracks, overlay=True)
    result = read_videos(tmp_path / "out")
    np.testing.assert_equal(result.tracks, read_videos(tracks).tracks)
    feature_frames = {
        entity: np.flatnonzero(np.isfinite(rows[:, 0])) for entity, rows in result.features["clip.mp4"]().items()
    }
    np.testing.assert_equal(feature_frames, {"cook": [1, 2, 39], "cup": [3]})
    assert detector.picture_names == []
    with pytest.raises(InputError, match="last frame is 39, but its tracks extend to frame 40"):
        extract(media / "day/clip.mp4", "long", boxes=write_tracks_file(tracks, 40))


def test_tracks_of_variable_rate_video_require_fps(extract, tmp_path):
    clip = write_cup_video(tmp_path / "clip.mp4", times=np.r_[0:30, 40:50] / 30)
    with pytest.raises(InputError, match="frame rate varies"):
        extract(clip, boxes=write_tracks_file(tmp_path / "input.csv", 39))
    extract(clip, "first")
    extract(clip, "second", boxes=tmp_path / "first")
    first, second = (read_videos(tmp_path / name).features["clip"]()["object_1"] for name in ("first", "second"))
    np.testing.assert_allclose(first[5::6], second[5::6], atol=0.01)


def test_renamed_photo_gets_its_new_name(extract, media, tmp_path):
    extract(media / "0.png")
    extract((media / "0.png").rename(media / "0.jpg"))
    assert list(read_photos(tmp_path / "out")) == ["0.jpg"]


@pytest.mark.parametrize(
    ("box", "message"), [([0.1, 0.1, 0.4, 0.9], "normali[sz]ed"), ([200, 20, 300, 80], "outside the picture")]
)
def test_input_boxes_in_other_coordinates_are_rejected(extract, media, tmp_path, box, message):
    (tmp_path / "boxes.jsonl").write_text(json.dumps({"image": "0.png", "detections": [{"box": box, "class": "cup"}]}))
    with pytest.raises(InputError, match=message):
        extract(media / "0.png", boxes=tmp_path / "boxes.jsonl")


def write_input_tracks(directory, box=PERSON_BOX, **metadata):
    directory.mkdir()
    row = ",".join(map(str, box))
    (directory / "tracks.csv").write_text(f"video,frame,entity,kind,x1,y1,x2,y2\nclip,0,cook,human,{row}\n")
    if metadata:
        values = ",".join(map(str, metadata.values()))
        (directory / "videos.csv").write_text(f"video,{','.join(metadata)}\nclip,{values}\n")
    return directory


def test_tracks_of_resampled_video_are_rejected(extract, tmp_path):
    clip = write_cup_video(tmp_path / "clip.mp4", 60)
    with pytest.raises(InputError, match="are for 10 fps, but it has 30 fps"):
        extract(clip, boxes=write_input_tracks(tmp_path / "rate", fps=10))
    with pytest.raises(InputError, match="are for 20 frames, but it has 60"):
        extract(clip, boxes=write_input_tracks(tmp_path / "length", frames=20))
    assert extract(clip, boxes=write_input_tracks(tmp_path / "rounded", fps=29.97))["videos"]["entities"] == 1


def test_tracks_of_anamorphic_video_are_converted_to_square_pixels(extract, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", [draw_scene().resize((80, 96))] * 2, sample_aspect_ratio=2)
    with pytest.raises(InputError, match="stored at 80 x 96 pixels and displayed at 160 x 96"):
        extract(clip, boxes=write_input_tracks(tmp_path / "unknown"))
    for width, box in ((80, (5, 10, 25, 80)), (160, PERSON_BOX)):
        extract(clip, f"out{width}", boxes=write_input_tracks(tmp_path / str(width), box, width=width, height=96))
        videos = read_videos(tmp_path / f"out{width}")
        assert (videos.videos["clip"].width, videos.tracks["clip"][0].boxes[0, 0].tolist()) == (160, list(PERSON_BOX))


def test_recipe_records_external_boxes(extract, media, tmp_path):
    extract(media / "day/clip.mp4", "detected", classes=["cup"])
    extract(media / "day/clip.mp4", "copied", boxes=tmp_path / "detected")
    extract(media / "day/clip.mp4", "external", boxes=write_input_tracks(tmp_path / "input"))
    for names, expected in [(["detected", "copied"], False), (["external"], True), (["detected", "external"], True)]:
        assert infer_recipe([tmp_path / name for name in names], None).detection.has_external_boxes == expected


def test_local_detector_is_identified_by_its_weights(extract, backbones, media, tmp_path):
    directory = shutil.copytree(backbones[0], tmp_path / "detector")
    extract(media / "0.png", detector=directory)
    extract(media / "0.png", detector=backbones[0])
    recorded = read_recipe(tmp_path / "out").detection
    shutil.copytree(backbones[1], directory, dirs_exist_ok=True)
    with pytest.raises(InputError, match="detector_weights was"):
        extract(media / "0.png", detector=directory)
    with pytest.raises(InputError, match="training data came from detector weights"):
        pin_detector(replace(recorded, detector=str(directory)))


def test_recipe_of_release_0_1_0_resumes_and_gets_a_revision(extract, media, tmp_path):
    extract(media / "0.png", backbone=None)
    detection = {"detector": "facebook/detr-resnet-50", "classes": [], "photo_size": 800, "frame_size": 480}
    release_recipe = {"format_version": 1, "detection": detection | {"min_score": None, "fps": 5.0}, "appearance": None}
    (tmp_path / "out/extractor.json").write_text(json.dumps(release_recipe))
    assert extract(media / "1.png", backbone=None)["photos"]["photos"] == 2
    assert read_recipe(tmp_path / "out").detection.detector_revision == "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
