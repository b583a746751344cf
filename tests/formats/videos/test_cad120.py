import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import read_segments, read_videos
from hoi_jax.records import Segment, VideoInfo
from tests.formats.videos.helpers import get_boxes, get_fields


def format_skeleton_row(frame, joints):
    """Formats a row from x, y, z by joint index. The other joints have confidence 0."""
    cells = [frame]
    for joint in range(15):
        cells += [0.5] * 10 if joint < 11 else []
        cells += [*joints[joint], 1] if joint in joints else [9, 9, 9, 0]
    return ",".join(map(str, cells)) + ",\n"


def test_labels_are_sorted_and_converted_to_half_open_ranges(write_file, caplog):
    path = write_file("labeling.txt", "07,10,12,null,b\n07,3,5,moving,a\n07,6,10,moving,a\n07,3,5,moving,a\n")
    segments = read_segments(path)
    assert get_fields(segments[:3], "start", "end", "label") == [(2, 5, "moving"), (5, 9, "moving"), (9, 12, "null")]
    assert segments[5] == Segment("07", "object_1", "object", 9, 12, "b")
    assert "share to the later" in caplog.text


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("07,1,9,moving,a\n07,5,12,null,a\n", "line 2: .*overlaps"),
        ("07,9,1,moving,a\n", "line 1: the last frame"),
        ("07,1,9,moving,a,b\n", "line 1: 6 values; expected 5 in a video of 1 objects"),
    ],
)
def test_ambiguous_labels_are_rejected(write_file, tmp_path, labels, message):
    write_file("activityLabel.txt", "07,eating,subject5,1:cup,\n")
    write_file("labeling.txt", labels)
    with pytest.raises(InputError, match=f"labeling.txt, {message}.*`leave_out=07`"):
        read_videos(tmp_path)


def test_skeletons_are_projected_and_object_boxes_are_read(write_file, tmp_path, caplog):
    write_file("activityLabel.txt", "07,eating,subject5,1:cup,\n")
    head, right_hand, foot = (0, 208.4, 1000), (111.47, 0, 1000), (0, -416.8, 1000)
    skeleton = write_file(
        "07.txt", format_skeleton_row(1, {0: head, 12: right_hand, 14: foot}) + format_skeleton_row(2, {}) + "END"
    )
    write_file("07_obj1.txt", "1,1,0,0,0,0,1,0,\n2,1,0,20,30,40,1,0,\n2,1,5,5,9,9,1,0,\n3,1,\n")
    write_file("07_globalTransform.txt", "1,0,0,0\n")
    video_set = read_videos(tmp_path)
    assert get_boxes(video_set, "07", "person", "head") == {0: [320, 120, 320, 120]}
    assert get_boxes(video_set, "07", "person", "right_foot") == {0: [320, 480, 320, 480]}
    assert get_boxes(video_set, "07", "person") == {0: [307.2, 96, 396.8, 264]}
    assert get_boxes(video_set, "07", "object_1") == {1: [0, 20, 30, 40]}
    assert video_set.tracks["07"][1].class_name == "cup"
    assert video_set.videos == {"07": VideoInfo(("Subject5",), 2, 30, 640, 480)}
    assert "first row of duplicate frames" in caplog.text
    assert read_videos(skeleton).tracks["07"][0].parts == ("", "head", "right_foot", "right_hand")


def test_real_labels_equal_converted_labels(real_data):
    raw = read_videos(real_data / "cad120/original_labels.tar.gz")
    converted = read_videos([real_data / "cad120/segments.csv", real_data / "cad120/videos.csv"])
    assert raw.segments == converted.segments
    assert raw.videos == {video: info._replace(frames=None) for video, info in converted.videos.items()}
