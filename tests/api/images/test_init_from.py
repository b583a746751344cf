"""`train.init_from` for images."""

import shutil
from pathlib import Path

import pytest

import hoi_jax
from hoi_jax import InputError
from tests.tasks.images.scenes import SITUATIONS, TINY, generate_scenes, prepare_dataset

pytestmark = pytest.mark.usefixtures("quick_compilation")

# The new verb and object class sort before all others, so that every index changes.
NEW_SITUATIONS = [*SITUATIONS, ("apple", (0, -60), ["bite"])]


def test_fine_tuned_run_starts_from_the_source_and_outlives_it(trained_run, data_directory, tmp_path, command):
    splits = {"train": generate_scenes("new", 24, NEW_SITUATIONS), "test": generate_scenes("test", 6, NEW_SITUATIONS)}
    data, source, run = prepare_dataset(tmp_path, splits), tmp_path / "source", tmp_path / "run"
    shutil.copytree(trained_run, source)
    overrides = TINY | {"train.init_from": source, "train.learning_rate": 1e-9, "data.validation_fraction": 0}
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    arguments = "train", "--config=acp_hico", "--data", data, "--workdir", run, *flags
    report = command(*arguments).err
    assert "partial class_vectors (new objects: apple)" in report and "reused  streams/box/Dense_0" in report
    shutil.rmtree(source)
    command(*arguments, "--seeds", "0", "1")

    def predict_scores(path):
        inputs = data_directory.parent / "test_detections.jsonl"
        triplets = hoi_jax.predict(path, inputs, overrides={"predict.project": False})
        return dict(
            zip(
                zip(triplets.image, triplets.verb, map(tuple, triplets.human), strict=True), triplets.score, strict=True
            )
        )

    assert predict_scores(run / "seed-1") == pytest.approx(predict_scores(trained_run), abs=1e-4)
    source_images = prepare_dataset(tmp_path / "other", {"train": splits["train"], "test": generate_scenes("train", 2)})
    assert "trained or validated on images" in command("evaluate", run, "--data", source_images, status=2).err


@pytest.mark.parametrize(
    ("splits", "overrides", "message"),
    [
        ({"test": "train"}, {}, "validated on the test images train_0"),
        ({"val": "train"}, {}, "trained on the validation images train_"),
        ({}, {"data.unseen": "unseen.csv"}, "trained on ride horse, which data.unseen holds out"),
        ({}, {"model.width": 16}, "has model.width=8, so its layers do not fit model.width=16"),
        ({}, {"model.box_features": "symmetric"}, "model.box_features=no_frills"),
        ({}, {"train.init_from": "missing"}, "train.init_from=missing. missing is not a work directory"),
    ],
)
def test_leaking_or_incompatible_source_writes_nothing(trained_run, tmp_path, monkeypatch, splits, overrides, message):
    monkeypatch.chdir(tmp_path)
    Path("unseen.csv").write_text("verb,object\nride,horse\n")
    data = prepare_dataset(
        tmp_path, {split: generate_scenes(name, 5) for split, name in (splits | {"train": "new"}).items()}
    )
    with pytest.raises(InputError, match=message):
        hoi_jax.train("acp_hico", data, "run", overrides=TINY | {"train.init_from": trained_run} | overrides)
    assert not Path("run").exists()
