import io
import shutil
import tarfile
import tempfile

import numpy as np
import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.io import archives

SEGMENTS = "video,entity,kind,start,end,label\nv,me,human,0,4,a\n"


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return tmp_path / "temporary"


def write_tar(directory, name, text):
    member = tarfile.TarInfo(name)
    member.size = len(text)
    with tarfile.open(directory / "data.tar.gz", "w:gz") as tar:
        tar.addfile(member, io.BytesIO(text.encode()))
    return directory / "data.tar.gz"


@pytest.mark.parametrize("archive_format", ["zip", "xztar"])
def test_features_can_be_loaded_after_reading_their_archive(write_file, tmp_path, archive_format):
    write_file("set/inner/segments.csv", SEGMENTS)
    write_file("set/__MACOSX/inner/._segments.csv", "\0")
    (tmp_path / "set/inner/features").mkdir()
    np.savez(tmp_path / "set/inner/features/v.npz", me=np.ones((4, 2)))
    video_set = read_videos(shutil.make_archive(str(tmp_path / "packed"), archive_format, tmp_path / "set"))
    assert video_set.segments[0].label == "a"
    assert video_set.features["v"]()["me"].sum() == 8


def test_directory_of_archives_is_read_and_extracted_files_are_removed(tmp_path, temporary_directory, caplog):
    archive = write_tar(tmp_path, "segments.csv", SEGMENTS * 2)
    assert len(read_videos(tmp_path).segments) == 1
    assert f"{archive}/segments.csv, line 4" in caplog.text
    assert not any(temporary_directory.iterdir())


def test_error_names_archive_instead_of_temporary_directory(tmp_path, temporary_directory):
    with pytest.raises(InputError, match=r"data\.tar\.gz/segments\.csv, line 3"):
        read_videos(write_tar(tmp_path, "segments.csv", SEGMENTS + "v,me,human,x,4,a\n"))
    assert not any(temporary_directory.iterdir())


def test_member_path_outside_archive_is_rejected(tmp_path, temporary_directory):
    with pytest.raises(InputError, match="points outside"):
        read_videos(write_tar(tmp_path, "../segments.csv", SEGMENTS))
    assert not any(temporary_directory.iterdir())


def test_archive_over_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ARCHIVE_BYTES", 10)
    with pytest.raises(InputError, match="unpacks to more than"):
        read_videos(write_tar(tmp_path, "segments.csv", SEGMENTS))


def test_truncated_archive_is_rejected(tmp_path):
    archive = write_tar(tmp_path, "segments.csv", SEGMENTS)
    archive.write_bytes(archive.read_bytes()[:60])
    with pytest.raises(InputError, match=r"data\.tar\.gz: cannot be unpacked"):
        read_videos(archive)
