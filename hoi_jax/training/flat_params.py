"""Parameters as two flat arrays, so that the optimizer is a few kernels and a step has a few arguments."""

import math
from typing import Any

import jax
import numpy as np

from hoi_jax.training.problem import Params


class ParameterLayout:
    """Converts between nested parameters and `{"matrices": (1, m), "vectors": (n,)}`, on the host or traced.

    The two groups are separate because weight decay applies only to parameters of rank 2 or more.
    """

    def __init__(self, params: Params) -> None:
        """Records the structure and shapes of `params`, whose leaves may be `jax.ShapeDtypeStruct`s."""
        leaves, self._structure = jax.tree.flatten(params)
        self._shapes = [leaf.shape for leaf in leaves]
        self._groups = {
            "matrices": [index for index, shape in enumerate(self._shapes) if len(shape) > 1],
            "vectors": [index for index, shape in enumerate(self._shapes) if len(shape) <= 1],
        }

    def flatten(self, tree: Any) -> Any:
        """Flattens parameters on the host.

        Args:
            tree: A tree, such as a training state, in which every dictionary has the structure of the parameters.

        Returns:
            The tree with each dictionary replaced by its flat form.
        """
        return jax.tree.map(self._flatten_node, tree, is_leaf=_is_dictionary)

    def unflatten(self, tree: Any) -> Any:
        """Inverts `flatten`, on the host or traced.

        Args:
            tree: A tree with flat parameters.

        Returns:
            The tree with nested parameters. On the host, they are views.
        """
        return jax.tree.map(self._unflatten_node, tree, is_leaf=_is_dictionary)

    def _flatten_node(self, node: Any) -> Any:
        if not _is_dictionary(node):
            return node
        leaves = self._structure.flatten_up_to(node)
        flat = {
            name: np.concatenate([np.zeros(0, np.float32), *(np.ravel(leaves[index]) for index in indices)])
            for name, indices in self._groups.items()
        }
        return flat | {"matrices": flat["matrices"][None]}

    def _unflatten_node(self, node: Any) -> Any:
        if not _is_dictionary(node):
            return node
        leaves: dict[int, Any] = {}
        for name, indices in self._groups.items():
            ends = np.cumsum([math.prod(self._shapes[index]) for index in indices], dtype=int)
            parts = node[name].__array_namespace__().split(node[name].ravel(), ends[:-1])
            leaves |= {index: part.reshape(self._shapes[index]) for index, part in zip(indices, parts, strict=False)}
        return self._structure.unflatten([leaves[index] for index in range(len(self._shapes))])


def _is_dictionary(node: Any) -> bool:
    return isinstance(node, dict)
