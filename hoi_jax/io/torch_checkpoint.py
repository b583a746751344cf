"""Reads a PyTorch checkpoint of the released ASSIGN without running code from the file."""

import pickle
import re
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.io.pickle import GlobalName, open_pickle_file, read_next_pickle

_STATE_DICT_KEY = "model_state_dict"
_INSTALL_HINT = "in a checkout, pip install '.[torch]'"
_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Reads the weights of a PyTorch file.

    Args:
        path: A training checkpoint, or a saved state dict.

    Returns:
        The float32 arrays by key.

    Raises:
        InputError: If the file is not a state dict of finite weights, or would run code.
    """
    if not path.is_file():
        raise InputError(
            f"{path} is not a file. A released model is the .tar file with the same name as its directory."
        )
    with path.open("rb") as file:
        is_pickle = file.read(1) == pickle.PROTO
    content = _load_legacy_format(path) if is_pickle else _load_with_torch(path)
    if isinstance(content, Mapping) and _STATE_DICT_KEY in content:
        if content.get("scalers"):
            raise InputError(f"{path} was trained on scaled features, which the released models were not.")
        content = content[_STATE_DICT_KEY]
    if not isinstance(content, Mapping) or not all(hasattr(values, "__array__") for values in content.values()):
        raise InputError(f"{path} is not a state dict, and has none under {_STATE_DICT_KEY!r}.")
    state_dict = {str(key): _convert_to_float32(values) for key, values in content.items()}
    if keys := [key for key, values in state_dict.items() if not np.isfinite(values).all()]:
        raise InputError(f"{path} has non-finite weights in {format_truncated_list(keys)}.")
    return state_dict


def _convert_to_float32(values: Any) -> np.ndarray:
    return values.detach().to_dense().float().numpy() if hasattr(values, "detach") else values.astype(np.float32)


def _load_with_torch(path: Path) -> Any:
    try:
        import torch
    except ImportError:
        raise InputError(f"Reading {path} requires PyTorch, which is an optional extra: {_INSTALL_HINT}") from None
    if torch.__version__ < "2.6":  # `TorchVersion` compares as a version, not as text.
        raise InputError(
            f"The weights-only loader of PyTorch {torch.__version__} can be made to run code: {_INSTALL_HINT}"
        )
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A corrupt file raises many types of exception.
        # PyTorch's own message recommends disabling `weights_only`.
        if isinstance(error, pickle.UnpicklingError) and (match := re.search(r"GLOBAL (\S+)", str(error))):
            raise InputError(
                f"{path} was not loaded: it would call {match[1]}, and only weights are allowed."
            ) from None
        raise InputError(f"{path}: not a PyTorch checkpoint of only weights ({type(error).__name__}).") from None


class _TensorView(NamedTuple):
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements


def _load_legacy_format(path: Path) -> Any:
    """Reads the format of PyTorch before 1.6, which its weights-only loader no longer supports.

    The file has three header pickles, the content, a list of storage keys, and then each storage's size and values.
    """
    storage_dtypes: dict[str, np.dtype] = {}

    def create_view(persistent_id: tuple, offset: int, shape: tuple, strides: tuple, *_: object) -> _TensorView:
        storage_type, key = persistent_id[1:3]
        storage_dtypes[key] = np.dtype(_STORAGE_DTYPES[storage_type])
        return _TensorView(key, offset, shape, strides)

    allowed_globals: dict[GlobalName, Any] = {("torch", name): name for name in _STORAGE_DTYPES}
    allowed_globals["torch._utils", "_rebuild_tensor_v2"] = create_view
    with open_pickle_file(path) as file:
        if read_next_pickle(file) != _MAGIC_NUMBER:
            raise InputError("not a PyTorch checkpoint.")
        _, _, content, keys = (read_next_pickle(file, allowed_globals) for _ in range(4))
        storages = {}
        for key in keys:
            dtype, count = storage_dtypes[key], int.from_bytes(file.read(8), "little")
            storages[key] = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
        return _resolve_views(content, storages)


def _resolve_views(content: Any, storages: Mapping[str, np.ndarray], depth: int = 2) -> Any:
    """A training checkpoint has its state dict at depth 2."""
    if isinstance(content, Mapping) and depth:
        return {key: _resolve_views(value, storages, depth - 1) for key, value in content.items()}
    if not isinstance(content, _TensorView):
        return content
    storage = storages[content.storage_key]
    if prod(content.shape) > len(storage):
        raise InputError(f"a tensor of shape {content.shape} is larger than its storage of {len(storage)} values.")
    # This constructor checks that the view stays within the storage.
    strides = [stride * storage.itemsize for stride in content.strides]
    return np.ndarray(content.shape, storage.dtype, storage, content.offset * storage.itemsize, strides)
