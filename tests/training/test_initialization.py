"""Runs of release 0.1.0 as the source of `train.init_from`."""

from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from hoi_jax import load_config
from hoi_jax.tasks.registry import get_task
from hoi_jax.training.loop import ensure_workdir, resolve_initialization
from hoi_jax.training.workdir import Workdir


@pytest.mark.parametrize("task", ["images", "videos"])
def test_same_model_reuses_and_stores_every_parameter(task, tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/version_1" / task
    source, data, run = Workdir(fixture / "run"), fixture / "data", tmp_path / "run"
    config, fold = load_config(source.config, {"train.init_from": source.path}), source.select_fold(None)
    plan = get_task(config).plan_training(config, data, run, fold if task == "videos" else None)
    ensure_workdir(plan, config, run, resolve_initialization(plan, config, data, run))
    expected = source.load_params(fold)
    actual = resolve_initialization(plan, config, data, run).merge_params(fold, jax.tree.map(np.zeros_like, expected))
    chex.assert_trees_all_equal(actual, expected)
