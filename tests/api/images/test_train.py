"""`train` with image configs."""

import json

import chex
import numpy as np
import pytest

import hoi_jax
from hoi_jax.config import list_config_names
from hoi_jax.data.images.dataset import PreparedImages
from hoi_jax.errors import InputError
from hoi_jax.training.workdir import Workdir
from tests.formats.images.helpers import write_lines
from tests.tasks.images.scenes import (
    SITUATIONS,
    add_pose_and_features,
    generate_scenes,
    prepare_dataset,
    train_tiny_model,
)

# These require other data, and have separate tests.
EXCLUDED_CONFIGS = ("acp_zero_shot", "acp_vcoco", "acp_vcoco_hico_priors", "finetune_image")
CONFIGS = [
    name for name in list_config_names() if hoi_jax.load_config(name).task == "images" and name not in EXCLUDED_CONFIGS
]


def read_stored_priors(workdir):
    with np.load(workdir / "priors.npz") as arrays:
        return {name: values.tolist() for name, values in arrays.items()}


def load_params(workdir):
    run = Workdir(workdir)
    return run.load_params(run.select_fold(None))


def test_model_learns_synthetic_scenes(trained_run, untrained_run):
    assert hoi_jax.evaluate(trained_run)["full"] > 95
    assert hoi_jax.evaluate(untrained_run)["full"] < 75


@pytest.mark.parametrize("config", CONFIGS)
def test_every_config_trains(data_directory, tmp_path, config):
    workdir = train_tiny_model(
        data_directory, tmp_path / "run", config, {"train.epochs": 2, "data.validation_fraction": 0.0}
    )
    lines = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    assert 0 < lines[-1]["train/loss"] < lines[0]["train/loss"]


def test_model_accepts_pose_and_features_of_any_width(tmp_path):
    splits = {"train": generate_scenes("train", 10), "test": generate_scenes("test", 5)}
    features = tmp_path / "features"
    for _, detections in splits.values():
        add_pose_and_features(detections, features)
        del detections[1]["detections"][1]["keypoints"]  # a person without a pose
        detections[2]["detections"].clear()  # an image without detections
        np.save(features / detections[2]["image"].replace(".jpg", ".npy"), np.zeros((0, 7)))
    run = train_tiny_model(prepare_dataset(tmp_path, splits, features=features), tmp_path / "run")
    detections_path = tmp_path / "test_detections.jsonl"
    hoi_jax.predict(run, detections_path, tmp_path / "out.jsonl", features=features)
    scored = hoi_jax.score(tmp_path / "test.jsonl", tmp_path / "out.jsonl")
    assert scored["per_class"] == hoi_jax.evaluate(run)["per_class"]

    with pytest.raises(InputError, match="no appearance features"):
        hoi_jax.predict(run, detections_path)
    with pytest.raises(InputError, match="trained with keypoints"):
        hoi_jax.predict(run, write_lines(tmp_path / "bare.jsonl", *generate_scenes("test", 1)[1]), features=features)
    np.save(features / "test_1.npy", np.zeros((2, 6)))
    with pytest.raises(InputError, match="6 wide"):
        hoi_jax.predict(run, detections_path, features=features)


def test_model_trains_on_annotated_boxes_with_glove_vectors(tmp_path):
    data_directory = prepare_dataset(
        tmp_path, {name: (generate_scenes(name, 10)[0], None) for name in ("train", "test")}
    )
    glove = tmp_path / "glove.txt"
    glove.write_text("horse 1 0 0\nwine 0 1 0\n")
    with pytest.raises(InputError, match="no vector for glass"):
        train_tiny_model(data_directory, tmp_path / "run", overrides={"model.word_vectors": glove})
    glove.write_text("horse 1 0 0\nwine 0 1 0\nglass 0 0 1\n")
    run = train_tiny_model(data_directory, tmp_path / "run", overrides={"model.word_vectors": glove})
    glove.unlink()  # The work directory must not depend on the file.
    assert read_stored_priors(run)["word_vectors"] == [[1, 0, 0], [0, 0.5, 0.5]]
    assert min(hoi_jax.evaluate(run)["per_class"].values()) > 0


def test_unseen_labels_affect_neither_priors_nor_parameters(tmp_path):
    classes = sorted({(verb, name) for name, _, verbs in SITUATIONS for verb in verbs})
    vocabulary, unseen = tmp_path / "vocabulary.csv", tmp_path / "unseen.csv"
    vocabulary.write_text("verb,object\n" + "".join(f"{verb},{name}\n" for verb, name in classes))
    unseen.write_text("verb,object\nfeed,horse\nhold,horse\n")  # (hold, wine_glass) remains seen.
    original, changed = generate_scenes("train", 30), generate_scenes("train", 30)
    for image, detected in zip(*changed, strict=True):
        pair = image["interactions"][0]
        if pair["object_class"] == "horse":
            seen_rows = [row for row in image["interactions"] if row["verb"] not in ("feed", "hold")]
            unseen_row = pair | {"human": detected["detections"][-1]["box"], "verb": "hold"}
            image["interactions"] = [unseen_row, *seen_rows] + [pair | {"verb": "feed"}] * (pair["verb"] == "ride")
    runs = []
    for name, split in (("original", original), ("changed", changed)):
        data_directory = prepare_dataset(
            tmp_path / name, {"train": split, "test": generate_scenes("test", 10)}, vocabulary=vocabulary
        )
        overrides = {"data.unseen": unseen, "train.epochs": 2, "data.negatives_per_positive": 1}
        runs.append(train_tiny_model(data_directory, tmp_path / name / "run", "acp_zero_shot", overrides))
    assert read_stored_priors(runs[0]) == read_stored_priors(runs[1])
    chex.assert_trees_all_equal(*map(load_params, runs))
    result = hoi_jax.evaluate(runs[0])
    assert result["unseen"] == pytest.approx(np.mean([result["per_class"][f"{v} horse"] for v in ("feed", "hold")]))
    assert result["full"] == pytest.approx((2 * result["unseen"] + 6 * result["seen"]) / 8)


def test_validation_labels_do_not_affect_priors(data_directory, untrained_run, tmp_path):
    fraction = Workdir(untrained_run).config.data.validation_fraction
    held_out = PreparedImages(data_directory).read_training_splits(fraction)[1].truth.images
    assert len(held_out) == 4
    truth, detections = generate_scenes("train", 40)
    for image in truth:
        if image["image"] in held_out:
            pair = image["interactions"][0]
            image["interactions"] += [pair | {"verb": "feed" if pair["object_class"] == "horse" else "wash"}] * 2
            image["interactions"] += [pair | {"verb": "hold"}]
    run = train_tiny_model(
        prepare_dataset(tmp_path, {"train": (truth, detections)}), tmp_path / "run", "acp_modified_baseline"
    )
    assert read_stored_priors(run) == read_stored_priors(untrained_run)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.head": "flta"}, "Did you mean flat"),
        ({"model.head": "sum", "model.context_layers": 1}, "context_layers must be 0"),
        ({"priors.level": "video"}, "priors.level"),
        ({"data.unseen": "rf-uc"}, "is for HICO-DET"),
        ({"data.min_score": 1.0}, "nothing to learn"),
        ({"train.select": "loss"}, "no validation loss"),
    ],
)
def test_invalid_config_creates_no_work_directory(data_directory, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        train_tiny_model(data_directory, tmp_path / "run", overrides=overrides)
    assert not list(tmp_path.iterdir())
