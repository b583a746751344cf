"""Processes many files into one output directory. Files fail independently, and a rerun skips the completed ones."""

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from hoi_jax.errors import InputError
from hoi_jax.io.files import compute_sha256, write_atomically
from hoi_jax.names import natural_sort_key
from hoi_jax.vision.failures import UnreadableMediaError, skip_unreadable_file
from hoi_jax.vision.frames import Video, has_square_pixels_and_timestamps
from hoi_jax.vision.media import MediaFile
from hoi_jax.vision.pictures import read_photo
from hoi_jax.vision.result_cache import ResultCache, hash_value

logger = logging.getLogger(__name__)

# Increment it when the same file and settings give another result, to invalidate cached results. Release 0.1.0 wrote
# version 1, whose results `JobRunner._compute_cache_key` reuses where they are still valid.
_CACHE_VERSION = 2


class Job(NamedTuple):
    """A file that has no current result."""

    file: MediaFile
    input_boxes: Any  # the user's `ImageDetections` or `VideoTracks`, or None to run the detector
    file_digest: str
    cache_key: str  # identifies the file's content, name and input boxes


class CacheEntry(NamedTuple):
    """The record of a completed job. The result cache stores the fields by position."""

    path: str
    file_digest: str
    cache_key: str
    name: str  # in the output tables
    result: Any


