"""Tables of box numbers: their cells, the detections that they refer to, and the commands that read them."""

from pathlib import Path

import pytest

import hoi_jax
from hoi_jax.data.content_keys import compute_image_keys
from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_interactions
from hoi_jax.io.manifest import DETECT_CACHE_FILE, EXTRACT_CACHE_FILE
from tests.formats.images.helpers import HUMAN, OBJECT, create_triplet, list_rows, write_lines


@pytest.fixture(autouse=True)
def create_extraction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("extracted").mkdir()
    boxes = [{"box": HUMAN, "class": "person"}, {"box": OBJECT, "class": "wine glass"}]
    images = ("a.jpg", "IMG_2.HEIC", "x/c.jpg", "y/c.jpg")
    lines = ({"image": image, "width": 640, "height": 480, "detections": boxes} for image in images)
    write_lines(Path("extracted/detections.jsonl"), *lines)


def write_labels(*rows):
    Path("labels.csv").write_text("\n".join(["image,person,verb,object", *rows]))
    return ["labels.csv", "extracted"]


@pytest.mark.parametrize("cell", ["2", "2.0", "2 Wine glass", "2. wine_glass 0.98", '"wine glass [50, 60, 300, 200]"'])
def test_cell_forms_give_the_same_box(cell):
    truth = read_interactions(write_labels(f"a.jpg,1,Drink with,{cell}"))
    assert list_rows(truth) == [("a.jpg", "drink_with", "wine_glass", HUMAN, OBJECT)]


def test_overlay_names_repeated_rows_and_empty_images_are_converted():
    hoi_jax.convert(write_labels("IMG_2.jpg,1,wave,", "x/c,,,", "img_2,10 20 110 220,wave,"), "labels.jsonl")
    truth = read_interactions("labels.jsonl")
    assert truth.images == ("IMG_2.HEIC", "x/c.jpg") and truth.sizes.tolist() == [[640, 480]] * 2
    assert list_rows(truth) == [("IMG_2.HEIC", "wave", "", HUMAN, None)]


@pytest.mark.parametrize("row", ["1,hold,missed wine glass", "missed,hold,2", "1,hold,wine glass 400 300 450 350"])
def test_missed_box_lowers_recall(row):
    triplet = create_triplet(verb="hold", object_class="wine_glass", score=0.9)
    predictions = write_lines(Path("predictions.jsonl"), {"image": "a.jpg", "interactions": [triplet]})
    assert hoi_jax.score(write_labels("a.jpg,1,hold,2"), predictions)["full"] == pytest.approx(100)
    result = hoi_jax.score(write_labels("a.jpg,1,hold,2", f"a.jpg,{row}"), predictions)
    assert result["full"] == pytest.approx(50, abs=5)


def test_images_with_only_missed_boxes_are_not_duplicates():
    truth = read_interactions(write_labels(*["a.jpg,missed,hold,cup"] * 2, "IMG_2,missed,hold,cup"))
    assert truth.image.tolist() == [0, 0, 1]
    keys = compute_image_keys(truth)
    assert set(keys.key[keys.image == 0]).isdisjoint(keys.key[keys.image == 1])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg,1,hold,3", "object is 3, but a.jpg has 2 boxes"),
        ("a.jpg,0,hold,2", "person is 0"),
        ("a.jpg,2,hold,1", "has the class wine_glass in a.jpg"),
        ("a.jpg,1,hold,2 cup", "has the class wine_glass, not cup"),
        ("a.jpg,1,hold,1", "same box"),
        ("a.jpg,1,hold,wine glass", "has boxes of that class: 2"),
        ("a.jpg,1,hold,cup 50 50 20 20", "inverted"),
        ("a.jpg,1,hold,cup 0.1 0.1 0.5 0.5", "Expected pixel coordinates"),
        ("a.jpg,1,hold,cup 900 900 950 950", "Expected pixel coordinates"),
        *[(f"a.jpg,1,hold,{cell}", "Expected a box number") for cell in ("none", "-", "2 3", "1.5", "1 2 30 40")],
        ('a.jpg,1,"hold, lift",2', "Expected one verb"),
        ("a.jpg,1,,2", "verb is empty"),
        (",1,hold,2", "image is empty"),
        ("b.jpg,1,hold,2", "no image b.jpg"),
        ("c.jpg,1,hold,2", "could be any of x/c.jpg, y/c.jpg"),
    ],
)
def test_invalid_row_is_reported_with_its_line(row, message):
    with pytest.raises(InputError, match=f"labels.csv, line 2: .*{message}"):
        read_interactions(write_labels(row))


@pytest.mark.parametrize(
    ("cache_file", "message"), [(DETECT_CACHE_FILE, "`detect`"), (EXTRACT_CACHE_FILE, "no overlays")]
)
def test_output_without_numbered_overlays_is_rejected(cache_file, message):
    write_labels("a.jpg,1,hold,2")
    Path("extracted", cache_file).touch()
    for detections in ("extracted", "extracted/detections.jsonl"):
        with pytest.raises(InputError, match=message):
            read_interactions("labels.csv", detections=detections)


def test_table_requires_detections_and_prefers_those_among_its_paths():
    paths = write_labels("a.jpg,1,hold,2")
    assert len(read_interactions(paths, detections="other").image) == 1
    with pytest.raises(InputError, match="has box numbers"):
        hoi_jax.convert("labels.csv", "labels.jsonl")
