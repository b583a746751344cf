"""The restricted unpickler."""

import os
import pickle
from collections import OrderedDict, defaultdict
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from hoi_jax.errors import InputError
from hoi_jax.io.pickle import load_pickle

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


def write_pickle_file(tmp_path, data):
    path = tmp_path / "data.pkl"
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_built_in_containers_round_trip(tmp_path, protocol):
    value = [defaultdict(list, a=[1, 2.5]), OrderedDict(b=(None, "é")), {1, 2}, b"\xff", b""]
    assert load_pickle(write_pickle_file(tmp_path, pickle.dumps(value, protocol))) == value


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_and_scalars_preserve_values_and_dtypes(tmp_path, protocol):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    values = [array, array.T, array.transpose(1, 0, 2), array[:0], np.array(["ab", "é"]), np.int64(-3), np.str_("hold")]
    loaded = load_pickle(write_pickle_file(tmp_path, pickle.dumps([*values, array.astype(">f8")], protocol)))
    for actual, expected in zip(loaded, values, strict=False):
        np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(loaded[-1], array)


def test_python_2_array_is_loaded(tmp_path):
    data = (
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02\x85"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x02\x01\xfetb."
    )
    assert load_pickle(write_pickle_file(tmp_path, data)).tolist() == [1, 254]


def test_disallowed_function_is_rejected_without_being_called(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(InputError, match=r"data\.pkl.*mkdir"):
        load_pickle(write_pickle_file(tmp_path, pickle.dumps(DirectoryCreator())))
    assert not (tmp_path / "created").exists()


def test_object_array_is_rejected(tmp_path):
    with pytest.raises(InputError, match="type object"):
        load_pickle(write_pickle_file(tmp_path, pickle.dumps(np.array([None, 1]))))


def test_allowed_class_is_replaced_by_its_substitute(tmp_path):
    path = write_pickle_file(tmp_path, pickle.dumps(Fraction(1, 2)))
    assert load_pickle(path, {("fractions", "Fraction"): lambda *parts: SimpleNamespace(parts=parts)}).parts == (1, 2)


def test_truncated_file_error_names_path(tmp_path):
    with pytest.raises(InputError, match=r"data\.pkl: not a readable pickle"):
        load_pickle(write_pickle_file(tmp_path, pickle.dumps(list(range(99)))[:-20]))
