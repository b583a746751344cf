"""The ACP projection (Sec. 3.4)."""

import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from hoi_jax.image.inputs import AnyArray


def project(
    probabilities: Float[AnyArray, "*batch verbs"],
    present: Float[AnyArray, "... verbs verbs"],
    absent: Float[AnyArray, "... verbs verbs"],
    *,
    alpha: ScalarLike = 1.0,
    beta: ScalarLike = 1.0,
) -> Float[Array, "*batch verbs"]:
    """Projects verb probabilities through the co-occurrence priors: Eq. 15, or Eq. 14 with the default weights.

    A verb that never occurs in the priors has no conditional probabilities, so its probability is returned unchanged
    and it is excluded from N.

    Args:
        probabilities: A, the probability of each verb.
        present: C, from `cooccurrence`.
        absent: C', from `cooccurrence`.
        alpha: The weight of C. With `alpha > 1`, the result can exceed 1.
        beta: The weight of C'.

    Returns:
        (alpha A C + beta (1 - A) C') / N.
    """
    occurs = jnp.diagonal(present, axis1=-2, axis2=-1) > 0
    condition_prob = probabilities[..., :, None]
    terms = jnp.where(occurs[..., :, None], alpha * condition_prob * present + beta * (1 - condition_prob) * absent, 0)
    verb_count = jnp.maximum(occurs.sum(axis=-1, keepdims=True), 1)
    return jnp.where(occurs, terms.sum(axis=-2) / verb_count, probabilities)
