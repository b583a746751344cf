"""Label heads, which map each cell's features to one logit per label."""

from collections.abc import Mapping
from dataclasses import dataclass

import flax.linen as nn
from jaxtyping import Array, ArrayLike, Float

from hoi_jax.layers import apply_dense
from hoi_jax.video.lanes import Features


@dataclass(frozen=True)
class LinearHead:
    """The built-in head: one affine layer."""

    label_count: int

    def __call__(self, parent: nn.Module, name: str, x: Float[ArrayLike, "*cells width"]) -> Array:
        return apply_dense(parent, name, x, self.label_count)


@dataclass(frozen=True)
class ModuleHead:
    """Adapts a Flax module to the interface of `LinearHead`."""

    module: nn.Module
    label_count: int

    def __call__(self, parent: nn.Module, name: str, x: Float[ArrayLike, "*cells width"]) -> Array:
        logits = self.module.copy(parent=parent, name=name)(x)
        if logits.shape != (expected := (*x.shape[:-1], self.label_count)):
            raise ValueError(f"The head returned logits of shape {logits.shape}. Expected {expected}.")
        return logits


type Heads = Mapping[str, LinearHead | ModuleHead]  # for each labeled kind


def apply_heads(parent: nn.Module, heads: Heads, features: Features, suffix: str = "") -> Features:
    """Declares the parameters of each labeled kind's head, and applies it.

    Args:
        parent: The module that holds the parameters. Call this function from its compact method.
        heads: The heads.
        features: Each kind's features.
        suffix: A head's name in the parameter tree is its kind followed by `suffix`.

    Returns:
        The label log-probabilities.
    """
    return {kind: nn.log_softmax(head(parent, kind + suffix, features[kind])) for kind, head in heads.items()}
