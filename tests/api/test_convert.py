"""The `convert` command."""

import json
from pathlib import Path

import pytest

import hoi_jax
from hoi_jax.cli.main import main
from hoi_jax.formats.videos.read import read_segments, read_videos
from hoi_jax.io.files import read_text

TRIPLET = {"human": [0, 0, 9, 9], "object": [5, 5, 20, 20], "object_class": "cup", "verb": "hold", "score": 0.5}
INTERACTIONS = {"image": "a.jpg", "width": 64, "height": 48, "interactions": [TRIPLET]}
DETECTIONS = {"image": "a.jpg", "detections": [{"box": [0, 0, 9, 9], "class": "person", "score": 0.5}]}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "pairs.jsonl": json.dumps(INTERACTIONS),
        "boxes.jsonl": json.dumps(DETECTIONS),
        "invalid.jsonl": json.dumps(DETECTIONS) + '\n{"image": "b.jpg", "detections": 3}',
        "labels.csv": "video,entity,kind,start,end,label\nv,ann,human,0,2,pour\nw,ann,human,0,2,wait\n",
        "boxes.csv": "video,frame,entity,kind,x1,y1,x2,y2\nv,0,ann,human,0,0,9,9\n",
        "existing/segments.csv": "old",
        "existing/notes.txt": "unrelated",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def snapshot_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(("name", "record"), [("pairs.jsonl", INTERACTIONS), ("boxes.jsonl", DETECTIONS)])
def test_image_input_is_written_in_plain_format(name, record):
    hoi_jax.convert(name, "new/out.jsonl.gz")
    assert json.loads(read_text(Path("new/out.jsonl.gz"))) == record


def test_detections_are_written_to_directory():
    hoi_jax.convert("boxes.jsonl", "out")
    assert {path.name: json.loads(path.read_text()) for path in Path("out").iterdir()} == {
        "detections.jsonl": DETECTIONS
    }


def test_videos_are_written_to_directory_without_skipped_videos():
    assert main(["convert", "labels.csv", "boxes.csv", "--out", "out", "--leave-out", "w"]) == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["segments.csv", "tracks.csv", "videos.csv"]
    videos = read_videos("out")
    assert (list(videos.tracks), [segment.label for segment in videos.segments]) == (["v"], ["pour"])


def test_single_table_is_written_to_csv_file():
    hoi_jax.convert("labels.csv", "segments.csv")
    hoi_jax.convert("boxes.csv", "tracks.csv")
    assert read_segments("segments.csv") == read_segments("labels.csv")
    assert list(read_videos("tracks.csv").tracks) == ["v"]


def test_overwrite_replaces_only_files_of_the_same_name():
    assert main(["convert", "labels.csv", "--out", "existing", "--overwrite"]) == 0
    assert read_segments("existing/segments.csv") == read_segments("labels.csv")
    assert Path("existing/notes.txt").read_text() == "unrelated"
    hoi_jax.convert("pairs.jsonl", "boxes.jsonl", overwrite=True)
    assert json.loads(Path("boxes.jsonl").read_text()) == INTERACTIONS


def test_overwrite_preserves_input_in_output_directory():
    Path("labels.csv").rename("segments.csv")
    snapshot = snapshot_files()
    assert main(["convert", "segments.csv", "--out", ".", "--overwrite"]) == 2
    assert snapshot_files() == snapshot


def test_split_must_match_file_name(capsys):
    Path("pairs.jsonl").rename("train.jsonl")
    assert main(["convert", "train.jsonl", "--out", "out.jsonl", "--split", "test"]) == 2
    assert "contains only train" in capsys.readouterr().err
    assert main(["convert", "train.jsonl", "--out", "out.jsonl", "--split", "train"]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.json --out out", "missing.json: no such file"),
        ("invalid.jsonl --out out.jsonl", "invalid.jsonl, line 2"),
        ("pairs.jsonl --out boxes.jsonl", "boxes.jsonl already exists"),
        ("pairs.jsonl --out pairs.jsonl --overwrite", "is also an input"),
        ("pairs.jsonl --out existing --to interactions --overwrite", "existing is a directory"),
        ("pairs.jsonl --out out.jsonl --from interaction", "Did you mean interactions"),
        ("pairs.jsonl --out out.jsonl --leave-out v", "--leave-out cannot be used with images"),
        ("boxes.jsonl --out out.jsonl --to interactions", "Unknown format interactions for writing detections"),
        ("boxes.jsonl --out out.csv", "Use the extension .jsonl"),
        ("pairs.jsonl --out out.csv --to interactions", "Use the extension .jsonl"),
        ("pairs.jsonl --out out.jsonl --to csv", "--to csv requires the extension .csv"),
        ("pairs.jsonl --out out.jsonl --split test", "pairs.jsonl is not divided into splits"),
        ("pairs.jsonl --out new/caches --to hico-det-results", "convert: new/caches: the caches identify images"),
        ("invalid.jsonl --out new/deep/out.jsonl", "line 2"),
        ("labels.csv --out boxes.jsonl --overwrite", "to a directory, or to a .csv file"),
        ("boxes.csv --out out.xml --to cvat", "--to cvat requires a directory"),
        ("boxes.csv --out out --actions pour", "--actions cannot be used"),
        ("labels.csv --out out --to cvat", "no tracks"),
        ("labels.csv --out existing", "segments.csv already exists"),
        ("labels.csv --out out --split test", "--split cannot be used with videos"),
        ("labels.csv --out out.jsonl", "to a directory, or to a .csv file"),
        ("labels.csv boxes.csv --out out.csv", "either tracks or segments"),
    ],
)
def test_invalid_input_modifies_no_files(arguments, message, capsys):
    snapshot = snapshot_files()
    assert main(["convert", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert snapshot_files() == snapshot


@pytest.mark.parametrize(
    "arguments", ["input --out input/segments.csv", "input --out input/nested", "links --out input/segments.csv"]
)
def test_overwrite_rejects_output_in_input_directory(arguments, capsys):
    hoi_jax.convert("labels.csv", "input")
    hoi_jax.convert("labels.csv", "input/nested")
    Path("links").mkdir()
    Path("links/link.csv").symlink_to("../input/segments.csv")
    snapshot = snapshot_files()
    assert main(["convert", *arguments.split(), "--leave-out", "w", "--overwrite"]) == 2
    assert "is also an input" in capsys.readouterr().err
    assert snapshot_files() == snapshot


@pytest.mark.parametrize(
    ("arguments", "stale_file"),
    [
        ("boxes.csv", "features/v.npz"),
        ("boxes.csv", "extractor.json"),
        ("boxes.csv --to cvat", "w.xml"),
        ("boxes.jsonl", "features/a.npy"),
    ],
)
def test_overwrite_rejects_stale_output_files(arguments, stale_file, capsys):
    Path("output/features").mkdir(parents=True)
    Path("output", stale_file).write_text("<annotations/>")
    snapshot = snapshot_files()
    assert main(["convert", *arguments.split(), "--out", "output", "--overwrite"]) == 2
    assert f"{stale_file} would remain" in capsys.readouterr().err
    assert snapshot_files() == snapshot
