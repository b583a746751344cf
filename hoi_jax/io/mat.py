"""Reads and writes MATLAB files. SciPy is imported only when a file is read."""

import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.io.files import check_size, open_input, open_output
from hoi_jax.limits import MAX_MAT_BYTES

# A level 5 MAT-file is a header followed by elements. An element is a type, a length, and data padded to 8 bytes.
_HEADER = b"MATLAB 5.0 MAT-file".ljust(124) + b"\x00\x01IM"
_INT8, _INT32, _UINT32, _DOUBLE, _MATRIX, _COMPRESSED = 1, 5, 6, 9, 14, 15
_CELL_CLASS, _DOUBLE_CLASS = 1, 6
_CHUNK_BYTES = 1 << 16


def list_mat_variables(path: Path) -> list[str]:
    """Lists the variables of a MATLAB file without loading them.

    Args:
        path: The file.

    Returns:
        The variable names.
    """
    from scipy.io import whosmat

    with _open_mat(path) as file:
        return [name for name, _, _ in whosmat(file)]


def load_mat(path: Path, *names: str, simplify: bool = True) -> list[Any]:
    """Loads variables from a MATLAB file of at most `MAX_MAT_BYTES`.

    Args:
        path: The file.
        *names: The variables to load.
        simplify: Whether to convert structs to dictionaries and to squeeze dimensions of length 1.

    Returns:
        The value of each variable in `names`.
    """
    from scipy.io import loadmat, whosmat

    with _open_mat(path) as file:
        # SciPy allocates 8 bytes for each declared cell, even if the file does not contain it.
        check_size(path, sum(8 * math.prod(shape) for _, shape, _ in whosmat(file)), MAX_MAT_BYTES)
        _check_decompressed_size(file, path)
        variables = loadmat(file, variable_names=names, simplify_cells=simplify)
    if missing := [name for name in names if name not in variables]:
        raise InputError(f"{path} has no variable {missing[0]}.")
    return [variables[name] for name in names]


@contextmanager
def _open_mat(path: Path) -> Iterator[BufferedReader]:
    with open_input(path, MAX_MAT_BYTES) as file:
        try:
            yield file
        except InputError:
            raise
        except NotImplementedError:
            raise InputError(f"{path} is a MATLAB 7.3 file. Save it again with -v7.") from None
        except Exception as error:  # A corrupt file can raise almost any exception type.
            raise InputError(f"{path}: not a readable MATLAB file ({error}).") from None


def _check_decompressed_size(file: BufferedReader, path: Path) -> None:
    file.seek(len(_HEADER) - 2)
    byte_order = {b"IM": "<", b"MI": ">"}.get(file.read(2))  # Level 4 has no byte order mark and no compression.
    total_bytes = 0
    while byte_order and len(tag := file.read(8)) == 8:
        element_type, length = struct.unpack(f"{byte_order}II", tag)
        decompress = zlib.decompressobj().decompress if element_type == _COMPRESSED else bytes
        for start in range(0, length, _CHUNK_BYTES):
            total_bytes += len(decompress(file.read(min(_CHUNK_BYTES, length - start))))
            check_size(path, total_bytes, MAX_MAT_BYTES)


def write_cell_array(
    path: Path, name: str, shape: tuple[int, int], cells: Mapping[tuple[int, int], np.ndarray]
) -> None:
    """Writes a MATLAB file with one cell array of matrices. SciPy's writer needs almost a minute for millions of cells.

    Args:
        path: The destination.
        name: The variable name.
        shape: The row and column counts of the cell array.
        cells: The matrices by (row, column). All other cells are empty.
    """
    encoded_cells = [_encode_matrix(np.zeros((0, 0)))] * math.prod(shape)
    for (row, column), matrix in cells.items():
        encoded_cells[column * shape[0] + row] = _encode_matrix(matrix)
    check_size(path, sum(map(len, encoded_cells)), MAX_MAT_BYTES)
    compressed = zlib.compress(_encode_array(_CELL_CLASS, shape, name, b"".join(encoded_cells)), level=1)
    with open_output(path) as file:
        file.write(_HEADER + struct.pack("<II", _COMPRESSED, len(compressed)) + compressed)


def _encode_matrix(matrix: np.ndarray) -> bytes:
    return _encode_array(_DOUBLE_CLASS, matrix.shape, "", _encode_element(_DOUBLE, matrix.astype("<f8").tobytes("F")))


def _encode_array(array_class: int, shape: tuple[int, ...], name: str, content: bytes) -> bytes:
    flags = _encode_element(_UINT32, struct.pack("<II", array_class, 0))
    dimensions = _encode_element(_INT32, struct.pack("<ii", *shape))
    return _encode_element(_MATRIX, flags + dimensions + _encode_element(_INT8, name.encode()) + content)


def _encode_element(element_type: int, data: bytes) -> bytes:
    return struct.pack("<II", element_type, len(data)) + data + bytes(-len(data) % 8)
