"""`predict --overwrite` never replaces a file in an input directory."""

import shutil
from pathlib import Path

import pytest

from hoi_jax.cli.main import main


@pytest.mark.parametrize(
    ("task", "file_name", "options"),
    [("images", "boxes.jsonl", []), ("videos", "tracks.csv", []), ("videos", "tracks.csv", ["--stream"])],
)
def test_file_in_input_directory_is_not_replaced(tmp_path, capsys, task, file_name, options):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/version_1" / task / "run", tmp_path / "run")
    input_file = tmp_path / "input" / file_name
    input_file.parent.mkdir()
    input_file.write_text("original")
    assert main(["predict", str(run), str(input_file.parent), "--out", str(input_file), "--overwrite", *options]) == 2
    assert "is also an input" in capsys.readouterr().err
    assert input_file.read_text() == "original"
