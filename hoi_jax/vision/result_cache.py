"""The SQLite cache in the output directory of `extract` and `detect`, which lets a rerun skip completed work.

The file names, the table's schema, the group names and the MessagePack encoding are part of the stored format.
"""

import hashlib
import io
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hoi_jax.data.extractor_config import Recipe, read_recipe
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.io.files import acquire_file_lock, check_output_available

# Settings that release 0.1.0 did not record. A call with input boxes does not record the detector's either.
_OPTIONAL_KEYS = ("detector_revision", "detector_weights", "backbone_revision")


class ResultCache:
    """A store of numbers, strings, arrays and containers of them, by group and key.

    A named tuple is read back as a list, and a dataclass as a dictionary of its fields.

    Args:
        database: An open connection.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("PRAGMA auto_vacuum = FULL")  # Deleting a completed video's frames shrinks the file.
        database.execute("CREATE TABLE IF NOT EXISTS entries (bin, key, value, PRIMARY KEY (bin, key))")

    def get_value(self, group: str, key: str | int) -> Any:
        """Reads one value.

        Args:
            group: The group's name.
            key: The key within the group.

        Returns:
            The value, or None if it is absent.
        """
        row = self._database.execute("SELECT value FROM entries WHERE bin = ? AND key = ?", (group, key)).fetchone()
        return row and _decode_value(row[0])

    def iterate_items(self, group: str) -> Iterator[tuple[Any, Any]]:
        """Reads a group, one value at a time.

        Args:
            group: The group's name.

        Yields:
            Each key and its value, in unspecified order.
        """
        for key, value in self._database.execute("SELECT key, value FROM entries WHERE bin = ?", (group,)):
            yield key, _decode_value(value)

    def put_values(self, group: str, values: Mapping[Any, Any]) -> None:
        """Inserts or replaces values in one transaction.

        Args:
            group: The group's name.
            values: The values by key.
        """
        with self._database:
            rows = ((group, key, _encode_value(value)) for key, value in values.items())
            self._database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)

    def delete_values(self, group: str, key: str | None = None) -> None:
        """Deletes a value or a group.

        Args:
            group: The group's name.
            key: The key to delete, or None for all keys.
        """
        with self._database:
            self._database.execute("DELETE FROM entries WHERE bin = ? AND key = coalesce(?, key)", (group, key))


@contextmanager
def open_result_cache(path: Path, recipe: Recipe, settings: Mapping[str, Any] | None = None) -> Iterator[ResultCache]:
    """Creates or reopens an output directory, and locks it against other writers.

    Args:
        path: The cache file in the output directory.
        recipe: The extractor's settings, which are saved in the directory.
        settings: Additional settings that affect the results.

    Yields:
        The cache.

    Raises:
        InputError: The directory has unrelated content, was created with other settings, or is locked.
    """
    check_output_directory(path)
    directory = path.parent
    _check_same_settings(directory, read_recipe(directory).settings, recipe.settings)
    directory.mkdir(parents=True, exist_ok=True)
    lock = acquire_file_lock(directory / ".lock", f"Another process is writing to {directory}.")
    try:
        with closing(sqlite3.connect(path)) as database, lock:
            cache = ResultCache(database)
            _check_same_settings(directory, cache.get_value("settings", 0) or {}, dict(settings or {}))
            cache.put_values("settings", {0: settings})
            recipe.save(directory)
            yield cache
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}.") from None


def check_output_directory(cache_path: Path) -> None:
    """Raises `InputError` if an output directory is not empty and was not created by the same command.

    Args:
        cache_path: The command's cache file in the directory.
    """
    if not cache_path.exists():
        check_output_available(cache_path.parent)


def hash_value(value: Any) -> str:
    """Hashes anything that the cache can store.

    Args:
        value: The value.

    Returns:
        The SHA-256 of its encoding, in hexadecimal.
    """
    return hashlib.sha256(_encode_value(value)).hexdigest()


def _check_same_settings(directory: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    ignored_keys = {"has_external_boxes", *(key for key in _OPTIONAL_KEYS if not (old.get(key) and new.get(key)))}
    # A model is identified by its weights, so it can be moved.
    if old.get("weights") == new.get("weights"):
        ignored_keys |= {"backbone", "backbone_revision"}
    if old.get("detector_weights") and old["detector_weights"] == new.get("detector_weights"):
        ignored_keys.add("detector")
    if old and (keys := [key for key in old | new if old.get(key) != new.get(key) and key not in ignored_keys]):
        differences = format_truncated_list([f"{key} was {old.get(key)} and is now {new.get(key)}" for key in keys])
        raise InputError(f"Cannot resume {directory} with different settings: {differences}. Use a new directory.")


def _encode_value(value: Any) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_encode_array)


def _encode_array(array: np.ndarray | np.generic) -> msgspec.msgpack.Ext:
    np.save(buffer := io.BytesIO(), array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return msgspec.msgpack.Ext(0, buffer.getvalue())


def _decode_value(encoded: bytes) -> Any:
    return msgspec.msgpack.decode(encoded, ext_hook=lambda _, data: np.load(io.BytesIO(data), allow_pickle=False)[()])
