import json
import shlex
from pathlib import Path
from xml.etree.ElementTree import parse

import numpy as np
import pytest
from PIL import ExifTags, Image

import hoi_jax
from hoi_jax.cli.main import main
from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_interactions
from tests.formats.images.helpers import submit_prelabels, write_json
from tests.vision.helpers import PERSON_BOX, SCENE_SIZE, compute_mean_difference, draw_scene
from tests.vision.interactions.stub_detector import StubDetector

CUP_POSITIONS = {"a.png": 60, "day 2/b&#.tif": 90, "rotated.png": 120}


@pytest.fixture(autouse=True)
def stub_detector(detector, monkeypatch, tmp_path):
    """Replaces the models, and changes to a directory that has `photos/`."""
    monkeypatch.chdir(tmp_path)
    Path("photos/day 2").mkdir(parents=True)
    for name, cup_x in CUP_POSITIONS.items():
        draw_scene(cup_x).save(Path("photos", name))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    draw_scene(120).transpose(Image.Transpose.ROTATE_90).save("photos/rotated.png", exif=exif)
    stub = StubDetector()
    monkeypatch.setattr("hoi_jax.api.label.load_detector", lambda **_: stub)
    return stub


def read_tasks(directory):
    return json.loads(Path(directory, "tasks.json").read_text())


def list_config_values(directory, tag):
    return [element.get("value") for element in parse(directory / "config.xml").iter(tag)]


def test_tasks_show_upright_copies_and_export_original_names(capsys):
    Path("photos/live.mov").touch()
    assert main(["label", "photos", "--out", "my labels", "--verbs", "wave"]) == 0
    tasks = read_tasks("my labels/round-1")
    for task in tasks:
        with Image.open(Path("my labels", task["data"]["image"].removeprefix("/data/local-files/?d="))) as preview:
            expected = draw_scene(CUP_POSITIONS[task["data"]["photo_name"]])
            assert preview.format == "JPEG" and not preview.getexif() and compute_mean_difference(preview, expected) < 3
    truth = read_interactions(write_json(Path("export.json"), submit_prelabels(tasks)))
    assert sorted(truth.images) == [*CUP_POSITIONS] and truth.verb.tolist() == ["verb_0"] * 3
    assert (truth.sizes == SCENE_SIZE).all() and (truth.human == PERSON_BOX).all()
    assert truth.object[:, 0].tolist() == [CUP_POSITIONS[name] for name in truth.images]
    output = capsys.readouterr().out
    assert f"LOCAL_FILES_DOCUMENT_ROOT={Path('my labels').resolve()}" in shlex.split(output.splitlines()[2])
    command = shlex.split(output.splitlines()[-1].replace("EXPORT", "export"))[1:]
    assert main([*command, "--test-fraction", "0"]) == 0


def test_next_round_omits_labeled_photos_and_offers_their_verbs(stub_detector):
    first = hoi_jax.create_labeling_tasks("photos", "out", count=1)
    assert {"ride", "verb_0"} < {*list_config_values(first.directory, "Relation")}
    assert list_config_values(first.directory, "Label") == ["person", "cup"]
    export = submit_prelabels(read_tasks(first.directory))
    export[0]["annotations"][0]["result"][-1]["labels"] = ["juggle"]
    stub_detector.picture_names.clear()
    second = hoi_jax.create_labeling_tasks(
        "photos", "out", model="run", verbs="wave", labels=write_json(Path("export.json"), export)
    )
    assert second.directory.name == "round-2" and len(read_tasks(first.directory)) == 1
    assert sorted(first.photos + second.photos) == [*CUP_POSITIONS]
    assert stub_detector.picture_names == sorted(second.photos)
    assert list_config_values(second.directory, "Relation") == ["juggle", "verb_0", "verb_1", "wave"]
    write_json(Path("second.json"), submit_prelabels(read_tasks(second.directory)))
    with pytest.raises(InputError, match="All 3 photos are already in `labels`"):
        hoi_jax.create_labeling_tasks("photos", "out", labels=["export.json", "second.json"])


def test_results_of_detect_are_reused(stub_detector, monkeypatch):
    monkeypatch.setattr("hoi_jax.api.detect.load_detector", lambda: stub_detector)
    hoi_jax.detect("photos", "detected")
    stub_detector.interrupt_after = 0
    assert len(hoi_jax.create_labeling_tasks("photos", "out", detect_out="detected").photos) == 3


def test_photo_without_boxes_is_last(siglip, monkeypatch):
    monkeypatch.setattr("hoi_jax.api.label.load_detector", hoi_jax.load_detector)
    draw_scene(None, has_person=False).save("photos/0.png")
    result = hoi_jax.create_labeling_tasks(["photos/0.png", "photos/a.png"], "out")
    assert result.photos == ["a.png", "0.png"] and read_tasks(result.directory)[1]["predictions"][0]["result"] == []


def test_unreadable_photo_is_an_error_unless_skipped():
    Path("photos/corrupt.jpg").write_bytes(np.arange(9).tobytes())
    with pytest.raises(InputError, match=r"corrupt\.jpg.*skip_unreadable"):
        hoi_jax.create_labeling_tasks("photos", "out")
    result = hoi_jax.create_labeling_tasks("photos", "out", skip_unreadable=True)
    assert result.directory.name == "round-1" and sorted(result.photos) == [*CUP_POSITIONS]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "photos/out"}, "`out` must be outside photos"),
        ({"count": 0}, "`count` must be at least 1"),
        ({"verbs": ["pay $5"]}, "cannot be a label"),
    ],
)
def test_invalid_arguments_are_rejected_before_detection(stub_detector, options, message):
    with pytest.raises(InputError, match=message):
        hoi_jax.create_labeling_tasks("photos", **{"out": "out"} | options)
    assert not stub_detector.picture_names
