import gzip
import io
import os
import subprocess
import sys
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoi_jax.errors import InputError
from hoi_jax.formats.registry import has_content
from hoi_jax.formats.videos.read import TrackRow, read_segments, read_videos, stream_tracks
from hoi_jax.formats.videos.write import create_segment_writer, write_segments, write_videos
from hoi_jax.records import Segment, Track, VideoInfo, VideoSet
from tests.formats.videos.helpers import get_boxes, get_fields

TRACKS = "video,frame,entity,kind,x1,y1,x2,y2\n"
SEGMENTS = "video,entity,kind,start,end,label\n"


def test_tables_are_identified_by_header_and_read_once(write_file, tmp_path, caplog):
    write_file(
        "a.csv",
        "video,frame,entity,kind,class,part,x1,y1,x2,y2\n"
        "007,5,cup,object,mug,,1,2,3,4\n007,1,me,Human,,head,10,20,30,40\n007,0,me,human,,eye,7,8,7,8\n",
    )
    write_file("b.csv", SEGMENTS + "007,me,human,2,6,NA\n007,me,human,1,2,NA\n007,me,human,0,1,null\n")
    write_file("c.csv", "video,subject,fps\n007,ann + bo,29.97\n")
    write_file("notes.txt", "same\nsame\n")
    video_set = read_videos([tmp_path, tmp_path / "b.csv", tmp_path])
    assert get_fields(video_set.tracks["007"], "entity", "kind", "class_name", "parts") == [
        ("me", "human", "", ("eye", "head")),
        ("cup", "object", "mug", ("",)),
    ]
    assert get_boxes(video_set, "007", "me", "head") == {1: [10, 20, 30, 40]}
    assert get_fields(video_set.segments, "start", "end", "label") == [(0, 1, "null"), (1, 2, "NA"), (2, 6, "NA")]
    assert video_set.videos == {"007": VideoInfo(("ann", "bo"), fps=29.97)}
    assert not caplog.text


def test_one_track_may_span_files(write_file):
    files = [write_file(f"{frame}.csv", TRACKS + f"v,{frame},me,human,1,2,3,4\n") for frame in (1, 0)]
    assert list(get_boxes(read_videos(files), "v", "me")) == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TRACKS + "v,0,me,human,50,50,20,20\n", "line 2: .*inverted"),
        (TRACKS + "v,0,me,human,1,2,inf,4\n", "line 2: x2 is 'inf'"),
        (TRACKS + "v,0,me,human,0.1,0.2,0.3,0.4\n", "fractions of the image"),
        (TRACKS + "v,-1,me,human,1,2,3,4\n", "line 2: frame is '-1'"),
        (TRACKS + "v,0,me,person,1,2,3,4\n", "line 2: kind is 'person'"),
        (TRACKS + "v,99999999999,me,human,1,2,3,4\n", "line 2: .*over the limit"),
        (TRACKS + "v,0,me,human,1,2,3,4\nv,0,me,human,1,2,3,5\n", "line 3: .*another box.*line 2.*`leave_out=v`"),
        (TRACKS + "v,0,me,human,1,2,3,4\nv,1,me,object,1,2,3,4\n", "line 3: .*kind object, but human"),
        (TRACKS + "v,0,me,human,1,2,3,4\nv,1,Me,human,1,2,3,4\n", "letter case"),
        (TRACKS + "1.2E+11,0,me,human,1,2,3,4\n", "spreadsheet rounded"),
        (TRACKS[:-1] + ",z1,z2\nv,0,me,human,1,2,3,4,,\nv,1,me,human,1,2,3,4,5,6\n", "line 3: .*z1 and z2"),
        ("video,frame,entity,kind,x,y,w,h\nv,0,me,human,1,2,3,4\n", "no column 'x1'"),
        (SEGMENTS + "v,me,human,0,10,a\nv,me,human,9,20,b\n", "line 3: .*overlaps.*line 2.*`leave_out=v`"),
        (SEGMENTS + "v,me,human,0,9,a\nv,me,human,10,19,b\nv,me,human,20,29,a\n", "line 3: .*look inclusive"),
        (SEGMENTS + "v,me,human,4,4,a\n", "line 2: .*is empty"),
        (SEGMENTS + "v,me,human,0,4,\n", "line 2: label is empty"),
        (SEGMENTS + "v,me,human,0,4,pick up\nv,me,human,4,5,Pick\xa0up\n", "spacing"),
        ("video,fps\nv,0\n", "line 2: fps is 0"),
        ("video,fps\nv,30\nv,15\n", "line 3: .*other values"),
        ("", "is empty"),
    ],
)
def test_ambiguous_files_are_rejected(write_file, text, message):
    with pytest.raises(InputError, match=f"in.csv.*{message}"):
        read_videos(write_file("in.csv", text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SEGMENTS + "510,me,human,0,4,a\n", "'510' in .*other.csv and '0510' in .*tracks.csv .*leading zeros"),
        (SEGMENTS + "0510,me,object,0,4,a\n", "tracks.csv: .*kind human, but object in .*other.csv"),
    ],
)
def test_inconsistent_files_are_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_videos([write_file("tracks.csv", TRACKS + "0510,0,me,human,1,2,3,4\n"), write_file("other.csv", text)])


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (TRACKS + "v,0,me,human,1,2,3,4\n" * 2, "duplicate rows"),
        (TRACKS + "v,0,me,human,1,2,3,4\nv,1,me,human,,,,\n", "1 rows with an empty box"),
        (TRACKS + "07,0,me,human,1,2,3,4\n7,0,me,human,1,2,3,4\n", "read as different videos"),
        (SEGMENTS + "v,me,human,0,4,a\n" * 2, "duplicate segments"),
        ("video,subjects\nv,ann\n", "Did you mean subject?"),
    ],
)
def test_repairs_are_logged(write_file, caplog, text, warning):
    read_videos(write_file("in.csv", text))
    assert warning in caplog.text


