"""Appearance features and word vectors."""

import numpy as np
import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.images.glove import read_word_vectors
from hoi_jax.formats.images.read import read_detections
from hoi_jax.formats.images.write import write_detections
from hoi_jax.records import NO_OBJECT
from tests.formats.images.helpers import HUMAN, write_lines


def read_with_features(tmp_path, arrays, **box_counts):
    for name, array in arrays.items():
        (tmp_path / "features" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "features" / name, array)
    box = {"box": HUMAN, "class": "person"}
    lines = [{"image": image, "detections": [box] * count} for image, count in box_counts.items()]
    return list(read_detections(write_lines(tmp_path / "boxes.jsonl", *lines), features=tmp_path / "features"))


def test_round_trip_preserves_features_of_each_image(tmp_path, caplog):
    arrays = {"x/a.npy": np.full((2, 3), 1.0), "y/a.npy": np.full((1, 3), 2.0), "000000000165.npy": np.ones((1, 3))}
    detections = read_with_features(tmp_path, arrays, **{"x/a.jpg": 2, "../y/a.jpg": 1, "165": 1, "empty.jpg": 0})
    write_detections(detections, tmp_path / "copy.jsonl", features=tmp_path / "copy")
    copies = read_detections(tmp_path / "copy.jsonl", features=tmp_path / "copy")
    for copy, expected in zip(copies, [*arrays.values(), np.zeros((0, 3))], strict=True):
        np.testing.assert_array_equal(copy.features(), expected.astype(np.float32), strict=True)
    assert not (tmp_path / "y").exists()
    write_detections(detections, tmp_path / "copy.jsonl")
    assert "omits the appearance features of 4 images" in caplog.text


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"b.npy": np.ones((3, 4))}, "b.npy: 3 rows of features for 2 detections"),
        ({"b.npy": np.ones((2, 5))}, "5 wide, but those of .*a.npy are 4"),
        ({"b.npy": np.array([[0] * 4, [np.inf] * 4])}, "row 1 .* not finite"),
        ({"b.npy": np.ones((2, 4), object)}, "not a NumPy array of numbers"),
        ({"b.npy": np.ones(2)}, "detections by width"),
        ({}, "has no b.npy"),
    ],
)
def test_invalid_features_are_rejected_on_load(tmp_path, arrays, message):
    (detections,) = read_with_features(tmp_path, {"a.npy": np.ones((1, 4)), **arrays}, b=2)
    with pytest.raises(InputError, match=message):
        detections.features()


def test_feature_file_matching_two_images_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"could belong to x/a\.jpg or to y/a\.jpg"):
        read_with_features(tmp_path, {"a.npy": np.ones((1, 4))}, **{"x/a.jpg": 1, "y/a.jpg": 1})


@pytest.mark.parametrize("header", ["", "\ufeff", "7 2\n", "\ufeff7 2\n"])
def test_name_vector_is_mean_of_word_vectors(tmp_path, header):
    path = tmp_path / "glove.txt"
    text = "dining 1 2\nTable 9 9\ntable top 9 9\ntable 3 6\r\n\ndining-table 9 9\nTV 5 5\nt-shirt 7 7\n"
    path.write_bytes((header + text).encode())
    vectors = read_word_vectors(path, ["dining_table", NO_OBJECT, "tv", "t_shirt"])
    assert vectors.tolist() == [[2, 4], [0, 0], [5, 5], [7, 7]]
    with pytest.raises(InputError, match="no vector for hot, dog"):
        read_word_vectors(path, ["tv", "hot_dog"])


@pytest.mark.parametrize("line", ["cup 1", "cup 0,5 0,5", "cup nan 1"])
def test_invalid_word_vector_error_has_line_number(tmp_path, line):
    (tmp_path / "glove.txt").write_text(f"the 1 2\n{line}\n")
    with pytest.raises(InputError, match="line 2: expected a word and 2"):
        read_word_vectors(tmp_path / "glove.txt", ["cup"])
