"""Triplets as CSV."""

from pathlib import Path

import pytest

import hoi_jax
from hoi_jax import InputError
from hoi_jax.formats.images.read import read_interactions
from hoi_jax.formats.registry import has_content
from tests.formats.images.helpers import HUMAN, OBJECT, write_lines

HEADER = "image,verb,object_class,score,human_x1,human_y1,human_x2,human_y2,object_x1,object_y1,object_x2,object_y2"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("score", [{}, {"score": 1 / 3}])
@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
def test_round_trip_preserves_triplets(score, name):
    rows = [{"human": HUMAN, "object": OBJECT, "object_class": "cup", "verb": "hold"}, {"human": HUMAN, "verb": "run"}]
    lines = [{"image": '=a,"b".jpg', "width": 640, "height": 480, "interactions": [row | score for row in rows]}]
    path = write_lines(Path("in.jsonl"), *lines, {"image": "empty.jpg", "interactions": []})
    hoi_jax.convert(path, name)
    hoi_jax.convert(name, "out.jsonl")
    actual, expected = read_interactions("out.jsonl"), read_interactions(path)
    assert actual.to_table() == expected.to_table()
    assert actual.images == (expected.images[:1] if score else expected.images)
    assert name.endswith(".gz") or Path(name).read_text().splitlines()[1].startswith("\"'=a,")


def test_sorted_spreadsheet_export_is_scored(caplog):
    rows = [f"{image};Sit on;bench;0,5;0;0;9;9;5;5;20;{bottom};x" for image, bottom in ("a9", "b9", "a6")]
    Path("table.csv").write_text("\r\n".join(["\ufeff" + HEADER.replace(",", ";") + ";note", *rows]))
    triplets = read_interactions("table.csv")
    assert triplets.image.tolist() == [0, 0, 1] and set(triplets.verb) == {"sit_on"} and set(triplets.score) == {0.5}
    assert "ignoring the column 'note'" in caplog.text
    assert hoi_jax.score("table.csv", "table.csv")["full"] == pytest.approx(100)


def test_triplet_table_is_distinguished_from_video_tables():
    Path("table.csv").write_text(f"{HEADER}\n1,hold,cup,1,0,0,9,9,5,5,20,20\n")
    assert has_content("table.csv", "interactions") and not has_content(["table.csv", "."], "videos")
    Path("segments.csv").write_text("video,entity,kind,start,end,label\nv,ann,human,0,2,pour\n")
    assert has_content("segments.csv", "videos") and has_content(".", "videos")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\na,hold,cup,1,0,0,9,9,5,,20,20", "line 2: object_y1 is empty"),
        (f"{HEADER}\na,,cup,1,0,0,9,9,5,5,20,20", "line 2: verb is empty"),
        (f"{HEADER}\na,run,,1,0,0,9,9\na,sit,,,0,0,9,9", "some have none"),
        (f"{HEADER},width,height\na,run,,1,0,0,9,9,,,,,64,48\na,sit,,1,0,0,9,9", "line 3: the width and height of a"),
        ("image,verb,human_x1\na,run,0", "no column 'object_class'"),
    ],
)
def test_invalid_table_is_rejected(text, message):
    Path("table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_interactions("table.csv")


def test_unlabeled_people_are_not_dropped():
    path = write_lines(Path("in.jsonl"), {"image": "a", "interactions": [], "ignore": [HUMAN]})
    with pytest.raises(InputError, match="cannot store unlabeled and idle people"):
        hoi_jax.convert(path, "table.csv")
    assert not Path("table.csv").exists()


def test_size_with_thousands_separator_is_rejected(tmp_path):
    header = "image;verb;object_class;human_x1;human_y1;human_x2;human_y2;object_x1;object_y1;object_x2;object_y2"
    (tmp_path / "a.csv").write_text(f"{header};width;height\na.jpg;wave;;10;20;110;220;;;;;1.280;720\n")
    with pytest.raises(InputError, match=r"line 2.*thousands separator"):
        read_interactions(tmp_path / "a.csv")
