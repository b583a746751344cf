"""Checks that each argument and flag reaches the right parameter of the API, with the right type."""

import functools
import importlib
import inspect
import re
import shlex

import pytest

import hoi_jax
from hoi_jax.cli.main import COMMANDS, main

# The shortest valid command line, the API function that it calls, and the arguments of that call.
MINIMAL_CALLS = {
    "demo": ("", "demo", {}),
    "detect": ("i --out o", "detect", {"inputs": ["i"]}),
    "label": ("i j --out o", "create_labeling_tasks", {"inputs": ["i", "j"], "out": "o"}),
    "prepare images": ("--out o --train t", "prepare_images", {"out": "o", "train": ["t"]}),
    "prepare videos": ("--out o --tracks t", "prepare_videos", {"out": "o", "tracks": ["t"]}),
    "train": ("--config c --data d --workdir w", "train", {"config": "c", "data": "d", "workdir": "w"}),
    "evaluate": ("w", "evaluate", {"workdir": "w"}),
    "predict": ("w i j --out o", "predict", {"workdir": "w", "inputs": ["i", "j"], "out": "o"}),
    "report": ("w", "write_report", {"workdir": "w"}),
    "export": ("w --out o", "export", {"workdir": "w", "out": "o"}),
    "extract": ("i j --out o", "extract", {"inputs": ["i", "j"], "out": "o"}),
    "score": ("--truth t --predictions p", "score", {"truth": ["t"], "predictions": ["p"]}),
    "convert": ("i j --out o", "convert", {"inputs": ["i", "j"], "out": "o"}),
    "priors": ("d --out o", "priors", {"data": "d", "out": "o"}),
    "compare": ("r b", "compare", {"run": ["r"], "baseline": ["b"]}),
    "import": ("t --config c --workdir w", "import_checkpoint", {"checkpoint": "t", "config": "c", "workdir": "w"}),
}
# Sample tokens and the expected value for each kind of flag. `{0}` is the flag. Text must not be coerced.
SAMPLES = {
    "text": ("{0} x {0} none", "none"),
    "texts": ("{0} 1 a,b {0} '[2]' {0}=None", ["1", "a,b", "[2]", "None"]),
    "commas": ("{0} '1,sit on,' {0} none", ["1", "sit on", "none"]),
    "integer": ("{0} 3", 3),
    "integers": ("{0} 3 4", [3, 4]),
    "number": ("{0} 1", 1.0),
    "switch": ("{0}", True),
}
EVALUATION_FLAGS = {"text": "--data --split --protocol --image-labels --fold", "texts": "--background"}
FLAGS = {
    "demo": {"text": "--workdir"},
    "detect": {
        "text": "--detector --siglip --model --vocabulary --backbone --to",
        "commas": "--verbs --classes",
        "integer": "--size --regions",
        "number": "--threshold --min-score --fps",
        "switch": "--skip-unreadable",
    },
    "label": {
        "text": "--detector --siglip --model --vocabulary --backbone --detect-out",
        "texts": "--labels",
        "commas": "--verbs --classes",
        "integer": "--size --regions --count --max-boxes",
        "number": "--threshold --min-score",
        "switch": "--skip-unreadable",
    },
    "prepare images": {
        "text": "--features --vocabulary --images",
        "texts": "--labels --detections --val --test --train-detections --val-detections --test-detections",
        "number": "--test-fraction --val-fraction",
        "switch": "--allow-overlap",
    },
    "prepare videos": {"text": "--features", "texts": "--segments --videos --leave-out"},
    "train": {"text": "--fold", "integers": "--seeds"},
    "evaluate": EVALUATION_FLAGS,
    "predict": {
        "text": "--features --split --to --details --fold --anticipation --detector --backbone --extract-to --overlays",
        "texts": "--videos --segments",
        "commas": "--classes",
        "switch": "--overwrite",
    },
    "report": EVALUATION_FLAGS | {"text": EVALUATION_FLAGS["text"] + " --out --photos"},
    "export": {"text": "--fold", "texts": "--platforms", "switch": "--overwrite"},
    "extract": {
        "text": "--detector --backbone",
        "texts": "--boxes",
        "commas": "--classes",
        "integer": "--size --batch-size",
        "number": "--min-score --fps",
        "switch": "--overlay --skip-unreadable",
    },
    "score": {
        "text": "--protocol --image-labels --unseen --images --split --vocabulary --video-list",
        "texts": "--leave-out --background",
    },
    "convert": {
        "text": "--from --to --split",
        "texts": "--leave-out --actions",
        "integer": "--start-frame --frame-step",
        "switch": "--overwrite",
    },
    "priors": {
        "text": "--level",
        "texts": "--objects",
        "integer": "--max-anchors",
        "number": "--prerequisite --exclusive",
    },
    "compare": EVALUATION_FLAGS | {"text": EVALUATION_FLAGS["text"] + " --plot", "integers": "--bins"},
    "import": {"text": "--fold"},
}


