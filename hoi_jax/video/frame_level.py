"""ASSIGN's frame level (Eq. 1-5): a BiRNN per entity, messages between entities, and a boundary logit."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from hoi_jax.layers import apply_dense
from hoi_jax.video.attention import Attention
from hoi_jax.video.lanes import ByKind, Features, Lanes, Scalars
from hoi_jax.video.recurrence import Carry, States, run_recurrence
from hoi_jax.video.spec import NetworkSpec


class EntityRNN(nn.Module):
    """A cell per kind and direction. It returns the directions' concatenated outputs, and their final states."""

    spec: NetworkSpec

    @nn.compact
    def __call__(self, x: Features, lanes: ByKind[Lanes], carry: Carry = None) -> tuple[Features, States]:
        outputs, _, final = run_recurrence(self, self.spec, x, lanes, carry)
        return outputs, final


class FrameOutputs(NamedTuple):
    """The outputs of `FrameLevel`."""

    context: Features  # h and the incoming messages: the input of the segment level
    boundary_logit: Scalars
    attention: Attention
    carry: States


class FrameLevel(nn.Module):
    """Computes each cell's context and boundary logit from the encoded inputs."""

    spec: NetworkSpec

    @nn.compact
    def __call__(self, x: Features, lanes: ByKind[Lanes], carry: Carry = None) -> FrameOutputs:
        spec = self.spec
        states, final = EntityRNN(spec, name="rnn")(x, lanes, carry)
        h = {kind: nn.relu(apply_dense(self, f"{kind}_merge", states[kind], spec.hidden)) for kind in x}
        keys = {kind: jnp.concatenate([x[kind], h[kind]], axis=-1) for kind in x}
        message_layers = spec.message_function.declare_layers(self, spec.edges, lanes, 2 * spec.hidden)
        values = {sender: layer(keys[sender]) for sender, layer in message_layers.value_layers.items()}
        messages, attention = message_layers.compute(keys, values, message_layers.pair_inputs)
        context = {kind: jnp.concatenate([h[kind], *messages[kind]], axis=-1) for kind in x}
        logits = {
            kind: apply_dense(self, f"{kind}_boundary", jnp.concatenate([x[kind], context[kind]], axis=-1), 1)[..., 0]
            for kind in x
        }
        return FrameOutputs(context, logits, attention, final)
