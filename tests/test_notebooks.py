"""`.ci/run` executes the notebooks, on the installed wheel."""

import json
import re
import shlex
from pathlib import Path

import pytest

pytestmark = pytest.mark.parametrize("name", ["images", "videos", "extending"])


def read_cells(name):
    return json.loads((Path(__file__).parents[1] / f"notebooks/{name}.ipynb").read_text())["cells"]


def test_notebook_has_no_outputs(name):
    cells = read_cells(name)
    assert cells and not any(cell.get("outputs") for cell in cells)


@pytest.mark.parametrize(
    ("plugin", "expected"), [("jax-cuda12-plugin", "jax[cuda12]"), ("libtpu", "jax[tpu]"), (None, "jax[]")]
)
def test_install_cell_upgrades_installed_plugin(name, plugin, expected, monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [name] if name == plugin else [])
    source = "".join(next(cell for cell in read_cells(name) if cell["cell_type"] == "code")["source"])
    # IPython expands the braces of a magic command as an f-string does.
    source = re.sub("%pip (.*)", r"pip_arguments = f'\1'", source).replace('SOURCE = ""', 'SOURCE = "my.zip"')
    exec(source, variables := {})
    assert shlex.split(variables["pip_arguments"]) == ["install", "--quiet", "my.zip", expected]