class JobRunner(ABC):
    """The state of one `extract` or `detect` call.

    Args:
        directory: The output directory.
        cache: Its result cache.
        has_version_1_models: Whether the models' output is the same as in release 0.1.0.

    Attributes:
        table_names: The output files that cover all photos and videos.
        failures: The error message of each file that has failed.
    """

    table_names: Sequence[str]

    def __init__(self, directory: Path, cache: ResultCache, has_version_1_models: bool) -> None:
        self.directory, self.cache, self._has_version_1_models = directory, cache, has_version_1_models
        self.failures: dict[Path, str] = {}

    @abstractmethod
    def _write_overlay(self, file: MediaFile, result: Any, path: Path) -> None: ...

    def _get_feature_paths(self, file: MediaFile, name: str) -> list[Path]:
        """Returns the output files without which a cache entry is stale."""
        return []

    def _get_overlay_path(self, file: MediaFile) -> Path:
        return self.directory / "overlays" / file.overlay_name

    def _get_entry(self, file: MediaFile) -> CacheEntry | None:
        fields = self.cache.get_value(_get_group(file), file.output_key)
        return fields and CacheEntry(*fields)

    def prepare_jobs(self, files: Mapping[MediaFile, Any]) -> list[Job]:
        """Finds the files without a current result, and deletes their stale outputs.

        If there is any job, the tables are deleted too, so that an incomplete directory cannot appear complete.

        Args:
            files: The input boxes of each file, or None.

        Returns:
            The jobs to run.
        """
        jobs = []
        for file in show_progress(list(files), "Checking"):
            with skip_unreadable_file(file.path, self.failures):
                if job := self._create_job(file, files[file]):
                    jobs.append(job)
        if cached_count := len(files) - len(jobs) - len(self.failures):
            logger.info("%s of %s files are already in %s.", f"{cached_count:,}", f"{len(files):,}", self.directory)
        table_paths = [path for name in self.table_names if (path := self.directory / name).exists()]
        for path in table_paths:
            if not self.cache.get_value("tables", compute_sha256(path)):
                raise InputError(f"{path} has been edited and would be overwritten. Move it out of the directory.")
        for path in table_paths if jobs else ():
            path.unlink()
        for file in (job.file for job in jobs):
            if entry := self._get_entry(file):
                for path in (*self._get_feature_paths(file, entry.name), self._get_overlay_path(file)):
                    path.unlink(missing_ok=True)
                self.cache.delete_values(_get_group(file), file.output_key)
        for temporary_directory in list(self.directory.rglob(".partial-*")):  # of a process that was killed
            shutil.rmtree(temporary_directory, ignore_errors=True)
        return jobs

    def _create_job(self, file: MediaFile, input_boxes: Any) -> Job | None:
        """Returns None if the file's cached result is current."""
        file_digest, entry = _hash_file(file.path), self._get_entry(file)
        if entry and entry.file_digest != file_digest and entry.path != str(file.path):
            cause = f"{self.directory} already has another {entry.name}, from {entry.path}"
            raise InputError(f"{cause}. Rename {file.path}, or use a new directory.")
        cache_key = self._compute_cache_key(file, file_digest, input_boxes, entry)
        if entry and entry.cache_key == cache_key and all(map(Path.exists, self._get_feature_paths(file, entry.name))):
            return None
        return Job(file, input_boxes, file_digest, cache_key)

    def _compute_cache_key(self, file: MediaFile, file_digest: str, input_boxes: Any, entry: CacheEntry | None) -> str:
        """Returns the version 1 key if it has results that the changes since release 0.1.0 do not affect."""
        old_key = hash_value([file_digest, None])
        # An interrupted video has no entry, but its first frames are cached.
        is_old = (entry.cache_key, entry.name) == (old_key, file.name) if entry else self.cache.get_value(old_key, 0)
        if is_old and input_boxes is None and self._has_version_1_models:
            with suppress(UnreadableMediaError):  # The release also accepted animations and some truncated videos.
                (Video if file.is_video else read_photo)(file.path)
                if not file.is_video or has_square_pixels_and_timestamps(file.path):
                    return old_key
        return hash_value([_CACHE_VERSION, file_digest, file.name, input_boxes])

    def _complete_job(self, job: Job, name: str, result: Any) -> None:
        """Records a result. Call it after writing the job's files, so that an interrupted write is repeated."""
        entry = CacheEntry(str(job.file.path), job.file_digest, job.cache_key, name, result)
        self.cache.put_values(_get_group(job.file), {job.file.output_key: entry})
        self.cache.delete_values(job.cache_key)  # a video's frames

    def iterate_results(self, group: str) -> Iterator[Any]:
        """Reads the results of this call and all earlier calls, one at a time.

        Args:
            group: "photos" or "videos".

        Yields:
            The results, in natural sort order of their names.
        """
        name_by_key = {key: CacheEntry(*fields).name for key, fields in self.cache.iterate_items(group)}
        for key in sorted(name_by_key, key=lambda key: natural_sort_key(name_by_key[key])):
            yield CacheEntry(*self.cache.get_value(group, key)).result

    def get_results(self, files: Iterable[MediaFile]) -> list[Any]:
        """Reads the results of some files.

        Args:
            files: Inputs of this call.

        Returns:
            The results of those that did not fail.
        """
        return [entry.result for file in files if file.path not in self.failures and (entry := self._get_entry(file))]

    def write_tables(self, write: Callable[[Path], None]) -> None:
        """Writes tables atomically. Their digests are cached first, so that a later call can detect edits.

        Args:
            write: Writes some of `table_names` into the directory that it is passed.
        """
        with TemporaryDirectory(prefix=".partial-", dir=self.directory) as temporary_directory:
            write(Path(temporary_directory))
            for path in filter(Path.exists, (Path(temporary_directory, name) for name in self.table_names)):
                self.cache.put_values("tables", {compute_sha256(path): True})
                path.replace(self.directory / path.name)

    def write_overlay(self, file: MediaFile) -> None:
        """Draws a file's overlay, unless it exists or the file has failed.

        Args:
            file: An input of this call.
        """
        path = self._get_overlay_path(file)
        if file.path not in self.failures and not path.exists() and (entry := self._get_entry(file)):
            with skip_unreadable_file(file.path, self.failures), write_atomically(path) as temporary_path:
                self._write_overlay(file, entry.result, temporary_path)

    def require_any_result(self, file_count: int) -> None:
        """Raises `InputError` if every file has failed.

        Args:
            file_count: The number of inputs of this call.
        """
        if len(self.failures) == file_count:
            raise InputError(f"None of the files could be used. {next(iter(self.failures.values()))}")


def show_progress[T](items: Sequence[T], title: str) -> Iterable[T]:
    """Displays a progress bar during an iteration that takes more than a second.

    Args:
        items: Files or jobs.
        title: The bar's label.

    Returns:
        An iterator of `items`.
    """
    return iter(tqdm(items, desc=title, unit="file", delay=1, mininterval=1.0))


def _get_group(file: MediaFile) -> str:
    return "videos" if file.is_video else "photos"


def _hash_file(path: Path) -> str:
    try:
        str(path).encode()
        return compute_sha256(path)
    except UnicodeEncodeError:
        raise UnreadableMediaError(f"{str(path)!a}: its name is not UTF-8.") from None
    except OSError as error:
        raise UnreadableMediaError(f"{path}: {error.strerror}.") from None
