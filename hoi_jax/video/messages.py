"""Message functions, which both levels use: the built-in attention, and an adapter for any Flax module."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from hoi_jax.layers import Linear, declare_module_params
from hoi_jax.video.attention import Attention, Edge, build_attention_masks, compute_messages, declare_value_layers
from hoi_jax.video.lanes import ByKind, Features, Lanes, build_attention_mask

type Messages = tuple[ByKind[list[Array]], Attention]  # each kind's incoming messages by sorted sender kind


class MessageInputs(NamedTuple):
    """The argument of a user-defined message function, for one receiver kind and one sender kind."""

    receivers: Float[ArrayLike, "*batch receivers width"]
    senders: Float[ArrayLike, "*batch senders width"]
    mask: Bool[ArrayLike, "*batch receivers senders"]  # the other observed entities of the receiver's video


class MessageLayers(NamedTuple):
    """One level's message function, with its parameters declared."""

    # By sender kind, a layer that the caller applies to the states, so that a cell can fuse it with its own product.
    value_layers: ByKind[Linear]
    pair_inputs: PyTree[ArrayLike]  # the arrays that do not depend on the states, with the steps on axis 0
    compute: Callable[[Features, Features, Any], Messages]  # of the states, the layers' outputs and `pair_inputs`


@dataclass(frozen=True)
class AttentionMessages:
    """The built-in message function (ASSIGN, Eq. 2-4)."""

    hidden: int  # the width of a message

    def declare_layers(
        self, parent: nn.Module, edges: Sequence[Edge], lanes: ByKind[Lanes], input_width: int
    ) -> MessageLayers:
        """Declares the parameters of each edge.

        Args:
            parent: The module that holds the parameters.
            edges: The kinds that exchange messages.
            lanes: Each kind's occupancy.
            input_width: The width of the states.

        Returns:
            The layers.
        """
        value_layers = declare_value_layers(parent, edges, input_width, self.hidden)
        return MessageLayers(value_layers, build_attention_masks(edges, lanes), partial(compute_messages, edges))


@dataclass(frozen=True)
class ModuleMessages:
    """Adapts a Flax module from `MessageInputs` to messages, or to messages and attention weights."""

    module: nn.Module
    hidden: int  # the width of a message

    def declare_layers(
        self, parent: nn.Module, edges: Sequence[Edge], lanes: ByKind[Lanes], input_width: int
    ) -> MessageLayers:
        """Declares the parameters of each edge.

        Args:
            parent: The module that holds the parameters.
            edges: The kinds that exchange messages.
            lanes: Each kind's occupancy.
            input_width: The width of the states.

        Returns:
            The layers.
        """
        masks, params = {edge: build_attention_mask(lanes, *edge) for edge in edges}, {}
        for (receiver, sender), mask in masks.items():
            receivers, senders = (jnp.zeros((*mask.shape[:-2], count, input_width)) for count in mask.shape[-2:])
            example = MessageInputs(receivers, senders, mask)
            params[receiver, sender] = declare_module_params(parent, f"{sender}_to_{receiver}", self.module, example)
        return MessageLayers({}, masks, partial(self._compute_messages, params))

    def _compute_messages(self, params: dict[Edge, Any], states: Features, _: Any, masks: Any) -> Messages:
        messages: ByKind[list[Array]] = {kind: [] for kind in states}
        attention = {}
        for receiver, sender in sorted(params):
            inputs = MessageInputs(states[receiver], states[sender], masks[receiver, sender])
            message = self.module.apply({"params": params[receiver, sender]}, inputs)
            if isinstance(message, tuple):
                message, attention[receiver, sender] = message
            if message.shape != (expected := (*inputs.receivers.shape[:-1], self.hidden)):
                raise ValueError(f"The message function returned the shape {message.shape}. Expected {expected}.")
            # A softmax over masked senders only is uniform, and would read other videos.
            messages[receiver].append(jnp.where(inputs.mask.any(axis=-1, keepdims=True), message, 0))
        return messages, attention


type MessageFunction = AttentionMessages | ModuleMessages
