import json
import pickle
import sys
from collections import defaultdict
from types import ModuleType

import numpy as np
import pytest
import zarr

from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import read_segments, read_videos
from hoi_jax.records import VideoInfo
from tests.formats.videos.helpers import get_boxes, get_fields

BOXES = np.array([[1, 2, 3, 4], [np.nan] * 4, [5, 6, 7, 8]])
OBJECTS = np.stack([BOXES, BOXES + 10], axis=1)
FEATURES = np.arange(30).reshape(3, 2, 5)
BIMANUAL_VIDEO = "subject_1-task_1_k_cooking-take_0"


def write_arrays(path, **arrays):
    version = {} if zarr.__version__.startswith("2") else {"zarr_format": 2}
    for name, values in arrays.items():
        zarr.open_array(str(path / name), mode="w", shape=values.shape, dtype="f4", **version)[...] = values


@pytest.fixture
def bimanual_directory(write_file, tmp_path):
    write_file("bimacs_ground_truth_labels.json", {BIMANUAL_VIDEO: {"left_hand": [0, 0, -1], "right_hand": [-1, 13]}})
    write_file("bimacs_video_id_to_video_fps.json", {BIMANUAL_VIDEO: 15})
    stores = tmp_path / "bimacs_derived_features"
    write_arrays(
        stores / "bounding_boxes.zarr" / BIMANUAL_VIDEO, left_hand=BOXES, right_hand=BOXES + 1, objects=OBJECTS
    )
    write_arrays(
        stores / "faster_rcnn.zarr" / BIMANUAL_VIDEO,
        left_hand=FEATURES[:, 0],
        right_hand=-FEATURES[:, 0],
        objects=FEATURES,
    )
    return tmp_path


def test_bimanual_release_supplies_labels_tracks_and_features(bimanual_directory):
    pose = np.arange(3 * 21 * 2).reshape(3, 21, 2)
    write_arrays(
        bimanual_directory / "bimacs_derived_features/hands_pose.zarr" / BIMANUAL_VIDEO, left_hand=pose, right_hand=pose
    )
    video_set = read_videos(bimanual_directory)
    assert get_fields(video_set.segments, "entity", "kind", "start", "end", "label") == [
        ("left_hand", "human", 0, 2, "idle"),
        ("right_hand", "human", 1, 2, "wipe"),
    ]
    assert video_set.videos == {BIMANUAL_VIDEO: VideoInfo(("subject_1",), 3, 15, 640, 480)}
    assert get_boxes(video_set, BIMANUAL_VIDEO, "object_2") == {0: [11, 12, 13, 14], 2: [15, 16, 17, 18]}
    assert get_boxes(video_set, BIMANUAL_VIDEO, "right_hand", "joint_20")[0] == [40, 41, 40, 41]
    features = video_set.features[BIMANUAL_VIDEO]()
    np.testing.assert_array_equal(features["object_2"], FEATURES[:, 1])
    np.testing.assert_array_equal(features["right_hand"], -FEATURES[:, 0])


def test_arrays_of_unequal_length_are_rejected(bimanual_directory):
    write_arrays(
        bimanual_directory / "bimacs_derived_features/bounding_boxes.zarr" / BIMANUAL_VIDEO, left_hand=BOXES[:2]
    )
    with pytest.raises(InputError, match=rf"left_hand: the shape is \(2, 4\).*`leave_out={BIMANUAL_VIDEO}`"):
        read_videos(bimanual_directory)
    assert len(read_segments(bimanual_directory)) == 2


def test_pickle_codec_is_rejected(bimanual_directory):
    metadata = bimanual_directory / "bimacs_derived_features/faster_rcnn.zarr" / BIMANUAL_VIDEO / "objects/.zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "pickle"}]}))
    load = read_videos(bimanual_directory).features[BIMANUAL_VIDEO]
    with pytest.raises(InputError, match="only compressed numeric arrays"):
        load()


