"""Invariances of an image model's scores and loss, with all four streams."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hoi_jax
from hoi_jax.data.images.dataset import PreparedImages, TrainingSplit
from hoi_jax.tasks.images.candidates import build_inference_candidates
from hoi_jax.tasks.images.metadata import build_image_metadata
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.tasks.images.predictions import predict_pairs
from hoi_jax.tasks.images.training import ImageTrainingProblem
from hoi_jax.training.problem import StepContext
from tests.formats.images.helpers import list_rows
from tests.tasks.images.scenes import TINY, add_pose_and_features, generate_scenes, prepare_dataset

VARIANTS = {head: {"model.head": head} for head in ("sum", "flat", "multitask", "two_stream", "hierarchical")}
VARIANTS["extended"] = {"model.context_layers": 2, "model.box_noise": 0.5, "loss.rarity": 0.5}
PADDED_SHAPE = (16, 16, 8)  # pairs, boxes, people


class ModelHarness:
    """A model with random parameters, its training problem and its detections."""

    def __init__(self, data, variant):
        config = hoi_jax.load_config("acp_hico", TINY | VARIANTS[variant] | {"model.depth": 1})
        split, rng = data.read_split("train"), np.random.default_rng(0)
        self.detections = split.detections
        self.model = model = ImageModel(config, build_image_metadata(config, data, [split.truth]))
        self.problem = ImageTrainingProblem(model, TrainingSplit([split.truth], split.detections), split)

        shapes = jax.eval_shape(model.init_params, jax.random.key(0))
        self.params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype("f"), shapes)
        context = StepContext(jax.device_put(model.constants), jax.random.key(0), 0.0)

        def compute_totals(params, batch):
            terms = model.compute_losses(params, batch, context).values()
            return sum(term.total for term in terms), sum(term.element_count for term in terms)

        self._compute_gradient = jax.jit(jax.value_and_grad(compute_totals, has_aux=True))

    def compute_loss(self, images, shape=PADDED_SHAPE):
        """Returns the loss's sum, element count and gradient as one vector."""
        results = self._compute_gradient(self.params, self.problem.collate(0, np.array(images, int), shape))
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(results)])

    def predict_triplets(self, images):
        return predict_pairs(self.model, self.params, build_inference_candidates(self.model, images, "Test"))

    def compute_scores(self, images):
        """Returns the scores before and after the projection, by triplet."""
        before, after = map(list_rows, self.predict_triplets(images))
        return {repr(old[:-1]): (old[-1], new[-1]) for old, new in zip(before, after, strict=True)}


def select_detections(image, boxes):
    columns = {name: getattr(image, name)[boxes] for name in ("box", "class_name", "score", "keypoints")}
    return image._replace(features=lambda: image.features()[boxes], **columns)


@pytest.fixture(scope="module")
def harness_factory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("streams")
    truth, detections = generate_scenes("train", 10)
    add_pose_and_features(detections, directory / "features")
    data = PreparedImages(prepare_dataset(directory, {"train": (truth, detections)}, features=directory / "features"))
    return cache(lambda variant: ModelHarness(data, variant))


@pytest.fixture
def harness(harness_factory):
    return harness_factory("hierarchical")


@pytest.fixture(params=["hierarchical", "extended"])
def variant_harness(harness_factory, request):
    return harness_factory(request.param)


@pytest.mark.parametrize("variant", VARIANTS)
def test_padding_only_batch_has_zero_loss_and_gradient(harness_factory, variant):
    assert not harness_factory(variant).compute_loss([]).any()


@pytest.mark.parametrize("variant", VARIANTS)
def test_batch_loss_is_sum_of_image_losses(harness_factory, variant):
    harness = harness_factory(variant)
    batched = harness.compute_loss(range(4))
    assert np.isfinite(batched).all() and batched[0] > 0
    assert_allclose(batched, sum(harness.compute_loss([image]) for image in range(4)), rtol=1e-3, atol=1e-4)


def test_padding_does_not_change_the_loss(variant_harness):
    assert_allclose(
        variant_harness.compute_loss(range(2), (3, 5, 3)), variant_harness.compute_loss(range(2)), rtol=1e-3, atol=1e-4
    )


