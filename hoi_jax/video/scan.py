"""A recurrence whose state each lane updates or copies independently at every step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from hoi_jax.video.lanes import CellMask


def gated_scan(
    cell: Callable[[Any, Any], tuple[Any, Any]],
    initial: PyTree[Float[ArrayLike, "... _hidden"]],
    inputs: PyTree[ArrayLike],
    *,
    reset: PyTree[Bool[ArrayLike, "steps ..."]],
    gate: PyTree[Float[ArrayLike, "steps ..."]] | None = None,
    reverse: bool = False,
) -> tuple[PyTree[Array], PyTree[Array], PyTree[Array]]:
    """Scans `state = u * cell(state, x) + (1 - u) * state` over the steps.

    Args:
        cell: Maps a state and one step's inputs to a candidate state and any auxiliary outputs.
        initial: The initial state, of shape (*lanes, hidden).
        inputs: The inputs, with the steps on axis 0.
        reset: The cells before which a lane's state is zeroed, with the tree structure of `initial`.
        gate: The gate u of each cell, with the tree structure of `initial`. Defaults to 1.
        reverse: Whether to scan from the last step to the first.

    Returns:
        The final state, the state after every step, and the auxiliary outputs of every step.
    """

    # Each stored residual costs a kernel launch per step, so elementwise results are recomputed instead.
    @partial(jax.checkpoint, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    def run_step(state: Any, step_inputs: Any) -> tuple[Any, tuple[Any, Any]]:
        x, step_reset, step_gate = step_inputs
        state = jax.tree.map(lambda values, is_reset: jnp.where(is_reset[..., None], 0, values), state, step_reset)
        updated, auxiliary = cell(state, x)
        if step_gate is not None:
            updated = jax.tree.map(lambda a, b, u: u[..., None] * a + (1 - u[..., None]) * b, updated, state, step_gate)
        return updated, (updated, auxiliary)

    final, (states, auxiliary) = jax.lax.scan(run_step, initial, (inputs, reset, gate), reverse=reverse)
    return final, states, auxiliary


def broadcast_segment_values(values: Float[ArrayLike, "steps *lanes width"], ends: CellMask) -> Array:
    """Copies the value at the end of each segment to all steps of that segment.

    Args:
        values: One vector per cell.
        ends: The last step of each segment.

    Returns:
        For each cell, the vector at the first end at or after it.
    """
    return jnp.take_along_axis(values, find_end_steps(ends)[..., None], axis=0, mode="promise_in_bounds")


def find_end_steps(ends: CellMask) -> Int[Array, "steps *lanes"]:
    """Finds the end of each cell's segment.

    Args:
        ends: The last step of each segment.

    Returns:
        For each cell, the first such step at or after it, or the last step if there is none.
    """
    steps = jax.lax.broadcasted_iota(int, ends.shape, 0)
    return jax.lax.cummin(jnp.where(ends, steps, ends.shape[0] - 1), axis=0, reverse=True)
