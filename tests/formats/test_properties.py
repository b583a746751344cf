"""Property tests of all readers: valid files round-trip, and corrupted files raise only `InputError`."""

import gzip
import json
import pickle
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat

import hoi_jax
from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.formats.images.write import write_interactions
from hoi_jax.formats.videos.read import read_segments, read_videos
from hoi_jax.io.mat import write_cell_array
from hoi_jax.vocabularies import load_vocabulary

XYWH = st.tuples(*[st.integers(4, 4000).map(lambda quarters: quarters / 4 + 2)] * 4)
BOXES = XYWH.map(lambda box: [*box[:2], box[0] + box[2], box[1] + box[3]])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@given(
    st.lists(st.sampled_from(["a", "b", "null", "NA", "倒"]), min_size=1, max_size=30), st.sampled_from(["\n", "\r\n"])
)
def test_ms_tcn_segments_expand_to_frame_labels(directory, labels, newline):
    (directory / "v.txt").write_text(newline.join(labels), "utf-8", newline="")
    segments = read_segments(directory / "v.txt", format="ms-tcn")
    assert [segment.label for segment in segments for _ in range(segment.start, segment.end)] == labels


@given(st.dictionaries(st.tuples(st.integers(1, 9), st.integers(1, 3)), XYWH, min_size=1), st.sampled_from(", ;\t"))
def test_mot_accepts_any_row_order_and_separator(directory, boxes, separator):
    (directory / "m.txt").write_text("".join(separator.join(map(str, key + box)) + "\n" for key, box in boxes.items()))
    actual = {
        (frame + 1, int(track.entity)): (x1 + 1, y1 + 1, x2 - x1, y2 - y1)
        for track in read_videos(directory / "m.txt").tracks["m"]
        for frame, (x1, y1, x2, y2) in zip(track.frames.tolist(), track.boxes[:, 0].tolist(), strict=True)
    }
    assert actual == boxes


@given(st.lists(st.tuples(st.integers(1, 3), XYWH), min_size=1))
def test_coco_results_preserve_order_within_image(directory, rows):
    (directory / "c.json").write_text(
        json.dumps([{"image_id": key, "category_id": 1, "bbox": box} for key, box in rows])
    )
    actual = [
        (int(detections.image), (x1, y1, x2 - x1, y2 - y1))
        for detections in read_detections(directory / "c.json")
        for x1, y1, x2, y2 in detections.box.tolist()
    ]
    assert sorted(actual, key=lambda row: row[0]) == sorted(rows, key=lambda row: row[0])


@pytest.mark.parametrize(
    ("name", "classes"),
    [("r.pkl", [("hold_obj", None), ("cut_instr", None)]), ("r.mat", load_vocabulary("hico-det").classes)],
)
@given(data=st.data())
def test_official_results_formats_round_trip_exactly(directory, name, classes, data):
    def list_sorted_rows(record):
        columns = record.image, record.verb, record.object_class, record.human, record.object, record.score
        return sorted(zip(*(column.tolist() for column in columns), strict=True))

    triplets = st.builds(
        lambda pair, **fields: {"verb": pair[0], "object_class": pair[1], **fields},
        st.sampled_from(classes),
        human=BOXES,
        object=BOXES,
        score=st.floats(0, 1),
    )
    lines = [{"image": image, "interactions": data.draw(st.lists(triplets, min_size=1, max_size=4))} for image in "12"]
    (directory / "r.json").write_text(json.dumps(lines))
    written = read_interactions(directory / "r.json")
    write_interactions(written, directory / name, images=written.images)
    assert list_sorted_rows(read_interactions(directory / name, images=written.images)) == list_sorted_rows(written)


def test_scipy_reads_written_cell_array(directory):
    values = np.arange(18.0).reshape(2, 9)
    write_cell_array(directory / "cells.mat", "all_boxes", (2, 3), {(0, 2): values})
    cells = loadmat(directory / "cells.mat")["all_boxes"]
    assert [[cell.shape for cell in row] for row in cells] == [[(0, 0), (0, 0), (2, 9)], [(0, 0)] * 3]
    np.testing.assert_array_equal(cells[0, 2], values)


PAIR = {"human": [1, 2, 30, 40], "object": [5, 6, 70, 80], "object_class": "cup", "verb": "hold", "note": 1}
HOI = {"subject_id": 0, "object_id": 0, "category_id": 37}
SAMPLES = {
    "tracks.csv": "video,frame,entity,kind,x1,y1,x2,y2\nv,0,ann,human,1,2,30,40\nv,1,ann,human,1,2,30,40\n",
    "segments.csv": "video,entity,kind,start,end,label\nv,ann,human,0,4,a\nv,ann,human,4,9,b\n",
    "videos.csv.gz": gzip.compress(b"video,subject,frames,fps\nv,ann,9,25\n", mtime=0),
    "mot.txt": "1,1,10,20,30,40,1,1,1\n2,2,10,20,30,40,1,3,1\n",
    "labeling.txt": "0510,1,24,reaching,reachable\n0510,25,60,moving,movable\n",
    "subject_1/task_1/take_0.json": '{"right_hand": [0, 1, 5, 2, 9], "left_hand": [0, null, 9]}',
    "cvat.xml": "<annotations><meta><task><name>v</name><size>9</size><start_frame>1</start_frame></task></meta>"
    '<track id="0" label="cup"><box frame="1" xtl="1" ytl="2" xbr="30" ybr="40"><attribute name="action">a'
    '</attribute></box><points frame="5" outside="1" points="3,4"/></track></annotations>',
    "pairs.jsonl": json.dumps({"image": "a", "width": 99, "interactions": [PAIR]}),
    "boxes.jsonl": json.dumps({"image": "a", "detections": [{"box": [1, 2, 30, 40], "class": "cup", "score": 0.5}]}),
    "coco.json": json.dumps([{"image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 40], "keypoints": [5, 6, 1]}]),
    "ppdm.json": json.dumps(
        [{"file_name": "HICO_1", "annotations": [{"bbox": [1, 2, 30, 40], "category_id": 1}], "hoi_annotation": [HOI]}]
    ),
    "results.pkl": pickle.dumps([{"image_id": 1, "person_box": [1, 2, 30, 40], "hold_agent": 0.5}], protocol=2),
}
REPLACEMENTS = st.sampled_from(
    [b"", b"-", b"0", b"9" * 20, b"e999", b",", b'"', b"\n", b"\r", b"\0", b"\xff", b".5", b"null"]
)


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=40)
@given(position=st.floats(0, 1), length=st.integers(0, 3), replacement=REPLACEMENTS)
def test_corrupted_file_raises_only_input_error(tmp_path_factory, name, position, length, replacement):
    sample = SAMPLES[name] if isinstance(SAMPLES[name], bytes) else SAMPLES[name].encode()
    directory, start = tmp_path_factory.mktemp("corrupted"), int(position * len(sample))
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(sample)
    hoi_jax.convert(path, directory / "valid")
    path.write_bytes(sample[:start] + replacement + sample[start + length :])
    with suppress(InputError):
        hoi_jax.convert(path, directory / "out")
        assert (directory / "out").exists()
    assert not list(directory.glob(".partial-*"))
