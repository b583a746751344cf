"""`compare` and its binned gains."""

import json
import shutil

import pytest

import hoi_jax
from hoi_jax.metrics.gains import compute_gains_by_sample_count
from hoi_jax.report.gains import plot_gains


def test_gains_match_manual_values():
    runs = [{"a": 30, "b": 50, "c": 80, "d": 5, "e": None}, {"a": 50, "b": 70, "c": 80, "d": 5, "e": None}]
    baselines = [{"a": 20, "b": 60, "c": 100, "d": 0, "e": None}]
    gains = compute_gains_by_sample_count(runs, baselines, {"a": 1, "b": 9, "c": 10, "e": 70}, [1, 10, 50])
    keys = ("min_samples", "max_samples", "classes", "run", "run_std", "baseline", "gain", "relative_gain")
    assert [[group[key] for key in keys] for group in gains["bins"]] == [
        [0, 0, 1, 5, 0, 0, 5, None],
        [1, 9, 2, 50, 10, 40, 10, 25],
        [10, 49, 1, 80, 0, 100, -20, -20],
    ]
    assert (gains["all"]["gain"], gains["all"]["baseline_std"]) == (1.25, None)
    [axes] = plot_gains(gains).axes
    assert axes.containers[0].datavalues.tolist() == [0, 25, -20]
    assert [text.get_text() for text in axes.texts] == ["n/a", "+25.0%", "-20.0%"]


def test_compare_agrees_with_evaluate(trained_run, untrained_run, tmp_path, command):
    trained_score, untrained_score = (hoi_jax.evaluate(run)["full"] for run in (trained_run, untrained_run))
    flags = "--more-baselines", trained_run, "--bins", 8, "--plot", tmp_path / "gain.svg", "--json"
    comparison = json.loads(command("compare", trained_run, untrained_run, *flags).out)
    expected = {
        "run": trained_score,
        "baseline": (trained_score + untrained_score) / 2,
        "baseline_std": (trained_score - untrained_score) / 2,
        "classes": 8,
    }
    assert {key: comparison["all"][key] for key in expected} == pytest.approx(expected)
    # Each class has 8 pairs, minus those held out for validation.
    assert [(group["min_samples"], group["max_samples"]) for group in comparison["bins"]] == [(0, 7), (8, None)]
    assert b"<svg" in (tmp_path / "gain.svg").read_bytes()

    last_row = command("compare", trained_run, untrained_run).out.splitlines()[-1].split()
    assert last_row == [
        "all",
        "8",
        *(
            f"{cell:.2f}"
            for cell in (
                untrained_score,
                trained_score,
                trained_score - untrained_score,
                100 * (trained_score / untrained_score - 1),
            )
        ),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--plot", "gain.txt"], "gain.txt"),
        (["--plot", "old.png"], "already exists"),
        (["--bins", "-1"], "not -1"),
        (["--more-runs", "."], "not a work directory"),
        (["--more-runs", "other"], "different vocabularies"),
    ],
)
def test_invalid_options_are_rejected(trained_run, tmp_path, monkeypatch, command, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.png").write_text("existing")
    vocabulary = shutil.copytree(trained_run, tmp_path / "other") / "vocabulary.csv"
    vocabulary.write_text(vocabulary.read_text().replace("horse", "camel"))
    assert message in command("compare", trained_run, trained_run, *flags, status=2).err