def test_scores_are_invariant_to_padding_and_batching(variant_harness):
    batched = variant_harness.compute_scores(variant_harness.detections)
    separate = {
        key: value
        for image in variant_harness.detections
        for key, value in variant_harness.compute_scores([image]).items()
    }
    assert list(separate) == list(batched)
    assert_allclose(list(separate.values()), list(batched.values()), rtol=1e-4)


def test_reordering_boxes_reorders_the_triplets(variant_harness):
    image = variant_harness.detections[0]
    forward, backward = (
        variant_harness.compute_scores([image]),
        variant_harness.compute_scores([select_detections(image, [2, 1, 0])]),
    )
    assert list(forward) != list(backward)
    assert_allclose([backward[key] for key in forward], list(forward.values()), rtol=1e-4)


def test_joint_score_is_proportional_to_detector_scores(harness):
    image = harness.detections[0]  # A horse and two people.
    unit_scored, rescored = (
        harness.predict_triplets([image._replace(score=np.array(s))]) for s in ([1.0] * 3, [0.5, 0.8, 0.4])
    )
    for reference, actual in zip(unit_scored, rescored, strict=True):
        assert_allclose(actual.score / reference.score, np.repeat([0.5 * 0.8, 0.5 * 0.4], 5), rtol=1e-5)


def test_projection_uses_priors_of_object_class(harness):
    before, after = harness.predict_triplets([harness.detections[3]._replace(score=np.ones(3))])
    assert before.verb[:3].tolist() == ["hold", "sip", "wash"]  # Hold and sip co-occur; wash is exclusive.
    hold, sip, wash = before.score[:3]
    drinking = (1.8 * (hold + sip) + 0.2 * (1 - wash)) / 3
    washing = (1.8 * wash + 0.2 * (2 - hold - sip)) / 3
    assert_allclose(after.score[:3], [drinking, drinking, washing], rtol=1e-5)


@pytest.mark.parametrize("change", ["person's features", "person's pose", "horse's features"])
def test_box_inputs_affect_only_pairs_of_that_box(harness, change):
    image = harness.detections[0]
    features, keypoints = image.features().copy(), image.keypoints.copy()
    (keypoints if "pose" in change else features)[0 if "horse" in change else 2] += 9
    old, new = (
        harness.predict_triplets([detections]).before_projection.score
        for detections in (image, image._replace(features=lambda: features, keypoints=keypoints))
    )
    assert (np.abs(new / old - 1) > 1e-5).reshape(2, 5).any(axis=1).tolist() == ["horse" in change, True]


@pytest.mark.parametrize(("variant", "is_affected"), [("hierarchical", False), ("extended", True)])
def test_additional_person_affects_other_pairs_only_with_context(harness_factory, variant, is_affected):
    harness = harness_factory(variant)
    image = harness.detections[0]
    separate, with_bystander = (
        harness.compute_scores([select_detections(image, [0, 1])]),
        harness.compute_scores([image]),
    )
    assert np.allclose([with_bystander[key] for key in separate], list(separate.values()), rtol=1e-4) != is_affected


def test_context_is_invariant_to_duplicated_boxes(harness_factory):
    harness = harness_factory("extended")
    image = harness.detections[0]
    expected, actual = (
        harness.compute_scores([image]),
        harness.compute_scores([select_detections(image, [0, 1, 2, 0, 0])]),
    )
    assert_allclose([actual[key] for key in expected], list(expected.values()), rtol=1e-4)


def test_noise_depends_on_key_and_rarity_weights_only_positives(harness_factory):
    harness = harness_factory("extended")
    model, batch = harness.model, harness.problem.collate(0, np.arange(4), PADDED_SHAPE)
    negatives = batch._replace(label=np.zeros_like(batch.label))
    unweighted = model.constants._replace(positive_weight=np.ones_like(model.constants.positive_weight))

    @jax.jit
    def compute_loss(batch, constants, seed):
        return model.compute_losses(harness.params, batch, StepContext(constants, jax.random.key(seed), 0.0))[
            "interaction"
        ].total

    assert compute_loss(batch, model.constants, 0) != compute_loss(batch, model.constants, 1)
    assert compute_loss(batch, model.constants, 0) > compute_loss(batch, unweighted, 0)
    assert compute_loss(negatives, model.constants, 0) == compute_loss(negatives, unweighted, 0)