@pytest.mark.parametrize(("column", "ends"), [("end_inclusive", [10, 20, 30]), ("end_exclusive", [9, 19, 29])])
def test_end_column_name_selects_convention(write_file, column, ends):
    text = SEGMENTS.replace("end", column) + "v,me,human,0,9,a\nv,me,human,10,19,b\nv,me,human,20,29,a\n"
    assert [segment.end for segment in read_segments(write_file("in.csv", text))] == ends


def test_errors_in_skipped_video_are_ignored(write_file, caplog):
    path = write_file("in.csv", SEGMENTS + "bad,me,human,9,1,a\ngood,me,human,0,4,a\n")
    assert [segment.video for segment in read_videos(path, leave_out=["bad", "typo"]).segments] == ["good"]
    assert "not in the input: typo" in caplog.text


def test_segments_are_read_without_the_tracks(write_file, tmp_path):
    write_file("tracks.csv", TRACKS + "not a row\n")
    with pytest.raises(InputError, match="no labeled segments"):
        read_segments(tmp_path)
    write_file("segments.csv", SEGMENTS + "v,me,human,0,4,a\n")
    assert read_segments(tmp_path) == (Segment("v", "me", "human", 0, 4, "a"),)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 8)), "2 rows of features, but its track needs 3"),
        (np.zeros((8, 3)), "8 rows of features, but the video has 4 frames"),
        (np.zeros(3), r"shape \(frames, width\)"),
        (np.full((3, 8), np.inf), "infinite in frame 0"),
        (np.full((3, 8), None), "cannot be read"),
    ],
)
def test_features_are_validated_on_load(write_file, tmp_path, array, message):
    files = [write_file("t.csv", TRACKS + "v,2,me,human,1,2,3,4\n"), write_file("v.csv", "video,frames\nv,4\n")]
    np.savez(tmp_path / "v.npz", me=array)
    load = read_videos(files, features=tmp_path).features["v"]
    with pytest.raises(InputError, match=message):
        load()


def test_video_files_are_distinguished_from_image_files(write_file, tmp_path):
    write_file("images/list.txt", "a.jpg\nb.jpg\n")
    assert not has_content(write_file("images/truth.jsonl", '{"image": "a.jpg"}\n'), "videos")
    assert not has_content(tmp_path / "images", "videos")
    assert not has_content(tmp_path / "images", "videos", format="ppdm")
    assert has_content(write_file("videos/labels.csv", SEGMENTS), "videos")
    assert has_content(tmp_path / "videos", "videos")


