"""Runs both directions of a recurrence in one scan, which halves its kernel launches and its compiled code.

Scanned arrays are (steps, directions, *lanes, ...), with the backward direction reversed in time.
"""

from collections.abc import Mapping, Sequence
from operator import itemgetter

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from hoi_jax.video.lanes import BACKWARD, FORWARD, Lanes


def stack_sequences(sequences: Mapping[str, PyTree]) -> PyTree[Array]:
    """Stacks the directions' sequences along axis 1.

    Args:
        sequences: By direction, arrays of shape (steps, ...) in time order.

    Returns:
        The stacked arrays, with each direction in its scan order.
    """
    ordered = [_order_steps(arrays, direction) for direction, arrays in sequences.items()]
    return jax.tree.map(lambda *arrays: jnp.stack(arrays, axis=1), *ordered)


def stack_resets(lanes: Lanes, directions: Sequence[str]) -> Bool[Array, "steps directions *lanes"]:
    """Builds the `reset` argument of `gated_scan`.

    Args:
        lanes: One kind's occupancy.
        directions: The directions of the scan.

    Returns:
        The cells at which each direction reaches a new entity.
    """
    return stack_sequences({direction: lanes.first if direction == FORWARD else lanes.last for direction in directions})


def unstack_sequences(stacked: PyTree[Array], directions: Sequence[str]) -> dict[str, PyTree[Array]]:
    """Inverts `stack_sequences`.

    Args:
        stacked: Scanned arrays.
        directions: The direction of each index of axis 1.

    Returns:
        By direction, the arrays in time order.
    """
    return {
        direction: _order_steps(jax.tree.map(lambda values, index=index: values[:, index], stacked), direction)
        for index, direction in enumerate(directions)
    }


def join_directions(states: PyTree[Array], directions: Sequence[str]) -> PyTree[Array]:
    """Concatenates the directions' states along their last axis.

    Args:
        states: Scanned states.
        directions: The direction of each index of axis 1.

    Returns:
        The states in time order, without the direction axis.
    """
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays, -1), *unstack_sequences(states, directions).values())


def stack_states(states: Mapping[str, PyTree], directions: Sequence[str]) -> PyTree[Array]:
    """Stacks arrays that have no step axis, such as recurrent states and parameters.

    Args:
        states: The arrays by direction.
        directions: The order in which to stack them.

    Returns:
        Arrays with a leading direction axis.
    """
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *(states[direction] for direction in directions))


def unstack_states(stacked: PyTree[Array], directions: Sequence[str]) -> dict[str, PyTree[Array]]:
    """Inverts `stack_states`.

    Args:
        stacked: Arrays with a leading direction axis.
        directions: The direction of each index of that axis.

    Returns:
        The arrays by direction.
    """
    return {direction: jax.tree.map(itemgetter(index), stacked) for index, direction in enumerate(directions)}


def _order_steps(arrays: PyTree, direction: str) -> PyTree:
    return jax.tree.map(lambda values: jnp.flip(values, 0), arrays) if direction == BACKWARD else arrays
