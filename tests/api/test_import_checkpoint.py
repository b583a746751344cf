"""Importing the released ASSIGN checkpoints."""

import json
import os
import sys

import numpy as np
import pytest

import hoi_jax
from hoi_jax import InputError
from hoi_jax.cli.main import main
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.io.torch_checkpoint import read_state_dict
from tests.api.helpers import (
    CAD120_LABELS,
    GOLDEN_OVERRIDES,
    build_golden_clip,
    load_golden_arrays,
)
from tests.tasks.videos.helpers import build_video_set

pytestmark = pytest.mark.usefixtures("quick_compilation")

BIMANUAL_LABELS = {"human": "idle approach retreat lift place hold pour cut hammer saw stir screw drink wipe"}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def save_checkpoint(torch, tmp_path):
    """Saves weights as the released training script does."""

    def save_weights(weights, legacy=False, **extra_fields):
        state = {key: torch.tensor(values) for key, values in weights.items()}
        content = {
            "epoch": 40,
            "model_state_dict": state,
            "val_losses": [[1.0, [0.5, 0.5]]],
            "scalers": {},
        } | extra_fields
        torch.save(content, tmp_path / "model.tar", _use_new_zipfile_serialization=not legacy)
        return tmp_path / "model.tar"

    return save_weights


@pytest.fixture
def weights(real_data):
    return load_golden_arrays(real_data, "cad120")[1]


def get_frame_labels(segments):
    return {(row.entity, frame): row.label for row in segments for frame in range(row.start, row.end)}


@pytest.mark.parametrize(
    ("name", "classes", "case", "legacy"),
    [("cad120", CAD120_LABELS, "learned", True), ("bimanual", BIMANUAL_LABELS, "dense", False)],
)
def test_predictions_match_the_released_model(
    real_data, save_checkpoint, tmp_path, caplog, name, classes, case, legacy
):
    arrays, weights = load_golden_arrays(real_data, name)
    overrides = GOLDEN_OVERRIDES | {
        "gate.threshold": 0.5,
        "gate.peaks": False,
        "predict.noise": "none",
        "train.stages": case,
    }
    hoi_jax.import_checkpoint(save_checkpoint(weights, legacy), f"assign_{name}", tmp_path / "run", overrides=overrides)
    assert "cannot be evaluated" in caplog.text
    videos = build_video_set([build_golden_clip(arrays, classes, case)])
    write_videos(videos, tmp_path / "plain")
    assert get_frame_labels(hoi_jax.predict(tmp_path / "run", tmp_path / "plain").segments) == get_frame_labels(
        videos.segments
    )


def test_each_fold_is_scored_on_its_held_out_subject(real_data, save_checkpoint, tmp_path, capsys):
    arrays, weights = load_golden_arrays(real_data, "cad120")
    correct_clip = build_golden_clip(arrays, CAD120_LABELS, "dense", "correct", "Subject1")
    incorrect_clip = build_golden_clip(arrays, {"human": "unknown " * 10}, "dense", "incorrect", "Subject3")
    write_videos(build_video_set([correct_clip, incorrect_clip]), tmp_path / "plain")
    hoi_jax.prepare_videos(tmp_path / "data", tmp_path / "plain")
    arguments = [
        "import",
        str(save_checkpoint(weights)),
        "--config",
        "assign_cad120",
        "--workdir",
        str(tmp_path / "run"),
    ]
    arguments += ["--config.model.hidden=8", "--config.train.stages=dense"]
    assert [main([*arguments, "--fold", fold]) for fold in ("Subject1", "3", "Subject3", "Subject2")] == [0, 0, 2, 2]
    assert main([*arguments, "--fold", "4", "--config.gate.threshold=0.3"]) == 2
    messages = capsys.readouterr().err
    assert all(text in messages for text in ("already has the fold", "no subject Subject2", "another model or config"))
    assert main(["evaluate", str(tmp_path / "run"), "--data", str(tmp_path / "data"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {fold: scores["human"]["micro_f1"] for fold, scores in result["folds"].items()} == {
        "Subject1": 100,
        "Subject3": 0,
    }
    assert result["missing_folds"] == ["Subject4", "Subject5"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"human_bd_rnn.bias_hh_l0": None}, "missing keys: human_bd_rnn.bias_hh_l0"),
        ({"object_embedding_mlp.0.weight": None}, "has no embedding of object"),
        ({"geometry_gcn.weight": np.ones(3)}, "unexpected keys: geometry_gcn.weight"),
        ({"human_bd_rnn.bias_hh_l0": np.ones(5)}, "mismatched shapes: human_bd_rnn.bias_hh_l0"),
        ({"human_bd_rnn.bias_hh_l0": np.full(24, np.nan)}, "non-finite"),
        ({"human_recognition_mlp.0.weight": np.ones((7, 16))}, "7 human and 12 object classes"),
    ],
)
def test_mismatched_weights_are_rejected(save_checkpoint, weights, tmp_path, change, message):
    modified = {key: values for key, values in (weights | change).items() if values is not None}
    with pytest.raises(InputError, match=message):
        hoi_jax.import_checkpoint(
            save_checkpoint(modified), "assign_cad120", tmp_path / "run", overrides=GOLDEN_OVERRIDES
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("legacy", [False, True])
def test_code_in_checkpoint_is_not_executed(save_checkpoint, tmp_path, legacy):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    expected = r"refers to \w+\.mkdir" if legacy else r"not loaded: it would call \w+\.mkdir"
    with pytest.raises(InputError, match=expected):
        hoi_jax.import_checkpoint(save_checkpoint({}, legacy, extra=Payload()), "assign_cad120", tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["model.tar"]


def test_unsupported_files_are_rejected(save_checkpoint, tmp_path):
    with pytest.raises(InputError, match="scaled features"):
        hoi_jax.import_checkpoint(save_checkpoint({}, scalers={"human_scaler": 1}), "assign_cad120", tmp_path / "run")
    with pytest.raises(InputError, match="not a state dict"):
        hoi_jax.import_checkpoint(save_checkpoint({}, model_state_dict=[1]), "assign_cad120", tmp_path / "run")
    (tmp_path / "notes.tar").write_text("no weights here")
    with pytest.raises(InputError, match="not a PyTorch checkpoint"):
        hoi_jax.import_checkpoint(tmp_path / "notes.tar", "assign_cad120", tmp_path / "run")


@pytest.mark.parametrize("config", ["boxes_video", "birnn_relational", "acp_hico"])
def test_configs_of_other_models_are_rejected(tmp_path, config):
    with pytest.raises(InputError, match="assign_cad120 or assign_bimanual"):
        hoi_jax.import_checkpoint(tmp_path / "model.tar", config, tmp_path / "run")


def test_missing_torch_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "model.tar").touch()
    with pytest.raises(InputError, match=r"pip install '.\[torch\]'"):
        hoi_jax.import_checkpoint(tmp_path / "model.tar", "assign_cad120", tmp_path / "run")


def test_legacy_format_preserves_views_of_shared_storage(torch, tmp_path):
    """On a GPU, a GRU's weights are views of one flat storage."""
    flat, path = torch.arange(20.0), tmp_path / "model.tar"
    state = {"matrix": flat[2:14].view(3, 4), "transposed": flat[:6].view(2, 3).T, "half": flat[14:].half()}
    torch.save(state, path, _use_new_zipfile_serialization=False)
    np.testing.assert_equal(read_state_dict(path), {key: values.numpy() for key, values in state.items()})
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="not a readable pickle"):
        read_state_dict(path)
