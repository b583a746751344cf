"""Registration, options, and the loading of plugins."""

import json
from typing import Literal

import pytest

from hoi_jax import InputError, load_config, register_component
from hoi_jax.components import resolve_component
from hoi_jax.config import load_run_config


@pytest.fixture
def typed_cell():
    @register_component("videos", "cell", "typed")
    def create_cell(hidden=4, bias: float = 1, mode: Literal["a", "b"] = "a", sizes=(1, 2), activation=abs):
        return hidden, bias, mode, sizes


def test_options_are_typed_stored_and_passed_to_the_component(typed_cell, tmp_path):
    config = load_config("boxes_video", {"cell.typed.bias": "-.5", "model.cell": "typed", "cell.typed.sizes": "3,4"})
    assert config.cell.to_dict() == {"typed": {"bias": -0.5, "mode": "a", "sizes": (3, 4)}}
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict()))
    assert resolve_component(load_config(tmp_path / "config.json"), "cell")(8) == (8, -0.5, "a", (3, 4))
    assert "cell" not in load_config(config, {"model.cell": "gru"})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.cell": "typde"}, "Did you mean typed.*--plugin FILE.py"),
        ({"loss.extra": "smoothness,other"}, "loss.extra='other'.*HOI_JAX_PLUGINS"),
        ({"model.head": "normalized"}, "Expected one of linear, mlp"),
        ({"cell.typed.bias": 2}, "no effect unless model.cell names typed"),
        ({"model.cell": "typed", "cell.typed.bais": 2}, "Did you mean cell.typed.bias"),
        ({"model.cell": "typed", "cell.typed.bias": "x"}, "cell.typed.bias='x'. Expected float"),
        ({"model.cell": "typed", "cell.typed.mode": "c"}, "Expected one of a, b"),
    ],
)
def test_invalid_selection_or_option_raises(typed_cell, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config("boxes_video", overrides)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("videos", "cell", "gru"), "is built in"),
        (("images", "cell", "lstm"), "expected one of network, head, loss"),
        (("video", "cell", "lstm"), "Expected images or videos"),
        (("videos", "cell", "my.cell"), "Invalid name"),
        (("videos", "gate", "mine"), r"must take \(logits, first, last, config\)"),
    ],
)
def test_invalid_registration_raises(arguments, message):
    with pytest.raises(InputError, match=message):
        register_component(*arguments)(lambda hidden: None)


def test_options_cannot_replace_a_built_in_key():
    register_component("videos", "loss", "boundary")(lambda outputs, batch, context, weight=1.0: {})
    with pytest.raises(InputError, match=r"conflict with the config key loss\.boundary"):
        load_config("boxes_video", {"loss.extra": "boundary"})


def test_only_training_requires_the_losses(tmp_path):
    stored = {"task": "images", "loss": {"extra": ["absent"], "absent": {"weight": -2.0}}}
    (path := tmp_path / "config.json").write_text(json.dumps(stored))
    assert load_run_config(path).loss.absent.weight == -2
    with pytest.raises(InputError, match=r"loss\.extra='absent'"):
        load_config(path)


def test_config_file_can_register_components(tmp_path):
    (path := tmp_path / "experiment.py").write_text(
        "import hoi_jax\n"
        "hoi_jax.register_component('videos', 'cell', 'local')(lambda hidden, depth=1: None)\n"
        "def get_config():\n    return hoi_jax.load_config('boxes_video', {'model.cell': 'local'})\n"
    )
    assert load_config(path, {"cell.local.depth": "3"}).cell.local.depth == 3


def test_plugins_load_from_flags_and_environment(command, tmp_path, monkeypatch):
    for name in ("from_variable", "from_file", "from_module"):
        (tmp_path / f"{name}.py").write_text(f"print({name!r})")
    monkeypatch.setenv("HOI_JAX_PLUGINS", f"{tmp_path}/from_variable.py")
    arguments = f"--plugin={tmp_path}/from_file.py", "evaluate", tmp_path, "--plugin", "from_module"
    assert command(*arguments, status=2).out.split() == ["from_variable", "from_file", "from_module"]


@pytest.mark.parametrize(
    ("arguments", "message"), [(["absent.py"], "does not exist"), (["absent.cell"], "not installed"), ([], "Invalid")]
)
def test_missing_plugin_is_a_usage_error(command, arguments, message):
    assert message in command("evaluate", "run", "--plugin", *arguments, status=2).err


def test_import_rejects_user_defined_components(command, tmp_path):
    arguments = "model.tar", "--config=assign_cad120", "--workdir", tmp_path / "run", "--config.model.cell=lstm"
    assert "override of model.cell" in command("import", *arguments, status=2).err
