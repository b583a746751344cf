"""A signal, a full disk or a corrupt file loses no saved work."""

import json
import os
import random
import resource
import shutil
import signal
from contextlib import contextmanager

import chex
import jax
import numpy as np
import pytest
from filelock import FileLock

from hoi_jax.cli.main import main
from hoi_jax.training.checkpoints import CheckpointStore
from hoi_jax.training.logs import StageLog
from hoi_jax.training.step import SCHEDULES, TrainStep
from hoi_jax.training.workdir import Workdir
from tests.training.fault_injection import install_step_callback, run_until_killed
from tests.training.helpers import (
    assert_runs_identical,
    build_train_arguments,
    read_metrics,
)

# An image run has 2 epochs of 4 steps. A video run has 2 folds of 2 stages, each of 2 epochs of 2 steps.
SAVE_EVERY_STEP, THREE_EPOCHS = "--config.train.checkpoint_seconds=0", "--config.train.epochs=3"


@pytest.fixture
def run_command(capsys):
    """Runs `hoi-jax`, asserts its exit status, and returns its standard output and error."""

    def run_main(*arguments, status=0):
        capsys.readouterr()
        actual_status, output = main(list(map(str, arguments))), "".join(capsys.readouterr())
        assert actual_status == status, output
        return output

    return run_main


@pytest.fixture
def finished_run(get_reference_run, tmp_path):
    return shutil.copytree(get_reference_run("images"), tmp_path / "run")


def list_saved_steps(run):
    paths = [path for path in run.glob("checkpoints/*/*/*") if path.name.isdecimal()]
    return sorted(path.relative_to(run / "checkpoints").as_posix() for path in paths)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != "lock"}


