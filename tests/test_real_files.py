"""Runs commands on realistic user files. Each gives the correct result, or a message that names the cause."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from hoi_jax.cli.main import main
from hoi_jax.formats.videos.read import read_videos

TRIPLET = {"human": [100, 50, 300, 400], "object": [250, 200, 330, 300], "object_class": "cup", "verb": "hold"}
TRACKS, SEGMENTS = "video,frame,entity,kind,x1,y1,x2,y2\n", "video,entity,kind,start,end,label\n"


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """A function that writes the files given by keyword, runs a command, and returns its exit status and output."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, **files):
        for name, content in files.items():
            text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
            Path(name.replace("_", ".")).write_text(text, "utf-8")
        return main(command.split()), "".join(capsys.readouterr())

    return run_command


def make_image(name="a", width=640, **changes):
    return {"image": name, "width": width, "height": 480, "interactions": [TRIPLET | changes]}


@pytest.mark.parametrize(
    ("truth", "predicted"),
    [
        (make_image("007.jpg"), make_image(7, score=1)),
        (make_image(verb="null", object_class="NA"), make_image(verb="null", object_class="NA", score=1)),
        (
            make_image("caf\u00e9", verb="持つ", object_class="чашка"),
            make_image("cafe\u0301", verb="持つ", object_class="Чашка", score=1),
        ),
    ],
)
def test_image_and_class_names_join_across_spellings(run_command, truth, predicted):
    status, output = run_command(
        "score --truth t.jsonl --predictions p.jsonl --json", t_jsonl=[truth], p_jsonl=[predicted]
    )
    assert status == 0 and '"full": 100.0' in output


@pytest.mark.parametrize(
    ("lines", "status", "message"),
    [
        ([make_image(human=[0.1, 0.1, 0.5, 0.9])], 2, "looks normalized"),
        (
            [make_image(object=[0.1, 0.1, 0.5, 0.9]), make_image("b", object=[0.2, 0.1, 0.5, 0.9])],
            2,
            "looks normalized",
        ),
        ([make_image(object=[250, 200, 80, 100])], 2, "not [x, y, width, height]"),
        ([make_image(human=[1, 2, float("nan"), 4])], 2, "line 1: a number is not finite"),
        ([make_image(human=[1, 2, 1e39, 4])], 2, "over the limit"),
        (
            [make_image(), {"image": "b", "interactions": [{"human": [1, 2, 3, 4], "verb": "x", "obj": 1}]}],
            2,
            "mean object",
        ),
        ([make_image(), make_image("b", note="duplicate")], 0, "these keys are not read: note"),
        ([make_image(object=[700, 200, 990, 300])], 0, "perhaps of another scale (1): a"),
    ],
)
def test_invalid_image_annotations_are_reported(run_command, lines, status, message):
    actual_status, output = run_command("convert a.jsonl --out out.jsonl", a_jsonl=lines)
    assert (actual_status, message in output, Path("out.jsonl").exists()) == (status, True, status == 0), output


def test_predictions_for_resized_images_are_rejected(run_command):
    files = {"t_jsonl": [make_image()], "p_jsonl": [make_image(width=1280, score=1)]}
    _, output = run_command("score --truth t.jsonl --predictions p.jsonl", **files)
    assert "image size differs from the labels'" in output


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("510,01,human,0,9,pour", "leading zeros"),
        ("0510,1,human,0,9,pour", "leading zeros"),
        ("0510,01,human,0,9,Pour", "letter case"),
    ],
)
def test_segment_ids_changed_by_spreadsheet_are_rejected(run_command, row, cause):
    shared = SEGMENTS + "w,ann,human,0,9,wait\n"
    files = {"t_csv": shared + "0510,01,human,0,9,pour", "p_csv": shared + row}
    status, output = run_command("score --truth t.csv --predictions p.csv", **files)
    assert status == 2 and cause in output


@pytest.mark.parametrize(
    ("files", "status", "message"),
    [
        ({"b_csv": TRACKS + "v,1,ann,human,0,0,9,9\nw,0,ann,human,.1,.1,.5,.5"}, 2, "video 'w' are fractions"),
        ({"b_csv": "1,1,0.1,0.1,0.3,0.3"}, 2, "video 'b' are fractions"),
        ({"b_csv": TRACKS + "w,0,ann,human,0,0,1e39,9"}, 2, "over the limit"),
        ({"b_csv": "video,fps\nv.mp4,25"}, 2, "a suffix like .mp4"),
        ({"b_csv": "video,fps\nv,25\nTotal,25"}, 0, "summary rows: Total"),
        ({"b_csv": "video,width,height\nv,64,48"}, 2, "outside its frame of 64 x 48"),
    ],
)
def test_invalid_video_tables_are_reported(run_command, files, status, message):
    actual_status, output = run_command(
        "convert a.csv b.csv --out out", a_csv=TRACKS + "v,0,ann,human,100,50,300,400", **files
    )
    assert (actual_status, message in output, Path("out").exists()) == (status, True, status == 0), output


def test_features_join_despite_macos_unicode_file_names(run_command):
    Path("features").mkdir()
    np.savez("features/cafe\u0301.npz", **{"zoe\u0301": np.ones((1, 3))})
    rows = "caf\u00e9,0,zo\u00e9,human,1,1,9,9\ncafe\u0301,0,new,object,1,1,9,9"
    status, output = run_command("convert . --out out", tracks_csv=TRACKS + rows)
    assert status == 0, output
    assert list(read_videos("out").features["caf\u00e9"]()) == ["zo\u00e9"]


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@SUM(A1)", "\uff1d1+1"])
def test_formula_like_names_are_escaped_and_round_trip(run_command, name):
    assert run_command("convert a.csv --out out.csv", a_csv=f"{SEGMENTS}{name},{name},human,0,1,{name}")[0] == 0
    _, row = csv.reader(Path("out.csv").read_text("utf-8").splitlines())
    assert row == [f"'{name}", f"'{name}", "human", "0", "1", f"'{name}"]
    assert read_videos("out.csv").segments[0].label == name


def test_never_predicted_label_is_reported(run_command):
    files = {
        "t_csv": SEGMENTS + "v,ann,human,0,5,wait\nv,ann,human,5,9,juggle",
        "p_csv": SEGMENTS + "v,ann,human,0,9,wait",
    }
    status, output = run_command("score --truth t.csv --predictions p.csv", **files)
    assert status == 0 and "training examples: labels (1): juggle" in output


@pytest.mark.parametrize(("info", "status"), [("[Sequence]\rframeRate=25\r", 0), ("[sequence]\nframeRate=25", 2)])
def test_mot_frame_rate_is_read_or_rejected(run_command, info, status):
    Path("s/gt").mkdir(parents=True)
    actual_status, output = run_command(
        "convert s --out out", **{"s/seqinfo_ini": info, "s/gt/gt_txt": "1,1,10,20,30,40"}
    )
    assert actual_status == status
    assert "no section [Sequence]" in output if status else read_videos("out").videos["s"].fps == 25


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"task": None}, "task=None. Expected images"),
        ({"task": "images", "data": {"unseen": None}}, "data.unseen=None. Expected str"),
    ],
)
def test_null_config_value_is_rejected(run_command, config, message):
    status, output = run_command("train --config c.json --data d --workdir w", c_json=[config])
    assert status == 2 and message in output
