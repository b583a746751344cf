"""Gzipped input and output for the binary file types."""

import pickle

import numpy as np
import pytest

from hoi_jax.io.files import open_output
from hoi_jax.io.mat import load_mat, write_cell_array
from hoi_jax.io.pickle import load_pickle


@pytest.mark.parametrize("name", ["data.pkl", "data.pkl.gz"])
def test_pickle_round_trips_with_and_without_gzip(tmp_path, name):
    with open_output(tmp_path / name) as file:
        pickle.dump({"a": [1]}, file)
    assert load_pickle(tmp_path / name) == {"a": [1]}


@pytest.mark.parametrize("name", ["data.mat", "data.mat.gz"])
def test_cell_array_round_trips_with_and_without_gzip(tmp_path, name):
    matrix = np.arange(6.0).reshape(2, 3)
    write_cell_array(tmp_path / name, "cells", (2, 2), {(1, 0): matrix})
    (cells,) = load_mat(tmp_path / name, "cells", simplify=False)
    np.testing.assert_array_equal(cells[1, 0], matrix)
    assert cells[0, 1].size == 0
