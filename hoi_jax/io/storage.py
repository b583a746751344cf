"""Accesses work directories and prepared data, at local paths or at `gs://` URLs on Google Cloud Storage."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from hoi_jax.errors import InputError
from hoi_jax.io.files import PathLike, check_output_available, open_output, read_text, write_atomically

if TYPE_CHECKING:
    from etils import epath

    type StoragePath = Path | epath.Path
else:
    type StoragePath = PurePath  # The base class of both, so that run-time type checks need not import etils.

# `pathlib` collapses the two slashes of a URL into one, so one is enough to match.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
# Orbax and gcsfs parse other characters as glob patterns, queries or fragments.
_STORAGE_URL = re.compile(r"gs://[a-z0-9][a-z0-9._-]*(/(?!\.\.?(/|$))[\w .,=+-]+)+/?")
# Lists the files of an upload in progress, so that the next command can discard them if the upload is killed.
_UPLOAD_MARKER = ".partial-upload"


def parse_storage_path(path: PathLike) -> StoragePath:
    """Parses the path of a work directory or of prepared data, and checks that a URL is accessible.

    Args:
        path: A local path, or `gs://BUCKET/PREFIX`.

    Returns:
        An `epath.Path` for a URL, otherwise a `pathlib.Path`.
    """
    text = os.fspath(path)
    if not is_url(text):
        return Path(text)
    if not _STORAGE_URL.fullmatch(text):
        raise InputError(
            f"{text} is not a supported URL. Use a local path, or gs://BUCKET/PREFIX with a prefix of letters, digits, "
            "spaces and the characters _.,=+-/ (in Python as a str: pathlib.Path removes one slash)."
        )
    # Import lazily, so that commands without a URL start faster.
    import fsspec.config
    from etils import epath

    # A cached listing would omit files that TensorStore or other processes write later.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    url = epath.Path(text)
    try:
        url.exists()
    except Exception as error:  # gcsfs, aiohttp and google-auth share no base class.
        raise InputError(f"Cannot access {text}: {error}") from None
    return url


def is_url(path: PathLike) -> bool:
    """Detects a URL.

    Args:
        path: A path or a URL.

    Returns:
        Whether `path` starts with a URL scheme.
    """
    return bool(_URL.match(os.fspath(path)))


def is_remote(path: StoragePath) -> bool:
    """Detects a remote path.

    Args:
        path: A result of `parse_storage_path`.

    Returns:
        Whether `path` is on object storage.
    """
    return not isinstance(path, Path)


def resolve_path(path: StoragePath) -> StoragePath:
    """Makes a path absolute. `epath.Path.resolve` would convert a URL to a local path.

    Args:
        path: A local or remote path.

    Returns:
        The resolved local path, or the unchanged URL.
    """
    return path.resolve() if isinstance(path, Path) else path


def read_text_file(path: StoragePath) -> str:
    """Reads a UTF-8 file.

    Args:
        path: A local or remote file.

    Returns:
        The text.
    """
    return read_text(path) if isinstance(path, Path) else path.read_bytes().decode("utf-8-sig", errors="replace")


def write_file(path: StoragePath, content: bytes) -> None:
    """Creates or replaces a file atomically.

    Args:
        path: A local or remote file.
        content: The bytes to write.
    """
    if isinstance(path, Path):
        with open_output(path) as file:
            file.write(content)
    else:
        path.write_bytes(content)


@contextmanager
def open_local_copy(directory: StoragePath, names: Iterable[str]) -> Iterator[Path]:
    """Makes files available to code that reads only local paths.

    Args:
        directory: A local or remote directory.
        names: The files to make available, as paths relative to `directory`.

    Yields:
        `directory` if it is local, otherwise a temporary directory with copies of the files.
    """
    if isinstance(directory, Path):
        yield directory
        return
    with tempfile.TemporaryDirectory(prefix="hoi-jax-") as temporary_directory:
        for name in names:
            target = Path(temporary_directory, _validate_relative_name(name, directory))
            target.parent.mkdir(parents=True, exist_ok=True)
            _copy_file(directory / name, target)
        yield Path(temporary_directory)


def check_directory_available(directory: StoragePath) -> None:
    """Checks that creating a directory would replace nothing but the files of a killed command.

    Args:
        directory: A local or remote directory.

    Raises:
        InputError: `directory` exists and has other content.
    """
    if isinstance(directory, Path):
        check_output_available(directory)
    elif directory.exists() and _list_incomplete_upload(directory) is None:
        raise InputError(f"{directory} already exists. Choose another output path, or remove it.")


@contextmanager
def stage_directory(directory: StoragePath, manifest_name: str) -> Iterator[Path]:
    """Creates a directory from files that are written locally. It is incomplete as long as it has no manifest.

    Args:
        directory: The local or remote destination.
        manifest_name: The file that is uploaded last.

    Yields:
        A local path, at which the caller creates the directory.
    """
    if isinstance(directory, Path):
        with write_atomically(directory.resolve()) as source:
            yield source
        return
    with tempfile.TemporaryDirectory(prefix="hoi-jax-") as temporary_directory:
        yield (source := Path(temporary_directory, "output"))
        names = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
        names.sort(key=lambda name: name == manifest_name)
        check_directory_available(directory)
        for name in _list_incomplete_upload(directory) or ():
            (directory / _validate_relative_name(name, directory)).unlink(missing_ok=True)
        (directory / _UPLOAD_MARKER).write_text("\n".join(names))
        for name in names:
            _copy_file(source / name, directory / name)
        (directory / _UPLOAD_MARKER).unlink()


def _list_incomplete_upload(directory: StoragePath) -> list[str] | None:
    """Returns the files of an upload that was killed before its manifest, or None if there was no such upload."""
    if not (marker := directory / _UPLOAD_MARKER).exists():
        return None
    names = marker.read_text().split("\n")
    return None if (directory / names[-1]).exists() else names


def _validate_relative_name(name: str, directory: StoragePath) -> str:
    """Returns `name`, which was read from a file in `directory`, if it stays inside that directory."""
    if ".." in name or not re.fullmatch(r"\w[\w./-]*", name):
        raise InputError(f"{directory} lists the invalid file name {name!r}.")
    return name


def _copy_file(source: StoragePath, target: StoragePath) -> None:
    with source.open("rb") as source_file, target.open("wb") as target_file:
        shutil.copyfileobj(source_file, target_file, 2**23)
