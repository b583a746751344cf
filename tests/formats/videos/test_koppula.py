import re
import shutil

import numpy as np
import pytest

import hoi_jax
from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import read_segments, read_videos
from hoi_jax.records import VideoInfo
from tests.formats.videos.koppula_files import write_koppula_video


def test_each_segment_is_one_frame_with_its_incoming_temporal_edge(tmp_path, write_file):
    rows = write_koppula_video(tmp_path / "raw", "01")
    write_file("raw/segments_svm_format/01.txt", "2 1\n/path/01_1.txt\n")  # The release's counts may be one short.
    table = write_file("videos.csv", "video,subject,frames,fps,width,height\n01,ann,362,30,640,480\n")
    videos = read_videos(table, features=shutil.make_archive(str(tmp_path / "features"), "xztar", tmp_path / "raw"))
    assert videos.videos == {"01": VideoInfo(("ann",), frames=3, fps=1.0)}
    assert [(row.start, row.end, row.label) for row in videos.segments if row.entity in ("person", "object_2")] == [
        *((0, 1, "reaching"), (1, 2, "moving"), (2, 3, "pouring")),
        *((0, 1, "reachable"), (1, 2, "pourable"), (2, 3, "pourto")),
    ]
    assert read_segments(tmp_path / "raw") == videos.segments
    features = videos.features["01"]()
    np.testing.assert_array_equal(features["person"][0], [*rows["1", "person"], *[0] * 160])
    np.testing.assert_array_equal(features["object_1"][2], [*rows["3", 1], *rows["2_3", 1]])
    np.testing.assert_array_equal(features["object_2->object_1"][1], rows["2", (2, 1)])
    for name in ("person->object_2", "object_2->person"):
        np.testing.assert_array_equal(features[name][1], rows["2", ("person", 2)])


def test_sparse_files_and_converted_files_give_the_same_videos(tmp_path):
    write_koppula_video(tmp_path / "raw", "01")
    expected = read_videos(tmp_path / "raw")
    for file in tmp_path.rglob("*.txt"):
        file.write_text(re.sub(r" \d+:0", "", file.read_text()).replace("\n", " \r\n\r\n"))
    hoi_jax.convert(tmp_path / "raw", tmp_path / "plain")
    for actual in map(read_videos, (tmp_path / "raw", tmp_path / "plain")):
        assert (actual.segments, actual.videos) == (expected.segments, expected.videos)
        np.testing.assert_equal(actual.tracks, expected.tracks)
        np.testing.assert_equal(actual.features["01"](), expected.features["01"]())


@pytest.mark.parametrize(
    ("suffix", "pattern", "replacement", "message"),
    [
        ("2", None, None, "no file 01_2.txt"),
        ("3", None, None, "no file 01_3.txt"),
        ("1_2", None, None, "no file 01_1_2.txt"),
        ("2", r" 400:\d\n$", "", "line 8: the row has 399 features; expected 400"),
        ("2", r"\n.*\n$", "\n", "requires 7 rows, but the file has 6"),
        ("2", " 180:", " 181:", "line 2: the feature indices must ascend"),
        ("2", r" 7:\d", " 7:nan", "not finite"),
        ("2", r" 7:\d", " 7:0,5", "line 2: .*0,5"),
        ("2", "\n4 2 ", "\n13 2 ", "label id is 13"),
        ("2", "\n1 1 2 1 ", "\n1 1 2 3 ", "object_2->object_3 is repeated, or has no node"),
        ("2", "12 10 2", "12 10 3", "header is of segment 3"),
        ("1_2", "\n3 4 2 ", "\n3 4 5 ", "other objects"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, write_file, suffix, pattern, replacement, message):
    write_koppula_video(tmp_path, "01")
    write_file("segments_svm_format/01.txt", "3 2\n")
    (file,) = tmp_path.rglob(f"01_{suffix}.txt")
    file.write_text(re.sub(pattern, replacement, file.read_text(), count=1)) if pattern else file.unlink()
    with pytest.raises(InputError, match=f"{message}.*`leave_out=01`"):
        read_videos(tmp_path)
