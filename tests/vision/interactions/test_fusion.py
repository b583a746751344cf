import numpy as np
import pytest
from scipy.special import expit

from hoi_jax.vision.interactions.captions import format_caption, to_gerund
from hoi_jax.vision.interactions.fusion import Examples, fit_head, normalize_over_objects


def test_objects_compete_with_each_other_and_with_no_object():
    logits = np.log([[[1.0], [2.0], [0.0001]]])
    logits[0, 2] = -np.inf
    assert normalize_over_objects(logits).ravel() == pytest.approx([0.25, 0.5, 0])


def test_independent_head_recovers_logistic_weights():
    rng, expected = np.random.default_rng(0), np.array([2.0, -1.0])
    features = rng.normal(size=(20_000, 2))
    labels, indices = rng.random(len(features)) < expit(features @ expected), np.zeros(len(features), int)
    assert fit_head(Examples(features, labels, indices, indices), np.zeros((1, 0))).weights == pytest.approx(
        expected, abs=0.1
    )


def test_competing_head_recovers_weights_biases_and_probe():
    rng, shape = np.random.default_rng(0), (20_000, 3, 2)  # people, objects, verbs
    features, embeddings = rng.normal(size=shape), 4 * rng.normal(size=(shape[0], 1))
    verb_bias, probe = np.array([-1.0, 0.5]), np.array([[0.2, -0.1]])
    cumulative = normalize_over_objects(1.5 * features + verb_bias + (embeddings @ probe)[:, None]).cumsum(axis=1)
    labels = np.diff(cumulative > rng.random((shape[0], 1, shape[2])), axis=1, prepend=False)
    person, _, verb = np.indices(shape).reshape(3, -1)
    head = fit_head(Examples(features.reshape(-1, 1), labels.ravel(), verb, person), embeddings, shape[2])
    assert head.weights == pytest.approx([1.5], abs=0.05) and head.verb_bias == pytest.approx(verb_bias, abs=0.06)
    assert head.probe == pytest.approx(probe, abs=0.02)


def test_gerunds_follow_english_spelling():
    words = "ride sit tie see swing open row fix squat control carry riding ski eat stir dye"
    forms = "riding sitting tying seeing swinging opening rowing fixing squatting controlling carrying riding skiing"
    assert list(map(to_gerund, words.split())) == [*forms.split(), "eating", "stirring", "dyeing"]


def test_captions_have_inflected_verb_and_article():
    assert format_caption("sit_at", "dining_table") == "a photo of a person sitting at a dining table"
    assert format_caption("no_interaction", "umbrella") == "a photo of a person and an umbrella"
    assert format_caption("wear", "skis") == "a photo of a person wearing skis"
    assert format_caption("drink_instr", "cup") == "a photo of a person drinking from a cup"
