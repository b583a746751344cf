"""Pads batches to a small set of shapes, because each distinct shape requires a compilation."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

type Shape = tuple[int, ...]
type ShapeBuckets = Int[np.ndarray, "buckets axes"]  # ascending; the cost is proportional to the first axis

_MIN_BUCKET_SAVING = 0.07  # the fraction of the total cost that an additional compilation must save


def compute_shape_buckets(required_shapes: Int[np.ndarray, "batches axes"], max_buckets: int) -> ShapeBuckets:
    """Greedily selects the shapes that minimize padding.

    Args:
        required_shapes: The unpadded shape of each batch.
        max_buckets: The maximum number of shapes.

    Returns:
        Shapes in multiples of 8, such that each batch fits in at least one.
    """
    shapes = np.maximum.accumulate(required_shapes[np.argsort(required_shapes[:, 0], kind="stable")], axis=0)
    shapes = np.maximum(-(-shapes // 8) * 8, 8)
    indices = np.arange(len(shapes))
    bucket_ends = np.array([len(shapes) - 1])
    while len(bucket_ends) < max_buckets:
        bucket = np.searchsorted(bucket_ends, indices)
        padded_sizes = shapes[bucket_ends[bucket], 0]
        savings = (padded_sizes - shapes[:, 0]) * (indices - np.append(-1, bucket_ends)[bucket])
        if savings.max() < _MIN_BUCKET_SAVING * padded_sizes.sum():
            break
        bucket_ends = np.sort(np.append(bucket_ends, savings.argmax()))
    return shapes[bucket_ends]


def select_buckets(buckets: ShapeBuckets, required_shapes: Int[np.ndarray, "batches axes"]) -> list[Shape]:
    """Assigns each batch to a bucket.

    Args:
        buckets: The output of `compute_shape_buckets`.
        required_shapes: The unpadded shape of each batch.

    Returns:
        The smallest shape of `buckets` that fits each batch.
    """
    shapes = [tuple(shape) for shape in buckets.tolist()]
    return [shapes[index] for index in (buckets >= required_shapes[:, None]).all(axis=2).argmax(axis=1)]


def round_up_size(count: int | np.integer, minimum: int, per_octave: int = 4) -> int:
    """Rounds a size up to a coarse grid, so that a prediction can reuse an earlier compilation.

    Args:
        count: The unpadded size.
        minimum: The smallest result.
        per_octave: The number of grid points per power of two.

    Returns:
        The padded size.
    """
    step = max((1 << max(int(count) - 1, 0).bit_length()) // (2 * per_octave), 1)
    return max(minimum, -(-int(count) // step) * step)


def pad_rows(array: np.ndarray, row_count: int, fill: float = 0) -> np.ndarray:
    """Pads an array along its first axis.

    Args:
        array: The array, with at most `row_count` rows.
        row_count: The number of rows of the result.
        fill: The padding value.

    Returns:
        A padded copy of `array`.
    """
    padded = np.full((row_count, *array.shape[1:]), fill, array.dtype)
    padded[: len(array)] = array
    return padded


def concatenate_rows(arrays: Iterable[np.ndarray], dtype: type, *row_shape: int) -> np.ndarray:
    """Concatenates zero or more arrays along their first axis.

    Args:
        arrays: The arrays.
        dtype: The dtype of the result.
        *row_shape: The shape of the other axes.

    Returns:
        The concatenation, which has no rows if `arrays` is empty.
    """
    return np.concatenate([np.zeros((0, *row_shape), dtype), *arrays], dtype=dtype)
