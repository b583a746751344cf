"""Spills decoded data to temporary files, so that it does not have to fit in memory."""

import mmap
import os
import pickle
import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO

import jax
import numpy as np

from hoi_jax.data.cache import LazySequence


def concatenate_on_disk[T](chunks: Iterable[T]) -> T:
    """Concatenates the corresponding arrays of one or more pytrees along their first axis.

    Args:
        chunks: Pytrees of one structure. Only one is in memory at a time.

    Returns:
        A pytree of read-only, memory-mapped arrays. Their files are deleted when they are garbage-collected.
    """
    with ExitStack() as stack:
        files: list[IO[bytes]] = []
        for chunk in chunks:
            arrays, structure = jax.tree.flatten(chunk)
            files = files or [stack.enter_context(TemporaryFile()) for _ in arrays]
            for array, file in zip(arrays, files, strict=True):
                file.write(array.tobytes())
        return structure.unflatten(list(map(_memory_map_file, files, arrays)))


def store_on_disk[T](values: Iterable[T]) -> Sequence[T]:
    """Pickles values to an anonymous temporary file.

    Args:
        values: The values. Only one is in memory at a time.

    Returns:
        A sequence that loads a value on each access.
    """
    file, offsets = TemporaryFile(), [0]  # noqa: SIM115  # The finalizer below closes it.

    def load_value(index: int) -> T:
        return pickle.loads(os.pread(file.fileno(), offsets[index + 1] - offsets[index], offsets[index]))

    weakref.finalize(load_value, file.close)
    for value in values:
        pickle.dump(value, file)
        offsets.append(file.tell())
    file.flush()
    return LazySequence(load_value, range(len(offsets) - 1))


def _memory_map_file(file: IO[bytes], template: np.ndarray) -> np.ndarray:
    file.flush()
    buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""
    return np.frombuffer(buffer, template.dtype).reshape(-1, *template.shape[1:])
