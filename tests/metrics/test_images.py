"""Triplet AP under each image protocol, and V-COCO AP."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoi_jax.boxes import box_iou
from hoi_jax.errors import InputError
from hoi_jax.metrics.images import score_interactions
from hoi_jax.metrics.matching import GroupedPairs, MatchRules, assign_matches
from hoi_jax.records import NO_OBJECT, ImageLabels, Interactions, Vocabulary, select_images

RIDE, FEED, HOLD = ("ride", "horse"), ("feed", "horse"), ("hold", "cup")
NO_BOX = [np.nan] * 4


def create_box(left, right):
    return [left, 0, right, 10]


LEFT_BOX, RIGHT_BOX = create_box(0, 10), create_box(50, 60)


def create_row(human=LEFT_BOX, score=None, *, object_box=LEFT_BOX, triplet_class=RIDE, image="a"):
    return image, human, object_box, triplet_class[1], triplet_class[0], score


def create_triplets(*rows, images=("a", "b"), **fields):
    rows = sorted(rows, key=lambda row: images.index(row[0]))
    image, human, object_box, object_class, verb, score = zip(*rows, strict=True)
    return Interactions(
        images,
        np.full((len(images), 2), np.nan),
        np.array([images.index(name) for name in image]),
        np.array(human, float),
        np.array(object_box, float),
        np.array(object_class),
        np.array(verb),
        None if score[0] is None else np.array(score, float),
        **fields,
    )


def compute_full_map(truth, predictions, protocol="official", **options):
    scores = score_interactions(create_triplets(*truth), create_triplets(*predictions), protocol=protocol, **options)
    return scores["full"]


def test_ap_averages_precision_at_eleven_recall_thresholds():
    # True positive, duplicate, true positive: precision is 1 up to recall 0.5, and 2/3 above it.
    predictions = [create_row(LEFT_BOX, 0.9), create_row(LEFT_BOX, 0.8), create_row(RIGHT_BOX, 0.7)]
    assert compute_full_map([create_row(LEFT_BOX), create_row(RIGHT_BOX)], predictions) == pytest.approx(
        100 * (6 + 5 * 2 / 3) / 11
    )


@pytest.mark.parametrize(
    ("truth", "predictions", "official", "exceptions"),
    [
        pytest.param(
            [create_row()],
            [create_row(create_box(0, 5), 1)],
            11,
            {"no-frills": 0, "pocket": 0},
            id="overlap of one half",
        ),
        pytest.param(
            [create_row(create_box(0, 1))],
            [create_row(create_box(0, 1), 1)],
            11,
            {"no-frills": 0, "qpic": 0},
            id="sliver",
        ),
        pytest.param(
            [create_row(), create_row(create_box(1, 11))],
            [create_row(LEFT_BOX, 2), create_row(LEFT_BOX, 1)],
            6,
            {"no-frills": 11},
            id="second-best match",
        ),
        pytest.param(
            [create_row()],
            [create_row(LEFT_BOX, 2, image="b"), create_row(LEFT_BOX, 1)],
            5.5,
            {"qpic": 11, "pocket": 11},
            id="empty image",
        ),
        pytest.param(
            [create_row()],
            [create_row(LEFT_BOX, 2, triplet_class=HOLD)] * 100 + [create_row(LEFT_BOX, 1)],
            11,
            {"qpic": 0},
            id="per-image limit",
        ),
        pytest.param(
            [create_row(create_box(x, x + 9)) for x in range(0, 50, 10)],
            [create_row(create_box(x, x + 9), 1) for x in range(0, 30, 10)],
            7,
            {"no-frills": 6, "qpic": 6},
            id="recall of three fifths",
        ),
    ],
)
def test_protocols_differ_on_edge_cases(truth, predictions, official, exceptions):
    for protocol in ("official", "qpic", "no-frills", "pocket"):
        assert compute_full_map(truth, predictions, protocol) == pytest.approx(
            exceptions.get(protocol, official) * 100 / 11
        )


def test_invalid_classes_do_not_count_toward_per_image_limit():
    predictions = [create_row(LEFT_BOX, 2, triplet_class=HOLD)] * 100 + [create_row(LEFT_BOX, 1)]
    assert compute_full_map([create_row()], predictions, "qpic", vocabulary=Vocabulary((RIDE,))) == 100


def test_known_object_drops_predictions_only_in_images_without_the_object():
    def compute_known_object_ap(positive):
        labels = ImageLabels(("b", "a"), (RIDE, FEED, HOLD), np.array([positive, [1, 0, 0]], bool))
        return compute_full_map(
            [create_row()],
            [create_row(LEFT_BOX, 2, image="b"), create_row(LEFT_BOX, 1)],
            "known-object",
            image_labels=labels,
        )

    assert (compute_known_object_ap([0, 0, 1]), compute_known_object_ap([0, 1, 0])) == (100, 50)


def test_means_exclude_classes_without_truth_and_include_classes_outside_vocabulary():
    truth, predictions = (
        create_triplets(create_row(), create_row(triplet_class=HOLD)),
        create_triplets(create_row(LEFT_BOX, 1), create_row(LEFT_BOX, 1, triplet_class=FEED)),
    )
    vocabulary = Vocabulary((RIDE, FEED), rare=frozenset([RIDE, FEED]))
    assert score_interactions(truth, predictions, vocabulary=vocabulary, unseen=[HOLD]) == {
        "protocol": "official",
        "full": 50,
        "rare": 50,
        "non_rare": None,
        "unseen": 0,
        "seen": 100,
        "per_class": {"ride horse": 100, "feed horse": None, "hold cup": 0},
    }


def test_images_are_joined_by_name_and_unknown_images_are_ignored():
    predictions = create_triplets(
        create_row(LEFT_BOX, 2, image="c"), create_row(LEFT_BOX, 1, image="b"), images=("b", "c")
    )
    assert score_interactions(create_triplets(create_row(image="b")), predictions)["full"] == 100


def test_objectless_verb_matches_only_objectless_prediction():
    run = ("run", NO_OBJECT)
    predictions = create_triplets(
        create_row(LEFT_BOX, 2, triplet_class=run), create_row(LEFT_BOX, 1, object_box=NO_BOX, triplet_class=run)
    )
    assert score_interactions(create_triplets(create_row(object_box=NO_BOX, triplet_class=run)), predictions)[
        "per_class"
    ] == {"run": 50}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "oficial"}, "Did you mean official"),
        ({"protocol": "v-coco", "unseen": [RIDE]}, "has no unseen classes"),
        ({"protocol": "known-object"}, "needs image-level labels"),
        ({"image_labels": ImageLabels((), (), np.zeros((0, 0), bool))}, "known-object protocol only"),
        (
            {"protocol": "known-object", "image_labels": ImageLabels(("a",), (RIDE,), np.ones((1, 1), bool))},
            "is missing ground truth images: b",
        ),
        (
            {"protocol": "known-object", "image_labels": ImageLabels(("a", "b"), (HOLD,), np.ones((2, 1), bool))},
            "is missing the objects of these classes: ride horse",
        ),
    ],
)
def test_invalid_protocol_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        compute_full_map([create_row()], [create_row(LEFT_BOX, 1)], **options)


def compute_reference_matches(truth, predictions, rules):
    assigned, is_match = set(), []
    for group, human, object_box in zip(*predictions, strict=True):
        overlap = np.minimum(box_iou(truth.human, human), box_iou(truth.object, object_box)) * (truth.group == group)
        candidates = list(np.flatnonzero(overlap > 0.5 if rules.strict else overlap >= 0.5))
        choices = candidates if rules.first_free else sorted(candidates, key=lambda index: -overlap[index])[:1]
        free = [index for index in choices if index not in assigned]
        assigned.update(free[:1])
        is_match.append(bool(free))
    return is_match


def create_random_pairs(rng, count):
    # Small integer coordinates often give ties and overlaps of exactly 0.5.
    human, object_box = np.array([0.0, 0, 4, 4]) + rng.integers(0, 3, (2, count, 4)) * [1, 0, 1, 0]
    return GroupedPairs(rng.integers(0, 3, count), human, object_box)


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.integers(0, 15), st.integers(0, 15), st.booleans(), st.booleans())
def test_vectorized_matcher_equals_sequential_reference(seed, true_count, predicted_count, strict, first_free):
    rng = np.random.default_rng(seed)
    truth, predictions, rules = (
        create_random_pairs(rng, true_count),
        create_random_pairs(rng, predicted_count),
        MatchRules(strict, first_free),
    )
    assert (assign_matches(truth, predictions, rules) >= 0).tolist() == compute_reference_matches(
        truth, predictions, rules
    )


def create_v_coco_row(verb, human=LEFT_BOX, score=None, object_box=NO_BOX, image="a"):
    return create_row(human, score, object_box=object_box, triplet_class=(verb, NO_OBJECT), image=image)


HOLDING_TRUTH = [create_v_coco_row("hold"), create_v_coco_row("hold_obj", object_box=RIGHT_BOX)]


def compute_v_coco_ap(truth, predictions, verb, **people):
    per_class = score_interactions(create_triplets(*truth, **people), create_triplets(*predictions))["per_class"]
    return [ap[verb] for ap in per_class.values() if verb in ap]


def test_v_coco_reports_all_point_ap_with_and_without_point_action():
    truth = [
        *HOLDING_TRUTH,
        create_v_coco_row("hold", RIGHT_BOX),
        create_v_coco_row("point"),
        create_v_coco_row("point_instr"),
    ]
    # An action matches on the person alone, and a role matches with any object class.
    predictions = [
        create_v_coco_row("hold", LEFT_BOX, 1, object_box=LEFT_BOX),
        create_row(LEFT_BOX, 1, object_box=RIGHT_BOX, triplet_class=("hold_obj", "cup")),
    ]
    scores = score_interactions(create_triplets(*truth), create_triplets(*predictions))
    assert scores.pop("per_class")["agent"]["run"] is None
    assert scores == {
        "protocol": "v-coco",
        "agent": 50,
        "role_scenario_1": 100,
        "role_scenario_2": 100,
        "agent_with_point": 25,
        "role_scenario_1_with_point": 50,
        "role_scenario_2_with_point": 50,
    }


@pytest.mark.parametrize(
    ("true", "predicted", "scenarios"),
    [
        (NO_BOX, NO_BOX, [100, 100]),
        (NO_BOX, [0] * 4, [100, 100]),
        (NO_BOX, LEFT_BOX, [0, 100]),
        (LEFT_BOX, NO_BOX, [0, 0]),
    ],
)
def test_v_coco_scenarios_differ_where_the_true_object_is_absent(true, predicted, scenarios):
    truth, predictions = (
        [create_v_coco_row("hold_obj", object_box=true)],
        [create_v_coco_row("hold_obj", LEFT_BOX, 1, predicted)],
    )
    assert compute_v_coco_ap(truth, predictions, "hold_obj") == scenarios


def test_v_coco_matches_prediction_only_against_nearest_person():
    adjacent_box, image = np.array([create_box(2, 12)], float), np.array([0])
    predictions = [create_v_coco_row("hold", create_box(2, 12), 2), create_v_coco_row("hold", LEFT_BOX, 1)]
    assert compute_v_coco_ap(HOLDING_TRUTH, predictions[:1], "hold") == [100]
    assert compute_v_coco_ap(HOLDING_TRUTH, predictions, "hold", idle_image=image, idle_box=adjacent_box) == [50]
    assert compute_v_coco_ap(HOLDING_TRUTH, predictions, "hold", ignore_image=image, ignore_box=adjacent_box) == [100]
    assert compute_v_coco_ap(HOLDING_TRUTH, predictions[:1], "hold", ignore_image=image, ignore_box=adjacent_box) == [0]


def test_v_coco_prediction_in_image_without_people_is_false_positive():
    predictions = [create_v_coco_row("hold", LEFT_BOX, 2, image="b"), create_v_coco_row("hold", LEFT_BOX, 1)]
    assert compute_v_coco_ap(
        HOLDING_TRUTH, predictions, "hold", ignore_image=np.array([0]), ignore_box=np.array([RIGHT_BOX], float)
    ) == [50]


@pytest.mark.parametrize(("ignore_first", "expected"), [([0], 50), ([1], 100)])
def test_v_coco_assigns_nonoverlapping_prediction_to_first_person_in_image_subset(ignore_first, expected):
    unlabeled = {"ignore_image": np.array([0, 1]), "ignore_box": np.array([RIGHT_BOX] * 2, float)}
    truth = create_triplets(
        *HOLDING_TRUTH, create_v_coco_row("hold", image="b"), **unlabeled, ignore_first=np.array(ignore_first)
    )
    predictions = create_triplets(
        create_v_coco_row("hold", create_box(20, 30), 2, image="b"), create_v_coco_row("hold", LEFT_BOX, 1, image="b")
    )
    subset = select_images(truth, np.array([False, True]))
    assert score_interactions(subset, predictions, protocol="v-coco")["agent"] == expected
