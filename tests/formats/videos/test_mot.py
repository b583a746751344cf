import zipfile

import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.records import VideoInfo
from tests.formats.videos.helpers import get_boxes, get_fields


def test_sequence_directory_supplies_tracks_and_metadata(write_file, tmp_path, caplog):
    write_file("MOT17-02/seqinfo.ini", "[Sequence]\nframeRate=14\nseqLength=600\nimWidth=1920\nimHeight=1080\n")
    write_file("MOT17-02/det/det.txt", "1,-1,1,1,5,5,0.9\n")
    write_file(
        "MOT17-02/gt/gt.txt", "1,10,11,21,30,40,1,1,1\n1,2,1,1,5,5,0,4,1\n1,3,1,1,5,5,0,12,1\n2,10,1,1,5,5,0,1,1\n"
    )
    video_set = read_videos(tmp_path)
    assert get_fields(video_set.tracks["MOT17-02"], "entity", "kind", "class_name") == [
        ("10", "human", "person"),
        ("2", "object", "bicycle"),
    ]
    assert get_boxes(video_set, "MOT17-02", "10") == {0: [10, 20, 40, 60]}
    assert video_set.videos == {"MOT17-02": VideoInfo((), 600, 14, 1920, 1080)}
    assert "confidence 0" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "1,7,11,21,30,40,0.9,3.5,8.1,0\n",
        "0 7 11 21 30 40\n",
        "frame,id,left,top,width,height,conf,class\n1.0,7.0,11,21,30,40,1,-1\n",
    ],
)
def test_tracker_results_are_read_as_humans(write_file, text):
    video_set = read_videos(write_file("clip.txt", text))
    assert video_set.tracks["clip"][0].kind == "human"
    assert get_boxes(video_set, "clip", "7") == {0: [10, 20, 40, 60]}


def test_labels_file_supplies_class_names(write_file, tmp_path):
    write_file("clip/gt/labels.txt", "cup\nPerson\n")
    write_file("clip/gt/gt.txt", "1,1,1,1,5,5,1,1,1\n1,2,1,1,5,5,1,2,1\n")
    tracks = read_videos(tmp_path).tracks["clip"]
    assert get_fields(tracks, "entity", "kind", "class_name") == [("2", "human", "Person"), ("1", "object", "cup")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,-1,1,1,5,5,0.9", "detections, not tracks"),
        ("1,1,1,1,-5,5", "negative size"),
        ("1,1,nan,1,5,5", "left is 'nan'"),
        ("1,1,1,1,5,5,1,0,-1", "class 0 .*labels.txt"),
    ],
)
def test_ambiguous_rows_are_rejected(write_file, row, message):
    with pytest.raises(InputError, match=f"clip.txt, line 1: .*{message}"):
        read_videos(write_file("clip.txt", row))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,1,9,9,5,5,0\n2,1,9,9,5,5,0\n", "seventh column .* class id"),
        ("1,1,9,9,5,5,0\n1,2,9,9,5,5,39\n", "seventh column .* class id"),
        ("1,1,9,9,5,5,0,1,1\n", "0 in every row"),
        ("1,1,9,9,5,5,0.8,1,-1,-1\n1,2,9,9,5,5,0.8,39,-1,-1\n", "class 39 in the eighth column"),
        ("1,1,9,9,5,5,0.8,3,0\n", "class 3 in the eighth column"),
        ("frame,id,x1,y1,x2,y2\n1,1,9,9,50,50\n", "column 5 is 'x2'"),
        ("frame,id,cx,cy,w,h\n1,1,9,9,5,5\n", "column 3 is 'cx'"),
        ("1,1,9,9,5,5\n1,2,0.2,0.2,0.1,0.1\n", "'2' of video 'clip' are fractions"),
    ],
)
def test_other_column_layouts_are_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_videos(write_file("clip.txt", text))


def test_labels_file_names_classes_in_ten_column_rows(write_file):
    write_file("labels.txt", "person\nkettle\n")
    tracks = read_videos(write_file("clip.txt", "1,1,9,9,5,5,0.8,1,-1,-1\n1,2,9,9,5,5,0,2,-1,-1\n")).tracks["clip"]
    assert get_fields(tracks, "entity", "kind", "class_name") == [("1", "human", "person"), ("2", "object", "kettle")]


@pytest.mark.parametrize(
    ("members", "expected"),
    [(["gt/gt.txt"], ["shop"]), (["gt.txt"], ["shop"]), (["gt/a.txt", "gt/b.txt"], ["a", "b"])],
)
def test_video_ids_come_from_archive_or_member_names(tmp_path, members, expected):
    with zipfile.ZipFile(tmp_path / "shop.zip", "w") as archive:
        for member in members:
            archive.writestr(member, "1,1,9,9,5,5\n")
    assert list(read_videos(tmp_path / "shop.zip").tracks) == expected


@pytest.mark.parametrize(("name", "message"), [("b.txt", "from 0 or from 1"), ("day2/a.txt", "also has the video id")])
def test_conflicting_files_are_rejected(write_file, tmp_path, name, message):
    write_file("a.txt", "0,1,9,9,5,5\n")
    write_file(name, "4,2,9,9,5,5\n")
    with pytest.raises(InputError, match=message):
        read_videos(tmp_path)
