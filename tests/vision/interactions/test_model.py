"""Tests of the scores of `detect`: the packaged weights with a fake SigLIP, and real photos with the real models."""

import json

import numpy as np
import pytest
import torch

import hoi_jax
from hoi_jax import InputError
from hoi_jax.config import load_config
from hoi_jax.records import ImageDetections
from hoi_jax.vision.detector import Detector
from hoi_jax.vision.interactions import build_weights, weights_io
from hoi_jax.vision.interactions.settings import DEFAULT_SIGLIP
from hoi_jax.vision.pictures import Picture, read_photo
from hoi_jax.vision.siglip import Siglip
from tests.vision.helpers import PERSON_BOX, SCENE_SIZE, SHORT_TRAINING, draw_scene

pytestmark = pytest.mark.usefixtures("quick_compilation")

PICTURE = Picture("a.png", draw_scene(45), SCENE_SIZE)


def get_verb_scores(triplets):
    """Returns the highest score of each verb."""
    return dict(zip(triplets.verb[::-1], triplets.score[::-1], strict=True))


def create_detections(*objects):
    boxes, names = zip((PERSON_BOX, "person"), *objects, strict=True)
    return ImageDetections(
        "", np.array(SCENE_SIZE, float), np.array(boxes, float), np.array(names), np.ones(len(boxes))
    )


@pytest.mark.parametrize(("vocabulary", "verb"), [("hico-det", "drink_with"), ("v-coco", "drink_instr")])
def test_matching_caption_raises_its_verb(siglip, vocabulary, verb):
    scores = {}
    for siglip.keyword in ("drinking", "washing"):
        scores[siglip.keyword] = get_verb_scores(hoi_jax.load_detector(vocabulary=vocabulary)(PICTURE))[verb]
    assert scores["drinking"] > 2 * scores["washing"]


def test_regions_limits_the_embedded_pairs(siglip):
    detections = create_detections(([45, 40, 75, 70], "cup"), ([100, 10, 150, 40], "kite"))
    for regions, expected_count in ((0, 0), (1, 3), (9, 4)):  # The person and the picture are regions too.
        siglip.regions.clear()
        assert len(hoi_jax.load_detector(regions=regions).score_triplets(PICTURE, detections).score)
        assert len(siglip.regions) == expected_count


@pytest.mark.parametrize(("vocabulary", "verb"), [("hico-det", "sit_on"), ("v-coco", "sit_instr")])
def test_person_sits_on_at_most_one_seat(siglip, vocabulary, verb):
    seats = ([5, 45, 55, 90], "chair"), ([0, 50, 110, 90], "bench"), ([15, 30, 40, 85], "chair")
    triplets = hoi_jax.load_detector(vocabulary=vocabulary).score_triplets(PICTURE, create_detections(*seats))
    scores = triplets.score[triplets.verb == verb]
    assert len(scores) == 3 and 0.3 < scores.sum() <= 1 and (np.diff(triplets.score) <= 0).all()


@pytest.mark.parametrize("objects", [[], [([60, 10, 100, 80], "person")]])
def test_picture_without_objects_has_only_pairs_of_distinct_people(siglip, objects):
    triplets = hoi_jax.load_detector().score_triplets(PICTURE, create_detections(*objects))
    assert bool(len(triplets.score)) == bool(objects) and (triplets.human != triplets.object).any(axis=1).all()


def test_custom_verbs_replace_the_vocabulary_and_known_ones_keep_their_scores(siglip):
    siglip.keyword = "balancing on"
    scores = get_verb_scores(hoi_jax.load_detector(verbs=["Balance on", "juggle", "hold"])(PICTURE))
    assert set(scores) == {"balance_on", "juggle", "hold"} and scores["balance_on"] > scores["juggle"]
    assert scores["hold"] == get_verb_scores(hoi_jax.load_detector()(PICTURE))["hold"]


def test_general_verb_scores_at_least_a_verb_that_entails_it(siglip):
    scores = get_verb_scores(hoi_jax.load_detector(verbs=["touch", "hold"])(PICTURE))
    assert scores["touch"] >= scores["hold"] > 0.1