@contextmanager
def limit_file_size(size):
    """As on a full disk, a write is truncated and then fails."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.mark.slow
def test_training_resumes_after_kills_between_stages_and_folds(scenes, get_reference_run, tmp_path, run_command):
    reference_run, train_arguments = (
        get_reference_run("videos"),
        build_train_arguments("videos", scenes / "videos", tmp_path),
    )
    for event, latest_step in ((r"os\.mkdir .*/a/learned", "a/dense/4"), (r"os\.mkdir .*/b/dense", "a/learned/4")):
        run_until_killed(train_arguments, event)
        assert list_saved_steps(tmp_path)[-1] == latest_step
    run_command(*train_arguments)
    assert_runs_identical(tmp_path, reference_run)


@pytest.mark.slow
def test_training_resumes_after_kills_in_a_step_in_a_save_and_at_random_events(
    scenes, get_reference_run, tmp_path, run_command
):
    """The work directory is moved after each kill."""
    reference_run, run, rng = get_reference_run("images"), tmp_path / "run", random.Random(0)
    kill_points = [
        ("step 2", 1, "all/acp/1"),
        (r"os\.rename .*/acp/3\b", 1, "all/acp/2"),
        (r"os\.rmdir .*/acp/1\b", 1, "all/acp/3"),  # while an old checkpoint is being removed
        *((r"/run\d/", rng.randrange(10, 90), None) for _ in range(3)),  # at any access to the directory
    ]
    for index, (event, occurrence, latest_step) in enumerate(kill_points):
        run_until_killed(build_train_arguments("images", scenes / "images", run, SAVE_EVERY_STEP), event, occurrence)
        assert latest_step in (None, list_saved_steps(run)[-1])
        run = run.rename(tmp_path / f"run{index}")
    run_command(*build_train_arguments("images", scenes / "images", run))
    assert_runs_identical(run, reference_run)
    assert len(list(run.glob("checkpoints/*/*/*"))) == 2


def test_training_restarts_after_kill_during_work_directory_creation(scenes, tmp_path, monkeypatch, run_command):
    train_arguments = build_train_arguments("images", scenes / "images", tmp_path)
    run_until_killed(train_arguments, r"os\.rename .*run\.json")
    monkeypatch.setattr("hoi_jax.training.loop._train_stage", lambda *_: None)
    run_command(*train_arguments)
    assert "has no trained model yet" in run_command("evaluate", tmp_path, "--data", scenes / "images", status=2)


def test_sigterm_and_sigint_save_a_checkpoint_before_exit(scenes, get_reference_run, tmp_path, run_command):
    reference_run, train_arguments = (
        get_reference_run("images"),
        build_train_arguments("images", scenes / "images", tmp_path),
    )
    signals = {1: [signal.SIGTERM] * 2, 5: [signal.SIGINT]}

    def send_signals(step, _):
        for number in signals.get(step, ()):
            os.kill(os.getpid(), number)

    with install_step_callback(send_signals):
        for latest_step in (
            "all/acp/3",
            "all/acp/7",
        ):  # Metrics are read one step late, and the next step is completed.
            assert "interrupted" in run_command(*train_arguments, status=130)
            assert list_saved_steps(tmp_path)[-1] == latest_step
        run_command(*train_arguments)
    assert_runs_identical(tmp_path, reference_run)


def test_full_disk_preserves_previous_checkpoint(scenes, finished_run, monkeypatch, run_command):
    scores, save = run_command("evaluate", finished_run), CheckpointStore.save
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "save", limit_file_size(2000)(save))
        output = run_command(*build_train_arguments("images", scenes / "images", finished_run, THREE_EPOCHS), status=2)
    assert "The checkpoint of step 8 is still usable. Is the disk full?" in output
    assert run_command("evaluate", finished_run) == scores
    run_command(*build_train_arguments("images", scenes / "images", finished_run, THREE_EPOCHS))
    assert sorted(path.name for path in finished_run.glob("checkpoints/*/*/*")) == ["12", "8"]
    assert [line["epoch"] for line in read_metrics(finished_run)] == [1, 2, 3]


def test_full_disk_while_logging_reports_usable_checkpoint(scenes, finished_run, monkeypatch, run_command):
    monkeypatch.setattr(StageLog, "write_epoch", limit_file_size(10)(StageLog.write_epoch))
    assert "step 8 is still usable" in run_command(
        *build_train_arguments("images", scenes / "images", finished_run, THREE_EPOCHS), status=2
    )


def test_corrupt_latest_checkpoint_falls_back_to_previous(
    scenes, get_reference_run, tmp_path, monkeypatch, run_command
):
    run, saves, save = tmp_path / "run", [], CheckpointStore.save
    monkeypatch.setattr(
        CheckpointStore, "save", lambda self, checkpoint: (save(self, checkpoint), saves.append(checkpoint))
    )
    run_command(*build_train_arguments("images", scenes / "images", run, SAVE_EVERY_STEP))
    stage, expected, fallback_count = run / "checkpoints/all/acp", saves[-1], 0
    backup = shutil.copytree(stage / "8", tmp_path / "backup")
    for path, content in read_files(stage / "8").items():
        middle = len(content) // 2
        for corrupt_content in (content[:middle], content[:middle] + b"\xff\xfe" + content[middle + 2 :]):
            path.write_bytes(corrupt_content)
            actual = CheckpointStore(stage).resume(expected.state)
            fallback_count += actual.progress.step == 7
            if actual.progress.step != 7:  # Some files are never read.
                assert actual.progress == expected.progress
                chex.assert_trees_all_equal((actual.best_params, actual.state), (expected.best_params, expected.state))
            shutil.copytree(backup, stage / "8", dirs_exist_ok=True)  # `resume` removes a corrupt checkpoint.
    assert fallback_count > 10

    shutil.rmtree(stage / "8/best")
    assert "remove that directory to use the checkpoint of step 7" in run_command("evaluate", run, status=2)
    assert "step 7 instead" in run_command(*build_train_arguments("images", scenes / "images", run))
    assert_runs_identical(run, get_reference_run("images"))
    for step in stage.iterdir():
        shutil.rmtree(step / "best")
    assert "Every checkpoint in" in run_command("evaluate", run, status=2)


def test_divergence_stops_training_and_preserves_last_finite_checkpoint(
    scenes, get_reference_run, tmp_path, monkeypatch, run_command
):
    train_arguments, reference_run = (
        build_train_arguments("images", scenes / "images", tmp_path, SAVE_EVERY_STEP),
        get_reference_run("images"),
    )
    with monkeypatch.context() as patch:
        for name, schedule in SCHEDULES.items():  # The learning rate is infinite from step 3 of 8.
            patch.setitem(
                SCHEDULES, name, lambda progress, base=schedule: np.inf if progress > 2 / 8 else base(progress)
            )
        assert "diverged at step 3: non-finite values in the parameters" in run_command(*train_arguments, status=2)
    assert list_saved_steps(tmp_path)[-1] == "all/acp/2"
    with monkeypatch.context() as patch:
        patch.setattr(
            TrainStep, "shard_batch", lambda self, batch, shard=TrainStep.shard_batch: shard(self, fill_with_nan(batch))
        )
        output = run_command(*train_arguments, status=2)
    assert "diverged at step 3: " in output and "loss" in output.split("diverged")[1]
    with monkeypatch.context() as patch:
        patch.setattr(
            "hoi_jax.tasks.images.training.ImageTrainingProblem.create_validator",
            lambda *_: lambda _: {"score": np.nan},
        )
        assert "diverged at step 4: non-finite values in validation/score" in run_command(*train_arguments, status=2)
    run_command(*train_arguments)
    assert_runs_identical(tmp_path, reference_run)


def fill_with_nan(batch):
    return jax.tree.map(lambda values: values * np.nan if values.dtype.kind == "f" else values, batch)


def test_resume_rejects_second_writer_changed_config_and_changed_data(scenes, finished_run, tmp_path, run_command):
    before, train_arguments = read_files(finished_run), build_train_arguments("images", scenes / "images", finished_run)
    with FileLock(finished_run / "lock"):
        assert "Another process is training" in run_command(*train_arguments, THREE_EPOCHS, status=2)
    assert "model.width was 8 and is now 16" in run_command(*train_arguments, "--config.model.width=16", status=2)
    assert "train.epochs=1 is less than the stored value 2" in run_command(
        *train_arguments, "--config.train.epochs=1", status=2
    )
    assert "Did you mean train.epochs?" in run_command(*train_arguments, "--config.train.epoch=3", status=2)
    run_command("prepare", "images", "--out", tmp_path / "images", "--train", scenes / "truth.jsonl")
    output = run_command(*build_train_arguments("images", tmp_path / "images", finished_run), status=2)
    assert "differs from its training data in detections/" in output and "jsonl" not in output
    assert read_files(finished_run) == before


def test_more_epochs_resume_on_data_prepared_again(scenes, get_reference_run, finished_run, tmp_path, run_command):
    files = "--train", scenes / "truth.jsonl", "--train-detections", scenes / "boxes.jsonl"
    run_command("prepare", "images", "--out", tmp_path / "again", *files)
    run_command(
        "train",
        "--config",
        finished_run / "config.json",
        "--data",
        tmp_path / "again",
        "--workdir",
        finished_run,
        THREE_EPOCHS,
    )
    assert read_metrics(finished_run)[:2] == read_metrics(get_reference_run("images"))
    assert [line["epoch"] for line in read_metrics(finished_run)] == [1, 2, 3]
    assert Workdir(finished_run).get_data_directory(None).samefile(tmp_path / "again")


@pytest.mark.parametrize("event", [r"os\.rename .*vocabulary\.csv", r"os\.rename \S+ \S+/out/images/dataset\.json"])
def test_interrupted_prepare_is_rejected_as_incomplete(scenes, tmp_path, run_command, event):
    """An existing directory is filled one file at a time."""
    (data := tmp_path / "out/images").mkdir(parents=True)
    run_until_killed(["prepare", "images", "--out", data, "--train", scenes / "truth.jsonl"], event)
    assert "is not prepared data" in run_command(
        *build_train_arguments("images", data.parent / "images", tmp_path / "run"), status=2
    )


def test_full_disk_leaves_no_prepared_data(scenes, tmp_path, run_command):
    with limit_file_size(5000):
        output = run_command(
            "prepare", "images", "--out", tmp_path / "data", "--train", scenes / "truth.jsonl", status=2
        )
    assert "File too large" in output and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("task", ["images", "videos"])
def test_incomplete_or_modified_data_is_rejected(scenes, tmp_path, run_command, task):
    data, train_arguments = (
        shutil.copytree(scenes / task, tmp_path / task),
        build_train_arguments(task, tmp_path / task, tmp_path / "run"),
    )
    for path, content in read_files(data).items():
        if path.name != "dataset.json":
            path.write_bytes(content[::-1])
            assert f"{path} does not match its checksum" in run_command(*train_arguments, status=2)
            path.unlink()
            assert f"{path} is missing" in run_command(*train_arguments, status=2)
            path.write_bytes(content)


@pytest.mark.parametrize(
    "line",
    [
        "prepare images --train {scenes}/truth.jsonl --out {directory}",
        "prepare videos --tracks {scenes}/plain --out {directory}",
        "train --config boxes_image --data {scenes}/images --workdir {directory}",
        "train --config boxes_image --data {scenes}/images --workdir {directory}/existing.jsonl",
        "predict {images} {scenes}/boxes.jsonl --out {directory}/existing.jsonl",
        "predict {images} {scenes}/boxes.jsonl --out {directory}.jsonl --details {directory}",
        "predict {videos} {scenes}/plain --fold a --out {directory}/segments.csv",
        "predict {videos} {scenes}/plain --fold a --anticipation {directory}/segments.csv",
        "convert {scenes}/truth.jsonl --out {directory}/existing.jsonl",
        "convert {scenes}/plain --out {directory}",
        "priors {scenes}/images --out {directory}",
        "compare {images} {images} --plot {directory}/existing.png",
        "report {images} --out {directory}/existing.html",
        "import {directory}/existing.jsonl --config assign_cad120 --workdir {directory}",
        "demo --workdir {directory}",
    ],
)
def test_no_command_overwrites_unrelated_files(scenes, get_reference_run, tmp_path, run_command, line):
    for name in ("existing.jsonl", "existing.png", "existing.html", "segments.csv", "config.json"):
        (tmp_path / name).write_text(json.dumps("existing"))
    before, runs = read_files(tmp_path), {task: get_reference_run(task) for task in ("images", "videos")}
    output = run_command(
        *(argument.format(scenes=scenes, directory=tmp_path, **runs) for argument in line.split()), status=2
    )
    assert " exists" in output and read_files(tmp_path) == before