def test_mphoi_release_supplies_labels_tracks_and_features(write_file, tmp_path):
    video = "Subject14-task_1_cheering-take_0"
    labels = write_file("mphoi_ground_truth_labels.json", {video: {"Human1": [0, 0, 1], "Human2": [1, 1, 1]}})
    write_file("mphoi_action_id_to_action_name.json", {"0": "sit", "1": "cheers"})
    stores = tmp_path / "mphoi_derived_features"
    write_arrays(stores / "human_bounding_boxes.zarr" / video, Human1=BOXES, Human2=BOXES + 1)
    write_arrays(stores / "object_bounding_boxes.zarr" / video, objects=OBJECTS)
    write_arrays(stores / "human_pose.zarr" / video, Human1=np.ones((3, 32, 2)), Human2=np.ones((3, 32, 2)))
    write_arrays(stores / "faster_rcnn.zarr" / video, Human1=FEATURES[:, 0], Human2=FEATURES[:, 1], objects=FEATURES)
    video_set = read_videos(tmp_path)
    assert video_set.videos == {video: VideoInfo(("1", "4"), 3)}
    assert [segment.label for segment in video_set.segments] == ["sit", "cheers", "cheers"]
    assert get_boxes(video_set, video, "Human2")[0] == [2, 3, 4, 5]
    assert len(video_set.tracks[video][0].parts) == 33
    assert list(video_set.features[video]()) == ["Human1", "Human2", "object_1", "object_2"]
    write_file(labels.name, {video: {"Human1": [0, 2]}})
    with pytest.raises(InputError, match="at frame 1: action 2 has no name"):
        read_segments(labels)


def build_cad120_pickle(videos):
    """Pickles instances of the release's classes, which are not importable afterward, as for a user."""
    module = ModuleType("vhoi.cad120classes")
    for name in ("CAD120Video", "CAD120VideoSegment"):
        setattr(module, name, type(name, (), {"__module__": module.__name__}))
    release = defaultdict(module.CAD120Video)
    for video, annotations in videos.items():
        release[video]._video_segments = [module.CAD120VideoSegment() for _ in annotations]
        for segment, fields in zip(release[video]._video_segments, annotations, strict=True):
            vars(segment).update(object_type={1: "cup", 2: "box"}, skeleton_features=[1, 2], **fields)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "vhoi", ModuleType("vhoi"))
        patch.setitem(sys.modules, module.__name__, module)
        return pickle.dumps(release, pickle.HIGHEST_PROTOCOL)


def test_cad120_release_supplies_labels_tracks_and_features(write_file, tmp_path, caplog):
    write_file("dictionaries/video-id_to_subject.txt", "0510 Subject1\n")
    write_file("dictionaries/subactivity-id_to_subactivity-name.txt", "9 null\n")
    write_file("dictionaries/affordance-id_to_affordance-name.txt", "2 stationary\n")
    named = {"start_frame": 1, "end_frame": 2, "subactivity_name": "moving", "object_affordance_name": {2: "movable"}}
    numbered = {"start_frame": 3, "end_frame": 3, "subactivity": 9, "object_affordance": {2: 2}}
    without_frames = {"start_frame": None, "end_frame": None}
    path = write_file("features/preprocessed/cad120data.pickle", "")
    path.write_bytes(build_cad120_pickle({"0510": [named, numbered, without_frames], "0505": [without_frames]}))
    objects = OBJECTS.copy()
    objects[0, 0, 0] = np.nan
    write_arrays(
        tmp_path / "features/faster_rcnn/features.zarr/0510",
        skeleton=FEATURES[:, 1],
        objects=FEATURES,
        skeleton_bounding_box=BOXES,
        objects_bounding_box=objects,
        skeleton_2d_pose=np.arange(54).reshape(3, 9, 2),
    )
    video_set = read_videos(tmp_path)
    assert get_fields(video_set.segments, "entity", "start", "end", "label") == [
        ("person", 0, 2, "moving"),
        ("person", 2, 3, "null"),
        ("object_2", 0, 2, "movable"),
        ("object_2", 2, 3, "stationary"),
    ]
    assert video_set.videos == {"0510": VideoInfo(("Subject1",), 3, 30, 640, 480)}
    assert [track.class_name for track in video_set.tracks["0510"]] == ["person", "cup", "box"]
    assert get_boxes(video_set, "0510", "object_1") == {0: [0, 2, 3, 4], 2: [5, 6, 7, 8]}
    assert get_boxes(video_set, "0510", "person", "right_hand")[0] == [16, 17, 16, 17]
    np.testing.assert_array_equal(video_set.features["0510"]()["person"], FEATURES[:, 1])
    assert "no subject: 0505" in caplog.text
    assert "no frames" in caplog.text
