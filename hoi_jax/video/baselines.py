"""Models that label each step without segments: the paper's two BiRNN baselines, and ASSIGN's frame level."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import ArrayLike

from hoi_jax.video.encoder import Inputs
from hoi_jax.video.frame_level import EntityRNN, FrameLevel
from hoi_jax.video.heads import apply_heads
from hoi_jax.video.lanes import ByKind, Features, Lanes, build_attention_mask
from hoi_jax.video.model import FrameHead, GateFunction, Outputs
from hoi_jax.video.recurrence import Carry
from hoi_jax.video.spec import NetworkSpec


def compute_pooled_messages(states: Features, lanes: ByKind[Lanes], receiver: str) -> list[ArrayLike]:
    """Pools the other kind's states, as the Relational BiRNN does.

    Args:
        states: Each kind's states.
        lanes: Each kind's occupancy.
        receiver: The kind that receives the message.

    Returns:
        The mean over observed objects or the sum over observed humans; an empty list if there is no other kind.
    """
    messages = []
    for sender in sorted(states.keys() - {receiver}):
        weights = build_attention_mask(lanes, receiver, sender).astype(states[sender].dtype)
        if sender == "object":
            weights /= jnp.maximum(weights.sum(axis=-1, keepdims=True), 1)
        messages.append(weights @ states[sender])
    return messages


class BiRNN(nn.Module):
    """The Independent or Relational BiRNN, with the interface of `Assign`. It ignores the gate."""

    encoder: nn.Module  # maps the observations to one vector per cell
    spec: NetworkSpec
    is_relational: bool = False  # whether the classifier also takes `compute_pooled_messages`

    def __call__(self, inputs: Inputs, lanes: ByKind[Lanes], gate: GateFunction) -> Outputs:
        return self.label_frames(inputs, lanes, gate)

    @nn.compact
    def label_frames(self, inputs: Inputs, lanes: ByKind[Lanes], gate: GateFunction, carry: Carry = None) -> Outputs:
        """Takes the arguments of `Assign.label_frames`, and returns only `recognition` and `carry`."""
        states, carry = EntityRNN(self.spec, name="rnn")(self.encoder(inputs), lanes, carry)
        features = {}
        for kind in self.spec.heads:
            messages = compute_pooled_messages(states, lanes, kind) if self.is_relational else []
            features[kind] = jnp.concatenate([states[kind], *messages], axis=-1)
        return Outputs(apply_heads(self, self.spec.heads, features, "_recognition"), carry=carry)


class FrameLevelBaseline(BiRNN):
    """ASSIGN without its gate and segment level, as an ablation of both."""

    @nn.compact
    def label_frames(self, inputs: Inputs, lanes: ByKind[Lanes], gate: GateFunction, carry: Carry = None) -> Outputs:
        """Takes the arguments of `Assign.label_frames`, and returns only `recognition` and `carry`."""
        frames = FrameLevel(self.spec, name="frame_level")(self.encoder(inputs), lanes, carry)
        return Outputs(FrameHead(self.spec, name="frame_head")(frames.context), carry=frames.carry)
