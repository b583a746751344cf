"""The segment boundary detector's decision (ASSIGN, Eq. 5): 1 marks the last step of a segment."""

from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Integer, PRNGKeyArray

from hoi_jax.video.lanes import CellMask, CellValues


def sample_gumbel_noise(key: PRNGKeyArray, *cell_ids: Integer[ArrayLike, "*cells"]) -> Float[Array, "*cells"]:
    """Samples the difference of two Gumbel variables, which a two-class Gumbel-Softmax adds to its logit.

    Args:
        key: The random key.
        *cell_ids: Integers that together identify each cell, such as its video, entity and step.

    Returns:
        Logistic noise that depends on `cell_ids` and not on the array index, so packing does not change it.
    """
    return jnp.vectorize(lambda *ids: jax.random.logistic(reduce(jax.random.fold_in, ids, key)))(*cell_ids)


def sample_teacher_forcing(
    key: PRNGKeyArray, probability: float, *entity_ids: Integer[ArrayLike, "*cells"]
) -> Bool[Array, "*cells"]:
    """Selects the entities whose segment level trains on annotated boundaries instead of on the gate's.

    Args:
        key: The random key.
        probability: The probability of selecting an entity.
        *entity_ids: Integers that together identify each cell's entity, such as its video and index.

    Returns:
        A mask that is constant over each entity's steps.
    """
    return jax.nn.sigmoid(sample_gumbel_noise(key, *entity_ids)) < probability  # The sigmoid of the noise is uniform.


def compute_dither(step: Integer[ArrayLike, "*cells"]) -> Float[Array, "*cells"]:
    """Computes a deterministic replacement for `sample_gumbel_noise`, for inference.

    Noise makes the gate fire about twice as often, and the segment level learns to rely on that rate.

    Args:
        step: Each cell's step index.

    Returns:
        A low-discrepancy sequence with the distribution of the noise.
    """
    # Multiples of the golden ratio, modulo 1, in 32-bit fixed point: floats would lose precision in a long video.
    phase = (jnp.asarray(step, jnp.uint32) * jnp.uint32(0x9E3779B9) + jnp.uint32(2**31)) >> 16
    return jax.scipy.special.logit((phase + 0.5) / 2**16)


def boundary_gate(
    logits: CellValues, first: CellMask, last: CellMask, *, threshold: float = 0.5, peaks_only: bool = False
) -> CellValues:
    """Thresholds boundary logits, with the straight-through gradient of `sigmoid(logits)`.

    Args:
        logits: The boundary logits, including any noise, with the steps on axis 0.
        first: Each entity's first step.
        last: Each entity's last step. It always ends a segment, and has no gradient.
        threshold: The boundary probability above which the gate fires.
        peaks_only: Whether to suppress the steps that reach `threshold` but are not local maxima. They have no
            gradient.

    Returns:
        Exactly 0 or 1 for each cell.
    """
    soft = jax.nn.sigmoid(logits)
    # Peaks are detected on the logits, which still differ where the sigmoid has saturated.
    is_above = soft >= threshold if peaks_only else soft > threshold
    is_suppressed = is_above & ~_find_peaks(logits, first, last) if peaks_only else jnp.zeros_like(is_above)
    straight_through = is_above + (soft - jax.lax.stop_gradient(soft))
    return jnp.where(last, 1.0, jnp.where(is_suppressed, 0.0, straight_through))


def _find_peaks(logits: CellValues, first: CellMask, last: CellMask) -> CellMask:
    """Marks the local maxima within each entity's steps. The peak of a plateau is its first step."""
    return (first | (logits > jnp.roll(logits, 1, axis=0))) & (last | (logits >= jnp.roll(logits, -1, axis=0)))
