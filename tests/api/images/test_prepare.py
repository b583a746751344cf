"""`prepare_images`: joining, filtering and validating its inputs."""

import subprocess
import sys

import numpy as np
import pytest

import hoi_jax
from hoi_jax.data.images.dataset import PreparedImages
from hoi_jax.data.manifest import read_fingerprint
from hoi_jax.errors import InputError
from tests.tasks.images.scenes import SITUATIONS, add_pose_and_features, generate_scenes, prepare_dataset, write_splits


def test_unmatched_images_and_classes_are_logged(tmp_path, command):
    truth, detections = generate_scenes("train", 5)
    detections[2]["detections"].append({"class": "horse", "box": [5, 5, 5, 9], "score": 0.5})
    test = generate_scenes("test", 1, [("zebra", (9, 9), ["pet"])])[0] + truth[3:4]
    files = write_splits(tmp_path, train=(truth[:4], detections[1:]), test=(test, None))
    flags = [argument for name, path in files.items() for argument in (f"--{name.replace('_', '-')}", path)]
    output = command("prepare", "images", "--out", tmp_path / "data", *flags, "--allow-overlap")
    assert output.out.splitlines() == ["train: 4 images, 7 pairs, 8 boxes", "test: 2 images, 3 pairs, 4 boxes"]
    for warning in (
        "labels but no detections, included without boxes (1): train_0.jpg",
        "detections but no labels, dropped (1): train_4.jpg",
        "zero-area boxes, which are ignored (1): train_2.jpg",
        "can predict, by their verb (1): pet zebra",
        "also in train (1): train_3.jpg",
    ):
        assert warning in output.err


@pytest.mark.parametrize(("images", "expected_indices"), [("detected", [1, 2]), ("list.txt", [0, 2])])
def test_images_option_selects_images(tmp_path, monkeypatch, images, expected_indices):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.txt").write_text("train_0.jpg\ntrain_2.jpg\n")
    truth, detections = generate_scenes("train", 3)
    split = PreparedImages(prepare_dataset(tmp_path, {"train": (truth, detections[:0:-1])}, images=images)).read_split(
        "train"
    )
    assert split.truth.images == tuple(f"train_{index}.jpg" for index in expected_indices)
    assert split.detections[-1].box.tolist() == [detection["box"] for detection in detections[2]["detections"]]


def test_vocabulary_defaults_to_training_classes(tmp_path):
    truth, _ = generate_scenes("train", 19, SITUATIONS[:2])
    vocabulary = PreparedImages(prepare_dataset(tmp_path, {"train": (truth, None)})).vocabulary
    assert vocabulary.classes == (("feed", "horse"), ("ride", "horse"), ("sit_on", "horse"))
    assert vocabulary.rare == {("feed", "horse")}  # 9 pairs; the others have 10


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"test": None}, "`test_detections` requires `test`"),
        ({"test_detections": None, "features": "features"}, "`features` requires `test_detections`"),
        ({"test_detections": None, "images": "detected"}, "`images=detected` requires `test_detections`"),
        ({"test_detections": "train_detections.jsonl"}, "share no image"),
        ({"vocabulary": "v-coco"}, "none of the vocabulary's classes"),
        ({"test": "empty.jsonl"}, "`test` has no labeled pairs"),
        ({"val": "train.jsonl"}, r"val: images that are also in train \(1\): train_0.jpg. Duplicates inflate"),
        ({"val": "test.jsonl"}, "test: images that are also in val"),
        ({"out": "."}, "already exists"),
    ],
)
def test_invalid_options_write_nothing(tmp_path, monkeypatch, overrides, message):
    monkeypatch.chdir(tmp_path)
    empty = [{"image": "test_0.jpg", "interactions": []}]
    files = write_splits(
        tmp_path, train=generate_scenes("train", 1), test=generate_scenes("test", 1), empty=(empty, None)
    )
    del files["empty"]
    paths_before = set(tmp_path.iterdir())
    with pytest.raises(InputError, match=message):
        hoi_jax.prepare_images(**{"out": "data"} | files | overrides)
    assert set(tmp_path.iterdir()) == paths_before


@pytest.mark.parametrize(
    ("defect", "message"),
    [("width", r"train_1.* 3 wide"), ("rows", "train_1"), ("missing", "train_1"), ("joints", "number of keypoints")],
)
def test_inconsistent_features_or_keypoints_write_nothing(tmp_path, defect, message):
    truth, detections = generate_scenes("train", 2)
    add_pose_and_features(detections, tmp_path / "features")
    path = tmp_path / "features" / "train_1.npy"
    if defect == "joints":
        detections[1]["detections"][1]["keypoints"].pop()
    elif defect == "missing":
        path.unlink()
    else:
        np.save(path, np.load(path)[:, :3] if defect == "width" else np.load(path)[:1])
    with pytest.raises(InputError, match=message):
        prepare_dataset(tmp_path, {"train": (truth, detections)}, features=path.parent)
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["features"]


def test_records_are_written_without_tfds_shuffle_buffer(tmp_path, monkeypatch):
    """When the buffer overflows, TFDS's builders import TensorFlow."""
    monkeypatch.setattr("tensorflow_datasets.core.shuffle.MAX_MEM_BUFFER_SIZE", 0)
    truth, detections = generate_scenes("train", 3)
    add_pose_and_features(detections, tmp_path / "features")
    data_directory = prepare_dataset(tmp_path, {"train": (truth, detections)}, features=tmp_path / "features")
    for index, image in enumerate(PreparedImages(data_directory).read_split("train").detections):
        np.testing.assert_array_equal(image.features(), np.load(tmp_path / f"features/train_{index}.npy"))


def test_identical_input_gives_same_fingerprint_in_another_process(tmp_path):
    labels = write_splits(tmp_path, train=(generate_scenes("train", 20)[0], None))["train"]
    hoi_jax.prepare_images(tmp_path / "first", labels)
    arguments = ["prepare", "images", "--out", tmp_path / "second", "--train", labels]
    subprocess.run([sys.executable, "-m", "hoi_jax", *arguments], check=True)
    assert read_fingerprint(tmp_path / "first") == read_fingerprint(tmp_path / "second")
