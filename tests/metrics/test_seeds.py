"""Statistics over seeds, against SciPy's t-tests."""

import pytest
from scipy import stats

from hoi_jax.metrics.folds import summarise_folds
from hoi_jax.metrics.seeds import compute_gain, select_interval_method, summarize_seeds

RUN, BASELINE = [50.0, 61.0, 57.5], [48.0, 60.5, 54.0]


def test_gain_intervals_match_scipy():
    paired, welch = stats.ttest_rel(RUN, BASELINE), stats.ttest_ind(RUN, BASELINE[1:], equal_var=False)
    assert compute_gain(RUN, BASELINE, "paired")["gain_interval"] == pytest.approx(paired.confidence_interval())
    assert compute_gain(RUN, BASELINE[1:], "welch")["gain_interval"] == pytest.approx(welch.confidence_interval())
    assert compute_gain([2.0, 2.0], [1.0, 1.0], "welch")["gain_interval"] == [1, 1]


@pytest.mark.parametrize(
    ("baseline_seeds", "expected"), [([2, 0, 1], "paired"), ([0, 1], "welch"), ([0], None), ([0, 1, 2, 2], None)]
)
def test_interval_requires_distinct_seeds(baseline_seeds, expected):
    assert select_interval_method([0, 1, 2], baseline_seeds) == expected


def test_folds_are_averaged_within_each_seed():
    fold_scores = {0: {"a": 10.0, "b": 30.0}, 1: {"a": 40.0, "b": 20.0}}
    summary = summarize_seeds(
        {seed: summarise_folds({fold: {"f1": f1} for fold, f1 in folds.items()}) for seed, folds in fold_scores.items()}
    )
    assert (summary["f1"], summary["seed_std"], summary["std"]) == (25, {"f1": 5}, {"f1": 0})
    assert summary["folds"] == {"a": {"f1": 25}, "b": {"f1": 25}}
    assert summary["seed_interval"]["f1"] == pytest.approx(stats.ttest_1samp([20, 30], 0).confidence_interval())
