"""ASSIGN's segment level (Eq. 6-10): a BiRNN that an entity updates only where one of its segments ends."""

from typing import NamedTuple

import flax.linen as nn

from hoi_jax.video.attention import Attention
from hoi_jax.video.heads import apply_heads
from hoi_jax.video.lanes import ByKind, Features, Lanes, Scalars
from hoi_jax.video.recurrence import Carry, States, run_recurrence
from hoi_jax.video.spec import NetworkSpec


class SegmentOutputs(NamedTuple):
    """The outputs of `SegmentLevel`. The log-probabilities are valid at the steps where a segment ends."""

    recognition: Features  # log-probabilities of the segment's label
    anticipation: Features  # log-probabilities of the next segment's label
    attention: dict[str, Attention]  # by direction
    carry: States


class SegmentLevel(nn.Module):
    """Labels segments, given the frame level's context and the gate."""

    spec: NetworkSpec

    @nn.compact
    def __call__(self, context: Features, lanes: ByKind[Lanes], gate: Scalars, carry: Carry = None) -> SegmentOutputs:
        spec = self.spec
        # Both directions share the message function's parameters.
        message_layers = spec.message_function.declare_layers(self, spec.edges, lanes, spec.hidden)
        states, attention, final = run_recurrence(self, spec, context, lanes, carry, gate, message_layers)
        recognition = apply_heads(self, spec.heads, states, "_recognition")
        return SegmentOutputs(recognition, apply_heads(self, spec.heads, states, "_anticipation"), attention, final)
