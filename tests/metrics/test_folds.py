"""Aggregating the scores of cross-validation folds."""

import json

import pytest

from hoi_jax.cli.printing import print_scores
from hoi_jax.errors import InputError
from hoi_jax.metrics.folds import summarise_folds

FOLDS = {
    "Ann": {"protocol": "assign", "human": {"f1@10": 10.0, "anticipation_micro_f1": None}},
    "Bo": {"protocol": "assign", "human": {"f1@10": 30.0, "anticipation_micro_f1": None}, "object": {"f1@10": 5.0}},
}


def read_output_lines(capsys):
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_summary_contains_mean_population_std_and_folds():
    assert summarise_folds(FOLDS) == {
        "protocol": "assign",
        "human": {"f1@10": 20, "anticipation_micro_f1": None},
        "object": {"f1@10": 5},
        "std": {"human": {"f1@10": 10, "anticipation_micro_f1": None}, "object": {"f1@10": 0}},
        "folds": FOLDS,
    }


def test_folds_with_different_protocols_are_rejected():
    with pytest.raises(InputError, match="differ in protocol: assign, ms-tcn"):
        summarise_folds(FOLDS | {"Cy": {"protocol": "ms-tcn"}})


def test_printed_table_shows_mean_std_and_missing_folds(capsys):
    print_scores(summarise_folds(FOLDS) | {"missing_folds": ["Cy"]}, as_json=False)
    lines = read_output_lines(capsys)
    assert lines.pop(2).endswith("Missing folds: Cy")
    assert lines == [
        "Protocol: assign (scores in percent)",
        "Mean ± standard deviation over 2 folds: Ann, Bo",
        "human object",
        "f1@10 20.00 ± 10.00 5.00 ± 0.00",
        "anticipation_micro_f1 - -",
    ]


def test_printed_table_has_column_for_scores_before_projection(capsys):
    scores = {"protocol": "official", "full": 2.0, "unseen": None, "per_class": {"ride horse": 2.0}}
    result = scores | {"before_projection": scores | {"full": 1.0}}
    print_scores(result, as_json=False)
    assert read_output_lines(capsys)[1:] == ["score before projection", "full 2.00 1.00", "unseen - -"]
    print_scores(result, as_json=True)
    assert json.loads(capsys.readouterr().out) == result
