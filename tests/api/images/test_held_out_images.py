"""`evaluate` uses the run's dataset by default, and never scores a training image."""

import shutil

import pytest

import hoi_jax
from hoi_jax import InputError
from tests.tasks.images.scenes import generate_scenes, prepare_dataset, train_tiny_model


def rename_images(split, prefix):
    return tuple([record | {"image": prefix + record["image"]} for record in records] for records in split)


def test_moved_run_is_evaluated_on_its_original_data(data_directory, untrained_run, tmp_path):
    prepare_dataset(tmp_path, {"train": generate_scenes("other", 10), "test": generate_scenes("other_test", 5)})
    moved = shutil.copytree(untrained_run, tmp_path / untrained_run.name)
    assert (tmp_path / data_directory.name).is_dir()
    assert hoi_jax.evaluate(moved) == hoi_jax.evaluate(untrained_run)


def test_replaced_data_is_rejected_in_path_with_special_characters(tmp_path):
    directory = tmp_path / "set [1] *?{a,b}#%20@2 \\x~"
    data_directory = prepare_dataset(directory, {"train": generate_scenes("train", 40)})
    run = train_tiny_model(data_directory, directory / "run", "acp_modified_baseline")
    expected = hoi_jax.evaluate(run, split="val")
    assert hoi_jax.evaluate(run) == expected | {"split": "val"}

    with_test_split = prepare_dataset(
        tmp_path / "with_test", {"train": generate_scenes("train", 40), "test": generate_scenes("test", 5)}
    )
    assert hoi_jax.evaluate(run, data=with_test_split, split="val") == expected
    shutil.rmtree(directory / data_directory.name)
    prepare_dataset(directory, {"train": generate_scenes("train", 60)})
    with pytest.raises(InputError, match="differs from the data that"):
        hoi_jax.evaluate(run, split="val")
    with pytest.raises(InputError, match="validation images cannot be sampled again"):
        hoi_jax.evaluate(run, data=data_directory, split="val")


@pytest.mark.parametrize("split", ["test", "val"])
@pytest.mark.parametrize("change", ["renamed and relabeled", "extended"])
def test_training_images_in_other_data_are_rejected(untrained_run, tmp_path, split, change):
    truth, detections = rename_images(generate_scenes("train", 2), "copy_" if change != "extended" else "")
    for image in truth:
        pair = image["interactions"][0]
        if change == "extended":
            image["interactions"].append(pair | {"human": [1, 2, 30, 40]})
        else:
            image["interactions"] = [pair | {"verb": "walk"}] * 3
    data_directory = prepare_dataset(tmp_path, {"train": generate_scenes("other", 10), split: (truth, detections)})
    with pytest.raises(InputError, match=r"the same boxes as \w*train_0"):
        hoi_jax.evaluate(untrained_run, data=data_directory, split=split)


def test_new_images_with_training_names_use_rare_classes_of_run(untrained_run, tmp_path):
    test = tuple(
        [row | {"image": f"train_{index}.jpg"} for index, row in enumerate(rows)]
        for rows in generate_scenes("test", 15)
    )
    data_directory = prepare_dataset(tmp_path, {"train": generate_scenes("other", 100), "test": test})
    assert hoi_jax.evaluate(untrained_run, data=data_directory) == hoi_jax.evaluate(untrained_run)


def test_compare_rejects_different_validation_images(data_directory, untrained_run, tmp_path):
    other = train_tiny_model(
        data_directory, tmp_path / "run", "acp_modified_baseline", {"data.validation_fraction": 0.2}
    )
    with pytest.raises(InputError, match=r"differ in data\.validation_fraction"):
        hoi_jax.compare(untrained_run, other, split="val")


def test_prepare_rejects_renamed_duplicate_but_accepts_repeated_boxes(tmp_path):
    train_split, copy = generate_scenes("train", 4), rename_images(generate_scenes("train", 1), "copy_")
    with pytest.raises(InputError, match=r"also in train \(1\): copy_train_0"):
        prepare_dataset(tmp_path / "copied", {"train": train_split, "test": copy})
    repeated = tuple(a + b for a, b in zip(train_split, rename_images(copy, "other_"), strict=True))
    assert prepare_dataset(tmp_path / "repeated", {"train": repeated, "test": copy}).is_dir()


def test_predict_does_not_overwrite_work_directory_file(data_directory, untrained_run, tmp_path):
    run, detections = shutil.copytree(untrained_run, tmp_path / "run"), data_directory.parent / "test_detections.jsonl"
    with pytest.raises(InputError, match="is also an input"):
        hoi_jax.predict(run, detections, run / "metrics.jsonl", overwrite=True)
    for _ in range(2):
        hoi_jax.predict(run, detections, run / "predictions.jsonl", overwrite=True)
