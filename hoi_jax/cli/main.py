"""The `hoi-jax` entry point: process setup, dispatch to a command, and exit statuses."""

import gc
import logging
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import BoundArguments, signature
from itertools import takewhile

from hoi_jax.cli.allocator import tune_allocator
from hoi_jax.cli.compilation_cache import enable_compilation_cache
from hoi_jax.cli.messages import Parameters, translate_message
from hoi_jax.cli.plugins import PLUGIN_HELP, load_plugins, read_environment_plugins, split_plugin_arguments
from hoi_jax.errors import InputError, format_suggestion

# The handler and summary of each command. Only the module of the command in use is imported.
COMMANDS = {
    "demo": ("demo:run_demo", "Train and evaluate both models on generated scenes."),
    "detect": ("detect:run_detect", "Detect interactions in photos or videos, without training."),
    "label": ("label:run_label", "Write pre-labeled Label Studio tasks for photos."),
    "prepare images": ("prepare_images:run_prepare_images", "Prepare labeled pairs and detections."),
    "prepare videos": ("prepare_videos:run_prepare_videos", "Prepare tracks and labeled segments."),
    "train": ("train:run_train", "Train a model, or resume training."),
    "evaluate": ("evaluate:run_evaluate", "Score a trained model on held-out data."),
    "predict": ("predict:run_predict", "Run a trained model on detections, tracks, photos or videos."),
    "report": ("report:run_report", "Write a run's results as one HTML page."),
    "export": ("export:run_export", "Write a trained model as a jax.export artifact."),
    "extract": ("extract:run_extract", "Extract boxes and features from photos or videos."),
    "score": ("score:run_score", "Score any predictions against the ground truth."),
    "convert": ("convert:run_convert", "Convert annotations between formats."),
    "priors": ("priors:run_priors", "Write co-occurrence tables, anchors, groups and heat maps."),
    "compare": ("compare:run_compare", "Show one run's gain over another, with an interval over seeds."),
    "import": ("import_checkpoint:run_import", "Convert a released ASSIGN checkpoint to a work directory."),
}
_MODEL_COMMANDS = {"compare", "demo", "detect", "evaluate", "extract", "label", "predict", "report", "train"}
_PLUGIN_COMMANDS = {*_MODEL_COMMANDS, "export", "import"}


def parse_command_line(argv: Sequence[str]) -> tuple[Callable[..., None], BoundArguments]:
    """Imports the command that `argv` names and parses its arguments, without running it.

    Args:
        argv: The arguments after the program name.

    Returns:
        The command, or the function that prints the help, and its arguments.

    Raises:
        InputError: The usage is invalid.
    """
    for name, (handler, _) in COMMANDS.items():
        if name.split() == list(argv[: len(name.split())]):
            # Listing the commands needs neither Cyclopts nor any handler, so both are imported here.
            from hoi_jax.cli.parameters import parse_arguments

            return parse_arguments(name, pkgutil.resolve_name(f"hoi_jax.cli.{handler}"), argv[len(name.split()) :])
    name = " ".join(takewhile(lambda word: not word.startswith("-"), argv[: 1 + ("prepare" in argv[:1])]))
    if name in ("", "prepare") and {"-h", "--help"} & set(argv):
        return _print_usage, signature(_print_usage).bind()
    problem = f"Unknown command {name}.{format_suggestion(name, COMMANDS)}" if name not in ("", "prepare") else ""
    raise InputError(f"{problem or 'Expected one of the commands below.'}\n{_format_usage()}")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command.

    Args:
        argv: The arguments after the program name. By default those of the process, whose allocator is then tuned.

    Returns:
        The exit status: 0 on success, 2 for invalid usage or input, and 130 after an interrupt.
    """
    # Under a notebook's `%run`, `sys.argv` is not the command line of the process.
    owns_process = argv is None and sys.orig_argv[1 - len(sys.argv) :] == sys.argv[1:]
    plugins, argv = split_plugin_arguments(sys.argv[1:] if argv is None else argv)
    if owns_process:  # The collector would repeatedly scan the objects that imports create.
        gc.set_threshold(100_000)
    if argv and argv[0] in _MODEL_COMMANDS:
        enable_compilation_cache()
        if owns_process:
            tune_allocator()
    program = " ".join(["hoi-jax", *argv[:1]])
    parameters: Parameters = {}
    try:
        command, arguments = parse_command_line(argv)
        parameters = arguments.signature.parameters
        with _log_to_stderr(parameters):
            # A plugin imports JAX, so the variable does not apply to the commands that start without it.
            load_plugins([*(read_environment_plugins() if argv[0] in _PLUGIN_COMMANDS else ()), *plugins])
            command(*arguments.args, **arguments.kwargs)
    except (InputError, OSError) as error:
        print(f"{program}: {translate_message(str(error), parameters)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        return 130
    return 0


def _format_usage() -> str:
    rows = "".join(f"\n  {name:16}{summary}" for name, (_, summary) in COMMANDS.items())
    description = "Human-object interaction in images and videos."
    return f"Usage: hoi-jax COMMAND [--help]\n\n{description}\n\nCommands:{rows}\n\n{PLUGIN_HELP}"


def _print_usage() -> None:
    print(_format_usage())


@contextmanager
def _log_to_stderr(parameters: Parameters) -> Iterator[None]:
    """Prints the library's log messages and warnings, with the command's `parameters` as flags."""

    class FlagFormatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return translate_message(super().format(record), parameters)

    logger, handler = logging.getLogger("hoi_jax"), logging.StreamHandler(sys.stderr)
    level, propagate = logger.level, logger.propagate
    handler.setFormatter(FlagFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Other libraries add root handlers, which would repeat each line.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
