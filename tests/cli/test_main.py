import inspect
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

import hoi_jax
from hoi_jax.cli.main import COMMANDS, parse_command_line
from hoi_jax.cli.messages import translate_message
from hoi_jax.formats.registry import INPUT_FORMATS, OUTPUT_FORMATS


def run_python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(hoi_jax.__file__).parents[1])}
    return subprocess.check_output([sys.executable, "-c", code, *arguments], env=environment, text=True, timeout=120)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass `overwrite=True`.", "Pass --overwrite."),
        ("`to_format` or `from_format=kit-2d`", "--to or --from kit-2d"),
        ("`leave_out=True`, `leave_out='a `b` c'`", "--leave-out True, --leave-out 'a `b` c'"),
        ("""`leave_out='it'"'"'s'` and `out`""", """--leave-out 'it'"'"'s' and --out"""),
        ("`features=False` or `backbone=None`", "--no-features or --no-features"),
        ("`leave_out=-a` and `start_frame=-1`", "--leave-out=-a and --start-frame -1"),
        ("`inputs` is empty", "INPUTS is empty"),
        ("Run `train` with `seed=1` and `videos.csv`", "Run `train` with `seed=1` and `videos.csv`"),
    ],
)
def test_parameters_are_translated_to_flags(message, expected):
    convert_command, _ = parse_command_line(["convert", "i", "--out", "o"])
    assert translate_message(message, inspect.signature(convert_command).parameters) == expected


def test_errors_and_warnings_name_flags_and_are_not_markup(command, monkeypatch):
    def warn_and_fail(**options):
        logging.getLogger("hoi_jax.test").warning("Skipped %s. See `leave_out`.", "[red]100%[/red]")
        raise hoi_jax.InputError("[/a] exists. Pass `overwrite=True`.")

    command("convert", "--help")  # Builds the command from the real signature.
    monkeypatch.setitem(vars(hoi_jax), "convert", warn_and_fail)
    assert command("convert", "i", "--out", "o", status=2).err.splitlines() == [
        "Skipped [red]100%[/red]. See --leave-out.",
        "hoi-jax convert: [/a] exists. Pass --overwrite.",
    ]


def test_missing_command_prints_help_and_exits_with_status_2(command):
    assert {name.split()[0] for name in COMMANDS} <= set(command(status=2).err.split())
    assert {"images", "videos"} <= set(command("prepare", status=2).err.split())


def test_convert_help_lists_every_format(command):
    words = set(command("convert", "--help").out.replace(",", " ").split())
    assert {name for names in (*INPUT_FORMATS.values(), *OUTPUT_FORMATS.values()) for name in names} <= words


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--help"], []),
        (["prepare", "--help"], []),
        (["score", "--help"], ["hoi_jax.api.score"]),
        (["convert", "--help"], ["hoi_jax.api.convert"]),
    ],
)
def test_only_the_selected_command_is_imported(arguments, expected):
    code = "import sys; from hoi_jax.cli.main import main; assert main() == 0; print(*sys.modules)"
    modules = run_python(code, *arguments).splitlines()[-1].split()
    assert [
        name for name in ("jax", "matplotlib", "hoi_jax.api.score", "hoi_jax.api.convert") if name in modules
    ] == expected


@pytest.mark.parametrize(
    ("statement", "name", "is_tuned"),
    [
        ("cli.main()", "train", True),
        ("cli.main()", "score", False),
        ("cli.main(sys.argv[1:])", "train", False),
        ("sys.argv[1:] = ['evaluate', '--config.seed']; cli.main()", "train", False),
    ],
)
def test_allocator_is_tuned_only_in_the_process_of_a_model_command(statement, name, is_tuned):
    code = f"import sys, hoi_jax.cli.main as cli; cli.tune_allocator = lambda: print('tuned'); {statement}"
    assert ("tuned" in run_python(code, name, "--config.seed")) == is_tuned
