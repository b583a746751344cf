"""Opens local input files with size limits, writes output atomically, and hashes and locks files."""

import gzip
import hashlib
import io
import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

from hoi_jax.errors import InputError
from hoi_jax.limits import GZIP_RATIO_EXEMPT_BYTES, MAX_DOCUMENT_BYTES, MAX_GZIP_RATIO

# Not `type` statements: the CLI inspects these unions at run time.
PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

_TEMPORARY_PREFIX = ".partial-"


def to_path_list(paths: Paths | None) -> list[Path]:
    """Normalizes an argument that accepts any number of paths.

    Args:
        paths: One path, a sequence of paths, or None.

    Returns:
        The paths as a list.
    """
    if paths is None:
        return []
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def get_extension(path: Path) -> str:
    """Returns the extension of a file that may be gzipped.

    Args:
        path: A path, such as `a.JSON.gz`.

    Returns:
        The lower-case extension before any `.gz`, such as ".json".
    """
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_size(location: object, size: int, limit: float) -> None:
    """Enforces a size limit.

    Args:
        location: The source of the data, for the error message.
        size: The decompressed size in bytes.
        limit: The maximum size in bytes.

    Raises:
        InputError: `size` exceeds `limit`.
    """
    if size > limit:
        raise InputError(f"{location}: over the limit of {limit:,} bytes, decompressed. Split the data.")


class _BoundedGzipReader(io.RawIOBase):
    """Enforces the size limits while decompressing, because gzip has no reliable size field."""

    def __init__(self, file: io.BufferedReader, path: Path, limit: float) -> None:
        self._stream, self._path, self._limit = gzip.GzipFile(fileobj=file), path, limit
        self._max_ratio_bytes = max(GZIP_RATIO_EXEMPT_BYTES, MAX_GZIP_RATIO * path.stat().st_size)
        self._is_seekable = file.seekable()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._is_seekable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        byte_count = self._stream.readinto1(buffer)
        check_size(self._path, self._stream.tell(), self._limit)
        if self._is_seekable and self._stream.tell() > self._max_ratio_bytes:  # A pipe has no compressed size.
            cause = f"decompresses to over the limit of {MAX_GZIP_RATIO} times its size"
            raise InputError(f"{self._path}: {cause}. If you trust the file, decompress it first.")
        return byte_count


@contextmanager
def open_input(path: Path, limit: float = math.inf) -> Iterator[io.BufferedReader]:
    """Opens a file for reading, and decompresses it if its name ends in `.gz`.

    Args:
        path: The file.
        limit: The maximum decompressed size in bytes.

    Yields:
        A binary file object.

    Raises:
        InputError: The file exceeds `limit`, or reading or UTF-8 decoding fails inside the context.
    """
    try:
        check_size(path, path.stat().st_size, limit)
        with path.open("rb") as file:
            yield io.BufferedReader(_BoundedGzipReader(file, path, limit), 1 << 16) if _is_gzip(path) else file
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_text(path: Path) -> str:
    """Reads a UTF-8 file of at most `MAX_DOCUMENT_BYTES`.

    Args:
        path: The file, which may be gzipped.

    Returns:
        The text, without a byte order mark.
    """
    with open_input(path, MAX_DOCUMENT_BYTES) as file:
        return file.read().decode("utf-8-sig")


