"""The plain image formats, and selection of input files."""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_detections, read_image_list, read_interactions
from hoi_jax.formats.images.write import write_detections, write_interactions
from hoi_jax.formats.registry import has_content
from hoi_jax.io import json as json_input
from hoi_jax.names import canonicalize_name
from tests.formats.images.helpers import (
    HUMAN,
    OBJECT,
    assert_interactions_equal,
    create_triplet,
    list_rows,
    write_lines,
)

edges = st.lists(st.floats(2, 1e4), min_size=4, max_size=4).map(sorted)
names = st.text(max_size=8).map(canonicalize_name).filter(bool)
scores = st.floats(0, 1)


def build_lines_strategy(**keys):
    line = st.fixed_dictionaries(
        {"image": st.text(min_size=1, max_size=8).filter(str.strip), **keys},
        optional={"width": st.integers(1, 5000), "height": st.floats(1, 5000)},
    )
    return st.lists(line, min_size=1, max_size=3, unique_by=lambda record: record["image"])


def build_triplets_strategy(**keys):
    keys |= {"human": edges, "object": st.none() | edges, "object_class": st.none() | names, "verb": names}
    return st.lists(st.fixed_dictionaries(keys), max_size=3)


def run_round_trip(lines, read, write):
    with tempfile.TemporaryDirectory() as directory:
        write(read(write_lines(Path(directory, "in.jsonl"), *lines)), Path(directory, "out.jsonl.gz"))
        return [json.loads(line) for line in gzip.decompress(Path(directory, "out.jsonl.gz").read_bytes()).splitlines()]


people = st.lists(edges, min_size=1, max_size=2)
v_coco_truth = build_lines_strategy(
    interactions=build_triplets_strategy(), ignore=people, idle=people, ignore_first=st.just(True)
)


@given(build_lines_strategy(interactions=build_triplets_strategy(score=scores)) | v_coco_truth)
def test_interactions_round_trip_exactly(lines):
    assert run_round_trip(lines, read_interactions, write_interactions) == lines


joints = st.lists(st.tuples(st.floats(2, 999), st.floats(2, 999), scores).map(list), min_size=2, max_size=2)
detection = st.fixed_dictionaries({"box": edges, "class": names, "score": scores}, optional={"keypoints": joints})


@given(build_lines_strategy(detections=st.lists(detection, max_size=3)))
def test_detections_round_trip_exactly(lines):
    assert run_round_trip(lines, read_detections, write_detections) == lines


LINES = [
    {"image": "007", "width": 640, "height": 480, "interactions": [create_triplet(verb="Sit on", object_class="null")]},
    {"image": 8, "interactions": []},
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, LINES))),
        ("a.JSON", "\n".join(map(json.dumps, LINES))),
        ("a.txt", "\n".join(map(json.dumps, LINES))),
        ("a.json", json.dumps(LINES)),
        ("a.json", json.dumps(LINES, indent=2)),
        ("a.jsonl", "\n".join(map(json.dumps, LINES)).replace("640", '"640"')),
    ],
)
def test_json_encoding_variants_are_accepted(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    actual = read_interactions(tmp_path / name)
    assert actual.images == ("007", "8")
    assert list_rows(actual) == [("007", "sit_on", "null", HUMAN, OBJECT)]
    np.testing.assert_array_equal(actual.sizes, [[640, 480], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("invalid_fields", "message"),
    [
        ({"interactions": [create_triplet(object=[50, 60, 30, 20])]}, r"object box \[50, 60, 30, 20\] is inverted"),
        ({"interactions": [create_triplet(human=[1, 2, 3, np.nan])]}, "near .*NaN"),
        ({"interactions": [create_triplet(human=[1, 2, 3, "inf"])]}, "not finite"),
        ({"interactions": [create_triplet(human=[1, 2, 3])]}, r"length 4.*human"),
        ({"interactions": [create_triplet(score=0.5)]}, "have a score and some have none"),
        ({"interactions": [create_triplet(verb=" ")]}, "a verb is empty"),
        ({"interactions": [create_triplet(verb="v" * 201)]}, "limit of 200"),
        ({"interactions": [], "ignore": [[9, 9, 3, 3]]}, "ignore box .* inverted"),
        ({"interactions": [], "width": 0}, "not positive"),
        ({"interactions": [], "image": "a"}, r"already listed \(.*line 1\)"),
        ({}, "missing required field `interactions`"),
    ],
)
def test_invalid_interaction_error_has_line_number(tmp_path, invalid_fields, message):
    path = write_lines(
        tmp_path / "a.jsonl", {"image": "a", "interactions": [create_triplet()]}, {"image": "b"} | invalid_fields
    )
    with pytest.raises(InputError, match=rf"a\.jsonl, line 2: .*{message}"):
        read_interactions(path)


def test_image_with_normalized_boxes_is_rejected_among_valid_images(tmp_path):
    normalized = create_triplet(human=[0.1, 0.2, 0.5, 1.01], object=[0.3, 0.3, 0.6, 0.7])
    lines = {"image": "a", "interactions": [create_triplet()]}, {"image": "b", "interactions": [normalized]}
    with pytest.raises(InputError, match=r"line 2: .* looks normalized"):
        read_interactions(write_lines(tmp_path / "a.jsonl", *lines))
    # One tiny box among pixel boxes is valid.
    line = {"image": "a", "interactions": [create_triplet(), normalized]}
    assert len(read_interactions(write_lines(tmp_path / "a.jsonl", line)).verb) == 2


def test_extra_keys_are_logged_and_misspelled_keys_rejected(tmp_path, caplog):
    read_interactions(write_lines(tmp_path / "a.jsonl", {"image": "a", "id": 1, "interactions": [create_triplet()]}))
    assert "not read: id" in caplog.text
    for key in ("Scores", "confidence"):
        with pytest.raises(InputError, match=f"unknown key {key}. Did you mean score"):
            read_interactions(
                write_lines(tmp_path / "a.jsonl", {"image": "a", "interactions": [create_triplet(**{key: 1})]})
            )


PERSON = {"box": HUMAN, "class": "person", "score": 0.9}


@pytest.mark.parametrize(
    ("detections", "message"),
    [
        ([PERSON | {"score": 90}], "not from 0 to 1"),
        ([PERSON, {"box": HUMAN, "class": "cup"}], "some have none"),
        ([PERSON | {"box": [0.1, 0.1, 0.4, 0.9]}], "looks normalized"),
        ([PERSON | {"keypoints": [[0.1, 0.2, 1]]}], "keypoints look normalized"),
        ([PERSON | {"keypoints": [[5, 5, 1]] * count} for count in (17, 18)], "17 keypoints and another 18"),
        ([PERSON] * 10_001, "the limit is 10,000"),
    ],
)
def test_invalid_detections_are_rejected(tmp_path, detections, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        list(read_detections(write_lines(tmp_path / "a.jsonl", {"image": "a", "detections": detections})))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b"\n", "is empty"),
        ("a.jsonl", '{"image": "é", "interactions": []}'.encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '{"image": "a", "interactions": []}'.encode("utf-16"), "not UTF-8"),
        ("a.jsonl", b'{"image": "a", "interactions": []}\n{"image": "b", "inter', "line 2: .*truncated"),
        ("a.jsonl.gz", gzip.compress(b'{"image": "a", "interactions": []}\n', mtime=0)[:-9], "ended before"),
        ("a.json", b'{"image": "a", "triplets": []}', "no known format has the keys image, triplets"),
        ("a.json", b'[{"annotations": [], "meta": {}}]', "no known format has the keys annotations, meta"),
        ("a.json", b'{"interactions": 3}', "read as the format interactions"),
        ("a.csv", b"image,label\n", "not a format of image annotations"),
        ("a.mat", b"text", "not a readable MATLAB file"),
        ("a.hdf5", b"text", "not a readable HDF5 file"),
        ("a.jsonl", b'{"image": "a", "detections": []}', "expected interactions. Found: detections"),
    ],
)
def test_unreadable_file_error_has_name_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_interactions(tmp_path / name)


