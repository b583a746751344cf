import itertools
import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hoi_jax
from hoi_jax.cli.main import main
from hoi_jax.errors import InputError
from hoi_jax.formats.videos.cvat_upload import write_cvat
from hoi_jax.formats.videos.read import read_segments, read_videos, stream_tracks
from hoi_jax.records import Segment, Track, VideoInfo, VideoSet
from tests.formats.videos.helpers import get_boxes, get_fields


def format_box(frame, x=0, outside=0, extra="", **attributes):
    values = "".join(f'<attribute name="{name}">{value}</attribute>' for name, value in attributes.items())
    edges = f'xtl="{x}" ytl="0" xbr="{x + 10}" ybr="20"'
    return f'<box frame="{frame}" keyframe="1" outside="{outside}" occluded="1" {edges} {extra}>{values}</box>\n'


def format_track(*shapes, number=0, label="person", extra=""):
    return f'<track id="{number}" label="{label}" source="manual" {extra}>\n{"".join(shapes)}</track>\n'


def format_task(number=1, source="clip.mp4", size=10, start=0, step=1, subset="default"):
    frames = f"<size>{size}</size><start_frame>{start}</start_frame><frame_filter>step={step}</frame_filter>"
    video = f"<original_size><width>64</width><height>48</height></original_size><source>{source}</source>"
    return f"<task><id>{number}</id><name>A task</name><subset>{subset}</subset>{frames}{video}</task>"


def format_export(*tracks, meta=None):
    return f"<annotations><version>1.1</version><meta>{meta or format_task()}</meta>\n{''.join(tracks)}</annotations>"


def get_spans(videos):
    return get_fields(videos.segments, "entity", "start", "end", "label")


def test_keyframes_are_interpolated_until_outside(write_file):
    shapes = (
        format_box(1, 0, action="pour"),
        format_box(3, 8),
        format_box(4, 8, outside=1),
        format_box(7, 5),
        format_box(8, outside=1),
    )
    videos = read_videos(write_file("a.xml", format_export(format_track(*shapes, number=4))))
    assert {frame: edges[0] for frame, edges in get_boxes(videos, "clip", "cvat_4").items()} == {1: 0, 2: 4, 3: 8, 7: 5}
    assert videos.segments == (Segment("clip", "cvat_4", "human", 1, 8, "pour"),)
    assert videos.videos == {"clip": VideoInfo(width=64, height=48)}


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ("(same) a (same) (same) b (same)", [(1, 4, "a"), (4, 6, "b")]),
        ("a a a b b b", [(0, 3, "a"), (3, 6, "b")]),
        ("a (same) a (same) (none) (same)", [(0, 2, "a"), (2, 4, "a")]),
        ("__undefined__ null null NA __undefined__ 倒", [(1, 3, "null"), (3, 4, "NA"), (5, 6, "倒")]),
    ],
)
def test_action_lasts_until_next_change(write_file, actions, expected):
    shapes = [format_box(frame, entity="ann", Action=action) for frame, action in enumerate(actions.split())]
    assert get_spans(read_videos(write_file("a.xml", format_export(format_track(*shapes))))) == [
        ("ann", *span) for span in expected
    ]


def test_tracks_with_equal_id_are_merged_and_unnamed_tracks_get_unique_ids(write_file):
    halves = [
        format_track(format_box(start, entity="cvat_2", action="pour"), format_box(start + 3, outside=1), number=start)
        for start in (0, 3)
    ]
    videos = read_videos(
        write_file("a.xml", format_export(*halves, format_track(format_box(0, entity=""), number=2, label="cup")))
    )
    assert [(track.entity, track.kind, track.class_name, len(track.frames)) for track in videos.tracks["clip"]] == [
        ("cvat_2", "human", "person", 6),
        ("cvat_3", "object", "cup", 1),
    ]
    assert get_spans(videos) == [("cvat_2", 0, 6, "pour")]


