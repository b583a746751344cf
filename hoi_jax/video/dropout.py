"""Dropout whose mask depends on a cell's identity and not on its index, so that packing does not change it."""

import math
from functools import reduce
from itertools import starmap
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Integer, Key, PRNGKeyArray

_LEVEL_COUNT = 2**16  # Generating random bits dominates the cost, so each 32-bit word decides two values.


class Dropout(NamedTuple):
    """The dropout of one kind's cells in one training step."""

    keys: Key[Array, "*cells"]
    rate: float

    def __call__[T](self, arrays: T) -> T:
        """Applies inverted dropout.

        Args:
            arrays: A pytree of arrays whose leading axes are the cells.

        Returns:
            `arrays` with the fraction `rate` set to 0, and the other values scaled to preserve the mean.
        """
        leaves, structure = jax.tree.flatten(arrays)
        return jax.tree.unflatten(structure, starmap(self._drop_values, enumerate(leaves)))

    def _drop_values(self, index: int, values: ArrayLike) -> Array:
        size = math.prod(values.shape[self.keys.ndim :])
        word_shape = (math.ceil(size / 2),)
        words = jax.vmap(lambda key: jax.random.bits(jax.random.fold_in(key, index), word_shape))(self.keys.ravel())
        levels = jax.lax.bitcast_convert_type(words, jnp.uint16).reshape(len(words), -1)[:, :size]
        return jnp.where(levels.reshape(values.shape) >= self.rate * _LEVEL_COUNT, values / (1 - self.rate), 0)


def create_dropout(key: PRNGKeyArray, rate: float, *cell_ids: Integer[ArrayLike, "*cells"]) -> Dropout:
    """Derives each cell's key.

    Args:
        key: The step's random key.
        rate: The probability of dropping a value.
        *cell_ids: Integers that together identify each cell, such as its video, entity and step.

    Returns:
        The dropout of those cells.
    """
    keys = jax.vmap(lambda *ids: reduce(jax.random.fold_in, ids, key))(*(ids.ravel() for ids in cell_ids))
    return Dropout(keys.reshape(cell_ids[0].shape), rate)
