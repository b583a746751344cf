"""Tests of the packaged weights and of the box processing, which do not need the `vision` extra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hoi_jax
from hoi_jax.boxes import box_iou
from hoi_jax.config import flatten_config
from hoi_jax.records import ImageDetections
from hoi_jax.tasks.images.candidates import build_inference_candidates
from hoi_jax.tasks.images.predictions import predict_pairs
from hoi_jax.vision.interactions.box_prior import BoxPrior
from hoi_jax.vision.interactions.simulation import simulate_detections
from hoi_jax.vision.interactions.suppression import MAX_OBJECTS, MAX_PEOPLE, select_distinct_boxes
from hoi_jax.vision.interactions.weights_io import BOX_MODEL_NAMES, WEIGHTS_DIRECTORY, load_box_model
from hoi_jax.vocabularies import load_vocabulary

pytestmark = pytest.mark.usefixtures("quick_compilation")

RIDER, ONLOOKER, HORSE = [260, 60, 370, 300], [590, 200, 620, 280], [150, 160, 500, 440]


def create_detections(boxes, names, scores=0.99):
    scores = np.broadcast_to(scores, len(boxes)).astype(float)
    return ImageDetections("a.jpg", np.array([640.0, 480.0]), np.array(boxes, float), np.array(names), scores)


SCENE = create_detections([RIDER, ONLOOKER, HORSE], ["person", "person", "horse"])


@pytest.fixture(scope="module", params=BOX_MODEL_NAMES)
def box_model(request):
    return load_box_model(WEIGHTS_DIRECTORY / request.param)


def test_weights_are_under_10_megabytes_and_cover_hico_det():
    assert sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.rglob("*.*")) < 10e6
    classes = BoxPrior(load_box_model(WEIGHTS_DIRECTORY / "hico-det")).classes
    assert classes == set(load_vocabulary("hico-det").classes)


def test_weights_were_trained_with_the_detect_config(box_model):
    assert dict(flatten_config(box_model.model.config)) == dict(flatten_config(hoi_jax.load_config("detect")))


def test_rider_rides_and_onlooker_does_not(box_model):
    prior = BoxPrior(box_model)
    ride = prior(SCENE)[:, 2, prior.verbs.index("ride" if "ride" in prior.verbs else "ride_instr")]
    assert ride[0] > 0.5 and ride[1] < 0.1


def test_dense_prior_equals_predict_without_the_detector_scores(box_model):
    prior, candidates = BoxPrior(box_model), build_inference_candidates(box_model.model, [SCENE], "")
    expected = predict_pairs(*box_model, candidates).before_projection.score
    assert np.sort(prior(SCENE)[prior(SCENE) > 0]) * 0.99**2 == pytest.approx(np.sort(expected), abs=1e-5)


def test_duplicates_are_suppressed_across_object_classes_but_not_against_people():
    bag, same_bag, shifted_bag = [0, 0, 100, 100], [0, 0, 100, 90], [25, 0, 125, 100]
    names = ["handbag", "backpack", "backpack", "person", "umbrella"]
    detections = create_detections([same_bag, bag, shifted_bag, bag, shifted_bag], names, [0.7, 0.9, 0.8, 0.5, 0.6])
    assert select_distinct_boxes(detections).class_name.tolist() == ["person", "backpack", "umbrella"]


def test_crowd_is_limited_to_the_highest_scoring_boxes():
    boxes = [[5 * index, 0, 5 * index + 4, 4] for index in range(100)]
    selected = select_distinct_boxes(create_detections(boxes, ["person", "cup"] * 50, np.linspace(0.01, 1, 100)))
    assert selected.class_name.tolist() == ["person"] * MAX_PEOPLE + ["cup"] * MAX_OBJECTS
    assert selected.score[MAX_PEOPLE] == 1


@given(st.integers(0, 2**32 - 1))
def test_simulated_detections_are_valid_and_distinct(seed):
    detections = simulate_detections(SCENE, create_detections([HORSE], ["cow"]), np.random.default_rng(seed))
    assert (detections.box >= 0).all() and (detections.box <= [640, 480, 640, 480]).all()
    assert (detections.box[:, 2:] > detections.box[:, :2]).all() and (detections.score > 0.1).all()
    assert len(select_distinct_boxes(detections).box) == len(detections.box)


def test_simulation_has_misses_false_detections_and_bystanders():
    rng, donor = np.random.default_rng(0), create_detections([[0, 0, 90, 90]], ["cow"])
    images = [simulate_detections(SCENE, donor, rng) for _ in range(200)]
    overlaps = [box_iou(image.box[:, None], SCENE.box) >= 0.5 for image in images]
    assert 0.7 < np.mean([overlap.any(axis=0) for overlap in overlaps]) < 0.98
    assert np.mean([(~overlap.any(axis=1)).sum() for overlap in overlaps]) > 1
    assert 0.15 < np.mean(["cow" in image.class_name for image in images]) < 0.5
