"""A restricted unpickler. It constructs only allowlisted types, so a file cannot execute code."""

import pickle
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.io.files import open_input
from hoi_jax.limits import MAX_PICKLE_BYTES

type GlobalName = tuple[str, str]  # module, name
ANY_MODULE = "*"
PICKLE_EXTENSIONS = (".pkl", ".pickle")


def load_pickle(path: Path, allowed: Mapping[GlobalName, Any] = MappingProxyType({})) -> Any:
    """Loads built-in containers and NumPy arrays of numbers or strings, pickled by Python 2 or 3.

    Args:
        path: The file, which may be gzipped.
        allowed: A safe substitute for each additional (module, name) that the file may reference. The module may be
            `ANY_MODULE`. No module is imported.

    Returns:
        The unpickled value.

    Raises:
        InputError: The file is corrupt, or references a global that is not allowed.
    """
    with open_pickle_file(path) as file:
        return read_next_pickle(file, allowed)


def read_next_pickle(file: BufferedReader, allowed: Mapping[GlobalName, Any] = MappingProxyType({})) -> Any:
    """Reads one pickle from the current file position, with the restrictions of `load_pickle`.

    Args:
        file: A file from `open_pickle_file`.
        allowed: See `load_pickle`.

    Returns:
        The unpickled value. Persistent ids are not resolved.
    """
    return _RestrictedUnpickler(file, {**_DEFAULT_GLOBALS, **allowed}).load()


@contextmanager
def open_pickle_file(path: Path) -> Iterator[BufferedReader]:
    """Opens a file of one or more pickles.

    Args:
        path: The file, which may be gzipped.

    Yields:
        A binary file object.

    Raises:
        InputError: Any exception occurred inside the context. The message names `path`.
    """
    with open_input(path, MAX_PICKLE_BYTES) as file:
        try:
            yield file
        except InputError as error:
            raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
        except Exception as error:  # A corrupt pickle can raise almost any exception type.
            raise InputError(f"{path}: not a readable pickle ({type(error).__name__}: {error}).") from None


class _RestrictedUnpickler(pickle._Unpickler):
    """Extends the pure-Python unpickler, because the C one cannot intercept the state that is assigned to a dtype."""

    def __init__(self, file: BufferedReader, allowed: Mapping[GlobalName, Any]) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 stored array data as `str`.
        self._allowed = allowed

    def find_class(self, module: str, name: str) -> Any:
        for key in ((_RENAMED_MODULES.get(module, module), name), (ANY_MODULE, name)):
            if key in self._allowed:
                return self._allowed[key]
        raise InputError(f"the pickle refers to {module}.{name}, which is not plain data and could run code.")

    def persistent_load(self, persistent_id: Any) -> Any:
        return persistent_id

    def _load_build(self) -> None:
        stack = self.stack  # type: ignore[attr-defined]
        target, state = stack[-2:]
        if callable(target):
            raise InputError("the pickle modifies a class or function, which is not allowed.")
        if isinstance(target, np.dtype):
            # NumPy does not validate a dtype's state: its fields and flags could turn the file's bytes into pointers.
            default_state = target.__reduce__()[2]
            stack[-1] = (default_state[0], state[1], *default_state[2:])  # Only the byte order comes from the file.
        pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]

    dispatch = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: _load_build}  # type: ignore[dict-item]  # noqa: RUF012


def _create_dtype(type_code: str, *_: object) -> np.dtype:
    dtype = np.dtype(type_code, copy=True)  # type: ignore[call-overload]
    if dtype.kind not in "biufcSU":
        raise InputError(f"the pickle contains a NumPy array of type {dtype}; only numbers and strings are allowed.")
    return dtype


def _create_array(data: Any, dtype: np.dtype, shape: tuple[int, ...], order: str, axes: Any = None) -> np.ndarray:
    if not dtype.itemsize:
        return np.zeros(shape, dtype)  # `np.frombuffer` rejects the dtype of an empty string.
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype).copy()
    if axes is not None:
        return values.reshape(shape).transpose(axes)
    return values.reshape(shape, order="F" if order == "F" else "C")


_RENAMED_MODULES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}
_SAFE_TYPES = (bool, int, float, complex, str, list, tuple, dict, set, frozenset, object, OrderedDict, defaultdict)
_DEFAULT_GLOBALS: dict[GlobalName, Any] = {
    **{(cls.__module__, cls.__name__): cls for cls in _SAFE_TYPES},
    ("builtins", "long"): int,
    ("builtins", "unicode"): str,
    ("copyreg", "_reconstructor"): lambda cls, *_: object.__new__(cls),
    # Protocols 0 to 2 encode bytes as these calls.
    ("builtins", "bytes"): lambda: b"",
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    # NumPy's reconstruction functions are private and do not validate their arguments.
    ("numpy", "dtype"): _create_dtype,
    ("numpy", "ndarray"): None,  # It occurs only as an argument of `_reconstruct`.
    ("numpy._core.multiarray", "_reconstruct"): lambda *_: np.zeros(0),
    ("numpy._core.multiarray", "scalar"): lambda dtype, data: _create_array(data, dtype, (), "C")[()],
    ("numpy._core.numeric", "_frombuffer"): _create_array,
}
