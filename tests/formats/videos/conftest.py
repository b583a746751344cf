import json

import pytest


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text, or any other value as JSON, to a path under `tmp_path`."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return path

    return write_file
