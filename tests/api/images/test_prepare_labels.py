"""`prepare_images` with one set of labels or detections for all splits."""

from pathlib import Path

import numpy as np
import pytest

import hoi_jax
from hoi_jax.data.extractor_config import BackboneConfig, DetectorConfig, Recipe, read_recipe
from hoi_jax.data.images.dataset import PreparedImages
from hoi_jax.data.images.splitting import compute_split_positions, group_duplicates
from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_interactions
from tests.formats.images.helpers import create_triplet, write_lines


@pytest.fixture(autouse=True)
def create_extraction(tmp_path, monkeypatch):
    """Writes 40 images. From `30.jpg`, each has nearly the features of the image 30 before it."""
    monkeypatch.chdir(tmp_path)
    Path("extracted/features").mkdir(parents=True)
    rng, lines = np.random.default_rng(0), []
    features = rng.normal(size=(30, 2, 64))
    for index in range(40):
        boxes = np.sort(rng.uniform(0, 400, (2, 2, 2)), axis=1).reshape(2, 4).tolist()
        rows = [{"box": box, "class": name} for box, name in zip(boxes, ("person", "cup"), strict=True)]
        lines.append({"image": f"{index}.jpg", "width": 400, "height": 400, "detections": rows})
        np.save(f"extracted/features/{index}.npy", features[index % 30, [0, 0]] + index / 400)
    write_lines(Path("extracted/detections.jsonl"), *lines)
    for directory in ("extracted", "extracted/features"):
        Recipe(DetectorConfig(), BackboneConfig()).save(Path(directory))


def write_labels(indices, name="labels.csv"):
    Path(name).write_text("image,person,verb,object\n" + "".join(f"{index}.jpg,1,hold,2\n" for index in indices))
    return name


def prepare_splits(out, indices, **options):
    counts = hoi_jax.prepare_images(out, labels=write_labels(indices), detections="extracted", **options)
    data = PreparedImages(Path(out))
    return {name: {int(Path(image).stem) for image in data.read_truth(name).images} for name in counts}


def test_more_labels_keep_test_images_and_near_duplicates_together(caplog):
    before = prepare_splits("before", range(5, 30), val_fraction=0.2)
    after = prepare_splits("after", range(39, -1, -1), val_fraction=0.2)
    assert list(after) == ["train", "val", "test"] and sum(map(len, after.values())) == 40
    assert before["test"] < after["test"] and before["val"].isdisjoint(after["train"])
    assert all((index in split) == (index + 30 in split) for split in after.values() for index in range(10))
    assert PreparedImages(Path("after")).manifest["feature_width"] == 64 and read_recipe("after").appearance
    assert "WARNING" not in caplog.text


def test_fixed_camera_is_reported_and_allow_overlap_splits_it(caplog):
    for path in Path("extracted/features").glob("*.npy"):
        np.save(path, np.ones((2, 64)))
    with pytest.raises(InputError, match=r"train split would have no labeled pairs.* 1 are distinct"):
        prepare_splits("data", range(40))
    assert "40 images are near-duplicates" in caplog.text
    assert list(prepare_splits("data", range(40), allow_overlap=True)) == ["train", "test"]


def test_one_detections_file_serves_explicit_splits_without_warnings(command):
    train, test = write_labels(range(3), "train.csv"), write_labels([3, 4], "test.csv")
    flags = "--train", train, "--test", test, "--detections", "extracted/detections.jsonl"
    output = command("prepare", "images", "--out", "data", *flags)
    assert output.out.splitlines() == ["train: 3 images, 3 pairs, 6 boxes", "test: 2 images, 2 pairs, 4 boxes"]
    assert "dropped" not in output.err and not PreparedImages(Path("data")).manifest["feature_width"]


def test_positions_are_uniform_and_depend_only_on_the_stem():
    positions = compute_split_positions([f"IMG_{index}.HEIC" for index in range(2000)], np.arange(2000))
    assert (positions < 0.2).mean() == pytest.approx(0.2, abs=0.03)
    assert compute_split_positions(["photos/img_7.jpg"], np.arange(1)) == positions[7]


def test_labels_alone_identify_resized_copies():
    def create_line(name, scale, offset=0, object_class="horse"):
        human, box = np.array([[10, 20, 110, 220], [50, 60, 300, 200]]) * scale + offset
        triplet = create_triplet(human=human.tolist(), object=box.tolist(), object_class=object_class)
        return {"image": name, "width": 400 * scale, "height": 400 * scale, "interactions": [triplet]}

    lines = create_line("a", 1), create_line("b", 2, 3), create_line("c", 1, 30), create_line("d", 1, 1, "cow")
    groups = group_duplicates(read_interactions(write_lines(Path("labels.jsonl"), *lines)))
    assert groups[0] == groups[1] and len(set(groups)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": None}, "Pass `labels`"),
        ({"test": "labels.csv"}, "`test` cannot be used with `labels`"),
        ({"labels": None, "train": "labels.csv", "test_fraction": 0.1}, "`test_fraction` cannot be used with `train`"),
        ({"train_detections": "extracted"}, "`train_detections` cannot be used"),
        ({"test_fraction": 20}, "their sum below 1"),
        ({"test_fraction": 1e-6}, r"test split would have no labeled pairs.*`test_fraction=0\.\d+` would select one"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        hoi_jax.prepare_images("data", **{"labels": write_labels(range(5)), "detections": "extracted"} | options)
    assert not Path("data").exists()
