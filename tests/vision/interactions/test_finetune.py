"""The config `finetune_image`, with the packaged weights and a fake SigLIP."""

import numpy as np
import pytest
from scipy.special import expit

import hoi_jax
from hoi_jax import InputError
from hoi_jax.data.extractor_config import Recipe, read_recipe
from hoi_jax.data.images.pairing import build_candidate_pairs
from hoi_jax.formats.images.read import read_detections
from hoi_jax.records import ImageDetections, Vocabulary
from hoi_jax.tasks.images.base_model import build_base_archive, load_base_model
from hoi_jax.vision.pictures import Picture
from tests.formats.images.helpers import write_lines
from tests.vision.helpers import PERSON_BOX, SCENE_SIZE, draw_scene

pytestmark = pytest.mark.usefixtures("quick_compilation")

CUP_POSITIONS = {f"{cup_x}.png": cup_x for cup_x in (*range(52, 56), *range(120, 124))}


@pytest.fixture
def data(siglip, tmp_path):
    """The prepared output of `detect`. The person juggles a near cup, and waves in the other photos."""
    (tmp_path / "photos").mkdir()
    lines = []
    for name, cup_x in CUP_POSITIONS.items():
        draw_scene(cup_x).save(tmp_path / "photos" / name)
        juggle = {"verb": "juggle", "object": [cup_x, 40, cup_x + 30, 70], "object_class": "cup"}
        triplet = {"human": PERSON_BOX} | (juggle if cup_x < 100 else {"verb": "wave"})
        lines.append({"image": name, "interactions": [triplet]})
    detected = tmp_path / "detected"
    hoi_jax.detect(tmp_path / "photos", detected)
    write_lines(tmp_path / "labels.jsonl", lines)
    inputs = {"train_detections": detected / "detections.jsonl", "features": detected / "features"}
    hoi_jax.prepare_images(tmp_path / "data", tmp_path / "labels.jsonl", **inputs)
    return tmp_path / "data"


@pytest.mark.slow
def test_new_verb_is_learned_and_applies_to_new_object_class(data, tmp_path, monkeypatch):
    run, detected = tmp_path / "run", tmp_path / "detected"
    hoi_jax.train(None, data, run, overrides={"train.epochs": 30, "train.min_batches": 1})
    assert read_recipe(run).detection.has_distinct_boxes
    # The run has its own copy of the weights and captions.
    monkeypatch.setattr("hoi_jax.vision.interactions.weights_io.WEIGHTS_DIRECTORY", tmp_path / "absent")
    monkeypatch.setattr("hoi_jax.vision.interactions.model.Siglip", None)
    bottles = tmp_path / "bottles.jsonl"
    bottles.write_text((detected / "detections.jsonl").read_text().replace('"cup"', '"bottle"'))
    is_near = np.array([CUP_POSITIONS[image.image] < 100 for image in read_detections(bottles)])
    triplets = hoi_jax.predict(run, bottles, features=detected / "features")
    juggle, wave = (triplets.filter_rows(verbs=verb) for verb in ("juggle", "wave"))
    assert set(juggle.object_class) == {"bottle"} and np.isnan(wave.object).all()
    assert juggle.score[is_near].min() > 2 * juggle.score[~is_near].max()
    assert wave.score[~is_near].min() > wave.score[is_near].max()
    with pytest.raises(InputError, match="cannot be exported"):
        hoi_jax.export(run, tmp_path / "exported")


def test_features_of_unknown_backbone_are_rejected(siglip):
    with pytest.raises(InputError, match=r"do not record their backbone.*model\.appearance=False"):
        build_base_archive(None, Vocabulary((("hold", "cup"),)), Recipe())


def test_base_logits_are_those_of_detect(siglip):
    verbs, boxes = ["drink_with", "hold", "juggle"], np.array([[45, 40, 75, 70], [46, 40, 75, 70], PERSON_BOX], float)
    names, scores = np.array(["cup", "cup", "person"]), np.array([0.5, 0.8, 0.9])
    detections = ImageDetections("a.png", np.array(SCENE_SIZE, float), boxes, names, scores)
    picture = Picture("a.png", draw_scene(45), SCENE_SIZE)
    expected = hoi_jax.load_detector(verbs=verbs, regions=0).score_triplets(picture, detections)
    vocabulary = Vocabulary(tuple((verb, "cup") for verb in verbs))
    base_model = load_base_model(build_base_archive(None, vocabulary, None), vocabulary, 0)
    features = base_model.compute_pair_features(build_candidate_pairs(detections, np.arange(3), {"cup": 0}))
    duplicate, cup = expit(features[:, : len(verbs)])
    np.testing.assert_allclose(cup, expected.score[np.argsort(expected.verb)], atol=1e-5)
    assert (duplicate < 1e-4).all()
