"""F1@k, edit score and frame F1."""

import csv
import json
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoi_jax.errors import InputError
from hoi_jax.metrics.folds import summarise_folds
from hoi_jax.metrics.segments import F1_IOU_THRESHOLDS, frame_f1, score_segments, segment_f1
from hoi_jax.records import KINDS, Segment


def parse_segments(frames, video="v", kind="human"):
    """Each character of `frames` is the label of one frame. A dot is an unlabeled frame."""
    return [Segment(video, "e", kind, start, end, label) for label, start, end in encode_runs(frames, ".")]


def encode_runs(frames, excluded_labels):
    runs, start = [], 0
    for label, run in groupby(frames):
        end = start + len(list(run))
        runs += [] if label in excluded_labels else [(label, start, end)]
        start = end
    return runs


def test_scores_equal_manually_computed_values():
    # The predicted segments have an IoU of 1/4 (a) and 4/7 (b).
    scores = score_segments(parse_segments("aaaabbbb"), parse_segments("abbbbbbb"))
    assert list(scores) == ["protocol", "human"]
    assert scores["human"] == pytest.approx(
        {"f1@10": 100, "f1@25": 100, "f1@50": 50, "edit": 100, "micro_f1": 62.5, "macro_f1": 50 * (2 / 5 + 8 / 11)}
    )


def test_assign_averages_entities_and_ms_tcn_pools_them():
    truth = parse_segments("aaa", "one") + parse_segments("abc", "two")
    predictions = parse_segments("aaa", "one") + parse_segments("ddd", "two")
    assert score_segments(truth, predictions)["human"]["f1@50"] == pytest.approx(50)
    assert score_segments(truth, predictions, protocol="ms-tcn")["human"]["f1@50"] == pytest.approx(100 / 3)


def test_unlabeled_frames_are_removed_before_adjacent_segments_merge():
    assert set(score_segments(parse_segments("aa..aa"), parse_segments("aabbaacc"))["human"].values()) == {100}


def test_entity_without_predictions_scores_zero():
    scores = score_segments(parse_segments("ab") + parse_segments("ab", kind="object"), parse_segments("ab"))
    assert set(scores["human"].values()) == {100}
    assert set(scores["object"].values()) == {0}


def test_background_is_excluded_from_segment_scores_but_not_frame_scores():
    scores = score_segments(parse_segments("xxaa"), parse_segments("xaaa"), protocol="ms-tcn", background=["a"])[
        "human"
    ]
    assert (scores["f1@50"], scores["micro_f1"]) == (100, 75)
    scores = score_segments(parse_segments("xx"), parse_segments("xx"), protocol="ms-tcn", background=["x"])["human"]
    assert (scores["f1@50"], scores["edit"], scores["micro_f1"]) == (None, None, 100)


def test_segment_f1_uses_first_frame_of_each_annotated_segment():
    truth = [Segment("v", "e", "human", *row) for row in [(0, 4, "a"), (4, 6, "a"), (6, 8, "b")]]
    predictions = parse_segments("acccbbbb")
    assert segment_f1(truth, predictions)["human"] == pytest.approx({"micro_f1": 200 / 3, "macro_f1": 200 / 3})
    assert frame_f1(truth, predictions)["human"]["micro_f1"] == 37.5


@pytest.mark.parametrize(
    ("predictions", "options", "message"),
    [
        (parse_segments("aa") + parse_segments(".b"), {}, "predicted segment at frame 1 is empty or overlaps"),
        ([], {"protocol": "mstcn"}, "Did you mean ms-tcn"),
        ([], {"background": ["a"]}, "`background` requires `protocol=ms-tcn`"),
    ],
)
def test_invalid_input_is_rejected(predictions, options, message):
    with pytest.raises(InputError, match=message):
        score_segments(parse_segments("aa"), predictions, **options)


def compute_reference_edit_distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a):
        previous_row, row = row, [i + 1]
        for j, y in enumerate(b):
            row.append(min(previous_row[j] + (x != y), previous_row[j + 1] + 1, row[j] + 1))
    return row[-1]


def compute_reference_scores(true, predicted, background):
    predicted = "".join(p for t, p in zip(true, predicted.ljust(len(true), "."), strict=False) if t != ".")
    true = true.replace(".", "")
    true_runs, predicted_runs = encode_runs(true, background), encode_runs(predicted, "." + background)
    scores = {}
    for key, threshold in F1_IOU_THRESHOLDS.items():
        matched = set()
        for label, start, end in predicted_runs:
            iou = [
                (min(end, true_end) - max(start, true_start)) / (max(end, true_end) - min(start, true_start))
                if true_label == label
                else 0
                for true_label, true_start, true_end in true_runs
            ]
            if max(iou) >= threshold:
                matched.add(np.argmax(iou))
        scores[key] = 200 * len(matched) / (len(true_runs) + len(predicted_runs))
    labels = [[label for label, _, _ in runs] for runs in (true_runs, predicted_runs)]
    correct_labels = [t for t, p in zip(true, predicted, strict=True) if t == p]
    return scores | {
        "edit": 100 * (1 - compute_reference_edit_distance(*labels) / max(map(len, labels))),
        "micro_f1": 100 * len(correct_labels) / len(true),
        "macro_f1": np.mean(
            [200 * correct_labels.count(c) / (true + predicted).count(c) for c in {*true, *predicted} - {"."}]
        ),
    }


label_strings = st.lists(st.tuples(st.sampled_from("abc."), st.integers(1, 7)), max_size=10).map(
    lambda runs: "".join(label * frames for label, frames in runs)
)


@settings(max_examples=200)
@given(label_strings.map(lambda frames: frames + "a"), label_strings, st.sampled_from(["", "b"]))
def test_interval_scores_equal_per_frame_reference(true, predicted, background):
    scores = score_segments(
        parse_segments(true), parse_segments(predicted)[::-1], protocol="ms-tcn", background=list(background)
    )
    assert scores["human"] == pytest.approx(compute_reference_scores(true, predicted, background))


def read_segments(path):
    rows = list(csv.reader(path.read_text().splitlines()))[1:]
    return [
        Segment(video, entity, kind, int(start), int(end), label) for video, entity, kind, start, end, label in rows
    ]


def test_subject_fold_scores_equal_assign_reference(real_data):
    truth, predictions = (
        read_segments(real_data / "cad120/segments.csv"),
        read_segments(real_data / "golden/segments_predicted.csv"),
    )
    golden = json.loads((real_data / "golden/segments_expected.json").read_text())
    summary = summarise_folds(
        {
            subject: score_segments([segment for segment in truth if segment.video in videos], predictions)
            for subject, videos in golden["subjects"].items()
        }
    )
    for kind in KINDS:
        for actual, golden_key in [(summary, "assign_subject_mean"), (summary["std"], "assign_subject_std")]:
            expected = golden[kind][golden_key]
            assert {key: actual[kind][key] for key in expected} == pytest.approx(expected, abs=1e-3)
