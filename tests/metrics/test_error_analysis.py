"""Classifying false positives, and the frame confusion matrix."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from hoi_jax.formats.images.read import read_interactions
from hoi_jax.metrics.error_analysis import OUTCOMES, TRUE_POSITIVE
from hoi_jax.metrics.images import judge_interactions, score_interactions
from hoi_jax.metrics.precision import compute_class_average_precisions
from hoi_jax.metrics.segments import compute_frame_confusion
from hoi_jax.metrics.triplets import TRIPLET_PROTOCOLS
from hoi_jax.records import NO_OBJECT
from tests.metrics.test_images import FEED, HOLD, NO_BOX, RIDE, RIGHT_BOX, create_box, create_row, create_triplets
from tests.metrics.test_segments import parse_segments

WAVE = ("wave", NO_OBJECT)


def get_outcomes_by_row(truth, predictions, **options):
    results = judge_interactions(truth, predictions, **options)
    return {int(row): OUTCOMES[outcome] for row, outcome in zip(results.row, results.outcome, strict=True)}


@pytest.mark.parametrize(
    ("prediction", "outcome"),
    [
        (create_row(create_box(1, 10), 0.5), "duplicate"),
        (create_row(score=0.5, triplet_class=FEED), "wrong verb"),
        (create_row(score=0.5, object_box=RIGHT_BOX), "wrong object"),
        (create_row(score=0.5, triplet_class=HOLD), "wrong object"),
        (create_row(RIGHT_BOX, 0.5), "wrong person"),
        (create_row(RIGHT_BOX, 0.5, object_box=RIGHT_BOX, triplet_class=FEED), "wrong person"),
        (create_row(score=0.5, image="c"), "wrong person"),
        (create_row(score=0.5, object_box=NO_BOX, triplet_class=WAVE), "wrong verb"),
        (create_row(RIGHT_BOX, 0.5, object_box=NO_BOX, triplet_class=WAVE), "wrong person"),
    ],
)
def test_false_positive_is_classified_by_type(prediction, outcome):
    other_image_rows = [
        create_row(triplet_class=FEED, image="b"),
        create_row(triplet_class=HOLD, image="b"),
        create_row(object_box=NO_BOX, triplet_class=WAVE, image="b"),
    ]
    truth = create_triplets(create_row(), *other_image_rows, images=("a", "b", "c"))
    predictions = create_triplets(create_row(score=0.9), prediction, images=("a", "b", "c"))
    assert get_outcomes_by_row(truth, predictions) == {0: "right", 1: outcome}


def test_v_coco_classifies_roles_of_labeled_people_regardless_of_object_class():
    truth = create_triplets(
        create_row(triplet_class=("hold_obj", "cup")),
        create_row(object_box=NO_BOX, triplet_class=("look_obj", NO_OBJECT)),
        create_row(object_box=NO_BOX, triplet_class=("hold", NO_OBJECT)),
        ignore_image=np.array([0]),
        ignore_box=np.array([RIGHT_BOX], float),
        idle_image=np.array([0]),
        idle_box=np.array([create_box(80, 90)], float),
    )
    predictions = create_triplets(
        create_row(score=0.9, triplet_class=("hold_obj", "vase")),
        create_row(score=0.8, triplet_class=("carry_obj", "vase")),
        create_row(score=0.7, object_box=NO_BOX, triplet_class=("hold_obj", NO_OBJECT)),
        create_row(create_box(80, 90), 0.6, triplet_class=("hold_obj", "cup")),
        create_row(RIGHT_BOX, 0.5, triplet_class=("hold_obj", "cup")),
        create_row(score=0.4, object_box=NO_BOX, triplet_class=("hold", NO_OBJECT)),
    )
    expected = {0: "right", 1: "wrong verb", 2: "wrong object", 3: "wrong object"}
    assert get_outcomes_by_row(truth, predictions, protocol="v-coco") == expected


@pytest.mark.parametrize("protocol", ["official", "qpic", "no-frills", "pocket"])
def test_outcomes_reproduce_scored_ap(protocol):
    rng = np.random.default_rng(0)

    def generate_rows(count, is_scored):
        for human, target, triplet_class, image in rng.integers(0, (12, 12, 3, 2), (count, 4)):
            boxes = {
                "human": create_box(2 * human, 2 * human + 8),
                "object_box": create_box(2 * target, 2 * target + 8),
            }
            yield create_row(
                **boxes,
                score=rng.random() if is_scored else None,
                triplet_class=(RIDE, FEED, HOLD)[triplet_class],
                image="ab"[image],
            )

    truth, predictions = create_triplets(*generate_rows(9, False)), create_triplets(*generate_rows(900, True))
    results = judge_interactions(truth, predictions, protocol=protocol)
    recalls = TRIPLET_PROTOCOLS[protocol].recalls
    ap = compute_class_average_precisions(
        results.label, results.outcome == TRUE_POSITIVE, results.count_positives(), recalls
    )
    expected_ap = score_interactions(truth, predictions, protocol=protocol)["per_class"]
    assert dict(zip(results.classes, ap, strict=True)) == expected_ap
    assert results.counts().sum() == (200 if protocol == "qpic" else 900)
    assert results.counts().sum(axis=0)[:4].all()
    assert results.counts(top_ranked=True).sum(axis=1).tolist() == results.count_positives().tolist()


def test_duplicated_hico_det_truth_gives_only_true_positives_and_duplicates(real_data):
    truth = read_interactions(real_data / "hico-det/instances_test2015.json")
    columns = {
        name: getattr(truth, name).repeat(2, axis=0) for name in ("image", "human", "object", "object_class", "verb")
    }
    doubled = replace(truth, score=np.tile([1, 0.5], len(truth.image)), **columns)
    true_positives, *errors, duplicates = judge_interactions(truth, doubled).counts().sum(axis=0)
    assert (errors, true_positives + duplicates) == ([0, 0, 0], 2 * len(truth.image))
    assert true_positives > 0.999 * len(truth.image)


def test_confusion_counts_only_labeled_frames():
    expected = Counter({("a", "a"): 1, ("a", "b"): 2, ("b", None): 1, ("b", "b"): 1})
    assert compute_frame_confusion(parse_segments("aaa.bb"), parse_segments("abbb.b")) == {"human": expected}
