"""Runs the causal network one step at a time.

The peak filter needs the next step's logit, so the segment level runs one step behind the frame level.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from hoi_jax.data.bucketing import pad_rows
from hoi_jax.tasks.videos.model import VideoModel, get_field
from hoi_jax.training.problem import Params
from hoi_jax.video.encoder import Inputs
from hoi_jax.video.lanes import FORWARD, ByKind, Lanes
from hoi_jax.video.model import Assign
from hoi_jax.video.pooling import compute_mean, create_totals


class Occupancy(NamedTuple):
    """One kind's lanes at one step."""

    is_active: Bool[ArrayLike, " lanes"]  # whether the lane holds an entity
    present: Bool[ArrayLike, " lanes"]  # whether the entity is observed
    first: Bool[ArrayLike, " lanes"]  # whether this is its first step


class RecurrentState(NamedTuple):
    """One kind's cell states, and the pending step, whose boundary is undecided. A free lane may be all zeros."""

    frame_state: Float[ArrayLike, "lanes state_width"]
    segment_state: Float[ArrayLike, "lanes state_width"]
    context: Float[ArrayLike, "lanes width"]  # of the pending step; with pooling, the totals of its segment
    logits: Float[ArrayLike, "lanes 2"]  # of the step before the pending step, and of the pending step
    occupancy: Occupancy  # of the pending step


type NetworkState = ByKind[RecurrentState]


def create_network_state(model: VideoModel) -> NetworkState:
    """Creates the state before the first step.

    Args:
        model: A causal model.

    Returns:
        Each kind's state, with zero lanes.
    """
    spec, state = model.spec, {}
    for kind in model.schema.kinds:
        context_width = spec.hidden * (1 + sum(receiver == kind for receiver, _ in spec.edges))
        context_width += model.config.model.pooling  # the step count
        widths = spec.cell.state_width, spec.cell.state_width, context_width, 2
        arrays = [np.zeros((0, width), np.float32) for width in widths]
        state[kind] = RecurrentState._make([*arrays, Occupancy(*np.zeros((3, 0), bool))])
    return state


def pad_state_lanes(state: RecurrentState, lane_count: int) -> RecurrentState:
    """Appends free lanes to a state.

    Args:
        state: One kind's state.
        lane_count: The new number of lanes.

    Returns:
        The state with `lane_count` lanes.
    """
    if len(state.logits) == lane_count:
        return state
    return jax.tree.map(lambda values: pad_rows(np.asarray(values), lane_count), state)


def advance_network(
    model: VideoModel, params: Params, state: NetworkState, inputs: Inputs, occupancy: ByKind[Occupancy], step: Array
) -> tuple[NetworkState, ByKind[Float[Array, "_lanes _labels"]]]:
    """Runs the frame level on a new step, and the segment level on the pending step.

    Args:
        model: A causal model.
        params: Its parameters.
        state: The state after the previous step.
        inputs: The new step's observations.
        occupancy: The new step's occupancy.
        step: The new step's index, as uint32.

    Returns:
        The new state, and the label log-probabilities of the segments that end at the pending step. Lanes in which no
        segment ends are NaN.
    """

    def run_levels(network: Assign) -> tuple[NetworkState, ByKind[Array]]:
        # A forward scan does not read `last`.
        lanes = {kind: _to_lanes(current, jnp.zeros_like(current.first)) for kind, current in occupancy.items()}
        frames = network.frame_level(network.encoder(inputs), lanes, {FORWARD: get_field(state, "frame_state")})
        noise = model.compute_inference_noise({kind: x._replace(step=step) for kind, x in model.padding_batch.items()})
        pending, logits, gate = {}, {}, {}
        for kind, previous in state.items():
            pending[kind] = _to_lanes(previous.occupancy, occupancy[kind].first | ~occupancy[kind].is_active)
            current = model.add_gate_noise(frames.boundary_logit[kind], noise[kind])
            logits[kind] = jnp.concatenate([previous.logits.T, current])
            gate[kind] = model.apply_learned_gate(logits[kind], pending[kind].first, pending[kind].last)[1:2]
        context, new_context = {kind: previous.context[None] for kind, previous in state.items()}, {**frames.context}
        for kind in state if network.has_pooling else ():
            open_totals = jnp.where((gate[kind] > 0.5)[..., None], 0, context[kind])
            new_context[kind] = open_totals + create_totals(frames.context[kind], lanes[kind])
            context[kind] = compute_mean(context[kind])
        segments = network.label_segments(context, pending, gate, {FORWARD: get_field(state, "segment_state")})
        new_state, ended = {}, {}
        for kind in state:
            carries = frames.carry[FORWARD][kind], segments.carry[FORWARD][kind]
            new_state[kind] = RecurrentState(*carries, new_context[kind][0], logits[kind][1:].T, occupancy[kind])
        for kind, log_prob in segments.recognition.items():
            is_end = (gate[kind][0] > 0.5) & state[kind].occupancy.is_active
            ended[kind] = jnp.where(is_end[:, None], log_prob[0], jnp.nan)
        return new_state, ended

    return model.apply(params, method=run_levels)


def _to_lanes(occupancy: Occupancy, last: Bool[Array, " lanes"]) -> Lanes:
    is_active, present, first = occupancy
    return Lanes(jnp.where(is_active, 0, -1)[None], present[None], first[None], last[None])
