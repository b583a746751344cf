import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.registry import has_content
from hoi_jax.formats.videos.read import read_segments
from hoi_jax.records import Segment

EXPECTED = (Segment("S1", "person", "human", 0, 2, "background"), Segment("S1", "person", "human", 2, 3, "take"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("S1.txt", "background\nbackground\ntake\n"),
        ("S1.txt", "\ufeffbackground\r\nbackground \r\ntake"),
        ("S1", "### Frame level recognition: ###\nbackground background take"),
        ("S1.recog", "### Score: ###\n-3.5\n### Frame level recognition: ###\nbackground background take\n"),
    ],
)
def test_label_file_is_read_directly_or_from_its_directory(write_file, tmp_path, name, text):
    for path in (write_file(name, text), tmp_path):
        assert has_content(path, "videos")
        assert read_segments(path) == EXPECTED


def test_only_ground_truth_is_read_from_dataset_directory(write_file, tmp_path):
    write_file("groundTruth/S1.txt", "background\nbackground\ntake\n")
    write_file("mapping.txt", "0 background\n1 take\n")
    write_file("splits/test.txt", "S1.txt\n")
    assert read_segments(tmp_path) == EXPECTED


def test_blank_line_is_rejected(write_file):
    with pytest.raises(InputError, match=r"S1\.txt, line 2: no label.*`leave_out=S1`"):
        read_segments(write_file("S1.txt", "take\n\ntake\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 0.5 0.5 0.2 0.2\n", "row of a table"),
        ("1-30 SIL\n31-90 pour\n", "row of a table"),
        ("pour 0.9\npour 0.9\n", "row of a table"),
        ("take take pour\n", "several frames"),
        ("a.txt\nb.txt\n", "file name"),
        ("label\ntake\ntake\n", "header"),
        ("cut\nmix\npour\ntake\nwipe\n", "list of names"),
    ],
)
def test_other_text_files_are_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_segments(write_file("S1.txt", text))


def test_labels_may_be_numbers_or_contain_them(write_file):
    assert [segment.label for segment in read_segments(write_file("S1.txt", "3\n3\ntake cup 2\n"))] == [
        "3",
        "take cup 2",
    ]


def test_ground_truth_is_read_beside_a_videos_table(write_file, tmp_path):
    write_file("groundTruth/S1.txt", "background\nbackground\ntake\n")
    write_file("videos.csv", "video,subject\nS1,ann\n")
    assert read_segments(tmp_path) == EXPECTED
