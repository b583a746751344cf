"""Reads HDF5 files. h5py is imported only when a file is opened."""

from pathlib import Path
from typing import Any

import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.io.files import check_size
from hoi_jax.limits import MAX_HDF5_ARRAY_BYTES

HDF5_EXTENSIONS = (".hdf5", ".h5", ".h5py")


def open_hdf5(path: Path) -> Any:
    """Opens an HDF5 file for reading.

    Args:
        path: The file.

    Returns:
        An `h5py.File`, which the caller closes.
    """
    import h5py

    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise InputError(f"{path}: not a readable HDF5 file ({error}).") from None


def read_hdf5_array(dataset: Any) -> np.ndarray:
    """Reads an array after checking its size, because a small file can declare an arbitrarily large array.

    Args:
        dataset: An `h5py.Dataset`.

    Returns:
        The array.
    """
    if dataset.nbytes > MAX_HDF5_ARRAY_BYTES:  # Look up the names only for the error message.
        check_size(f"{dataset.file.filename}, {dataset.name}", dataset.nbytes, MAX_HDF5_ARRAY_BYTES)
    return dataset[()]
