"""Messages between entities, at both levels (ASSIGN, Eq. 2-4)."""

from collections.abc import Sequence
from itertools import accumulate

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from hoi_jax.layers import Linear, concatenate_layers, declare_linear
from hoi_jax.video.lanes import ByKind, Features, Lanes, build_attention_mask

# (receiver kind, sender kind). Equal kinds give the paper's intra-class message, and unequal kinds its inter-class one.
type Edge = tuple[str, str]
type Attention = dict[Edge, Float[ArrayLike, "... _receivers _senders"]]
type AttentionMasks = ByKind[Bool[Array, "... _receivers _senders"]]  # by sender kind


def compute_attention_weights(
    queries: Float[ArrayLike, "*batch receivers width"],
    keys: Float[ArrayLike, "*batch senders width"],
    mask: Bool[ArrayLike, "*batch receivers senders"],
) -> Float[Array, "*batch receivers senders"]:
    """Computes the softmax of Eq. 3 over scaled dot products.

    Args:
        queries: The receivers' states.
        keys: The senders' states.
        mask: The pairs that may attend.

    Returns:
        The weights. They are all zero for a receiver whose senders are all masked.
    """
    scores = jnp.where(mask, jnp.einsum("...rw,...sw->...rs", queries, keys) * queries.shape[-1] ** -0.5, -1e30)
    return jnp.where(mask, jax.nn.softmax(scores), 0)


def declare_value_layers(module: nn.Module, edges: Sequence[Edge], input_width: int, hidden: int) -> ByKind[Linear]:
    """Declares the layer that computes each edge's message values.

    Args:
        module: The module that holds the parameters.
        edges: The kinds that exchange messages.
        input_width: The width of the senders' states.
        hidden: The width of a message.

    Returns:
        By sender kind, its layers concatenated in the order of their receiver kinds.
    """
    layers = {edge: declare_linear(module, f"{edge[1]}_to_{edge[0]}", input_width, hidden) for edge in edges}
    return {
        sender: concatenate_layers([layers[receiver, sender] for receiver in receivers])
        for sender, receivers in _group_receivers(edges).items()
    }


def build_attention_masks(edges: Sequence[Edge], lanes: ByKind[Lanes]) -> AttentionMasks:
    """Builds the masks for `compute_messages`.

    Args:
        edges: The kinds that exchange messages.
        lanes: Each kind's occupancy.

    Returns:
        Each sender kind's mask, with the lanes of all its receiver kinds concatenated.
    """
    return {
        sender: jnp.concatenate([build_attention_mask(lanes, receiver, sender) for receiver in receivers], axis=-2)
        for sender, receivers in _group_receivers(edges).items()
    }


def compute_messages(
    edges: Sequence[Edge], states: Features, projections: Features, masks: AttentionMasks
) -> tuple[ByKind[list[Array]], Attention]:
    """Computes Eq. 2-4 with one softmax and two products per sender kind, for any number of receiver kinds.

    Args:
        edges: The kinds that exchange messages.
        states: The queries and keys.
        projections: By sender kind, the output of its layer from `declare_value_layers`.
        masks: The result of `build_attention_masks`.

    Returns:
        Each kind's incoming messages, with the message from humans first, and the attention weights.
    """
    messages: ByKind[list[Array]] = {kind: [] for kind in states}
    attention = {}
    for sender, receivers in _group_receivers(edges).items():
        queries = [states[receiver] for receiver in receivers]
        weights = compute_attention_weights(jnp.concatenate(queries, axis=-2), states[sender], masks[sender])
        combined = weights @ nn.relu(projections[sender])
        offsets = list(accumulate((query.shape[-2] for query in queries), initial=0))
        hidden = combined.shape[-1] // len(receivers)
        for index, receiver in enumerate(receivers):
            lanes = slice(offsets[index], offsets[index + 1])
            messages[receiver].append(combined[..., lanes, index * hidden : (index + 1) * hidden])
            attention[receiver, sender] = weights[..., lanes, :]
    return messages, attention


def _group_receivers(edges: Sequence[Edge]) -> ByKind[list[str]]:
    senders = sorted({sender for _, sender in edges})
    return {sender: sorted(edge[0] for edge in edges if edge[1] == sender) for sender in senders}
