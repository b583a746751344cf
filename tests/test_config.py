import json
from pathlib import Path

import pytest
from ml_collections import ConfigDict

from hoi_jax import InputError, load_config
from hoi_jax.config import flatten_config, list_config_names


@pytest.mark.parametrize("name", list_config_names())
def test_shipped_config_has_common_keys_and_round_trips_through_json(name, tmp_path):
    config = load_config(name)
    assert {"seed", "train.epochs", "train.batch_size", "train.learning_rate"} <= dict(flatten_config(config)).keys()
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict()))
    assert dict(flatten_config(load_config(tmp_path / "config.json"))) == dict(flatten_config(config))


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.epochs", "3", 3),
        ("train.learning_rate", "1", 1.0),
        ("train.learning_rate", "3e-4", 3e-4),
        ("train.learning_rate", ".001", 1e-3),
        ("data.cache_gb", "inf", float("inf")),
        ("model.causal", "true", True),
        ("model.messages", "False", False),
        ("train.stages", "dense", ("dense",)),
        ("train.stages", "('dense', 'given')", ("dense", "given")),
        ("data.folds", "1+4,01,1.10", ("1+4", "01", "1.10")),
        ("gate.noise", "none", "none"),
    ],
)
def test_overrides_take_the_type_of_the_key(key, text, value):
    actual = load_config("boxes_video", {key: text})[key]
    assert actual == value
    assert type(actual) is type(value)


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ("boxes_vidoe", {}, "Did you mean boxes_video"),
        ("boxes_video", {"train.epoch": "3"}, "Did you mean train.epochs"),
        ("boxes_video", {"train.epochs": "2.5"}, "train.epochs='2.5'. Expected int"),
        ("boxes_video", {"train.epochs": "0"}, "Expected int >= 1"),
        ("boxes_video", {"train.learning_rate": "-1"}, "Expected float > 0"),
        ("boxes_video", {"data.validation_fraction": "1"}, "Expected float < 1"),
        ("boxes_video", {"loss.sigma": "inf"}, "loss.sigma='inf'. Expected a finite number"),
        ("boxes_video", {"seed": 2**32}, "<= 4294967295"),
        ("boxes_image", {"data.min_score": "50"}, "data.min_score='50'. Expected float <= 1"),
        ("boxes_image", {"train.clip_norm": "nan"}, "train.clip_norm='nan'"),
        ("boxes_image", {"model.head": "flta"}, "Expected one of hierarchical, .* Did you mean flat"),
        ("boxes_image", {"model.pose": 2}, "Expected bool"),
        ("boxes_video", {"train.stages": "dense,lerned"}, "Expected one of dense, learned, given"),
        ("boxes_video:other", {}, "takes no base"),
        ("assign_dense:boxes_image", {}, "videos"),
    ],
)
def test_invalid_config_error_names_key_and_value(config, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(config, overrides)


def test_variant_config_applies_to_base_config():
    config = load_config("assign_no_messages:boxes_video")
    assert not config.model.messages
    assert config.model.hidden == load_config("boxes_video").model.hidden != load_config("assign_cad120").model.hidden


def test_config_loads_from_python_file(tmp_path):
    file = tmp_path / "custom.py"
    file.write_text("import hoi_jax\ndef get_config():\n    return hoi_jax.load_config('boxes_image', {'seed': 7})\n")
    assert load_config(file).seed == 7


def test_missing_keys_get_defaults_and_unknown_keys_are_rejected():
    assert load_config(ConfigDict({"task": "images", "train": {"epochs": 3}})).train.batch_size == 16
    with pytest.raises(InputError, match=r"Did you mean train\.epochs"):
        load_config(ConfigDict({"task": "images", "train": {"epoch": 3}}))


def test_field_reference_follows_overrides_without_mutating_source():
    source = ConfigDict({"task": "videos", "model": {"hidden": 8}, "data": {"track_timeout_seconds": float("inf")}})
    source.model.geometry_width = source.model.get_ref("hidden") * 2
    assert load_config(source, {"model.hidden": 3}).model.geometry_width == 6
    assert load_config(load_config(source), {"model.hidden": "5"}).model.geometry_width == 10
    assert load_config(source, {"model.geometry_width": 7}).model.geometry_width == 7
    assert source.model.to_dict() == {"hidden": 8, "geometry_width": 16}


def test_config_round_trips_through_json(tmp_path):
    config = load_config("assign_cad120")
    (tmp_path / "config.json").write_text(config.to_json())
    assert load_config(tmp_path / "config.json").to_dict() == config.to_dict()


def test_stored_config_of_format_version_1_is_migrated():
    config = load_config(Path(__file__).parent / "fixtures/version_1/videos/run/config.json")
    assert config.data.track_timeout_seconds == 30.0
    assert "patience" not in config.data