@contextmanager
def write_atomically(path: Path, overwrite: bool | None = None) -> Iterator[Path]:
    """Creates a file or directory at a temporary path, and moves it to `path` only if the context succeeds.

    A file replaces an existing file, so call `check_output_available` first. An existing directory is filled instead
    of replaced, because it may be a mount point or a process's working directory.

    Args:
        path: The destination.
        overwrite: Whether files in an existing directory may be replaced. See `check_output_available`.

    Yields:
        A path at which the caller creates the file or directory.
    """
    existing_ancestor = next(directory for directory in (path, *path.absolute().parents) if directory.is_dir())
    temporary_directory = Path(tempfile.mkdtemp(prefix=_TEMPORARY_PREFIX, dir=existing_ancestor))
    temporary_path = temporary_directory / (path.name if path.name not in ("", "..") else "output")
    try:
        yield temporary_path
        moves = list(_iterate_moves(temporary_path, path))
        for _, target in moves if temporary_path.is_dir() else ():
            check_output_available(target, overwrite)
        path.parent.mkdir(parents=True, exist_ok=True)
        for source, target in moves:
            source.replace(target)
    except InputError as error:
        error.args = (str(error).replace(str(temporary_path), str(path)),)  # Report the path that the user passed.
        raise
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _iterate_moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    if source.is_dir() and target.is_dir():
        # Manifests move last, so that an incomplete directory has no manifest.
        for entry in sorted(source.iterdir(), key=lambda entry: (entry.suffix == ".json", entry.name)):
            yield from _iterate_moves(entry, target / entry.name)
    elif target.exists() and source.is_dir() != target.is_dir():
        actual, expected = ("directory", "file") if target.is_dir() else ("file", "directory")
        raise InputError(f"{target} is a {actual}, but this output is a {expected}. Choose another output path.")
    else:
        yield source, target


@contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for atomic writing, and compresses it if its name ends in `.gz`.

    Args:
        path: The destination.

    Yields:
        A binary file object.
    """
    with write_atomically(path) as temporary_path:
        with temporary_path.open("wb") as file:
            stream = gzip.GzipFile(None, "wb", compresslevel=1, fileobj=file, mtime=0) if _is_gzip(path) else file
            with stream:
                yield cast(IO[bytes], stream)
        flush_to_disk(temporary_path)


def flush_to_disk(path: Path) -> None:
    """Calls `fsync`. Otherwise, a rename can be persisted before the content, and a power failure corrupts the file.

    Args:
        path: A file, or a directory to flush recursively.
    """
    for entry in (*path.rglob("*"), path) if path.is_dir() else (path,):
        descriptor = os.open(entry, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_output_available(path: Path, overwrite: bool | None = None) -> None:
    """Checks that writing an output would replace nothing. An empty directory is available.

    Args:
        path: The output path.
        overwrite: Whether to allow replacement, or None if the command has no `overwrite` parameter.

    Raises:
        InputError: `path` exists and `overwrite` is not true.
    """
    # Ignore the temporary directories of killed commands.
    is_empty = path.is_dir() and all(entry.name.startswith(_TEMPORARY_PREFIX) for entry in path.iterdir())
    if os.path.lexists(path) and not is_empty and not overwrite:
        alternative = "remove it" if overwrite is None else "pass `overwrite=True`"
        raise InputError(f"{path} already exists. Choose another output path, or {alternative}.")


def check_outputs_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Checks that no output would replace an input file, or a file in an input directory.

    Args:
        outputs: Files that the command will write. Those that do not exist replace nothing.
        inputs: Files and directories that the command reads. Symbolic links in a directory count as inputs too.

    Raises:
        InputError: An existing output is one of `inputs`, or is inside one.
    """
    # File identities, unlike paths, are equal across links and on case-insensitive file systems.
    output_by_identity = {
        _get_file_identity(path): output
        for output in filter(Path.is_file, outputs)
        for path in (output, *output.resolve().parents)
    }
    for input_path in inputs if output_by_identity else ():
        for path in chain([input_path], filter(Path.is_symlink, input_path.rglob("*"))):
            if path.exists() and (output := output_by_identity.get(_get_file_identity(path))):
                location = f", in the directory {input_path}" if input_path.is_dir() else ""
                raise InputError(f"{output} is also an input{location}. Choose another output path.")


def _get_file_identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def compute_sha256(*paths: Path) -> str:
    """Hashes the concatenated content of files.

    Args:
        *paths: The files, in order.

    Returns:
        The SHA-256 digest in hexadecimal.
    """
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


@contextmanager
def acquire_file_lock(path: Path, error_message: str) -> Iterator[None]:
    """Holds an exclusive lock on a file, without waiting for it.

    Args:
        path: The lock file. It is created if necessary.
        error_message: The message if another process holds the lock.

    Yields:
        None, while the lock is held.

    Raises:
        InputError: Another process holds the lock.
    """
    from filelock import FileLock, Timeout  # It imports asyncio, which most commands do not need.

    try:
        lock = FileLock(path, timeout=0).acquire()
    except Timeout:
        raise InputError(error_message) from None
    with lock:
        yield