def test_project_frame_offsets_are_removed_per_subset(write_file):
    tasks = (
        format_task(7, "a.mp4", size=4, start=2, step=3),
        format_task(8, "b.mp4", start=5, step=2),
        format_task(3, "c.mp4", subset="x"),
    )
    tracks = [
        format_track(format_box(first, action="pour"), format_box(first + 2, 4), extra=f'task_id="{number}"')
        for number, first in ((7, 2), (8, 14 + 5), (3, 0))
    ]
    videos = read_videos(
        write_file("a.xml", format_export(*tracks, meta=f"<project><tasks>{''.join(tasks)}</tasks></project>"))
    )
    assert [list(get_boxes(videos, video, "cvat_0")) for video in "abc"] == [[2, 3, 4], [5, 6, 7], [0, 1, 2]]
    assert (videos.segments[1].start, videos.segments[1].end) == (5, 9)


def test_job_video_id_comes_from_attribute_or_archive_name(tmp_path):
    job = "<job><id>5</id><size>9</size></job><original_size><width>64</width><height>48</height></original_size>"
    for name, attributes in (("one", {"video": "0510"}), ("two", {})):
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr("annotations.xml", format_export(format_track(format_box(0, **attributes)), meta=job))
            archive.writestr("images/frame_000000.PNG", "")
    assert read_videos(tmp_path).videos == dict.fromkeys(["0510", "two"], VideoInfo(width=64, height=48))


def test_polygon_track_is_rejected(write_file):
    polygon = format_track('<polygon frame="0" points="1,2;3,4;5,1"/>', number=1)
    with pytest.raises(InputError, match="shape polygon"):
        read_videos(write_file("a.xml", format_export(format_track(format_box(0)), polygon)))


