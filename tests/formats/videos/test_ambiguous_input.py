"""Ambiguous input is either read completely or rejected with an error that names the cause."""

import zipfile

import numpy as np
import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import read_segments, read_videos, stream_tracks
from hoi_jax.records import VideoInfo

TRACKS = "video,frame,entity,kind,x1,y1,x2,y2\n"
SEGMENTS = "video,entity,kind,start,end,label\n"
LABELS = SEGMENTS + "v,me,human,0,2,cut\n"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": SEGMENTS + "w,me,human,0,4,cut\nw,me,human,5,9,mix\n"}, "look inclusive"),
        ({"a.csv": "video,frames\nv,1\n"}, "has 1 frames, but its tracks or segments need 2"),
        ({"a.csv": TRACKS + "v,1,me,human,1,2,3,4\nv,2,me,human,1,2,3,4\n"}, "count from 1 in the tracks"),
        ({"a.csv": "video;width;height\nv;1.280;720\n"}, "width 1.28.*thousands"),
        ({"a.csv": TRACKS.replace(",", ";") + "v;0;me;human;1.100;50;1.300;400\n"}, "x1 is '1.100'.*thousands"),
        ({"a.csv": TRACKS + "v,0,me,human,1,2,30,40\nv,0,cup,object,0,0,.5,.5\n"}, "'cup' .* fractions"),
        ({"a.csv": "video,participant\nv,ann\n"}, "'participant' is not read"),
        ({"a.csv": "video,frame rate\nv,25\n"}, "'frame_rate' is not read"),
        ({"a.csv": SEGMENTS[:-1] + ",subject\nw,me,human,0,2,cut,ann\n"}, "Put it in a videos table"),
        ({"a.csv": TRACKS[:-1] + ",category\nv,0,me,human,1,2,3,4,person\n"}, "Rename it to class"),
        ({"a.csv": "video,subject\nv,3\nw,03\n"}, "leading zeros"),
        ({"a.csv": "video,subject\nv,P3\nw,p_03\n"}, "leading zeros"),
        ({"a.csv": "video,subject\nv,ann\nw,bo\nx,ann & bo\n"}, r"Write ann\+bo"),
        ({"a.csv": "video,subject\nv,N/A\n"}, "placeholder"),
        ({"a.csv": LABELS.replace("video", "clip")}, "no column 'video'"),
        ({"a.csv": "video,begin,stop,action\nw,0,2,cut\n"}, "no column 'entity'"),
        ({"run/a.csv": SEGMENTS[:-1] + ",score\nw,me,human,0,2,cut,0.5\n"}, "as predictions do"),
        ({"d/" * 9 + "a.csv": LABELS}, "limit of 8 directory levels"),
    ],
)
def test_ambiguous_directory_is_rejected(write_file, tmp_path, files, message):
    for name, text in (files | {"labels.csv": LABELS}).items():
        write_file(name, text)
    with pytest.raises(InputError, match=message):
        read_videos(tmp_path, needs_subjects=True)


def test_segments_with_other_column_names_are_not_skipped_as_tracks(write_file, tmp_path):
    write_file("a.csv", LABELS)
    write_file("b.csv", "video,entity,kind,from,to,action\nw,me,human,0,2,cut\n")
    with pytest.raises(InputError, match="no column 'start'"):
        read_segments(tmp_path)


def test_unread_column_is_accepted_if_another_file_supplies_its_field(write_file, tmp_path):
    write_file("a.csv", SEGMENTS[:-1] + ",subject\nv,me,human,0,2,cut,ann\n")
    write_file("b.csv", "video,subject\nv,ann\n")
    assert read_videos(tmp_path, needs_subjects=True).videos["v"].subjects == ("ann",)


def test_tables_in_subdirectories_are_read(write_file, tmp_path):
    write_file("a.csv", LABELS)
    write_file("week2/monday/a.csv", LABELS.replace("v,", "w,"))
    assert {segment.video for segment in read_segments(tmp_path)} == {"v", "w"}


def test_archive_beside_tables_is_rejected_if_it_adds_videos(write_file, tmp_path):
    write_file("a.csv", LABELS)
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("a.csv", LABELS.replace("v,", "w,"))
    with pytest.raises(InputError, match=r"more\.zip has tracks or segments of w"):
        read_segments(tmp_path)
    assert len(read_segments([tmp_path, tmp_path / "more.zip"])) == 2


@pytest.mark.parametrize("summary_row", ["Total,2,4", "Grand total,,", "Average,,3.5"])
def test_summary_row_is_not_a_video(write_file, tmp_path, summary_row):
    write_file("a.csv", LABELS + "sum,me,human,0,2,cut\nTotal,,,,4,\n")
    write_file("b.csv", f"video,subject,frames\nv,ann,2\nsum,bo,2\n{summary_row}\n")
    assert read_videos(tmp_path).videos == {"v": VideoInfo(("ann",), 2), "sum": VideoInfo(("bo",), 2)}


def test_decimal_points_in_a_semicolon_file_are_read(write_file):
    path = write_file("a.csv", TRACKS.replace(",", ";") + "v;0;me;human;1.125;50.500;130;400\n")
    assert next(stream_tracks(path)).box == (1.125, 50.5, 130, 400)


def test_stream_rejects_normalized_box_after_pixel_boxes(write_file):
    with pytest.raises(InputError, match=r"line 3: .*fractions"):
        list(stream_tracks(write_file("a.csv", TRACKS + "v,0,me,human,1,2,30,40\nv,0,cup,object,.1,.1,.5,.5\n")))


def test_leave_out_with_another_spelling_is_rejected(write_file):
    with pytest.raises(InputError, match="spells that video 'v'"):
        read_videos(write_file("a.csv", LABELS), leave_out=["v.mp4"])


def test_two_feature_files_of_one_video_are_rejected(write_file, tmp_path):
    for directory in ("a", "a/b"):
        write_file(f"{directory}/labels.csv", LABELS)
        np.savez(write_file(f"{directory}/features/v.npz", ""), me=np.ones((2, 1)))
    with pytest.raises(InputError, match="also has features in"):
        read_videos(tmp_path)


def test_nul_padding_and_markdown_fence_are_not_data(write_file):
    assert list(read_videos(write_file("a.csv", "```csv\nvideo,fps\nv\0\0,25\n```\n")).videos) == ["v"]
