from collections import Counter

import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import read_segments, read_videos
from hoi_jax.records import VideoInfo
from tests.formats.videos.helpers import get_boxes, get_fields

TAKE = "subject_1/task_1_k_cooking/take_0"
VIDEO = TAKE.replace("/", "-")


def make_3d_object(class_name, x0=1, certainty=1.0):
    box = {"x0": x0, "x1": 20, "y0": 2, "y1": 30, "z0": -9, "z1": -8}
    return {"bounding_box": box, "certainty": certainty, "class_name": class_name, "instance_name": f"{class_name}_1"}


def make_2d_object(x, certainty):
    return {"bounding_box": {"x": x, "y": 0.5, "w": 0.1, "h": 0.5}, "candidates": [{"certainty": certainty}]}


def test_labels_are_converted_to_segments(write_file, caplog):
    labels = {"right_hand": [0, 1, 5, None, 7, 3, 7, 10, 9], "left_hand": [2, [0, None, None], 4, [0, 4, "whisk_1"], 9]}
    assert get_fields(read_segments(write_file(f"{TAKE}.json", labels)), "entity", "kind", "start", "end", "label") == [
        ("left_hand", "human", 2, 4, "idle"),
        ("left_hand", "human", 4, 9, "idle"),
        ("right_hand", "human", 0, 5, "approach"),
        ("right_hand", "human", 7, 9, "stir"),
    ]
    assert "Dropped segments that have no frames" in caplog.text


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 1, 9, 2, 5, 0, 20], "at frame 9: the next boundary, 5"), ([0, 14, 5], "action 14"), ([0, 1], "alternate")],
)
def test_invalid_take_can_be_skipped(write_file, tmp_path, labels, message):
    write_file(f"{TAKE}.json", {"left_hand": labels})
    write_file(f"{TAKE[:-1]}1.json", {"left_hand": [0, 1, 5]})
    with pytest.raises(InputError, match=f"take_0.json, left_hand.*{message}.*`leave_out={VIDEO}`"):
        read_videos(tmp_path)
    assert list(read_videos(tmp_path, leave_out=[VIDEO]).videos) == [f"{VIDEO[:-1]}1"]


def test_3d_boxes_are_joined_across_separate_downloads(write_file, tmp_path, caplog):
    write_file(
        f"derived/{TAKE}/3d_objects/frame_10.json",
        [make_3d_object("RightHand", 21), make_3d_object("cup", 3, 0.2), make_3d_object("cup", 4, 0.9)],
    )
    write_file(f"derived/{TAKE}/3d_objects/frame_2.json", [make_3d_object("right hand")])
    write_file(f"rgbd/{TAKE}/rgb/metadata.csv", "name,type,value\nfps,unsigned int,15\n")
    video_set = read_videos([tmp_path / "derived", tmp_path / "rgbd"])
    assert get_fields(video_set.tracks[VIDEO], "entity", "kind", "class_name") == [
        ("right_hand", "human", "right_hand"),
        ("cup_1", "object", "cup"),
    ]
    assert get_boxes(video_set, VIDEO, "right_hand") == {2: [1, 2, 20, 30, -9, -8], 10: [20, 2, 21, 30, -9, -8]}
    assert get_boxes(video_set, VIDEO, "cup_1")[10][0] == 4
    assert video_set.videos[VIDEO] == VideoInfo(("subject_1",), 11, 15)
    for warning in ("frames without a file", "most certain", "inverted boxes"):
        assert warning in caplog.text


def test_2d_boxes_get_ids_from_3d_objects(write_file, tmp_path):
    write_file(
        f"{TAKE}/3d_objects/frame_0.json",
        [make_3d_object("cup", 1, 0.7), make_3d_object("bowl", 1, 0.8), make_3d_object("LeftHand")],
    )
    write_file(f"{TAKE}/2d_objects/frame_0.json", [make_2d_object(0.25, 0.8), make_2d_object(0.5, 0.7)])
    joints = {"LHand_0": (0.5, 0.5, 1), "LHand_10": (0.75, 0.25, 0.3), "LHand_2": (0.9, 0.9, 0), "RHand_0": (0, 0, 0)}
    pose = {key: {"x": x, "y": y, "confidence": confidence} for key, (x, y, confidence) in joints.items()}
    write_file(f"{TAKE}/hand_pose/frame_0.json", [pose])
    video_set = read_videos(tmp_path)
    assert [track.parts for track in video_set.tracks[VIDEO]] == [("", "joint_0", "joint_10"), ("",), ("",)]
    assert get_boxes(video_set, VIDEO, "cup_1") == {0: [288, 120, 352, 360]}
    assert get_boxes(video_set, VIDEO, "left_hand") == {0: [320, 120, 480, 240]}
    assert get_boxes(video_set, VIDEO, "left_hand", "joint_10") == {0: [480, 120, 480, 120]}
    assert get_boxes(read_videos(tmp_path, format="kit-3d"), VIDEO, "cup_1") == {0: [1, 2, 20, 30, -9, -8]}


def test_corrupt_frame_file_is_rejected_but_labels_remain_readable(write_file, tmp_path):
    write_file(f"{TAKE}.json", {"left_hand": [0, 1, 5]})
    write_file(f"{TAKE}/3d_objects/frame_0.json", '[{"bounding')
    with pytest.raises(InputError, match=f"frame_0.json.*`leave_out={VIDEO}`"):
        read_videos(tmp_path)
    assert len(read_segments(tmp_path)) == 1


def test_videos_table_may_add_but_not_contradict_frame_rate(write_file, tmp_path):
    write_file(f"{TAKE}.json", {"left_hand": [0, 1, 5]})
    write_file("videos.csv", f"video,fps\n{VIDEO},25\n")
    assert read_videos(tmp_path).videos[VIDEO] == VideoInfo(("subject_1",), fps=25)
    write_file(f"{TAKE}/rgb/metadata.csv", "fps,unsigned int,15\n")
    with pytest.raises(InputError, match=r"fps 25\.0, but 15\.0"):
        read_videos(tmp_path)


def test_real_recordings_have_expected_counts(real_data):
    video_set = read_videos(real_data / "kit-layout/zed.tar.xz")
    assert Counter(info.subjects for info in video_set.videos.values()) == {("subject_2",): 10, ("subject_3",): 10}
    assert sum(info.frames for info in video_set.videos.values()) == 11_821
    assert len(video_set.segments) == 298
    entities = [track.entity for track in video_set.tracks["subject_2-task_1_k_cooking-take_0"]]
    assert entities == ["left_hand", "right_hand", "bottel_1", "bowl_1", "whisk_1"]


def test_one_incomplete_take_does_not_switch_all_to_3d(write_file, tmp_path):
    write_file(f"{TAKE}/2d_objects/frame_0.json", [])
    write_file(f"{TAKE}/hand_pose/frame_0.json", [])
    for take in (TAKE, f"{TAKE}1"):
        write_file(f"{take}/3d_objects/frame_0.json", [make_3d_object("cup")])
    with pytest.raises(InputError, match=f"{VIDEO}1: unlike the other takes"):
        read_videos(tmp_path)


def test_labels_may_end_after_last_frame_file(write_file, tmp_path):
    write_file(f"{TAKE}.json", {"left_hand": [0, 1, 5]})
    write_file(f"{TAKE}/3d_objects/frame_0.json", [make_3d_object("cup")])
    videos = read_videos(tmp_path)
    assert (videos.segments[0].end, videos.videos[VIDEO].frames) == (5, None)
