"""Optional fields, image names and class names in COCO files."""

import numpy as np
import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_detections
from tests.formats.images.helpers import write_json

CATEGORIES = [{"id": 1, "name": "helmet"}, {"id": 2, "name": "person"}]
IMAGES = [
    {"id": index, "file_name": f"val/{index + 1:03d}.png", "width": 90 + index, "height": 70} for index in range(3)
]


def create_result(image_id=1, category_id=1, **fields):
    return {"image_id": image_id, "category_id": category_id, "bbox": [5, 6, 20, 30], "score": 0.5} | fields


def read_files(directory, *documents):
    paths = [write_json(directory / f"{index}.json", document) for index, document in enumerate(documents)]
    return list(read_detections(paths))


def test_optional_fields_may_be_null_or_absent(tmp_path):
    images = [{"id": 1, "file_name": "a.png", "width": None, "height": None}, {"id": 2, "width": 0, "height": 0}]
    annotations = [create_result(score=None, area=None), create_result(category_id=2, ignore=False)]
    first, second = read_files(tmp_path, {"images": images, "categories": CATEGORIES, "annotations": annotations})
    assert (first.image, first.class_name.tolist(), second.image) == ("a.png", ["helmet", "person"], "2")
    assert np.isnan([first.size, second.size]).all()


@pytest.mark.parametrize(
    ("result", "expected_name", "expected_width"),
    [
        (create_result(1), "val/002.png", 91),
        (create_result("1"), "val/002.png", 91),
        (create_result(1, file_name="002.png"), "val/002.png", 91),
        (create_result(1, file_name="001.png"), "val/001.png", 90),
        (create_result("003"), "val/003.png", 92),
        (create_result(1, file_name="other.png"), "other.png", np.nan),
    ],
)
def test_file_name_takes_precedence_over_image_id(tmp_path, result, expected_name, expected_width):
    (image,) = read_files(tmp_path, [result], {"images": IMAGES, "categories": CATEGORIES})
    np.testing.assert_equal((image.image, image.size[0]), (expected_name, expected_width))


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([create_result(1), create_result(3)], "image_id 3 is not an id .* matches the file name val/003.png"),
        ([create_result(), create_result(score=None)], "some results have a score"),
        ([create_result(category_id=3)], "unknown category_id 3. The instances file does not list it"),
    ],
)
def test_inconsistent_results_are_rejected(tmp_path, results, message):
    with pytest.raises(InputError, match=message):
        read_files(tmp_path, results, {"images": IMAGES, "categories": CATEGORIES})


@pytest.mark.parametrize(
    ("image_id", "category_ids"),
    [
        ("shelf", [1]),
        ("shelf", [1, 2, 4]),
        (3, [1, 2]),
        (139, range(1, 8)),
        ("COCO_val2014_000000000139", range(1, 12)),
    ],
)
def test_custom_detector_ids_require_category_list(tmp_path, image_id, category_ids):
    results = [create_result(image_id, category_id) for category_id in category_ids]
    with pytest.raises(InputError, match="no category list names them"):
        read_files(tmp_path, results)
    (image,) = read_files(tmp_path, results, {"categories": [{"id": id_, "name": f"c{id_}"} for id_ in category_ids]})
    assert image.class_name[0] == "c1"
    (image,) = read_files(tmp_path, [result | {"category_name": "Visor"} for result in results])
    assert image.class_name[0] == "visor"


@pytest.mark.parametrize(
    ("image_id", "category_ids"),
    [("shelf", [1, 47]), (3, [1, 2, 90]), (139, [1, 2]), (3, [1]), ("HICO_test2015_00000001", [1, 4])],
)
def test_coco_ids_do_not_require_category_list(tmp_path, image_id, category_ids):
    (image,) = read_files(tmp_path, [create_result(image_id, category_id) for category_id in category_ids])
    assert image.class_name[0] == "person"
