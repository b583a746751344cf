"""Messages from features on pairs of entities. They are not in the paper.

Pair features are stored per receiver, with one slot per lane that the sender kind has in the receiver's video. Their
size therefore does not grow with the number of videos in a batch.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from hoi_jax.layers import Dimension, apply_dense
from hoi_jax.video.lanes import ByKind, Features


class PairInputs(NamedTuple):
    """One receiver kind's pair features."""

    video: Int[ArrayLike, "*cells"]  # as in `Lanes`
    slot: Int[ArrayLike, "*cells"]  # the slot in which this cell appears as a sender
    values: ByKind[Float[ArrayLike, "... _slots _width"]]  # by sender kind; zeros where unobserved
    is_observed: ByKind[Bool[ArrayLike, "... _slots"]]  # by sender kind


def gather_senders(
    values: Float[ArrayLike, "*batch senders width"], senders: PairInputs, receivers: PairInputs, slot_count: Dimension
) -> Float[Array, "*batch receivers slots width"]:
    """Looks up the sender in each slot of each receiver.

    Args:
        values: One vector per sender.
        senders: The inputs of the sender kind.
        receivers: The inputs of the receiver kind.
        slot_count: The number of slots per receiver.

    Returns:
        The vectors, with zeros in the empty slots.
    """
    is_same_video = receivers.video[..., :, None, None] == senders.video[..., None, None, :]
    in_slot = nn.one_hot(senders.slot, slot_count, axis=-2)[..., None, :, :]
    return jnp.einsum("...rks,...sw->...rkw", jnp.where(is_same_video, in_slot, 0), values)


class PairMessages(nn.Module):
    """Updates each entity with the maximum of ReLU(W [pair features, sender]) over the senders of each kind."""

    hidden: int  # the width of the inputs, messages and outputs

    @nn.compact
    def __call__(self, x: Features, pairs: ByKind[PairInputs]) -> Features:
        updated = {}
        for receiver, inputs in pairs.items():
            messages = []
            for sender, values in sorted(inputs.values.items()):
                name = f"{sender}_to_{receiver}"
                sender_term = apply_dense(self, f"{name}_sender", x[sender], self.hidden)
                message = apply_dense(self, f"{name}_pair", values, self.hidden)
                message += gather_senders(sender_term, pairs[sender], inputs, values.shape[-2])
                messages.append(jnp.where(inputs.is_observed[sender][..., None], nn.relu(message), 0).max(axis=-2))
            merged = apply_dense(self, receiver, jnp.concatenate([x[receiver], *messages], axis=-1), self.hidden)
            updated[receiver] = nn.LayerNorm(name=f"{receiver}_norm")(nn.relu(merged))
        return updated
