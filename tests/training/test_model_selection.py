"""Which parameters a run saves for prediction."""

import chex
import jax
import numpy as np
import pytest

from hoi_jax import InputError
from hoi_jax.tasks.images.training import ImageTrainingProblem
from tests.training.helpers import load_fold_params, train_tiny_model


def test_different_seed_gives_different_parameters(scenes, get_reference_run, tmp_path):
    train_tiny_model(scenes, "images", tmp_path, {"seed": 1})
    leaves = [jax.tree.leaves(load_fold_params(run)) for run in (tmp_path, get_reference_run("images"))]
    assert not any(np.array_equal(*pair) for pair in zip(*leaves, strict=True))


@pytest.mark.parametrize(("min_count", "expected_index"), [(1, 1), (50, 2)])
def test_best_epoch_is_selected_only_with_enough_validation_images(
    scenes, tmp_path, monkeypatch, min_count, expected_index
):
    epoch_params = []

    def validate_params(params):
        epoch_params.append(params)
        return {"score": [1.0, 5.0, 2.0][len(epoch_params) - 1]}

    monkeypatch.setattr(ImageTrainingProblem, "create_validator", lambda *_: validate_params)
    overrides = {"train.select": "score", "train.min_validation_count": min_count}
    train_tiny_model(scenes, "images", tmp_path, overrides | {"train.epochs": 2})
    # The rule is that of the run's creation, as it must be for a run that has no stored minimum.
    resumed_overrides = {"train.epochs": 3, "train.min_validation_count": 51 - min_count}
    train_tiny_model(scenes, "images", tmp_path, overrides | resumed_overrides)
    (selected,) = load_fold_params(tmp_path).values()
    chex.assert_trees_all_equal(selected, epoch_params[expected_index])
    assert not np.array_equal(*(jax.tree.leaves(params)[0] for params in epoch_params[1:]))


def test_moving_average_is_saved_and_does_not_affect_updates(scenes, tmp_path, monkeypatch):
    epoch_params = []

    def record_params(params):
        epoch_params.append(params)
        return {}

    monkeypatch.setattr(ImageTrainingProblem, "create_validator", lambda *_: record_params)
    one_step_per_epoch = {"train.epochs": 3, "train.batch_size": 40}
    train_tiny_model(scenes, "images", tmp_path / "plain", one_step_per_epoch | {"train.average": 0.0})
    expected = jax.tree.map(lambda first, second, third: (first + 2 * second + 4 * third) / 7, *epoch_params)
    train_tiny_model(scenes, "images", tmp_path / "averaged", one_step_per_epoch | {"train.average": 0.5})
    (selected,) = load_fold_params(tmp_path / "averaged").values()
    chex.assert_trees_all_close(selected, expected, rtol=1e-7, atol=1e-6)
    chex.assert_trees_all_equal(selected, epoch_params[-1])
    with pytest.raises(InputError, match=r"train\.average=1"):
        train_tiny_model(scenes, "images", tmp_path / "invalid", {"train.average": 1})