def test_size_limit_applies_to_decompressed_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(json_input, "MAX_DOCUMENT_BYTES", 1000)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b"[" + b" " * 10_000 + b"]"))
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read_interactions(tmp_path / "a.json.gz")


def test_split_selects_directory_files_by_name(tmp_path):
    for name in ("trainval", "test_1", "test_2"):
        write_lines(tmp_path / f"{name}.jsonl", {"image": name, "interactions": [create_triplet()]})
    write_lines(tmp_path / "test_boxes.jsonl", {"image": "boxes", "detections": []})
    (tmp_path / "notes.json").write_text("[1, 2]")
    assert read_interactions(tmp_path, split="train").images == ("trainval",)
    assert_interactions_equal(
        read_interactions(tmp_path, split="test"), read_interactions(sorted(tmp_path.glob("test_?.jsonl")))
    )
    assert read_interactions(tmp_path / "test_1.jsonl", split="train").images == ("test_1",)
    assert [record.image for record in read_detections(tmp_path)] == ["boxes"]
    assert has_content(tmp_path / "test_boxes.jsonl", "detections") and not has_content(tmp_path, "detections")
    for split, message in ((None, "several splits"), ("val", "none for the split val")):
        with pytest.raises(InputError, match=message):
            read_interactions(tmp_path, split=split)
    with pytest.raises(InputError, match="different formats"):
        read_interactions([tmp_path / "test_1.jsonl", tmp_path / "test_boxes.jsonl"])


def test_unread_input_files_in_directory_are_rejected(tmp_path):
    (tmp_path / "day_2").mkdir()
    write_lines(tmp_path / "a.jsonl", {"image": "a", "interactions": []})
    write_lines(tmp_path / "day_2" / "train.jsonl", {"image": "b", "interactions": []})
    assert read_interactions(tmp_path, split="test").images == ("a",)
    with pytest.raises(InputError, match=r"day_2.train\.jsonl .* subdirectories"):
        read_interactions(tmp_path)
    assert read_interactions([tmp_path, tmp_path / "day_2" / "train.jsonl"]).images == ("a", "b")
    write_lines(tmp_path / "c.jsonl", {"image": "c", "interaction": []})
    with pytest.raises(InputError, match=r"c\.jsonl: no known format"):
        read_interactions(tmp_path, split="test")


def test_directory_content_depends_on_split(tmp_path):
    write_lines(tmp_path / "train.jsonl", {"image": "a", "interactions": []})
    write_lines(tmp_path / "test.jsonl", {"image": "b", "detections": []})
    assert [has_content(tmp_path, "detections", split=split) for split in ("train", "test")] == [False, True]


def test_image_list_ignores_header_padding_and_duplicates(tmp_path):
    (tmp_path / "ids.txt").write_bytes('\ufeffImage\r\n007 \r\n\r\n"a b.jpg",\r\n007\r\n'.encode())
    assert read_image_list(tmp_path / "ids.txt") == ["007", "a b.jpg"]


def test_importing_formats_does_not_import_jax_scipy_or_h5py():
    code = "import sys, hoi_jax.formats.images.read, hoi_jax.formats.images.write; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"jax", "scipy", "h5py", "polars"} & set(modules)
