"""Combines the losses that `loss.function` and `loss.extra` name."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from hoi_jax.errors import InputError
from hoi_jax.training.problem import LossTerm, Params

_RESERVED_METRICS = "loss", "gradient_norm"


class LossContext(NamedTuple):
    """The inputs of a registered loss besides the network's outputs and the batch."""

    config: ConfigDict
    params: Params
    key: PRNGKeyArray  # different at each step, and the same on every shard
    progress: Float[Array, ""] | float  # the completed fraction of the stage, from 0 to 1
    constants: Any = None  # for images, the `ImageModelConstants`
    stage: str = ""  # for videos, an item of `train.stages`
    noise: Mapping[str, Array] = {}  # for videos, the noise that the gate added to each kind's logits; may be empty


def compute_loss_terms(
    losses: Mapping[str, Callable[..., Any]], outputs: Any, batch: Any, context: LossContext
) -> dict[str, LossTerm]:
    """Calls each loss.

    Args:
        losses: The functions by name. Each returns a `LossTerm`, or several by name.
        outputs: The network's outputs.
        batch: The inputs and targets.
        context: The other argument of each function.

    Returns:
        The terms by their name in the metrics log. Those of `loss.extra` start with the name of their loss.
    """
    terms: dict[str, LossTerm] = {}
    for loss_name, compute_loss in losses.items():
        result = compute_loss(outputs, batch, context)
        prefix = "" if loss_name == context.config.loss.function else f"{loss_name}_"
        named = {prefix + key: term for key, term in result.items()} if isinstance(result, Mapping) else None
        for name, term in ({loss_name: result} if named is None else named).items():
            if not isinstance(term, LossTerm):
                raise InputError(
                    f"The loss {loss_name!r} returned a {type(term).__name__}. Expected a LossTerm or a dict of them."
                )
            if name in terms or name in _RESERVED_METRICS:
                raise InputError(f"The loss {loss_name!r} has a term {name!r}, but that metric exists. Rename it.")
            terms[name] = term
    return terms
