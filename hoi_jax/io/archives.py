"""Lists the data files of a directory tree, and extracts ZIP and tar archives safely."""

import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from hoi_jax.errors import InputError
from hoi_jax.limits import MAX_ARCHIVE_BYTES, MAX_ARCHIVE_MEMBERS, MAX_FOLDER_DEPTH
from hoi_jax.names import natural_sort_key

_ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_SKIPPED_EXTENSIONS = (".png", ".jpg", ".jpeg", ".mp4", ".avi", ".mov")  # media that datasets bundle with annotations
# Directories of thousands of files that a reader treats as one input.
_LEAF_DIRECTORY = re.compile(r".*\.zarr|[23]d_objects|hand_pose|spatial_relations|body_pose")


def is_archive(path: Path) -> bool:
    """Detects an archive by its extension.

    Args:
        path: Any path.

    Returns:
        Whether `path` is an existing ZIP or tar file.
    """
    return path.name.lower().endswith(_ARCHIVE_EXTENSIONS) and path.is_file()


def get_archive_stem(path: Path) -> str:
    """Removes an archive extension, such as `.tar.gz`.

    Args:
        path: The archive.

    Returns:
        The file name without the extension.
    """
    name = path.name
    return next((name[: -len(suffix)] for suffix in _ARCHIVE_EXTENSIONS if name.lower().endswith(suffix)), path.stem)


def list_data_files(directory: Path) -> list[Path]:
    """Lists a directory recursively, following symbolic links and skipping hidden files and media.

    Args:
        directory: The root of the search.

    Returns:
        The files, and the directories that are read as one input (such as Zarr stores), in natural order.
    """
    paths: list[Path] = []
    visited = set()
    for parent_name, subdirectories, file_names in os.walk(directory, onerror=_raise_walk_error, followlinks=True):
        parent = Path(parent_name)
        if parent.resolve() in visited:
            subdirectories.clear()
        elif len(parent.parts) - len(directory.parts) > MAX_FOLDER_DEPTH:
            cause = f"over the limit of {MAX_FOLDER_DEPTH} directory levels below {directory}"
            raise InputError(f"{parent}: {cause}. Pass the directories that contain the data.")
        elif _LEAF_DIRECTORY.fullmatch(parent.name):
            subdirectories.clear()
            paths.append(parent)
        else:
            subdirectories[:] = sorted(filter(_is_data_name, subdirectories))
            paths += [parent / name for name in file_names if _is_data_name(name)]
        visited.add(parent.resolve())
    return sorted(paths, key=natural_sort_key)


def _raise_walk_error(error: OSError) -> None:
    if Path(error.filename).name != "lost+found":  # Every ext4 mount point has one, readable only by root.
        raise InputError(f"{error.filename}: {error.strerror}")


def _is_data_name(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "~$")) and not name.lower().endswith(_SKIPPED_EXTENSIONS)


def extract_archive(archive: Path, directory: Path) -> None:
    """Extracts the regular files of an archive, except media. It creates no links and sets no permissions.

    Args:
        archive: A ZIP or tar file.
        directory: An existing destination directory.

    Raises:
        InputError: The archive is corrupt or too large, or has a link or a path outside `directory`.
    """
    remaining_bytes = min(MAX_ARCHIVE_BYTES, shutil.disk_usage(directory).free)
    try:
        for member_count, (name, size, source) in enumerate(_iterate_members(archive), 1):
            member = PurePosixPath(name.replace("\\", "/"))
            if member.is_absolute() or ".." in member.parts or ":" in member.parts[0]:
                raise InputError(f"{archive}: its member {name} points outside the archive.")
            if member.name.lower().endswith(_SKIPPED_EXTENSIONS):
                continue
            remaining_bytes -= size
            if remaining_bytes < 0 or member_count > MAX_ARCHIVE_MEMBERS:
                limit = f"{MAX_ARCHIVE_BYTES >> 30} GiB, {MAX_ARCHIVE_MEMBERS:,} files or the free temporary space"
                raise InputError(f"{archive}: unpacks to more than {limit}. Extract it, and pass the directory.")
            (directory / member).parent.mkdir(parents=True, exist_ok=True)
            with (directory / member).open("wb") as target:
                shutil.copyfileobj(source, target)
    except (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{archive}: cannot be unpacked ({str(error).splitlines()[0].rstrip(':')}).") from None


def _iterate_members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yields the name, size and open content of each regular file."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zip_file:
            for entry in zip_file.infolist():
                if not entry.is_dir():
                    with zip_file.open(entry) as file:
                        yield entry.filename, entry.file_size, file
    else:
        with tarfile.open(archive) as tar_file:
            for member in tar_file:
                if member.issym() or member.islnk():
                    raise InputError(
                        f"{archive}: {member.name} is a link. Extract the archive, and pass the directory."
                    )
                if member.isfile() and (content := tar_file.extractfile(member)):
                    yield member.name, member.size, content
