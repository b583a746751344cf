"""YOLO labels: directory layouts, class names and row types."""

from pathlib import Path

import pytest
from PIL import ExifTags, Image

import hoi_jax
from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_detections
from hoi_jax.formats.registry import has_content
from hoi_jax.vision.input_boxes import read_input_boxes
from hoi_jax.vision.media import find_media

ROW, BOX = "1 0.5 0.5 0.5 0.2\n", [50, 40, 150, 60]
YAML, NAMES = "names: [person, Wine glass]\n", "person\r\nwine glass\r\n\r\n"


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(files):
    """Writes text, or for None a photo that is stored rotated and displays as 200 x 100."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (100, 200)).save(name, exif=exif)
        else:
            Path(name).write_text(text)


def read_rows(rows, settings=""):
    write_files({"d/a.jpg": None, "d/a.txt": rows, "d/data.yaml": YAML + settings})
    return next(read_detections("d/data.yaml"))


@pytest.mark.parametrize(
    ("inputs", "photo", "label_file", "other_files"),
    [
        ("d", "d/images/train/a.jpg", "d/labels/train/a.txt", {"d/data.yaml": YAML, "d/images/test/z.jpg": None}),
        ("d/labels/val", "d/images/val/a.jpg", "d/labels/val/a.txt", {"d/data.yaml": YAML, "d/args.yaml": "a: 1"}),
        ("d/valid/labels", "d/valid/images/a.jpg", "d/valid/labels/a.txt", {"d/x.yml": "names: {1: wine glass}"}),
        ("d", "d/a.jpg", "d/a.txt", {"d/classes.txt": NAMES, "d/README.txt": "About"}),
        ("d", "d/obj_train_data/a.jpg", "d/obj_train_data/a.txt", {"d/obj.names": NAMES, "d/train.txt": "a.jpg"}),
        ("d", "d/images/a.jpg", "d/labels/a.txt", {"d/classes.txt": NAMES, "d/notes.json": '{"categories": []}'}),
        ("out photos coco.yaml", "photos/a.jpg", "out/a.txt", {"coco.yaml": YAML}),
    ],
)
def test_layouts_give_the_same_detections(inputs, photo, label_file, other_files, caplog):
    photos = {photo.replace("a.jpg", name): None for name in ("a.jpg", "b.PNG", "c.jpg")}
    write_files({**photos, label_file: ROW, label_file.replace("a.txt", "b.txt"): "", **other_files})
    hoi_jax.convert(inputs.split(), "boxes.jsonl")
    first, *others = read_detections("boxes.jsonl")
    assert (first.image, first.size.tolist(), first.box.tolist()) == ("a.jpg", [200, 100], [BOX])
    assert (first.class_name.tolist(), first.score.tolist()) == (["wine_glass"], [1])
    assert [(image.image, len(image.box)) for image in others] == [("b.PNG", 0), ("c.jpg", 0)]
    assert "WARNING" not in caplog.text


def test_split_selects_a_directory_with_its_own_class_names():
    for split, names in (("train", NAMES), ("valid", "person\nno\n")):
        write_files({f"d/{split}/images/a.jpg": None, f"d/{split}/labels/a.txt": ROW, f"d/{split}/classes.txt": names})
    hoi_jax.convert("d", "val.jsonl", split="val")
    (image,) = read_detections("val.jsonl")
    assert (image.image, image.class_name.tolist()) == ("valid/images/a.jpg", ["no"])
    with pytest.raises(InputError, match="no directory for the split test"):
        list(read_detections("d", split="test"))


def test_extract_takes_sizes_from_its_input_photos():
    write_files({"photos/a.jpg": None, "run/labels/a.txt": ROW, "run/classes.txt": NAMES})
    (boxes,) = read_input_boxes([Path("run/labels")], find_media([Path("photos")])).values()
    assert boxes.box.tolist() == [BOX]
    with pytest.raises(InputError, match="found no photos"):
        list(read_detections("run/labels"))


@pytest.mark.parametrize(
    ("row", "settings", "score"),
    [
        ("1 0.5 0.5 0.5 0.2 0.75", "", 0.75),
        ("1 .25 .5 .5 .4 .75 .5 .5 .6", "", 1),
        ("1 .25 .5 .5 .4 .75 .5 .5 .6 0.75", "", 0.75),
        ("1 .75 .4 .75 .6 .25 .5", "", 1),
        ("1 .25 .4 .25 .6 .75 .5", "task: segment", 1),
        ("1 0.5 0.5 0.5 0.2 .1 .1 2 0 0 0 0.75", "kpt_shape: [2, 3]", 0.75),
    ],
)
def test_row_types_give_the_bounding_box(row, settings, score):
    detections = read_rows(row, settings)
    assert (detections.box.tolist(), detections.score.tolist()) == ([BOX], [score])


def test_person_keypoints_are_converted_to_pixels():
    detections = read_rows("0 0.5 0.5 0.5 0.2 .25 .5 2 .5 .5 0", "kpt_shape: [2, 3]")
    assert detections.keypoints.tolist() == [[[50, 50, 1], [0, 0, 0]]]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ("2 .5 .5 .5 .2", "", "line 1: the class id 2 has no name"),
        (ROW + "cup .5 .5 .5 .2", "", "line 2: expected a class id"),
        (ROW + "1 100 50 100 20", "", "expected coordinates from 0 to 1"),
        ("1 .5 .5 -.5 .2", "", "negative"),
        (ROW + "1 .5 .5 .5 .2 .9", "", "some rows have a confidence"),
        ("0 .5 .5 .5 .2 .4 .5 .9 .6 .5 .9", "", "could be a polygon, or a box with keypoints"),
        (ROW, "kpt_shape: [17, 3]", "kpt_shape requires 55 numbers"),
        (ROW, "kpt_shape: [", "not a valid YOLO dataset file"),
    ],
)
def test_invalid_rows_are_rejected(rows, settings, message):
    with pytest.raises(InputError, match=message):
        read_rows(rows, settings)


def test_missing_or_conflicting_class_names_are_rejected():
    write_files({"d/a.jpg": None, "d/a.txt": ROW, "classes.txt": NAMES})
    with pytest.raises(InputError, match="found no class names"):
        list(read_detections("d"))
    write_files({"d/classes.txt": "cup\nperson", "d/data.yaml": YAML})
    with pytest.raises(InputError, match="different class names"):
        list(read_detections("d"))


def test_yaml_tags_run_no_code():
    read_rows(ROW, "download: !!python/object/apply:os.mkdir [created]")
    assert not Path("created").exists()


def test_space_separated_mot_rows_remain_tracks():
    write_files({"clip/gt/gt.txt": "1 1 10 20 30 40 1 1 1\n", "clip/img1/000001.jpg": None})
    assert has_content("clip", "videos") and not has_content("clip", "detections")
