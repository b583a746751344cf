"""The exported function of an image model: from one image's detections and pairs to each pair's verb scores."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from hoi_jax.data.images.collation import compute_box_extent, compute_detector_log_prob
from hoi_jax.image.inputs import PairInputs
from hoi_jax.records import NO_OBJECT, PERSON
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.tasks.images.predictions import compress_scores, propagate_role_scores
from hoi_jax.training.problem import Params
from hoi_jax.training.serving import InputSpec, NamedArrays, ServingFunction

_OUTPUTS = {
    "scores": "The score of each pair and verb, or 0 where is_triplet is false.",
    "is_triplet": "Whether the pair is valid and its object class allows the verb.",
}


def build_image_serving_function(model: ImageModel, params: Params) -> ServingFunction:
    """Builds the function to export.

    Args:
        model: The model.
        params: Its trained parameters.

    Returns:
        The function, with only the inputs that the model uses.
    """
    metadata, vocabulary = model.metadata, model.metadata.class_table.vocabulary
    classes = [name for name in dict.fromkeys([PERSON, *vocabulary.objects]) if name != NO_OBJECT]
    inputs = {
        "boxes": InputSpec(("boxes", 4), "float32", "x1, y1, x2, y2 of each detection, in pixels."),
        "classes": InputSpec(("boxes",), "int32", "Each detection's index in classes, or -1 for any other class."),
        "scores": InputSpec(("boxes",), "float32", "Each detection's score, from 0 to 1."),
        "pairs": InputSpec(
            ("pairs", 2),
            "int32",
            "The box indices of a person and an object; equal for the verbs without an object, and -1 for padding.",
        ),
    }
    if metadata.uses_image_sizes is not False:
        inputs["image_size"] = InputSpec((2,), "float32", "The image's width and height, in pixels.")
    if metadata.feature_width:
        inputs["features"] = InputSpec(("boxes", metadata.feature_width), "float32", "The appearance features.")
    if metadata.joints:
        description = "x and y in pixels, and confidence, of each person's joints; 0 if there are none."
        inputs["keypoints"] = InputSpec(("boxes", metadata.joints, 3), "float32", description)
    labels = {"classes": classes, "verbs": list(vocabulary.verbs)}
    settings = {key: model.config.data[key] for key in ("min_score", "max_per_class")}
    return ServingFunction(partial(_score_image, model, params, classes), inputs, _OUTPUTS, labels | settings)


def _score_image(model: ImageModel, params: Params, classes: list[str], inputs: NamedArrays) -> NamedArrays:
    config, class_table = model.config, model.metadata.class_table
    pairs, vocabulary = _build_pair_inputs(model, classes, inputs), class_table.vocabulary
    before, after = model.score_pairs(params, jax.tree.map(jnp.asarray, model.constants), pairs)
    scores = compress_scores(after, max(config.priors.alpha, config.priors.beta)) if config.predict.project else before
    # The outputs are indexed by verb, since a slot's verb depends on the object class.
    matches = class_table.slots[:, None] == np.arange(len(vocabulary.verbs))[:, None]
    slot = jnp.asarray(np.where(matches.any(axis=2), matches.argmax(axis=2), -1))[pairs.object_class]
    is_triplet = (slot >= 0) & (pairs.image >= 0)[:, None]
    scores, verb = jnp.where(is_triplet, jnp.take_along_axis(scores, slot, axis=1), 0), np.arange(slot.shape[1])
    scores = propagate_role_scores(scores, pairs.person[:, None], verb[None], pairs.box.shape[0], vocabulary)
    return {"scores": jnp.where(is_triplet, scores, 0), "is_triplet": is_triplet}


def _build_pair_inputs(model: ImageModel, classes: list[str], inputs: NamedArrays) -> PairInputs:
    """Converts the user's arrays. Exported code cannot raise an error, so an invalid pair becomes finite padding."""
    box, score, object_indices = inputs["boxes"], inputs["scores"], model.metadata.class_table.object_indices
    is_usable = (score > 0) & (box[:, 2:] > box[:, :2]).all(axis=1)
    human_class, target_class = _gather_or_fill(jnp.where(is_usable, inputs["classes"], -1), inputs["pairs"]).T
    object_class = _gather_or_fill(jnp.array([object_indices.get(name, -1) for name in classes]), target_class)
    object_class = jnp.where(jnp.equal(*inputs["pairs"].T), object_indices.get(NO_OBJECT, -1), object_class)
    is_valid = (human_class == classes.index(PERSON)) & (object_class >= 0)
    human_box, object_box = jnp.where(is_valid[:, None], inputs["pairs"], 0).T
    return PairInputs(
        box=jnp.where(is_usable[:, None], box, jnp.array([[0, 0, 1, 1]])),
        image_size=jnp.broadcast_to(inputs.get("image_size", compute_box_extent(box)), (box.shape[0], 2)),
        appearance=inputs.get("features"),
        person_box=jnp.arange(box.shape[0]),
        keypoints=inputs.get("keypoints"),
        image=jnp.where(is_valid, 0, -1),
        person=human_box,
        object_box=object_box,
        object_class=jnp.where(is_valid, object_class, 0),
        detector_log_prob=compute_detector_log_prob(jnp.log(jnp.where(is_usable, score, 1)), human_box, object_box),
    )


def _gather_or_fill(table: jax.Array, index: jax.Array) -> jax.Array:
    """Returns `table[index]`, with -1 for an index that is negative or out of range."""
    return table.at[index].get(mode="fill", fill_value=-1, wrap_negative_indices=False)
