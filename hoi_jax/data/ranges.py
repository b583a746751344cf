"""Index arithmetic for ragged tables, whose groups of consecutive rows differ in length."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

_MAX_JOINED_ROWS = 2**19


def compute_offsets(counts: Int[np.ndarray, "groups *columns"]) -> Int[np.ndarray, "groups *columns"]:
    """Computes the exclusive cumulative sum along the first axis.

    Args:
        counts: The number of rows of each group.

    Returns:
        The first row of each group.
    """
    return np.cumsum(counts, axis=0) - counts


def expand_ranges(starts: Int[np.ndarray, " groups"], counts: Int[np.ndarray, " groups"]) -> Int[np.ndarray, " rows"]:
    """Concatenates `range(start, start + count)` over all groups.

    Args:
        starts: The first row of each group.
        counts: The number of rows of each group.

    Returns:
        The rows of all groups.
    """
    shifts = np.repeat(starts - compute_offsets(counts), counts)
    return shifts + np.arange(len(shifts))


def join_on_keys(
    left: Int[np.ndarray, " left"], right: Int[np.ndarray, " right"]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Computes an inner join in chunks of bounded size.

    Args:
        left: Keys in any order.
        right: Keys in ascending order.

    Yields:
        The indices into `left` and into `right` of pairs of equal keys.
    """
    starts = np.searchsorted(right, left)
    counts = np.searchsorted(right, left, side="right") - starts
    chunk_starts = np.flatnonzero(np.diff(compute_offsets(counts) // _MAX_JOINED_ROWS)) + 1
    for rows in np.split(np.arange(len(left)), chunk_starts):
        yield np.repeat(rows, counts[rows]), expand_ranges(starts[rows], counts[rows])
