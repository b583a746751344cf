"""Normalizing and matching names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoi_jax.errors import InputError
from hoi_jax.names import canonicalize_name, get_image_key, match_images


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (" Dining  table ", "dining_table"),
        ("no-interaction", "no_interaction"),
        ("hair dryer", "hair_drier"),
        ("自転車", "自転車"),
        ("Cafe\u0301", "café"),
        ("\uff23\uff55\uff50\u200b\0", "cup"),
        ("NA", "na"),
        ("-1", "-1"),
    ],
)
def test_spelling_variants_are_canonicalized(text, name):
    assert canonicalize_name(text) == name


@given(st.text())
def test_canonicalize_name_is_idempotent(text):
    assert canonicalize_name(canonicalize_name(text)) == canonicalize_name(text)


def test_image_keys_are_equal_only_for_same_image():
    assert get_image_key("a.JPG") == get_image_key("a")
    assert get_image_key("COCO_train2014_000000000165.jpg") == get_image_key("000000000165.jpg") == get_image_key("165")
    distinct = ["HICO_train2015_00000001", "HICO_test2015_00000001", "x/a.jpg", "y/a.jpg", "007", "7", "v1.2", "v1.3"]
    assert len(set(map(get_image_key, distinct))) == len(distinct)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (["b", "a.jpg", "c", "b"], ["a", "b.png"], [1, 0, -1, 1]),
        (["165", "000000000009.jpg"], ["COCO_val2014_000000000009.jpg", "COCO_train2014_000000000165.jpg"], [1, 0]),
        (["HICO_train2015_00000001", "1"], ["HICO_test2015_00000001"], [-1, -1]),
        (["x/a.jpg"], ["y/a.jpg"], [-1]),
        (["a.jpg"], ["a.png"], [-1]),
        ([r"C:\photos\y\a.jpg", "x/a"], ["x/a.jpg", "y/a.jpg"], [1, 0]),
        (["7", "IMG_1"], ["007", "img_1.jpg"], [0, 1]),
        (["007", "7"], ["7"], [-1, 0]),
        (["007", "7"], ["7.jpg", "007.jpg"], [1, 0]),
        (["007", "7"], ["7.jpg"], [-1, 0]),
        ([], ["a"], []),
    ],
)
def test_match_images_returns_index_of_nearest_name(left, right, expected):
    assert match_images(left, right).tolist() == expected


@pytest.mark.parametrize(
    ("image", "candidates"), [("a.jpg", ["x/a.jpg", "y/a.jpg"]), ("7", ["07", "007"]), ("a", ["a.jpg", "a.png"])]
)
def test_ambiguous_image_match_is_rejected(image, candidates):
    for left, right in (([image], candidates), (candidates, [image])):
        with pytest.raises(InputError, match=f"The image {image} could be any of {', '.join(candidates)}"):
            match_images(left, right)


def test_equal_file_names_are_matched_by_directory():
    frames = [f"clip{clip}/{frame:04d}.jpg" for clip in range(5_000) for frame in range(2)]
    assert match_images([f"/data/{name}" for name in frames], frames).tolist() == list(range(len(frames)))
