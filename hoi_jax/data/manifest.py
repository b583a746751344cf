"""The manifest of prepared data. It is written last, and records the data's file checksums and fingerprint."""

import atexit
import hashlib
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from hoi_jax.errors import InputError
from hoi_jax.io.files import compute_sha256, flush_to_disk
from hoi_jax.io.manifest import read_manifest, write_manifest
from hoi_jax.io.storage import StoragePath, open_local_copy

MANIFEST_NAME = "dataset.json"
_MAX_VERIFIED_BYTES = 2**26  # Larger files are ArrayRecord files, which contain checksums.


def write_dataset_manifest(directory: Path, task: str, description: dict[str, Any]) -> None:
    """Writes the manifest, including the content fingerprint by which a work directory identifies its data.

    Args:
        directory: The prepared data, which must be complete.
        task: "images" or "videos".
        description: Additional task-specific fields.
    """
    flush_to_disk(directory)
    paths = {path.relative_to(directory).as_posix(): path for path in sorted(directory.rglob("*")) if path.is_file()}
    files = {name: {"bytes": path.stat().st_size, "sha256": compute_sha256(path)} for name, path in paths.items()}
    content = repr(description).encode() + bytes.fromhex("".join(_get_content_digests(files).values()))
    manifest = {"task": task, "fingerprint": hashlib.sha256(content).hexdigest(), "files": files}
    write_manifest(directory / MANIFEST_NAME, manifest | description)


def open_dataset(data_directory: StoragePath, task: str) -> tuple[dict[str, Any], Path]:
    """Verifies prepared data, after downloading it if it is remote.

    Args:
        data_directory: The output of `prepare`.
        task: The task that the data must have been prepared for.

    Returns:
        The manifest, and a local directory with the files that it lists.

    Raises:
        InputError: If the data is for another task, or a file is missing or modified.
    """
    manifest = _read_dataset_manifest(data_directory)
    if manifest["task"] != task:
        raise InputError(f"{data_directory} contains {manifest['task']}, but {task} are required.")
    for name in manifest["files"]:
        if not (data_directory / name).is_file():
            raise InputError(f"{data_directory / name} is missing. Copy or prepare the data again.")
    local_directory = _get_local_copy(data_directory, tuple(manifest["files"]), manifest["fingerprint"])
    for name, expected in manifest["files"].items():
        size = (path := local_directory / name).stat().st_size
        if size != expected["bytes"] or (size < _MAX_VERIFIED_BYTES and compute_sha256(path) != expected["sha256"]):
            raise InputError(f"{data_directory / name} does not match its checksum. Copy or prepare the data again.")
    return manifest, local_directory


@cache
def _get_local_copy(data_directory: StoragePath, names: tuple[str, ...], fingerprint: str) -> Path:
    """Downloads each `fingerprint` once. Records are read lazily, so the copy exists until the process exits."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(open_local_copy(data_directory, names))


def read_dataset_task(data_directory: StoragePath) -> str:
    """Reads which task some data was prepared for.

    Args:
        data_directory: The output of `prepare`.

    Returns:
        "images" or "videos".
    """
    return _read_dataset_manifest(data_directory)["task"]


def read_fingerprint(data_directory: StoragePath) -> str | None:
    """Reads the fingerprint of prepared data.

    Args:
        data_directory: The output of `prepare`.

    Returns:
        The fingerprint, or None if `data_directory` has no manifest.
    """
    return _read_dataset_manifest(data_directory)["fingerprint"] if (data_directory / MANIFEST_NAME).is_file() else None


def list_splits(data_directory: StoragePath) -> list[str]:
    """Lists the splits of prepared data.

    Args:
        data_directory: The output of `prepare`.

    Returns:
        The split names. Prepared videos have none.
    """
    return _read_dataset_manifest(data_directory).get("splits", [])


def read_content_digests(data_directory: StoragePath) -> dict[str, str]:
    """Reads a digest of each file, so that a message can name the files in which two datasets differ.

    Args:
        data_directory: The output of `prepare`.

    Returns:
        SHA-256 digests by file name. That of the manifest covers its task-specific fields and the task.
    """
    manifest = _read_dataset_manifest(data_directory)
    fields = {key: value for key, value in manifest.items() if key not in ("files", "fingerprint")}
    return _get_content_digests(manifest["files"]) | {MANIFEST_NAME: hashlib.sha256(repr(fields).encode()).hexdigest()}


def _read_dataset_manifest(data_directory: StoragePath) -> dict[str, Any]:
    return {"files": {}} | read_manifest(data_directory / MANIFEST_NAME, "prepared data (see `hoi-jax prepare`)")


def _get_content_digests(files: dict[str, Any]) -> dict[str, str]:
    # TFDS's JSON metadata varies with its version.
    return {name: file["sha256"] for name, file in files.items() if not name.endswith(".json")}
