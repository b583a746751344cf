"""The options and warnings that readers share, and errors that are limited to one video."""

import logging
import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.videos.names import normalize_id
from hoi_jax.io.archives import get_archive_stem
from hoi_jax.limits import MAX_FRAMES

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadContext:
    """The options of one read, and the state that its readers accumulate.

    Attributes:
        leave_out: Ids of the videos to skip.
        labels_only: Whether to skip tracks and features.
        infer_convention: Whether to reject an `end` column that looks inclusive.
        skipped_videos: The ids of `leave_out` that occurred in the input.
        warnings: For each warning message, the ordered set of locations that it applies to.
        archive_by_directory: The path of each archive, by the temporary directory that it was extracted to.
        unread_column_errors: For a column of the videos table, the error message to raise if no file supplies it,
            although an unread column appears to contain it.
    """

    leave_out: frozenset[str] = frozenset()
    labels_only: bool = False
    infer_convention: bool = True
    skipped_videos: set[str] = field(default_factory=set)
    warnings: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    archive_by_directory: dict[str, str] = field(default_factory=dict)
    unread_column_errors: dict[str, str] = field(default_factory=dict)

    def includes_video(self, video: str) -> bool:
        """Tests whether to read a video, and records it in `skipped_videos` if not.

        Args:
            video: A video id.

        Returns:
            False if `video` is in `leave_out`.
        """
        if video in self.leave_out:
            self.skipped_videos.add(video)
        return video not in self.leave_out

    def add_warning(self, message: str, location: object) -> None:
        """Records a repair or an omission. `log_warnings` logs each distinct message once.

        Args:
            message: What the reader did, without a final period.
            location: The file, line or video that it applies to.
        """
        self.warnings[message][str(location)] = None

    def restore_archive_paths(self, text: str) -> str:
        """Replaces temporary extraction directories, which mean nothing to the user, by their archives.

        Args:
            text: A message or a path.

        Returns:
            `text` with the archive paths.
        """
        for directory, archive in self.archive_by_directory.items():
            text = text.replace(directory, archive)
        return text

    def get_directory_name(self, directory: Path) -> str:
        """Gets the name under which the user knows a directory.

        Args:
            directory: An input directory, or a temporary extraction directory.

        Returns:
            The name of `directory`, or the stem of the archive that was extracted to it.
        """
        archive = self.archive_by_directory.get(str(directory))
        return get_archive_stem(Path(archive)) if archive else Path(os.path.abspath(directory)).name  # noqa: PTH100

    def check_leave_out(self, videos: Iterable[str]) -> None:
        """Checks `leave_out` for misspelled ids.

        Args:
            videos: The ids of the videos that were read.

        Raises:
            InputError: An id of `leave_out` matched nothing, but is another spelling of one of `videos`.
        """
        unmatched = {normalize_id(name): name for name in self.leave_out - self.skipped_videos}
        for video in videos if unmatched else ():
            if name := unmatched.get(normalize_id(video)):
                raise InputError(f"`leave_out` contains {name!r}, but the input spells that video {video!r}.")

    def log_warnings(self) -> None:
        """Logs the recorded warnings, the skipped videos, and the ids of `leave_out` that matched nothing."""
        for message, locations in self.warnings.items():
            logger.warning("%s: %s.", message, self.restore_archive_paths(format_truncated_list(locations)))
        if self.skipped_videos:
            logger.info("Skipped videos: %s.", format_truncated_list(sorted(self.skipped_videos)))
        if unmatched := sorted(self.leave_out - self.skipped_videos):
            logger.warning("`leave_out` has videos that are not in the input: %s.", format_truncated_list(unmatched))


def create_video_error(location: object, video: str, cause: str) -> InputError:
    """Creates the error for invalid input that affects only one video.

    Args:
        location: The file or line that is invalid.
        video: The id of the affected video.
        cause: What is invalid, as a sentence.

    Returns:
        An error whose message also says how to skip `video`.
    """
    return InputError(f"{location}: {cause} {_format_skip_hint(video)}")


@contextmanager
def add_skip_hint(video: str) -> Iterator[None]:
    """Appends the hint on how to skip a video to any `InputError` raised in the block.

    Args:
        video: The id of the video whose files the block reads.

    Yields:
        None.
    """
    try:
        yield
    except InputError as error:
        raise error if "`leave_out" in str(error) else InputError(f"{error} {_format_skip_hint(video)}") from None


def _format_skip_hint(video: str) -> str:
    return f"Correct the input, or skip the video with `leave_out={shlex.quote(video)}`"


def require_regular_file(path: Path) -> None:
    """Rejects a pipe, for formats that take the video id from the file name.

    Args:
        path: The input path.
    """
    if not path.is_file():
        raise InputError(f"{path}: this format takes the video id from the file name. Save the input as a file.")


def check_limit(location: object, video: str, count: int, limit: int, unit: str) -> None:
    """Raises an `InputError` if a count of one video exceeds its limit.

    Args:
        location: The file or line to name in the message.
        video: The video id.
        count: The actual count.
        limit: The maximum count.
        unit: What is counted, in the plural.
    """
    if count > limit:
        raise create_video_error(location, video, f"{count:,} {unit} is over the limit of {limit:,}.")


def check_frame_count(location: object, video: str, frame_count: int) -> None:
    """Raises an `InputError` if a video has more than `MAX_FRAMES` frames.

    Args:
        location: The file or line to name in the message.
        video: The video id.
        frame_count: The video's length.
    """
    check_limit(location, video, frame_count, MAX_FRAMES, "frames")
