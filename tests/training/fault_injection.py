"""Runs a command in a process that is killed at a specified event."""

import multiprocessing
import os
import re
import signal
import sys
from functools import partial
from itertools import count
from unittest.mock import patch

from hoi_jax.cli.main import main

# Forking from a process that has imported everything saves seconds for each start.
_PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
_PROCESS_CONTEXT.set_forkserver_preload(["hoi_jax.api.train", "hoi_jax.api.prepare_images", "tensorboardX"])
_FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree")


def install_step_callback(on_step):
    """Returns a context in which the `train` command passes `on_step` to the training loop."""
    from hoi_jax.training.loop import train_folds

    return patch("hoi_jax.training.loop.train_folds", partial(train_folds, on_step=on_step))


def run_until_killed(arguments, pattern, occurrence=1):
    """Sends SIGKILL when an event matches `pattern` for the `occurrence`-th time.

    The events are `step NUMBER`, before that step's checkpoint, and Python's audit events before file operations, such
    as `os.rename SOURCE TARGET ...`.
    """
    process = _PROCESS_CONTEXT.Process(target=_run_command, args=(list(map(str, arguments)), pattern, occurrence))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL, f"{pattern} did not occur {occurrence} times"


def _run_command(arguments, pattern, occurrence):
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    match_counter, search = count(1), re.compile(pattern).search

    def handle_event(*fields):
        if search(" ".join(map(str, fields))) and next(match_counter) == occurrence:
            os.kill(os.getpid(), signal.SIGKILL)

    with install_step_callback(lambda step, _: handle_event("step", step)):
        sys.addaudithook(lambda name, args: name in _FILE_EVENTS and handle_event(name, *args))
        main(arguments)
