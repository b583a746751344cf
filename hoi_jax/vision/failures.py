"""Errors that affect a single photo or video, and do not stop the processing of the other inputs."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.io.files import PathLike

logger = logging.getLogger(__name__)


class UnreadableMediaError(InputError):
    """A photo or video cannot be decoded, or does not match its input boxes."""


@contextmanager
def skip_unreadable_file(path: Path, failures: dict[Path, str]) -> Iterator[None]:
    """Logs and suppresses an `UnreadableMediaError` in the block.

    Args:
        path: The file that the block processes.
        failures: Receives the error message, keyed by `path`.

    Yields:
        None.
    """
    try:
        yield
    except UnreadableMediaError as error:
        logger.warning("Skipped %s", error)
        failures[path] = str(error)


def require_no_failures(failures: Mapping[Path, str], can_skip: bool = False, out: PathLike | None = None) -> None:
    """Raises `InputError` if an input failed, so that partial output never has exit status 0.

    Args:
        failures: The error message of each input that failed.
        can_skip: Whether the command has a `skip_unreadable` parameter.
        out: The directory that has the results of the other inputs, if any.
    """
    if failures:
        raise InputError(
            f"{len(failures):,} of the files could not be used: {format_truncated_list(failures)}. "
            + ("Fix or remove them, or pass `skip_unreadable=True`." if can_skip else "Fix or remove them.")
            + (f" The other files' results are in {out}." if out else "")
        )
