"""Tiny training runs, through the API and through the command line."""

import json
import os
import socket
import subprocess
import sys

import chex

import hoi_jax
from hoi_jax.training.workdir import Workdir

TIMEOUT_SECONDS = 300
CONFIG_NAMES = {"images": "boxes_image", "videos": "boxes_video"}
_SHARED_OVERRIDES = {"train.epochs": 2, "train.max_shapes": 1, "train.min_batches": 1, "train.average": 0.5}
_OVERRIDES = {
    "images": _SHARED_OVERRIDES | {"model.width": 8, "model.class_width": 4, "train.batch_size": 11},
    "videos": _SHARED_OVERRIDES
    | {"model.hidden": 4, "model.geometry_width": 4, "train.batch_size": 2, "data.validation_fraction": 0.2}
    | {"train.stages": "dense,learned", "train.window": 0},
}


def train_tiny_model(scenes, task, workdir, overrides=None, **options):
    hoi_jax.train(CONFIG_NAMES[task], scenes / task, workdir, overrides=_OVERRIDES[task] | (overrides or {}), **options)


def build_train_arguments(task, data, workdir, *flags):
    overrides = [f"--config.{key}={value}" for key, value in _OVERRIDES[task].items()]
    return ["train", "--config", CONFIG_NAMES[task], "--data", str(data), "--workdir", str(workdir), *overrides, *flags]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_process(arguments, device_count=1):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count), "JAX_PLATFORMS": "cpu"}
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # as in this process, to share its compilations
    command = [sys.executable, "-m", "hoi_jax", *arguments]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def wait_for_exit(process, status=0):
    """Asserts the exit status, and returns the standard error output."""
    try:
        stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
    finally:
        process.kill()
    assert process.returncode == status, stderr
    return stderr


def load_fold_params(path):
    workdir = Workdir(path)
    return {fold: workdir.load_params(fold) for fold in workdir.list_trained_folds()}


def read_metrics(path):
    return [json.loads(line) for line in (path / "metrics.jsonl").read_text().splitlines()]


def assert_runs_identical(actual_run, expected_run):
    chex.assert_trees_all_equal(load_fold_params(actual_run), load_fold_params(expected_run))
    assert read_metrics(actual_run) == read_metrics(expected_run)
