"""Averages the frame level's context over each segment, as the segment level's input. It is not in the paper.

The paper reads the context at a segment's last step, where the label is the least certain.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from hoi_jax.video.lanes import CellMask, Lanes
from hoi_jax.video.scan import find_end_steps

type Totals = Float[ArrayLike, "steps *lanes width"]  # a sum of contexts, followed by the number of steps in it


def create_totals(context: Float[ArrayLike, "steps *lanes _width"], lanes: Lanes) -> Totals:
    """Converts each step's context to a total of one step.

    Args:
        context: One kind's context.
        lanes: Its occupancy. Padding counts as zero steps.

    Returns:
        The totals, in the array namespace of `context`. Adding those of several steps gives their total.
    """
    xp = context.__array_namespace__()
    return xp.where(lanes.video[..., None] >= 0, xp.concatenate([context, xp.ones_like(context[..., :1])], axis=-1), 0)


def compute_mean(totals: Totals) -> Float[Array, "steps *lanes _width"]:
    """Converts totals to mean contexts.

    Args:
        totals: Sums of the results of `create_totals`.

    Returns:
        The means, which are 0 for a total of zero steps.
    """
    return totals[..., :-1] / jnp.maximum(totals[..., -1:], 1)


def pool_segments(totals: Totals, ends: CellMask) -> Float[Array, "steps *lanes _width"]:
    """Computes the mean context of each segment.

    Args:
        totals: The result of `create_totals`, or its sums over consecutive ranges of steps that contain no end but
            their last step.
        ends: The last step of each segment.

    Returns:
        Each segment's mean at its last step, and 0 at the other steps.
    """
    lane_indices = [jax.lax.broadcasted_iota(int, ends.shape, axis) for axis in range(1, ends.ndim)]
    return compute_mean(jnp.zeros_like(totals).at[find_end_steps(ends), *lane_indices].add(totals))