def test_streamed_row_is_yielded_before_input_ends(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(read_descriptor, False)  # A reader that reads ahead then fails instead of blocking.
    with open(read_descriptor, "rb") as pipe, open(write_descriptor, "wb", buffering=0) as pipe_writer:  # noqa: PTH123
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=pipe))
        rows = stream_tracks("-")
        pipe_writer.write(b"\xef\xbb\xbfVideo;Frame;Entity;Kind;X1;Y1;X2;Y2\r\nv;0;me;human;1,5;2;3;4\r\n")
        assert next(rows) == TrackRow("v", 0, "me", "human", "", "", (1.5, 2, 3, 4))
        pipe_writer.write(b"v;1;me;human;9;2;3;4\r\n")
        with pytest.raises(InputError, match=r"standard input, line 3: .*inverted"):
            next(rows)


def test_streamed_segments_equal_a_written_file(tmp_path):
    segment, file = Segment("v", "me", "human", 0, 4, "=1+1", 0.5), io.StringIO()
    create_segment_writer(file)(segment)
    write_segments([segment], tmp_path / "out.csv.gz")
    assert file.getvalue() == SEGMENTS[:-1] + ",score\nv,me,human,0,4,'=1+1,0.5\n"
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode() == file.getvalue()
    assert read_segments(tmp_path / "out.csv.gz") == (segment,)


def test_write_videos_is_atomic_and_does_not_overwrite(write_file, tmp_path):
    write_file("existing/videos.csv", "old content")
    with pytest.raises(InputError, match="already exists"):
        write_videos(VideoSet(), tmp_path / "existing")
    with pytest.raises(ZeroDivisionError):
        write_videos(VideoSet(features={"v": lambda: 1 / 0}), tmp_path / "new")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["videos.csv"]


NAMES = st.sampled_from(["0510", "null", "NA", "file", "=1+1", "'-x", 'a,"b"', "a/b", "杯子", "two words", "video"])


@st.composite
def draw_video_set(draw):
    tracks, segments, videos, features = {}, [], {}, {}
    for video in draw(st.lists(NAMES, min_size=1, max_size=3, unique=True)):
        entities = list(
            zip(draw(st.lists(NAMES, min_size=1, max_size=2, unique=True)), ("human", "object"), strict=False)
        )
        rng = np.random.default_rng(draw(st.integers(0, 99)))
        tracks[video] = ()
        for entity, kind in entities:
            parts = draw(st.sampled_from([("",), ("", "joint_2", "joint_10"), ("=head",)]))
            frames = np.array(sorted({0, *draw(st.sets(st.integers(0, 19)))}))
            boxes = np.sort(rng.uniform(-50, 900, (len(frames), len(parts), draw(st.sampled_from([4, 6])))))
            boxes[1:, 1:][rng.random((len(frames) - 1, len(parts) - 1)) < 0.3] = np.nan
            tracks[video] += (Track(entity, kind, draw(st.just("") | NAMES), parts, frames, boxes),)
            ends = sorted(draw(st.sets(st.integers(1, 20))))
            for start, end in zip([0, *ends], ends, strict=False):
                segments.append(
                    Segment(video, entity, kind, start, end, draw(NAMES), draw(st.none() | st.floats(0, 1)))
                )
        videos[video] = VideoInfo(draw(st.sampled_from([(), ("1", "4")])), 20, draw(st.none() | st.floats(1, 99)))
        features[video] = {entity: rng.random((20, 3), np.float32) for entity, _ in entities}.copy
    return VideoSet(tracks, tuple(segments), videos, features)


@given(draw_video_set())
def test_write_read_round_trip_is_lossless(tmp_path_factory, expected):
    directory = tmp_path_factory.mktemp("données")
    write_videos(expected, directory)
    video_set = read_videos(directory)
    assert (video_set.segments, video_set.videos) == (expected.segments, expected.videos)
    np.testing.assert_equal(video_set.tracks, expected.tracks)
    for video, load in expected.features.items():
        np.testing.assert_equal(video_set.features[video](), load())
    streamed = [row.frame for row in stream_tracks(directory / "tracks.csv") if row.video == video]
    assert streamed == sorted(streamed)


def test_reader_does_not_import_jax_or_zarr():
    code = "import sys, hoi_jax.formats.videos.read; print({'jax', 'zarr'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_real_cad120_has_expected_counts(real_data):
    video_set = read_videos(real_data / "cad120")
    assert len(video_set.tracks) == len(video_set.videos) == 124
    assert sum(np.isfinite(track.boxes[..., 0]).sum() for track in chain(*video_set.tracks.values())) == 311_563
