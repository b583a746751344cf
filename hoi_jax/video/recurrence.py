"""The scan of both levels: a cell per kind and direction, optionally with a gate and messages between the states."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from hoi_jax.video import directions
from hoi_jax.video.attention import Attention
from hoi_jax.video.lanes import ByKind, Features, Lanes, Scalars
from hoi_jax.video.messages import MessageLayers
from hoi_jax.video.scan import gated_scan
from hoi_jax.video.spec import NetworkSpec

# A level's recurrent states by direction and kind, passed from one chunk of a video to the next.
type States = dict[str, ByKind[Float[ArrayLike, "... state_width"]]]
type Carry = States | None  # None stands for zeros.


def create_zero_carry(lanes: ByKind[Lanes], spec: NetworkSpec) -> States:
    """Creates a level's initial states.

    Args:
        lanes: Each kind's occupancy, for the number of lanes.
        spec: The cell and the directions.

    Returns:
        Zeros for each direction and kind.
    """
    shapes = {kind: (*lanes[kind].video.shape[1:], spec.cell.state_width) for kind in lanes}
    return {direction: {kind: jnp.zeros(shape) for kind, shape in shapes.items()} for direction in spec.directions}


def run_recurrence(
    parent: nn.Module,
    spec: NetworkSpec,
    x: Features,
    lanes: ByKind[Lanes],
    carry: Carry = None,
    gate: Scalars | None = None,
    message_layers: MessageLayers | None = None,
) -> tuple[Features, dict[str, Attention], States]:
    """Declares the cells' parameters, and runs all directions in one scan.

    Args:
        parent: The module that holds the parameters.
        spec: The cell and the directions.
        x: Each kind's inputs.
        lanes: Each kind's occupancy.
        carry: The initial states.
        gate: Where each state is updated. By default, at every step.
        message_layers: Computes messages from the cells' previous outputs, as further inputs.

    Returns:
        The directions' concatenated outputs, each direction's attention weights, and the final states.
    """

    def get_outputs(states: ByKind[Array]) -> ByKind[Array]:
        return {kind: state[..., : spec.hidden] for kind, state in states.items()}

    def update_states(states: ByKind[Array], step_inputs: Any) -> tuple[ByKind[Array], Attention]:
        (cell_steps, pair_inputs), values, updates = step_inputs, {}, {}
        for kind, state in states.items():
            values[kind], updates[kind] = cell_steps[kind](state)
        messages, attention = (
            message_layers.compute(get_outputs(states), values, pair_inputs) if message_layers else ({}, {})
        )
        return {kind: update_state(messages.get(kind, ())) for kind, update_state in updates.items()}, attention

    value_layers, pair_inputs = message_layers[:2] if message_layers else ({}, None)
    widths = {kind: sum(spec.hidden for receiver, _ in spec.edges if receiver == kind) for kind in x}
    steps = spec.cell.declare_steps(parent, x, spec.directions, widths if message_layers else None, value_layers)
    reset = {kind: directions.stack_resets(lanes[kind], spec.directions) for kind in x}
    # The backward direction uses the same gate: it also reads a segment at the segment's last step.
    pair_inputs, gate = directions.stack_sequences(dict.fromkeys(spec.directions, (pair_inputs, gate)))
    initial = directions.stack_states(carry or create_zero_carry(lanes, spec), spec.directions)
    final, states, attention = gated_scan(update_states, initial, (steps, pair_inputs), reset=reset, gate=gate)
    return (
        directions.join_directions(get_outputs(states), spec.directions),
        directions.unstack_sequences(attention, spec.directions),
        directions.unstack_states(final, spec.directions),
    )
