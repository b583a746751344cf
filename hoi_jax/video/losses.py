"""ASSIGN's losses (Eq. 11-13), per cell. The caller averages over the labeled cells."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int


def label_loss(
    log_prob: Float[ArrayLike, "*cells labels"],
    label: Int[ArrayLike, "*cells"],
    weights: Float[ArrayLike, " labels"] | None = None,
) -> Float[Array, "*cells"]:
    """Computes the negative log-likelihood.

    Args:
        log_prob: The predicted log-probabilities.
        label: The true label index, or -1 for an unlabeled cell.
        weights: The weight of each true label; by default 1.

    Returns:
        Each cell's loss, which is 0 for an unlabeled cell.
    """
    loss = -(log_prob * jax.nn.one_hot(label, log_prob.shape[-1])).sum(axis=-1)
    return loss if weights is None else loss * jnp.asarray(weights)[label]


def boundary_loss(logits: Float[ArrayLike, "*cells"], target: Float[ArrayLike, "*cells"]) -> Float[Array, "*cells"]:
    """Computes the binary cross-entropy of the boundary detector.

    Args:
        logits: The boundary logits.
        target: The result of `compute_boundary_targets`.

    Returns:
        Each cell's loss.
    """
    return optax.sigmoid_binary_cross_entropy(logits, target)


def compute_boundary_targets(label: Int[np.ndarray, " steps"], sigma: float = 4.0) -> Float[np.ndarray, " steps"]:
    """Smooths one entity's true boundaries.

    Args:
        label: Each step's label index, or -1 if unlabeled.
        sigma: The standard deviation of the Gaussian, in steps.

    Returns:
        A Gaussian of height about 1 at the last step of each run of equal labels, except the final run.
    """
    pulses = (label != np.pad(label[1:], (0, 1), constant_values=-1)) & (label >= 0)
    pulses[np.flatnonzero(pulses)[-1:]] = False
    radius = int(4 * sigma + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    smoothed = np.convolve(pulses, kernel / kernel.sum())[radius : radius + len(label)]
    return np.clip(2.5 * sigma * smoothed, 0, 1).astype(np.float32)
