"""Several seeds in one work directory: training, resuming, evaluation and comparison."""

import json
import shutil
import signal

import pytest

import hoi_jax
from hoi_jax import InputError
from hoi_jax.cli.printing import print_gains, print_scores
from tests.training.fault_injection import install_step_callback
from tests.training.helpers import assert_runs_identical, build_train_arguments, train_tiny_model

T_QUANTILE = 12.7062047  # two-sided 95%, with one degree of freedom


@pytest.fixture(scope="module")
def image_seeds(scenes, tmp_path_factory):
    path = tmp_path_factory.mktemp("seeds") / "run"
    train_tiny_model(scenes, "images", path, seeds=[1, 0])
    return path


def test_later_image_seed_equals_its_single_run(image_seeds, get_reference_run):
    assert_runs_identical(image_seeds / "seed-0", get_reference_run("images"))


def test_later_video_seed_equals_its_single_run(scenes, tmp_path, command, capsys):
    overrides = {"model.network": "independent", "train.stages": "learned", "train.epochs": 1}
    run, single_run = tmp_path / "run", tmp_path / "single"
    train_tiny_model(scenes, "videos", run, overrides, fold="a", seeds=[1, 0])
    train_tiny_model(scenes, "videos", single_run, overrides, fold="a")
    assert_runs_identical(run / "seed-0", single_run)
    comparison = hoi_jax.compare([run / "seed-1", run / "seed-0"], run)
    gains = [gain for kind in ("human", "object") for gain in comparison[kind].values()]
    assert (comparison["interval_method"], comparison["missing_folds"]) == ("paired", ["b"])
    assert any(gain["run_std"] for gain in gains) and all(gain["gain_interval"] == [0, 0] for gain in gains)
    print_gains(comparison, as_json=False)
    printed = capsys.readouterr().out
    assert "paired by seed" in printed and "0.00 [0.00, 0.00]" in printed
    (single_run / "checkpoints" / "a").rename(single_run / "checkpoints" / "b")
    assert "5 in a, against 5 in b" in command("compare", run / "seed-0", single_run, status=2).err


def test_evaluate_summarizes_the_seeds(image_seeds, command, capsys):
    scores = json.loads(command("evaluate", image_seeds, "--json").out)
    first, second = scores["seeds"]["0"], scores["seeds"]["1"]
    mean, deviation = (first["full"] + second["full"]) / 2, abs(first["full"] - second["full"]) / 2
    low, high = mean - T_QUANTILE * deviation, mean + T_QUANTILE * deviation
    assert deviation > 0
    actual = scores["full"], scores["seed_std"]["full"], *scores["seed_interval"]["full"]
    assert actual == pytest.approx((mean, deviation, low, high))
    print_scores(scores, as_json=False)
    assert f"{mean:.2f} ± {deviation:.2f} [{low:.2f}, {high:.2f}]" in capsys.readouterr().out


def test_seeds_are_added_to_a_single_run_and_resume(scenes, image_seeds, get_reference_run, tmp_path, command):
    run = shutil.copytree(get_reference_run("images"), tmp_path / "run")
    arguments = build_train_arguments("images", scenes / "images", run, "--seeds", "0", "1")
    with install_step_callback(lambda *_: signal.raise_signal(signal.SIGTERM)):
        command(*arguments, status=130)
    assert "Missing seeds: 1" in command("evaluate", run).out
    command(*arguments)
    assert [path.name for path in run.glob("seed-*")] == ["seed-1"]
    assert_runs_identical(run / "seed-1", image_seeds / "seed-1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Pass --seeds"),
        (["--seeds", "2", "2"], "distinct"),
        (["--seeds", "2", "-1"], "seed=-1"),
        (["--seeds", "2", "--config.seed=3"], "only one of them"),
        (["--seeds", "2", "--config.model.width=4"], "model.width was 8 and is now 4"),
    ],
)
def test_invalid_seeds_write_nothing(scenes, image_seeds, command, flags, message):
    assert message in command(*build_train_arguments("images", scenes / "images", image_seeds, *flags), status=2).err
    assert sorted(path.name for path in image_seeds.iterdir()) == ["seed-0", "seed-1"]


def test_commands_for_one_model_name_the_seed_directories(scenes, image_seeds, command):
    for arguments in (("predict", image_seeds, scenes / "boxes.jsonl"), ("report", image_seeds)):
        assert str(image_seeds / "seed-1") in command(*arguments, status=2).err


def test_unrelated_runs_are_not_averaged(image_seeds, tmp_path):
    run = shutil.copytree(image_seeds, tmp_path / "run")
    config_path = run / "seed-1" / "config.json"
    config_path.write_text(config_path.read_text().replace('"rarity": 0.3', '"rarity": 0.5'))
    with pytest.raises(InputError, match=r"not seeds of one run: loss\.rarity"):
        hoi_jax.evaluate(run)
    shutil.copytree(run / "seed-0", run / "seed-2")
    with pytest.raises(InputError, match="both have seed=0"):
        hoi_jax.evaluate(run)
