"""ACP's elementwise losses, and weights for rare classes (not in the paper). The caller masks and averages."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from hoi_jax.image.heads import LOG_ZERO
from hoi_jax.image.inputs import AnyArray

_MAX_LOG_PROB = -1e-30  # The log-sigmoid of 69. Closer to 0, the gradient overflows.


def binary_cross_entropy(
    log_prob: Float[ArrayLike, "*batch"],
    target: Shaped[ArrayLike, "*#batch"],
    log_complement: Float[ArrayLike, "*batch"] | None = None,
) -> Float[Array, "*batch"]:
    """Computes the cross-entropy from a log-probability, because Eq. 6's joint score is a product and has no logit.

    Args:
        log_prob: log p.
        target: Boolean labels, or probabilities from 0 to 1.
        log_complement: log(1 - p), as every head returns it. It preserves the gradient of a false positive at any
            logit. By default it is derived from `log_prob`, which loses that gradient once p rounds to 1.

    Returns:
        The loss of each element.
    """
    if log_complement is None:
        log_complement = _compute_log_complement(log_prob)
    return jnp.negative(target * log_prob + (1 - target) * log_complement)


def _compute_log_complement(log_prob: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
    return jnp.log(-jnp.expm1(jnp.minimum(log_prob, _MAX_LOG_PROB)))


def anchor_cross_entropy(
    anchor_log_prob: Float[AnyArray, "pairs columns"],
    label: Bool[AnyArray, "pairs columns-1"],
    known: Bool[AnyArray, "pairs columns-1"],
) -> Float[Array, " pairs"]:
    """Computes the cross-entropy of Eq. 8's softmax. The target of a pair without an anchor verb is "other".

    If the labels allow several targets (two anchors on one pair, or an anchor that is not `known`), their
    probabilities are summed.

    Args:
        anchor_log_prob: `VerbScores.anchor_log_prob`: a column per slot, and one for "other".
        label: Whether each slot's verb applies.
        known: Whether each slot's label is available for training.

    Returns:
        The loss of each pair.
    """
    is_anchor = anchor_log_prob[:, :-1] > LOG_ZERO / 2
    is_other = ~(label & is_anchor).any(axis=1, keepdims=True)
    is_target = jnp.concatenate([label | (is_other & ~known), is_other], axis=1)
    return -jax.nn.logsumexp(jnp.where(is_target, anchor_log_prob, LOG_ZERO), axis=1)


class DistillationWeights(NamedTuple):
    """The three lambdas of Eq. 16."""

    truth: float = 1.0
    projected_prediction: float = 0.0
    projected_truth: float = 0.0


def distillation_loss(
    verb_log_prob: Float[AnyArray, "pairs slots"],
    detector_log_prob: Float[AnyArray, " pairs"],
    label: Bool[AnyArray, "pairs slots"],
    project: Callable[[AnyArray], Array],
    weights: DistillationWeights,
    verb_log_complement: Float[AnyArray, "pairs slots"] | None = None,
) -> Float[Array, "pairs slots"]:
    """Computes Eq. 16 on the joint score of Eq. 6.

    Args:
        verb_log_prob: log p(a | X).
        detector_log_prob: log p(h | I) + log p(o | I).
        label: Whether each slot's verb applies.
        project: Maps verb probabilities to the teacher's probabilities (Eq. 15). No gradient flows through it.
        weights: The weight of each of the three targets.
        verb_log_complement: log(1 - p(a | X)). See `binary_cross_entropy`.

    Returns:
        The loss of each slot of each pair.
    """

    def apply_teacher(probabilities: AnyArray) -> Array:
        return jax.lax.stop_gradient(jnp.minimum(project(probabilities), 1))

    truth, detector = label.astype(verb_log_prob.dtype), detector_log_prob[:, None]
    # Cross-entropy is linear in its target, so the three terms equal one term with their weighted target.
    target = weights.truth * truth
    if weights.projected_prediction:  # Eq. 17
        target += weights.projected_prediction * jnp.exp(detector) * apply_teacher(jnp.exp(verb_log_prob))
    if weights.projected_truth:  # Eq. 18, where H and O are 1 for a pair that matches a true pair, and 0 otherwise
        target += weights.projected_truth * label.any(axis=1, keepdims=True) * apply_teacher(truth)
    log_complement = None
    if verb_log_complement is not None:  # 1 - d p = (1 - d) + d (1 - p)
        detector_complement = jnp.where(detector < 0, _compute_log_complement(detector), LOG_ZERO)
        log_complement = jnp.logaddexp(detector_complement, detector + verb_log_complement)
    return sum(weights) * binary_cross_entropy(verb_log_prob + detector, target / sum(weights), log_complement)


def compute_rarity_weights(
    counts: Int[np.ndarray, "objects slots"], exponent: float
) -> Float[np.ndarray, "objects slots"]:
    """Computes the loss weight of each class's positives.

    Args:
        counts: The number of training pairs of each class.
        exponent: 0 gives uniform weights.

    Returns:
        Each verb's inverse frequency within its object class, raised to `exponent`; 1 for a count of 0.
    """
    inverse_frequency = (counts.sum(axis=1, keepdims=True) + 1) / (counts + 1)
    return np.where(counts > 0, inverse_frequency**exponent, 1).astype(np.float32)


def compute_odds_correction(
    probability: Float[Array, "*batch"], weight: Float[AnyArray, "*batch"]
) -> Float[Array, "*batch"]:
    """Computes the correction for weighted positives, which multiply the learned odds by their weight.

    Args:
        probability: The predicted probabilities.
        weight: The loss weight of each prediction's positives.

    Returns:
        The factor by which to multiply `probability` to restore the unweighted odds.
    """
    return 1 / (1 + (weight - 1) * (1 - probability))
