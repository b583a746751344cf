"""The sizes and components from which a video network builds its levels."""

from collections.abc import Sequence
from dataclasses import dataclass

from hoi_jax.video.attention import Edge
from hoi_jax.video.cells import Cell
from hoi_jax.video.heads import Heads
from hoi_jax.video.messages import MessageFunction


@dataclass(frozen=True)
class NetworkSpec:
    """The settings that the levels share. It holds no parameters: each level declares its own."""

    hidden: int  # the width of the encoded inputs, the cells' outputs and the messages
    edges: Sequence[Edge]  # the kinds that exchange messages; may be empty
    directions: Sequence[str]  # With only FORWARD, the model is causal.
    cell: Cell
    message_function: MessageFunction
    heads: Heads
