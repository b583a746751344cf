import runpy
import sys

import pytest

from hoi_jax import components
from tests.manual.inputs import write_component_examples


@pytest.fixture(autouse=True)
def plugin_file(tmp_path, monkeypatch, quick_compilation):
    """Registers the examples of the manual for one test, and returns their file."""
    for task, kinds in components._REGISTRY.items():
        copies = {name: kind._replace(components=dict(kind.components)) for name, kind in kinds.items()}
        monkeypatch.setitem(components._REGISTRY, task, copies)
    monkeypatch.setattr(sys, "path", [*sys.path])
    write_component_examples(path := tmp_path / "my_components.py")
    runpy.run_path(str(path))
    return path
