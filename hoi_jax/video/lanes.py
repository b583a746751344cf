"""The layout of packed videos: arrays are (steps, lanes, ...), with one set of arrays per entity kind.

A lane holds one entity at a time, and any number of entities in sequence. A cell is one step of one lane. The entities
of a video occupy the same steps. The lane axis may be split into two, (rows, lanes): attention is then computed only
within a row.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import ArrayLike, Bool, Float, Int

type ByKind[T] = dict[str, T]  # keyed by "human" and "object"
type Features = ByKind[Float[ArrayLike, "_steps ... _width"]]  # one vector per cell
type Scalars = ByKind[Float[ArrayLike, "..."]]  # one number per cell, or broadcastable to that shape
type CellValues = Float[ArrayLike, "steps *lanes"]
type CellMask = Bool[ArrayLike, "#steps *lanes"]

FORWARD, BACKWARD = "forward", "backward"


class Lanes(NamedTuple):
    """The occupancy of one kind's cells."""

    video: Int[ArrayLike, "steps *lanes"]  # any video id; -1 for padding
    present: CellMask  # whether the entity is observed; only then does it send messages
    first: CellMask  # an entity's first step
    last: CellMask  # an entity's last step


def build_attention_mask(lanes: ByKind[Lanes], receiver: str, sender: str) -> Bool[ArrayLike, "... receivers senders"]:
    """Builds the mask that lets each entity attend to the other observed entities of its video.

    Args:
        lanes: Each kind's occupancy.
        receiver: The kind that receives messages.
        sender: The kind that sends them.

    Returns:
        The mask of each step.
    """
    mask = (lanes[receiver].video[..., None] == lanes[sender].video[..., None, :]) & lanes[sender].present[..., None, :]
    return mask & ~jnp.eye(mask.shape[-1], dtype=bool) if receiver == sender else mask
