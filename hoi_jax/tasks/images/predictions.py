"""Scores candidate pairs in batches, and converts the scores to triplets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from hoi_jax.data.bucketing import Shape, round_up_size
from hoi_jax.data.images.collation import BOXES, PAIRS
from hoi_jax.data.images.pairing import CandidatePairs
from hoi_jax.image.inputs import AnyArray
from hoi_jax.layers import Dimension
from hoi_jax.records import NO_OBJECT, Interactions, Vocabulary
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.training.problem import Params
from hoi_jax.vocabularies import ACTION_OF_ROLE, VCOCO_ROLES, match_built_in_vocabulary

_MAX_BATCH_PAIRS = 4096
_COMPRESSION_THRESHOLD = 0.99


class ImagePredictions(NamedTuple):
    """The same triplets, scored without and with the ACP projection."""

    before_projection: Interactions
    after_projection: Interactions

    def select_output(self, config: ConfigDict) -> Interactions:
        """Selects the triplets to output.

        Args:
            config: The run's config.

        Returns:
            `after_projection` if `predict.project` is set, and otherwise `before_projection`.
        """
        return self.after_projection if config.predict.project else self.before_projection


class PairPredictor:
    """Scores a fixed set of candidates. The constructor precomputes everything that is independent of the parameters.

    Args:
        model: The model.
        images: The candidates of each image.
    """

    def __init__(self, model: ImageModel, images: Sequence[CandidatePairs]) -> None:
        self._model, self._detections = model, [image.detections for image in images]
        self._table = table = model.build_table(images)
        class_table = model.metadata.class_table
        human_box, object_box = table.get_pair_boxes()
        object_class, target = table.pairs.object_class, table.box[object_box]
        target[object_class == class_table.object_indices.get(NO_OBJECT)] = np.nan
        self._is_triplet = class_table.slots[object_class] >= 0
        pair, slot = np.nonzero(self._is_triplet)
        self._person, self._verb = human_box[pair], class_table.slots[object_class[pair], slot]
        self._triplets = Interactions(
            tuple(image.image for image in self._detections),
            np.array([image.size for image in self._detections]).reshape(-1, 2),
            table.get_image_indices(PAIRS)[pair],
            table.box.take(self._person, axis=0),
            target.take(pair, axis=0),
            np.array(class_table.vocabulary.objects, dtype=object)[object_class[pair]],
            np.array(class_table.vocabulary.verbs, dtype=object)[self._verb],
        )

    def __call__(self, params: Params) -> ImagePredictions:
        """Scores the candidates.

        Args:
            params: The network parameters.

        Returns:
            A triplet for each pair and each verb that its object class allows.
        """
        model, params = self._model, jax.device_put(params)
        batch_scores = [np.zeros((2, 0, self._is_triplet.shape[1]), np.float32)]
        for images, shape in _split_into_batches(self._table.counts):
            batch = model.gather_batch(self._table, self._detections, images, shape)
            scores = jax.device_get(model.compute_scores(params, model.constants, batch.pairs))
            batch_scores.append(np.stack(scores)[:, batch.pair_mask])
        before, after = (scores[self._is_triplet].astype(float) for scores in np.concatenate(batch_scores, axis=1))
        after = compress_scores(after, max(model.config.priors.alpha, model.config.priors.beta))
        arguments = self._person, self._verb, len(self._table.box), model.metadata.class_table.vocabulary
        before, after = (propagate_role_scores(scores, *arguments) for scores in (before, after))
        return ImagePredictions(replace(self._triplets, score=before), replace(self._triplets, score=after))


def predict_pairs(model: ImageModel, params: Params, images: Sequence[CandidatePairs]) -> ImagePredictions:
    """Scores candidates once. To score them with several sets of parameters, use `PairPredictor`.

    Args:
        model: The model.
        params: The network parameters.
        images: The candidates of each image.

    Returns:
        A triplet for each pair and each verb that its object class allows.
    """
    return PairPredictor(model, images)(params)


def propagate_role_scores(
    score: Float[AnyArray, "*triplets"],
    person: Int[AnyArray, "..."],
    verb: Int[AnyArray, "..."],
    box_count: Dimension,
    vocabulary: Vocabulary,
) -> Float[AnyArray, "*triplets"]:
    """For V-COCO, raises each person's agent score for an action to the maximum score of that action's roles.

    Args:
        score: The scores. They can be traced.
        person: The box index of each triplet's person.
        verb: The verb index of each triplet.
        box_count: An exclusive upper bound of `person`.
        vocabulary: The model's classes.

    Returns:
        The new scores, or `score` for any other vocabulary.
    """
    built_in = match_built_in_vocabulary(vocabulary.classes)
    if built_in is None or built_in.name != "v-coco":
        return score
    xp, verbs = score.__array_namespace__(), vocabulary.verbs
    action = xp.asarray(np.unique([ACTION_OF_ROLE.get(name, name) for name in verbs], return_inverse=True)[1])[verb]
    max_scores = xp.zeros((box_count, len(verbs)))
    if xp is np:
        np.maximum.at(max_scores, (person, action), score)
    else:
        max_scores = max_scores.at[person, action].max(score)
    return xp.where(xp.asarray(np.isin(verbs, list(VCOCO_ROLES)))[verb], max_scores[person, action], score)


def compress_scores(score: Float[AnyArray, "*triplets"], upper_bound: float) -> Float[AnyArray, "*triplets"]:
    """Bounds projected scores by 1 and preserves their order. Clipping would create ties, which change the AP.

    Args:
        score: The scores.
        upper_bound: The largest possible score.

    Returns:
        The scores, with the range from 0.99 to `upper_bound` mapped linearly to the range from 0.99 to 1.
    """
    slope = (1 - _COMPRESSION_THRESHOLD) / (max(upper_bound, 1) - _COMPRESSION_THRESHOLD)
    return score.clip(max=_COMPRESSION_THRESHOLD + slope * (score - _COMPRESSION_THRESHOLD)).clip(max=1)


def _split_into_batches(counts: Int[np.ndarray, "images 3"]) -> Iterator[tuple[np.ndarray, Shape]]:
    """Yields consecutive images and their padded shape. Few distinct shapes occur, which limits compilations."""
    images = np.flatnonzero(counts[:, PAIRS])
    offsets = np.concatenate([np.zeros((1, 3), int), np.cumsum(counts[images], axis=0)])
    pair_count = offsets[-1, PAIRS]
    batch_pairs = min(_MAX_BATCH_PAIRS, round_up_size(pair_count, 64, per_octave=4 if pair_count > 512 else 1))
    bounds = [0]
    while bounds[-1] < len(images):
        end = int(np.searchsorted(offsets[:, PAIRS], offsets[bounds[-1], PAIRS] + batch_pairs, side="right")) - 1
        bounds.append(max(end, bounds[-1] + 1))
    shapes = np.diff(offsets[bounds], axis=0)
    boxes_and_people = [round_up_size(size, 16, per_octave=2) for size in shapes[:, BOXES:].max(axis=0, initial=0)]
    for (start, end), shape in zip(pairwise(bounds), shapes, strict=True):
        yield images[start:end], (round_up_size(shape[PAIRS], batch_pairs), *boxes_and_people)
