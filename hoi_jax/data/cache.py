"""Lazy loading of records, with a size-limited cache of decoded values."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

_ARRAY_OVERHEAD_BYTES = 160  # the size of an array object without its data


class Cache:
    """Stores up to `gigabytes` of values. It never evicts: each epoch reads all records, so eviction would thrash."""

    def __init__(self, gigabytes: float = 0.0) -> None:
        self._remaining_bytes = gigabytes * 1e9

    def memoize_loader[Key, T](self, load: Callable[[Key], T]) -> Callable[[Key], T]:
        """Wraps a loader. All loaders of one cache share its capacity.

        Args:
            load: Returns the pytree for a key.

        Returns:
            A function like `load` that caches its results until the cache is full.
        """
        values: dict[Key, T] = {}

        def load_cached(key: Key) -> T:
            if key in values:
                return values[key]
            value = load(key)
            if self._remaining_bytes > 0:
                leaves = jax.tree.leaves(value)
                self._remaining_bytes -= sum(getattr(leaf, "nbytes", 0) + _ARRAY_OVERHEAD_BYTES for leaf in leaves)
                values[key] = value
            return value

        return load_cached


class LazySequence[T](Sequence[T]):
    """A sequence that evaluates `load(keys[index])` on each access."""

    def __init__(self, load: Callable[[int], T], keys: Sequence[int] | np.ndarray) -> None:
        self._load, self._keys = load, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> Any:
        keys = self._keys[index]
        return LazySequence(self._load, keys) if isinstance(index, slice) else self._load(int(keys))

    def __iter__(self) -> Iterator[T]:
        return map(self._load, map(int, self._keys))
