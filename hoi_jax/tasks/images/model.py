"""Builds an image network from a config, and computes its losses and scores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from hoi_jax.components import LOSS_KIND, resolve_component, resolve_components
from hoi_jax.data.bucketing import Shape, concatenate_rows
from hoi_jax.data.images.collation import BOXES, PairBatch, PairTable, build_pair_table, gather_batch
from hoi_jax.data.images.dataset import load_appearance
from hoi_jax.data.images.pairing import CandidatePairs
from hoi_jax.errors import InputError
from hoi_jax.image import losses
from hoi_jax.image.heads import VerbScores
from hoi_jax.image.inputs import AnyArray, PairInputs
from hoi_jax.image.projection import project
from hoi_jax.layers import PRECISIONS, apply_in_precision, check_module
from hoi_jax.records import ImageDetections
from hoi_jax.tasks.images.metadata import ImageModelMetadata
from hoi_jax.tasks.losses import LossContext, compute_loss_terms
from hoi_jax.training.compilation import jit_with_options
from hoi_jax.training.problem import LossTerm, Params, StepContext


class ImageModelConstants(NamedTuple):
    """The arrays that compiled functions take besides the parameters and the batch."""

    present: Float[AnyArray, "objects slots slots"]  # C_o of Eq. 15
    absent: Float[AnyArray, "objects slots slots"]  # C'_o of Eq. 15
    seen_slot_mask: Bool[AnyArray, "objects slots"]
    positive_weight: Float[AnyArray, "objects slots"]
    class_vectors: Float[AnyArray, "objects width"] | None  # None if they are learned
    label_count: Float[AnyArray, ""] | None = None  # of the training set; None without a base model


class ImageModel:
    """A network with its config and constants. It does not store parameters.

    Attributes:
        config: The run's config.
        metadata: The classes, priors and input widths.
        network: The Flax module.
        constants: The `constants` argument of the compiled functions.
        compute_scores: A compiled function of `(params, constants, pairs)` that returns the joint score of Eq. 6 for
            each slot, before and after the projection.
    """

    def __init__(self, config: ConfigDict, metadata: ImageModelMetadata) -> None:
        self.config, self.metadata = config, metadata
        head = check_module(resolve_component(config, "head")(metadata, config), "head")
        self.network = check_module(resolve_component(config, "network")(head, metadata, config), "network")
        class_table, priors = metadata.class_table, metadata.priors.by_object
        vectors = np.eye(len(class_table.slots), dtype=np.float32) if config.model.one_hot else metadata.word_vectors
        pair_counts = class_table.scatter_to_slots(metadata.training_pairs)
        weights = losses.compute_rarity_weights(pair_counts, config.loss.rarity)
        label_count = np.array(pair_counts.sum(), np.float32) if metadata.base_model else None
        self.constants = ImageModelConstants(
            priors.present, priors.absent, metadata.seen_slot_mask, weights, vectors, label_count
        )
        self.compute_scores = jit_with_options(self.score_pairs)

    def build_table(self, images: Sequence[CandidatePairs]) -> PairTable:
        """Concatenates candidates.

        Args:
            images: The candidates of each image.

        Returns:
            A table with this model's numbers of slots and keypoints.
        """
        slot_count, base_model = self.metadata.class_table.slots.shape[1], self.metadata.base_model
        base_width = base_model.feature_count if base_model else 0
        return build_pair_table(images, slot_count=slot_count, joint_count=self.metadata.joints, base_width=base_width)

    def gather_batch(
        self,
        table: PairTable,
        detections: Sequence[ImageDetections],
        images: Int[np.ndarray, " selected"],
        shape: Shape,
        pair_mask: Bool[np.ndarray, " pairs"] | None = None,
    ) -> PairBatch:
        """Gathers a padded batch, and loads its appearance features if the model uses them.

        Args:
            table: The candidates.
            detections: The detections of each image of `table`.
            images: The indices of the batch's images in `table`.
            shape: The padded numbers of pairs, boxes and people.
            pair_mask: Which of those images' pairs to include. By default, all.

        Returns:
            A batch of NumPy arrays.
        """
        width = self.metadata.feature_width
        features = (
            load_appearance(detections[image], width)[table.detection_index[start : start + count]]
            for image, start, count in zip(
                images, table.offsets[images, BOXES], table.counts[images, BOXES], strict=True
            )
        )
        appearance = concatenate_rows(features, np.float32, width) if width else None
        return gather_batch(table, images, shape, appearance, pair_mask)

    def collate(self, images: Sequence[CandidatePairs], shape: Shape) -> PairBatch:
        """Builds one unlabeled batch.

        Args:
            images: The candidates of each image.
            shape: The padded numbers of pairs, boxes and people.

        Returns:
            A batch with all pairs of `images`.
        """
        detections = [image.detections for image in images]
        return self.gather_batch(self.build_table(images), detections, np.arange(len(images)), shape)

    def init_params(self, key: PRNGKeyArray) -> Params:
        """Initializes the network.

        Args:
            key: The random key.

        Returns:
            The parameters.
        """
        pairs = self.collate([], (1, 1, 1)).pairs
        return jax.jit(self.network.init)(key, pairs, self.constants.class_vectors)["params"]

    def compute_losses(self, params: Params, batch: PairBatch, context: StepContext) -> dict[str, LossTerm]:
        """Computes the training losses of one shard.

        Args:
            params: The network parameters.
            batch: The labeled pairs.
            context: The constants, and the random key of the box noise.

        Returns:
            The terms of the losses that `loss.function` and `loss.extra` name.
        """
        scores = self.apply_network(params, context.constants, batch.pairs, noise=context.key)
        loss_context = LossContext(self.config, params, context.key, context.progress, context.constants)
        return compute_loss_terms(resolve_components(self.config, LOSS_KIND), scores, batch, loss_context)

    def apply_network(
        self, params: Params, constants: ImageModelConstants, pairs: PairInputs, **rngs: PRNGKeyArray
    ) -> VerbScores:
        """Applies the network in the precision `model.precision`.

        Args:
            params: The network parameters.
            constants: The value of `self.constants`.
            pairs: The boxes and pairs.
            **rngs: The random keys of training, by name.

        Returns:
            The verb scores, without the detector's.
        """
        precision = PRECISIONS[self.config.model.precision]
        return apply_in_precision(precision, self.network, params, pairs, constants.class_vectors, rngs=rngs)

    def score_pairs(self, params: Params, constants: ImageModelConstants, pairs: PairInputs) -> tuple[Array, Array]:
        """Computes `compute_scores` without compiling it, so that traced code can call it."""
        verb_prob = jnp.exp(self.apply_network(params, constants, pairs).log_prob)
        detector_prob, weight = jnp.exp(pairs.detector_log_prob)[:, None], constants.positive_weight[pairs.object_class]
        verb_prob *= losses.compute_odds_correction(detector_prob * verb_prob, weight)
        return detector_prob * verb_prob, detector_prob * _create_projection(self.config, constants, pairs)(verb_prob)


def compute_acp_loss(scores: VerbScores, batch: PairBatch, context: LossContext) -> dict[str, LossTerm]:
    """Computes the built-in loss.

    Args:
        scores: The network's outputs.
        batch: The labeled pairs.
        context: The config and the constants.

    Returns:
        The "interaction" loss (Eq. 16) and, for a head with anchors, the "anchor" loss.
    """
    pairs, loss_config, constants = batch.pairs, context.config.loss, context.constants
    is_seen = constants.seen_slot_mask[pairs.object_class]
    mask = is_seen & batch.pair_mask[:, None]
    weights = losses.DistillationWeights(*(loss_config[name] for name in losses.DistillationWeights._fields))
    projection = _create_projection(context.config, constants, pairs)
    joint_loss = losses.distillation_loss(
        scores.log_prob, pairs.detector_log_prob, batch.label, projection, weights, scores.log_complement
    )
    joint_loss *= jnp.where(batch.label, constants.positive_weight[pairs.object_class], 1)
    terms = {"interaction": LossTerm(jnp.where(mask, joint_loss, 0).sum(), mask.sum())}
    if scores.anchor_log_prob is not None:
        anchor_loss = losses.anchor_cross_entropy(scores.anchor_log_prob, batch.label, is_seen)
        total = jnp.where(batch.pair_mask, anchor_loss, 0).sum()
        terms["anchor"] = LossTerm(total, batch.pair_mask.sum(), loss_config.anchor)
    return terms


def compute_finetune_loss(scores: VerbScores, batch: PairBatch, context: LossContext) -> dict[str, LossTerm]:
    """Computes the negative log-posterior of the network `finetune`, whose parameters have a standard normal prior.

    A batch gets the share of the prior that it has of the labels, so the prior's weight falls as the data grows.

    Args:
        scores: The network's outputs.
        batch: The labeled pairs.
        context: The parameters and the constants.

    Returns:
        The "interaction" and "prior" losses.
    """
    if context.constants.label_count is None:
        raise InputError("loss.function=finetune requires model.network=finetune.")
    mask = context.constants.seen_slot_mask[batch.pairs.object_class] & batch.pair_mask[:, None]
    log_prob = scores.log_prob + batch.pairs.detector_log_prob[:, None]
    cross_entropy = jnp.where(mask, losses.binary_cross_entropy(log_prob, batch.label, scores.log_complement), 0)
    penalty = sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(context.params)) / 2
    totals = {"interaction": cross_entropy.sum(), "prior": penalty * batch.label.sum() / context.constants.label_count}
    return {name: LossTerm(total, mask.sum()) for name, total in totals.items()}


def _create_projection(
    config: ConfigDict, constants: ImageModelConstants, pairs: PairInputs
) -> Callable[[AnyArray], Array]:
    present, absent = constants.present[pairs.object_class], constants.absent[pairs.object_class]
    return partial(project, present=present, absent=absent, alpha=config.priors.alpha, beta=config.priors.beta)
