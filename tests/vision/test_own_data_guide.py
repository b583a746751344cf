"""Runs the code blocks of docs/own-data.md on synthetic pictures, with a fake detector."""

import json
import re
import shlex
import zipfile
from pathlib import Path
from unittest.mock import Mock

import pytest

from hoi_jax.formats.videos.read import read_segments
from tests.formats.images.helpers import submit_prelabels, write_json
from tests.tasks.videos.helpers import TINY_OVERRIDES
from tests.vision.helpers import (
    SHORT_TRAINING,
    draw_scene,
    write_cup_video,
)

pytestmark = pytest.mark.usefixtures("quick_compilation", "detector")

GUIDE = (Path(__file__).parents[2] / "docs/own-data.md").read_text()


def get_code_blocks(section, language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE.split(f"\n## {section}\n")[1].split("\n## ")[0], re.DOTALL)


@pytest.fixture
def command_runner(command, backbones, tmp_path, monkeypatch):
    """A function that runs a block's commands with small models, and returns the last one's output."""
    monkeypatch.chdir(tmp_path)

    def run_block(block, config=SHORT_TRAINING):
        extra_flags = {
            "extract": [] if "--backbone" in block else ["--backbone", backbones[0]],
            "label": ["--threshold", "0"],
            "predict": ["--threshold", "0"] if "new.jpg" in block else [],
            "train": [f"--config.{key}={value}" for key, value in config.items()],
        }
        for line in block.replace("\\\n", "").splitlines():
            _, name, *arguments = shlex.split(line)
            printed = command(name, *arguments, *extra_flags.get(name, ()))
        return printed.out

    return run_block


@pytest.fixture
def photos(command_runner, siglip, monkeypatch):
    """Ten photos whose layouts are not near-duplicates, and a backbone that computes the fake SigLIP's features."""
    backbone = Mock(config=siglip.config, width=1, side_effect=lambda *inputs: list(map(siglip.embed_boxes, *inputs)))
    monkeypatch.setattr("hoi_jax.vision.extractor.Backbone", lambda _: backbone)
    Path("photos").mkdir()
    for number, name in enumerate("abcdefghij"):
        draw_scene(55 + 7 * number).save(f"photos/{name}.jpg")
    draw_scene().save("new.jpg")


@pytest.mark.usefixtures("photos")
def test_label_studio_workflow_trains_and_starts_next_round(command_runner):
    label, train, label_more, _, _ = get_code_blocks("From photos", "sh")
    command_runner(label)
    *tasks, unlabeled_task = json.loads(Path("labeling/round-1/tasks.json").read_text())
    write_json(Path("export.json"), submit_prelabels(tasks))
    printed = command_runner(train)
    assert all(words in printed for words in ("and cup", "hold 0.", "drink_with 0."))
    assert Path("drawn/new.jpg").exists()
    assert "data:image/jpeg" in Path("runs/photos/report.html").read_text()
    command_runner(label_more)
    assert [task["data"] for task in json.loads(Path("labeling/round-2/tasks.json").read_text())] == [
        unlabeled_task["data"]
    ]


@pytest.mark.usefixtures("photos")
def test_spreadsheet_is_prepared_without_a_script(command_runner):
    *_, extract, prepare = get_code_blocks("From photos", "sh")
    command_runner(extract)
    Path("labels.csv").write_text(
        get_code_blocks("From photos", "csv")[0] + "".join(f"{name}.jpg,1,hold,2\n" for name in "defghij")
    )
    counts = re.findall(r"(\w+): (\d+) images, (\d+) pairs", command_runner(prepare))
    assert [split for split, _, _ in counts] == ["train", "test"]
    assert [sum(int(row[column]) for row in counts) for column in (1, 2)] == [10, 11]


def test_video_workflow_trains_and_predicts(command_runner):
    track, upload, download, train = get_code_blocks("From video", "sh")
    for name in ("clips/a", "clips/b", "clips/c", "new"):
        write_cup_video(Path(f"{name}.mp4"))
    command_runner(track + upload)
    Path("exports").mkdir()
    for path in Path("upload").glob("*.xml"):
        text = path.read_text()
        for frame, action in ((0, "idle"), (20, "move")):
            text = re.sub(rf'(<box frame="{frame}".*?)\(same\)', rf"\g<1>{action}", text)
        with zipfile.ZipFile(f"exports/task_{path.stem}.zip", "w") as export:
            export.writestr("annotations.xml", text)
    command_runner(download)
    assert {(segment.start, segment.end, segment.label) for segment in read_segments("corrected/segments.csv")} == {
        (0, 20, "idle"),
        (20, 40, "move"),
    }
    command_runner(train, TINY_OVERRIDES | SHORT_TRAINING | {"train.stages": "learned"})
    assert {segment.entity for segment in read_segments("new.csv")} == {"human_1", "object_1"}
    assert Path("labeled/new.mp4").exists()
