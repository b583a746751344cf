"""No URL is treated as a local path. No test here reaches a server: every URL is rejected before any request."""

import inspect
from pathlib import Path

import pytest

import hoi_jax
from hoi_jax import InputError
from hoi_jax.api.arguments import accepts_path
from hoi_jax.io.storage import parse_storage_path

FUNCTIONS = {name: getattr(hoi_jax, name) for name in hoi_jax.__all__ if name != "InputError"}
PATH_PARAMETERS = [
    (name, parameter.name)
    for name, function in FUNCTIONS.items()
    for parameter in inspect.signature(function).parameters.values()
    if accepts_path(parameter.annotation)
]
FIXTURE = Path(__file__).parents[1] / "fixtures/version_1/images"
VALID_ARGUMENTS = {"config": "boxes_image", "data": FIXTURE / "data"} | dict.fromkeys(
    ("workdir", "run", "baseline"), FIXTURE / "run"
)


def test_path_parameters_are_detected():
    assert {("predict", "inputs"), ("predict", "details"), ("train", "config")} <= set(PATH_PARAMETERS)
    assert ("predict", "fold") not in PATH_PARAMETERS


@pytest.mark.parametrize(("function_name", "parameter"), PATH_PARAMETERS)
def test_unsupported_url_is_rejected_and_nothing_is_written(tmp_path, monkeypatch, function_name, parameter):
    monkeypatch.chdir(tmp_path)
    function = FUNCTIONS[function_name]
    required = [
        item.name
        for item in inspect.signature(function).parameters.values()
        if item.default is item.empty and item.kind is not item.VAR_KEYWORD
    ]
    arguments = {name: VALID_ARGUMENTS.get(name, name) for name in required}
    with pytest.raises(InputError, match="URL"):
        function(**arguments | {parameter: "other://bucket/file.csv"})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("url", ["gs://bucket", "gs://bucket/run[1]", "gs://bucket/a/../b", Path("gs://bucket/run")])
def test_ambiguous_gs_url_is_rejected(url):
    with pytest.raises(InputError, match="not a supported URL"):
        parse_storage_path(url)