def test_repairs_and_ignored_attributes_are_logged(write_file, caplog):
    videos = read_videos(
        write_file("a.xml", format_export(format_track(format_box(0, extra='rotation="90"', mood="glad"))))
    )
    assert get_boxes(videos, "clip", "cvat_0") == {0: [-5, 5, 15, 15]}
    for warning in ("rotated", "mood", "cvat_0 of clip"):
        assert warning in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY e "x">]>' + format_export(format_track(format_box(0, action="&e;"))), "DOCTYPE"),
        (format_export(format_track(format_box(0)))[:-20], "not readable XML: .*line 4"),
        (format_export('<image id="0" name="a.png"/>'), "CVAT for images"),
        (format_export(format_track(format_box(10))), "line 3: frame 10 is outside its task's frames, 0 to 9"),
        (format_export(format_track(format_box("1.5"))), "line 3: frame is '1.5'"),
        (format_export(format_track(format_box(0, outside="yes"))), "outside is 'yes'"),
        (
            format_export(format_track(format_box(0).replace('xtl="0"', 'xtl="50"'))),
            "line 3: .*inverted.*`leave_out=clip`",
        ),
        (format_export(format_track(format_box(0).replace('xtl="0"', 'xtl="nan"'))), "not finite"),
        (format_export(format_track(format_box(0).replace('xtl="0"', ""))), "missing, or not a number"),
        (format_export(format_track(format_box(0, kind="robot"))), "kind is 'robot'"),
        (
            format_export(format_track(format_box(0, entity="a")), format_track(format_box(0, 5, entity="a"))),
            "another box for the same frame",
        ),
        (
            format_export(*(format_track(format_box(0, entity="a", part=name, action=name)) for name in "xy")),
            "starts 'y' here, but 'x'",
        ),
        (
            format_export(format_track(format_box(0, video="a")), format_track(format_box(0, video="b"))),
            "several videos",
        ),
        (format_export(meta=format_task(1) + format_task(2)), "the video 'clip' is also in"),
        (
            format_export(format_track(format_box(0), format_box(10**9)), meta=format_task(size=0)),
            "frames is over the limit",
        ),
        (
            format_export(*[format_track(format_box(0), format_box(9_000_000))] * 12, meta=format_task(size=0)),
            "boxes is over the limit",
        ),
    ],
    ids=lambda value: value if len(value) < 70 else "",
)
def test_invalid_export_is_rejected_with_its_cause(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_videos(write_file("a.xml", text))


def test_invalid_video_can_be_skipped(write_file):
    tracks = format_track(format_box(99), extra='task_id="1"'), format_track(format_box(10), extra='task_id="2"')
    path = write_file("a.xml", format_export(*tracks, meta=format_task(1, "bad.mp4") + format_task(2, "good.mp4")))
    assert list(read_videos(path, leave_out=["bad"]).tracks) == ["good"]


def simulate_cvat_round_trip(upload, labels, frames):
    """Simulates uploading to a job and exporting it, following CVAT's source code."""
    specs_by_label = {label["name"]: {spec["name"]: spec for spec in label["attributes"]} for label in labels}
    root = ElementTree.Element("annotations")
    meta = f"<size>{len(frames)}</size><start_frame>{frames[0]}</start_frame><frame_filter>step={frames.step}"
    root.append(ElementTree.fromstring(f"<meta><job>{meta}</frame_filter></job></meta>"))
    for number, uploaded in enumerate(reversed(ElementTree.parse(upload).findall("track"))):
        specs = specs_by_label[uploaded.get("label")]
        keyframes = {int(shape.get("frame")): shape for shape in uploaded if shape.get("keyframe") == "1"}
        assert set(keyframes) <= set(frames)
        exported, shape = ElementTree.SubElement(root, "track", uploaded.attrib, id=str(number)), None
        for frame in frames:
            shape = keyframes.get(frame, shape)
            if frame in keyframes or (shape is not None and shape.get("outside") == "0"):
                copy = ElementTree.SubElement(exported, shape.tag, shape.attrib, frame=str(frame))
                copy.extend(shape)
                for value in shape:
                    spec = specs[value.get("name")]
                    assert spec["input_type"] == "text" or value.text in spec["values"]
    return ElementTree.tostring(root, encoding="unicode")


NAMES = st.sampled_from(["0510", "null", "human", "=1+1", '<a b="&">', "a/b", "杯子", "two words"])


@st.composite
def draw_video_set(draw):
    video, tracks, segments = draw(NAMES), [], []
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    for entity, kind in zip(draw(st.lists(NAMES, min_size=1, unique=True)), ("human", "object"), strict=False):
        parts = draw(st.sampled_from([("",), ("", "joint")]))
        frames = np.array(sorted(draw(st.sets(st.integers(0, 19), min_size=1))))
        boxes = np.sort(rng.uniform(-50, 900, (len(frames), len(parts), 4)))
        boxes[:, 1:, 2:] = boxes[:, 1:, :2]
        boxes[1:, 1:][rng.random((len(frames) - 1, len(parts) - 1)) < 0.3] = np.nan
        tracks.append(Track(entity, kind, draw(st.just("") | NAMES), parts, frames, boxes))
        edges = sorted(draw(st.sets(st.sampled_from(range(0, 21, 2)))))
        labeled_spans = [(*span, draw(st.none() | NAMES)) for span in itertools.pairwise(edges)]
        segments += [Segment(video, entity, kind, *span) for span in labeled_spans if span[2]]
    return VideoSet({video: tuple(tracks)}, tuple(segments), {video: VideoInfo(frames=20)})


@given(draw_video_set())
def test_round_trip_through_cvat_is_lossless(tmp_path_factory, expected):
    directory = tmp_path_factory.mktemp("données")
    write_cvat(expected, directory / "upload")
    (upload,) = directory.glob("upload/*.xml")
    labels = json.loads((directory / "upload/labels.json").read_text("utf-8"))
    (directory / "export.xml").write_text(simulate_cvat_round_trip(upload, labels, range(20)), "utf-8")
    for actual in map(read_videos, (directory / "upload", directory / "export.xml")):
        assert actual.segments == expected.segments
        np.testing.assert_equal(actual.tracks, expected.tracks)


@pytest.fixture
def plain_directory(write_file):
    rows = "".join(f"v,{frame},ann,human,{frame},0,50,50\n" for frame in range(12))
    write_file("in/tracks.csv", f"video,frame,entity,kind,x1,y1,x2,y2\n{rows}")
    segments = "video,entity,kind,start,end,label\nv,ann,human,0,6,a\nv,ann,human,6,12,b\n"
    return write_file("in/segments.csv", segments).parent


def test_upload_contains_only_frames_of_task_with_frame_step(plain_directory, write_file):
    output_directory = plain_directory.with_name("out")
    flags = ["--to", "cvat", "--start-frame", "2", "--frame-step", "3", "--actions", "wait"]
    assert main(["convert", str(plain_directory), "--out", str(output_directory), *flags]) == 0
    labels = json.loads((output_directory / "labels.json").read_text())
    assert labels[0]["attributes"][0]["values"] == ["(same)", "(none)", "wait", "a", "b"]
    videos = read_videos(
        write_file("export.xml", simulate_cvat_round_trip(output_directory / "v.xml", labels, range(2, 12, 3)))
    )
    assert get_boxes(videos, "v", "ann") == {frame: [frame, 0, 50, 50] for frame in range(2, 12)}
    assert get_spans(videos) == [("ann", 2, 8, "a"), ("ann", 8, 12, "b")]


def test_cvat_files_can_be_scored_and_streamed(plain_directory):
    output_directory = plain_directory.with_name("out")
    hoi_jax.convert(plain_directory, output_directory, to_format="cvat")
    assert read_segments(output_directory / "v.xml") == read_segments(plain_directory)
    assert hoi_jax.score(output_directory, plain_directory)["human"]["f1@50"] == 100
    assert list(stream_tracks(output_directory / "v.xml")) == list(stream_tracks(plain_directory / "tracks.csv"))


@pytest.mark.parametrize(
    ("changes", "label", "message"),
    [
        ({"boxes": np.ones((1, 1, 6))}, "a", "3D"),
        ({"entity": "a\x01"}, "a", "control character"),
        ({"class_name": "c" * 65}, "a", "64 characters"),
        ({}, "(same)", "is reserved"),
    ],
)
def test_input_that_cvat_cannot_represent_is_rejected(tmp_path, changes, label, message):
    track = Track("ann", "human", "", ("",), np.array([0]), np.ones((1, 1, 4)))._replace(**changes)
    with pytest.raises(InputError, match=message):
        write_cvat(VideoSet({"v": (track,)}), tmp_path / "out", actions=[label])
    assert not any(tmp_path.iterdir())


def format_skeleton(frame, x, outside_points=(), **attributes):
    points = "".join(
        f'<points label="{label}" outside="{int(label in outside_points)}" occluded="1" points="{x + y},{y}"/>'
        for label, y in (("nose", 10), ("wrist", 30))
    )
    values = "".join(f'<attribute name="{name}">{value}</attribute>' for name, value in attributes.items())
    return f'<skeleton frame="{frame}" keyframe="1" z_order="0">{points}{values}</skeleton>\n'


def test_skeleton_becomes_keypoints_and_survives_round_trip(write_file, tmp_path):
    shapes = format_skeleton(0, 0, action="wave"), format_skeleton(2, 4, ["wrist"])
    export = write_file("a.xml", format_export(format_track(*shapes, format_skeleton(3, 4, ["nose", "wrist"]))))
    hoi_jax.convert(export, tmp_path / "upload", to_format="cvat")
    for videos in (read_videos(export), read_videos(tmp_path / "upload")):
        assert get_boxes(videos, "clip", "cvat_0", "wrist") == {0: [30, 30, 30, 30], 1: [32, 30, 32, 30]}
        assert get_boxes(videos, "clip", "cvat_0") == {0: [10, 10, 30, 30], 1: [12, 10, 32, 30], 2: [14, 10, 14, 10]}
        assert get_spans(videos) == [("cvat_0", 0, 3, "wave")]


@pytest.mark.parametrize(("attributes", "group"), [({"entity": "ann"}, ""), ({}, 'group_id="1"')])
def test_skeleton_joins_the_box_of_its_entity(write_file, attributes, group):
    skeleton = format_track(format_skeleton(0, 0, **attributes), label="pose", extra=group)
    box = format_track(format_box(0, entity="ann"), number=1, extra=group)
    cup = format_track(format_box(0, entity="cup"), number=2, label="cup", extra=group)
    videos = read_videos(write_file("a.xml", format_export(skeleton, box, cup)))
    expected = [("human", "person", ("", "nose", "wrist")), ("object", "cup", ("",))]
    assert get_fields(videos.tracks["clip"], "kind", "class_name", "parts") == expected
    assert get_boxes(videos, "clip", "ann") == {0: [0, 0, 10, 20]}
