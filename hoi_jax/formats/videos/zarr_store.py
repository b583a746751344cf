"""The Zarr v2 stores of the ASSIGN and 2G-GCN releases, with a group for each video and an array row for each frame."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import add_skip_hint
from hoi_jax.formats.videos.features import Features
from hoi_jax.formats.videos.names import format_object_id
from hoi_jax.io.files import check_size
from hoi_jax.io.json import read_json
from hoi_jax.limits import MAX_FEATURE_BYTES, MAX_FRAMES

# Excludes Zarr's pickle codec, with which a store could execute code.
_SAFE_CODECS = ("blosc", "zlib", "gzip", "zstd", "lz4", "bz2", "lzma")


class _ArrayMetadata(Struct):
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: str
    compressor: dict[str, Any] | None = None
    filters: list[dict[str, Any]] | None = None


def list_store_videos(store: Path) -> list[str]:
    """Lists the groups of a store.

    Args:
        store: A `.zarr` directory.

    Returns:
        The sorted video ids.
    """
    return sorted(group.name for group in store.iterdir() if group.is_dir() and not group.name.startswith("."))


def read_array(path: Path, expected_shape: tuple[int | None, ...]) -> np.ndarray:
    """Validates an array's metadata, and then reads it.

    Args:
        path: The array's directory.
        expected_shape: The size of each axis, or None for any size.

    Returns:
        The array.

    Raises:
        InputError: The array is missing, corrupt, too large or of another shape, or it uses an unsafe codec.
    """
    if (path / "zarr.json").exists() or not (path / ".zarray").exists():
        raise InputError(f"{path}: missing, or not an array in Zarr format 2. A copy must include hidden files.")
    metadata: _ArrayMetadata = read_json(path / ".zarray", _ArrayMetadata)
    shape, dtype = metadata.shape, metadata.dtype
    codecs = [codec.get("id") for codec in [metadata.compressor, *(metadata.filters or [])] if codec]
    if not re.fullmatch(r"[<>|][fiu][1248]", dtype) or any(codec not in _SAFE_CODECS for codec in codecs):
        raise InputError(f"{path}: dtype is {dtype} with codecs {codecs}; only compressed numeric arrays are read.")
    size_pairs = zip(shape, expected_shape, strict=False)
    if len(shape) != len(expected_shape) or any(expected not in (None, actual) for actual, expected in size_pairs):
        raise InputError(f"{path}: the shape is {shape}; expected {str(expected_shape).replace('None', 'any')}.")
    if shape[0] > MAX_FRAMES:
        raise InputError(f"{path}: {shape[0]:,} frames is over the limit of {MAX_FRAMES:,}.")
    check_size(path, max(math.prod(shape), math.prod(metadata.chunks)) * int(dtype[-1]), MAX_FEATURE_BYTES)
    if 0 in shape:
        return np.zeros(shape, np.float32)

    import zarr

    try:
        return np.asarray(zarr.open_array(str(path), mode="r")[...])
    except Exception as error:  # Each codec raises a different exception type.
        raise InputError(f"{path}: the array is corrupt ({type(error).__name__}: {error}).") from None


def load_features(group: Path, array_by_human: Mapping[str, str]) -> Features:
    """Loads one video's appearance features.

    Args:
        group: The video's group. Its array `objects` has the features of all objects.
        array_by_human: The name of each human's array, by entity id.

    Returns:
        The features by entity id.
    """
    with add_skip_hint(group.name):
        objects = read_array(group / "objects", (None, None, None))
        features = {entity: read_array(group / name, (len(objects), None)) for entity, name in array_by_human.items()}
    return features | {format_object_id(slot + 1): objects[:, slot] for slot in range(objects.shape[1])}
