"""Context layers (not in the paper), which compare each pair with the others of its person, object and image."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hoi_jax.image.inputs import AnyArray, PairInputs
from hoi_jax.layers import Dense, Dimension

_MESSAGE_WIDTH = 16  # per group kind


def compute_group_indices(pairs: PairInputs) -> tuple[Int[Array, "pairs 3"], Dimension]:
    """Assigns each pair to three groups: those of its person, its object and its image.

    Args:
        pairs: The network inputs. All padding pairs share one separate group.

    Returns:
        The group indices, which are disjoint between the three kinds, and the number of groups.
    """
    person_count, box_count = pairs.person_box.shape[0], pairs.box.shape[0]
    groups = jnp.stack([pairs.person, person_count + pairs.object_box, person_count + box_count + pairs.image], axis=1)
    padding_group = person_count + 2 * box_count
    return jnp.where(pairs.image[:, None] >= 0, groups, padding_group), padding_group + 1


def compute_group_max_difference(
    messages: Float[AnyArray, "pairs kinds width"], groups: Int[AnyArray, "pairs kinds"], group_count: Dimension
) -> Float[Array, "pairs kinds width"]:
    """Subtracts each message from the elementwise maximum of its group.

    Unlike a sum or a softmax, a maximum is invariant to duplicated pairs.

    Args:
        messages: One message per pair and group kind.
        groups: The group index of each message.
        group_count: An exclusive upper bound of `groups`.

    Returns:
        The non-negative differences, which are 0 for the only pair of a group.
    """
    maxima = jax.ops.segment_max(messages.reshape(groups.size, -1), groups.ravel(), group_count)
    return maxima[groups] - messages


class PairContext(nn.Module):
    """Residual layers over the fused streams, at a cost that is linear in the number of pairs."""

    layer_count: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "pairs width"], pairs: PairInputs, class_vectors: Float[AnyArray, "objects embedding"]
    ) -> Float[Array, "pairs width"]:
        """Applies the layers.

        Args:
            x: The features of each pair.
            pairs: The network inputs.
            class_vectors: The embedding of each object class.

        Returns:
            The updated features.
        """
        width, (groups, group_count) = x.shape[1], compute_group_indices(pairs)

        def apply_film(x: Array) -> Array:
            """Normalizes `x`, scales and shifts it by object class (FiLM; Perez et al., 2018), and applies SiLU."""
            scale, shift = (
                Dense(width, kernel_init=nn.initializers.zeros)(class_vectors)[pairs.object_class] for _ in range(2)
            )
            return nn.silu(nn.LayerNorm(use_bias=False, use_scale=False)(x) * (1 + scale) + shift)

        for _ in range(self.layer_count):
            hidden = apply_film(x)
            messages = Dense(groups.shape[1] * _MESSAGE_WIDTH)(hidden).reshape(*groups.shape, _MESSAGE_WIDTH)
            group_differences = compute_group_max_difference(messages, groups, group_count).reshape(x.shape[0], -1)
            x += Dense(width)(hidden) + Dense(width, use_bias=False)(group_differences)
        return apply_film(x)