def test_unknown_object_class_is_scored_with_custom_verbs(siglip):
    triplets = hoi_jax.load_detector(verbs=["wear"]).score_triplets(
        PICTURE, create_detections(([20, 8, 40, 25], "helmet"))
    )
    assert triplets.object_class.tolist() == ["helmet"] and 0 < triplets.score[0] < 1


def test_prompted_detector_scores_are_rescaled(siglip, detector):
    detector.is_prompted = True
    assert hoi_jax.load_detector().detect_objects(PICTURE).score.tolist() == [1, 1]


def test_build_weights_writes_weights_that_detect_loads(siglip, tmp_path, monkeypatch):
    def write_lines(name, images, **fields):
        lines = ({"image": f"{index}.png", "width": 160, "height": 96} | fields for index in images)
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return tmp_path / name

    pair = {"human": PERSON_BOX, "object": [45, 40, 75, 70], "object_class": "cup"}
    boxes = [{"box": PERSON_BOX, "class": "person"}, {"box": pair["object"], "class": "cup"}]
    for index in range(3):
        draw_scene(45 + 30 * (index == 2)).save(tmp_path / f"{index}.png")
    config = load_config("detect", SHORT_TRAINING | {"model.width": 8, "model.context_layers": 0})
    monkeypatch.setattr(build_weights, "load_config", lambda _: config)
    inputs = {
        "hico_labels": write_lines("hico.jsonl", range(20), interactions=[pair | {"verb": "hold"}]),
        "v_coco_labels": write_lines("roles.jsonl", range(6), interactions=[pair | {"verb": "hold_obj"}]),
        "coco_boxes": write_lines("boxes.jsonl", range(6), detections=boxes),
        "photo_labels": write_lines("photos.jsonl", range(3), interactions=[pair | {"verb": "hold_obj"}]),
    }
    for _ in range(2):  # The second call reuses the runs, and replaces the weights.
        build_weights.build_weights(**inputs, photos=tmp_path, workdir=tmp_path / "work", out=tmp_path / "weights")
    monkeypatch.setattr(weights_io, "WEIGHTS_DIRECTORY", tmp_path / "weights")
    triplets = hoi_jax.load_detector(vocabulary="v-coco")(PICTURE)
    assert triplets.verb.tolist() == ["hold_obj"] and triplets.score[0] > 0.5


def test_siglip_matches_packaged_captions_and_its_own_pooling():
    siglip, text = Siglip(DEFAULT_SIGLIP), "a photo of a person riding a bicycle"
    captions = weights_io.load_fusion_weights(weights_io.WEIGHTS_DIRECTORY, siglip.digest).caption_embeddings
    assert captions[text] == pytest.approx(siglip.embed_captions([text])[0], abs=1e-3)
    full, thin = siglip.embed_regions(PICTURE, np.array([[[0, 0, *SCENE_SIZE]], [[10, 10, 50, 13]]], float))
    pixels = siglip._processor(PICTURE.image, return_tensors="pt")["pixel_values"].to(siglip._image_encoder.device)
    expected = torch.nn.functional.normalize(siglip._image_encoder(pixels).pooler_output)[0].detach().cpu().numpy()
    assert full @ expected > 0.999 and thin @ expected < 0.99
    with pytest.raises(InputError, match="too long"):
        siglip.embed_captions(["word " * 70])


def test_optimized_detector_finds_the_same_boxes(real_data):
    detector, photo = Detector(), read_photo(real_data / "media/HICO_test2015_00000001.jpg")
    (expected,) = detector([photo], 0.95, 320)
    detector.optimize_inference()
    (actual,) = detector([photo], 0.95, 320)
    assert len(expected.box) and np.sort(actual.box, axis=0) == pytest.approx(np.sort(expected.box, axis=0), abs=3)


def test_people_on_a_real_bench_sit_on_it(real_data):
    triplets = hoi_jax.load_detector()(read_photo(real_data / "media/HICO_test2015_00000001.jpg"))
    verbs = triplets.verb[triplets.score >= 0.5].tolist()
    assert [verb for verb in verbs if verb != "no_interaction"] == ["sit_on", "sit_on"]
