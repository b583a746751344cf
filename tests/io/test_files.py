"""Atomic output, hashing and locking."""

import hashlib
from pathlib import Path

import pytest

from hoi_jax.errors import InputError
from hoi_jax.io.files import acquire_file_lock, check_output_available, compute_sha256, write_atomically


def test_empty_working_directory_is_filled_without_being_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with write_atomically(tmp_path) as directory:
        directory.mkdir()
        (directory / "run.json").write_text("{}")
    assert list(Path().iterdir()) == [Path("run.json")]


@pytest.mark.parametrize("name", ["", "new"])
def test_failed_write_leaves_no_files(tmp_path, name):
    with pytest.raises(RuntimeError), write_atomically(tmp_path / name) as directory:
        directory.mkdir()
        (directory / "partial").write_text("")
        raise RuntimeError
    assert list(tmp_path.iterdir()) == []


def test_files_in_existing_directory_are_replaced_only_with_overwrite(tmp_path):
    def read_files():
        return {path.name: path.read_text() for path in tmp_path.rglob("*.txt")}

    def write_files(overwrite):
        with write_atomically(tmp_path, overwrite) as directory:
            (directory / "inner").mkdir(parents=True)
            for name in ("a.txt", "inner/b.txt"):
                (directory / name).write_text("new")

    (tmp_path / "inner").mkdir()
    for name in ("b.txt", "c.txt"):
        (tmp_path / "inner" / name).write_text("old")
    with pytest.raises(InputError, match=r"b\.txt already exists"):
        write_files(overwrite=None)
    assert read_files() == {"b.txt": "old", "c.txt": "old"}
    write_files(overwrite=True)
    assert read_files() == {"a.txt": "new", "b.txt": "new", "c.txt": "old"}


def test_output_check_ignores_stale_temporary_directory_but_rejects_broken_symlink(tmp_path):
    (tmp_path / ".partial-abc").mkdir()
    check_output_available(tmp_path)
    (tmp_path / "link").symlink_to("unmounted")
    with pytest.raises(InputError, match="already exists"):
        check_output_available(tmp_path / "link")


def test_sha256_covers_concatenated_files(tmp_path):
    (tmp_path / "a").write_bytes(b"first")
    (tmp_path / "b").write_bytes(b"second")
    assert compute_sha256(tmp_path / "a", tmp_path / "b") == hashlib.sha256(b"firstsecond").hexdigest()


def test_file_lock_is_exclusive_until_released(tmp_path):
    path = tmp_path / ".lock"
    with acquire_file_lock(path, "first"), pytest.raises(InputError, match="second"), acquire_file_lock(path, "second"):
        pass
    with acquire_file_lock(path, "third"):
        pass
