"""Reads and writes the JSON files of stored directories, including the manifest that holds their format version."""

import json
from typing import Any

from hoi_jax.errors import InputError
from hoi_jax.io.storage import StoragePath, read_text_file, write_file

FORMAT_VERSION = 1
# The result caches, which identify an output directory. They differ so that neither command resumes in the other's.
EXTRACT_CACHE_FILE, DETECT_CACHE_FILE = ".progress.sqlite", ".detect.sqlite"


def write_json(path: StoragePath, content: Any) -> None:
    """Writes an indented JSON file atomically.

    Args:
        path: A local or remote file.
        content: A JSON-serializable value.
    """
    write_file(path, json.dumps(content, indent=1, ensure_ascii=False).encode())


def read_stored_json(path: StoragePath) -> Any:
    """Reads a file that `write_json` wrote. For user input, use `hoi_jax.io.json.read_json`, which validates it.

    Args:
        path: A local or remote file.

    Returns:
        The decoded value, which may contain NaN and infinity.
    """
    try:
        return json.loads(read_text_file(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is corrupt: {error}.") from None


def write_manifest(path: StoragePath, content: dict[str, Any]) -> None:
    """Writes a manifest with the current `format_version`.

    Args:
        path: A local or remote file.
        content: The other keys.
    """
    write_json(path, {"format_version": FORMAT_VERSION} | content)


def read_manifest(path: StoragePath, description: str) -> dict[str, Any]:
    """Reads a manifest and checks its format version.

    Args:
        path: A local or remote file.
        description: The expected type of directory. It completes the error message "DIRECTORY is not ...".

    Returns:
        The decoded manifest.

    Raises:
        InputError: The file is missing, is not a manifest, or has an unsupported version.
    """
    if not path.is_file():
        raise InputError(f"{path.parent} is not {description}: it has no {path.name}.")
    manifest = read_stored_json(path)
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if version is None:
        raise InputError(f"{path.parent} is not {description}: its {path.name} has no format_version.")
    if version != FORMAT_VERSION:
        raise InputError(f"{path.parent} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade.")
    return manifest
