"""Checks the manual's links and examples. To run the examples, use `pytest -m examples`."""

import glob
import importlib.util
import io
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import hoi_jax
from hoi_jax.cli.main import main, parse_command_line
from hoi_jax.formats.images.box_numbers import is_box_number_table
from hoi_jax.formats.videos.entity_map import read_rules
from tests.formats.images.helpers import write_lines
from tests.manual import inputs

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}

DATA_FILES = {"json": "example.jsonl", "csv": "example.csv"}
# Every line of a shell block is run, except these.
RUN_BY_CI = re.compile(r"(pip install|python3 -m pip install|\.uv/bin/uv run|pytest|\.ci/run|hoi-jax demo)\b")
ONLY_PARSED = re.compile(r"/dev/video|rtsp://|--coordinator|--distributed")  # These need a camera or a cluster.
ONLY_IMPORTED = re.compile(r"python -m ([\w.]+)")  # These take timings, or replace the shipped weights.
SEPARATE_TESTS = {
    "own-data.md": "tests/vision/test_own_data_guide.py"
}  # This page has manual steps between its blocks.


def find_code_blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```$", page.read_text(), re.DOTALL | re.MULTILINE)


def split_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        for command in line.split(" && "):
            if words := shlex.split(command, comments=True):
                yield words


@pytest.mark.parametrize("name", PAGES)
def test_link_targets_and_anchors_exist(name):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[name].read_text()):
        path = PAGES[name].parent / (target or name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", PAGES)
def test_every_code_block_has_a_tested_language(name):
    """`text` is for diagrams and output."""
    assert 2 * len(find_code_blocks(PAGES[name])) == PAGES[name].read_text().count("```")
    for language, block in find_code_blocks(PAGES[name]):
        assert language in ("sh", "python", "text", *DATA_FILES), block
        assert language != "text" or not re.search(r"^hoi-jax \w+ ", block, re.MULTILINE)
    assert name not in SEPARATE_TESTS or name in (ROOT / SEPARATE_TESTS[name]).read_text()


def test_api_page_lists_every_function():
    assert [name for name in hoi_jax.__all__ if not re.search(rf"`{name}\b", PAGES["api.md"].read_text())] == []


@pytest.mark.examples
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize(
    "name", [name for name, page in PAGES.items() if find_code_blocks(page) and name not in SEPARATE_TESTS]
)
def test_examples_run(name, tmp_path, monkeypatch, request):
    """A page's blocks run in order, in one directory, on generated files of the names that they use."""
    monkeypatch.chdir(tmp_path)
    inputs.patch_short_training(monkeypatch)
    provide, namespace = inputs.InputProvider(name, request), {"your_frames": inputs.generate_frames()}
    for language, block in find_code_blocks(PAGES[name]):
        print(block)  # Identifies the block in a failure report.
        if language == "python":
            provide(re.findall(r'"([^"\n]+)"', block), block)
            exec(compile(block, name, "exec"), namespace)
            if "get_config" in namespace:
                hoi_jax.load_config(namespace.pop("get_config")())
        elif language == "sh":
            _run_shell(block, provide, monkeypatch)
        elif language in DATA_FILES:
            _read_data_example(Path(DATA_FILES[language]), block)


def _read_data_example(path, block):
    path.write_text(block)
    if "coded_as" in block:
        assert len(list(read_rules([path]))) == block.count("\n") - 1
    elif is_box_number_table(path):
        boxes = [{"box": [10, 10, 90, 90], "class": "person"}, {"box": [50, 50, 70, 70], "class": "cup"}]
        write_lines(Path("numbered.jsonl"), *({"image": f"{name}.jpg", "detections": boxes} for name in "abc"))
        hoi_jax.convert([path, "numbered.jsonl"], "numbered_labels.jsonl")
    else:
        hoi_jax.convert(path, path.name.replace(".", "_again."), overwrite=True)


def _run_shell(block, provide, monkeypatch):
    # Separate examples may give their outputs the same name.
    for output in map(Path, re.findall(r"--(?:out|workdir) (\S+)", block)):
        shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
    for words in split_commands(block):
        line = " ".join(words)
        if RUN_BY_CI.match(line):
            continue
        if module := ONLY_IMPORTED.search(line):
            assert importlib.util.find_spec(module[1])
            continue
        with monkeypatch.context() as patch:
            if words[:2] == ["your-tracker", "|"]:
                provide(["tracks.csv"], "")
                patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("tracks.csv").read_bytes())))
                words = words[2:]
            if "launch/" in line:
                assert "DRY_RUN=1" in words
                subprocess.run(["env", *words], check=True, cwd=ROOT)
                continue
            assert words[0] == "hoi-jax", f"Unsupported command: {line}"
            words = words[1 : words.index(">") if ">" in words else None]
            if ONLY_PARSED.search(line):
                assert parse_command_line(words)
                continue
            outputs = {word for flag, word in pairwise(words) if flag in ("--out", "--workdir")}
            provide([word.split("=")[-1] for word in words if word not in outputs], line)
            assert main([match for word in words for match in sorted(glob.glob(word)) or [word]]) == 0, line  # noqa: PTH207