@pytest.fixture
def record_call(monkeypatch):
    """A function that runs a command line and returns the arguments with which it calls one API function."""
    for handler, _ in COMMANDS.values():
        importlib.import_module(f"hoi_jax.cli.{handler.partition(':')[0]}")

    def run_and_record(command_line, function_name):
        function, arguments = getattr(hoi_jax, function_name), {}

        @functools.wraps(function)
        def record_arguments(*args, **kwargs):
            arguments.update(inspect.signature(function).bind(*args, **kwargs).arguments)
            arguments.update(arguments.pop("options", {}))
            raise KeyboardInterrupt

        monkeypatch.setitem(vars(hoi_jax), function_name, record_arguments)
        assert main(shlex.split(command_line)) == 130
        return arguments

    return run_and_record


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_reaches_its_parameter(name, record_call):
    command_line, function_name, expected = MINIMAL_CALLS[name]
    expected = dict(expected)
    for kind, flags in FLAGS[name].items():
        tokens, value = SAMPLES[kind]
        for flag in flags.split():
            command_line += " " + tokens.format(flag)
            expected[{"--from": "from_format", "--to": "to_format"}.get(flag, flag[2:].replace("-", "_"))] = value
    actual = record_call(f"{name} {command_line}", function_name)
    if name == "detect":
        assert str(actual.pop("out")) == "o" and callable(actual.pop("on_result"))
    assert {key: repr(value) for key, value in actual.items()} == {key: repr(value) for key, value in expected.items()}


@pytest.mark.parametrize("name", ["train", "evaluate", "predict", "report", "import"])
def test_config_overrides_are_passed_as_text(name, record_call):
    command_line, function_name, _ = MINIMAL_CALLS[name]
    overrides = "--config.seed=0 --config.seed=1 --config.train.epochs 2 --config.a_b.c -1 --config.d=[1,x=y]"
    actual = record_call(f"{name} {overrides} {command_line}", function_name)
    assert actual["overrides"] == {"seed": "1", "train.epochs": "2", "a_b.c": "-1", "d": "[1,x=y]"}


@pytest.mark.parametrize(
    ("command_line", "function_name", "expected"),
    [
        ("predict w - --stream", "predict_stream", {"workdir": "w", "inputs": ["-"], "out": "-"}),
        ("predict w i --stream --out - --fold 1", "predict_stream", {"out": "-", "fold": "1"}),
        ("predict w --out o i j", "predict", {"workdir": "w", "inputs": ["i", "j"]}),
        ("predict --out o -- w -i --config.a=1", "predict", {"inputs": ["-i", "--config.a=1"]}),
        ("convert --leave-out=-v i --out o", "convert", {"inputs": ["i"], "leave_out": ["-v"]}),
        ("convert @i --out o --start-frame -1", "convert", {"inputs": ["@i"], "start_frame": -1}),
        ("extract --classes cup i --out o --no-features", "extract", {"classes": ["cup"], "backbone": None}),
        ("compare r b --more-runs s t --more-baselines c", "compare", {"run": list("rst"), "baseline": list("bc")}),
        ("score --truth a b --predictions c --truth d --json", "score", {"truth": ["a", "b", "d"]}),
    ],
)
def test_special_forms_reach_their_parameters(command_line, function_name, expected, record_call):
    assert expected.items() <= record_call(command_line, function_name).items()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", []),
        ("--distributed", [(None, None, None)]),
        ("--coordinator host:1 --processes 2 --process-id 0", [("host:1", 2, 0)]),
    ],
)
def test_cluster_flags_initialize_distributed_training(flags, expected, record_call, monkeypatch):
    calls = []
    monkeypatch.setattr("hoi_jax.training.distributed.initialize_distributed", lambda *cluster: calls.append(cluster))
    assert record_call(f"train --config c --data d --workdir w {flags}", "train").keys() == {
        "config",
        "data",
        "workdir",
    }
    assert calls == expected


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("scor", "scor"),
        ("prepare sounds", "sounds"),
        ("convert --out o", "INPUTS"),
        ("priors d", "--out"),
        ("convert i --out o --over", "--over"),
        ("convert i --out o --no-overwrite", "--no-overwrite"),
        ("convert i --out o --leave-out", "--leave-out"),
        ("convert i --out o --frame-step 1.5", "1.5"),
        ("convert i --out o --frame-step '[/bold]'", "[/bold]"),
        ("convert i --out o --config.seed=1", "--config."),
        ("compare r b extra", "extra"),
        ("train --config c --data d --workdir w --epochs=2", "--epochs"),
        ("train --config c --data d --workdir w --config.seed", "--config.seed=VALUE"),
        ("extract i --out o --backbone b --no-features", "--backbone cannot be used with --no-features"),
        ("predict w -", "need --stream"),
        ("predict w i --stream --to x --extract-to d", "--to, --extract-to cannot be used with --stream"),
        ("predict w i --details d", "add --out"),
    ],
)
def test_invalid_usage_exits_with_status_2(command_line, message, command):
    output = command(*shlex.split(command_line), status=2)
    assert message in output.err
    assert not output.out


@pytest.mark.parametrize("name", COMMANDS)
def test_help_describes_every_flag(name, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    help_text = command(*name.split(), "--help").out
    for flag in " ".join(FLAGS[name].values()).split():
        assert re.search(rf"\n  {flag} +(\S+ +)?[A-Z`]\S* \S", help_text), flag
    assert "end-of-values" not in help_text
