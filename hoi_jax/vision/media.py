"""Finds the photos and videos among the input paths, and assigns each a unique name."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hoi_jax.data.extractor_config import RECIPE_FILE
from hoi_jax.errors import InputError
from hoi_jax.names import IMAGE_EXTENSIONS, natural_sort_key

VIDEO_EXTENSIONS = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".wmv"}
VIDEO_EXTENSIONS |= {".flv", ".ogv", ".3gp", ".3g2", ".mxf", ".vob", ".dv", ".asf", ".m2v", ".y4m"}
VIDEO_EXTENSIONS |= {".h264", ".h265", ".hevc", ".mjpeg"}


class MediaFile(NamedTuple):
    """An input photo or video."""

    name: str  # the path relative to the input directory, without the extension for a video
    path: Path

    @property
    def is_video(self) -> bool:
        """Whether the file has a video extension."""
        return self.path.suffix.lower() in VIDEO_EXTENSIONS

    @property
    def overlay_name(self) -> Path:
        """The path of the file's overlay, relative to the overlay directory."""
        return Path(f"{self.name}.mp4") if self.is_video else Path(self.name).with_suffix(".jpg")

    @property
    def output_key(self) -> str:
        """The key in the result cache. Files with equal keys would have the same feature and overlay paths."""
        stem = self.name if self.is_video else self.name.removesuffix(self.path.suffix)
        return f"{'video' if self.is_video else 'photo'}/{stem.casefold()}"


def is_camera(source: object) -> bool:
    """Tests for a live video source.

    Args:
        source: A path or a URL.

    Returns:
        Whether it is a Linux capture device or a network stream.
    """
    return bool(re.match(r"/dev/video\d+$|(rtsps?|rtmps?|https?)://", str(source)))


def redact_url(source: str) -> str:
    """Removes the credentials and the query string, which may contain a token, from a camera's URL.

    Args:
        source: A path or a URL.

    Returns:
        The text to use in messages.
    """
    return re.sub(r"(?<=//).*@|\?.*", "", source) if is_camera(source) else source


def is_media(path: Path) -> bool:
    """Tests for a photo or a video, without opening it.

    Args:
        path: Any path.

    Returns:
        Whether it has a photo or video extension and is not a directory.
    """
    return path.suffix.lower() in IMAGE_EXTENSIONS | VIDEO_EXTENSIONS and not path.is_dir()


def remove_video_suffix(name: str) -> str:
    """Converts a file name to the name that the tables use.

    Args:
        name: A file name or a relative path.

    Returns:
        `name` without its extension if that is a video's, and otherwise `name`.
    """
    return name.removesuffix(suffix) if (suffix := Path(name).suffix).lower() in VIDEO_EXTENSIONS else name


def walk_media(root: Path) -> Iterator[Path]:
    """Searches a directory recursively, except hidden entries and the overlays of `extract` and `detect`.

    Args:
        root: The directory. Symbolic links below it are followed.

    Yields:
        The photos and videos, in natural sort order within each directory.
    """
    for parent, directories, files in os.walk(root, onerror=_raise_listing_error, followlinks=True):
        if _is_link_cycle(Path(parent), root):
            directories.clear()
            continue
        visible = (name for name in directories if name[0] != "." and (name != "overlays" or RECIPE_FILE not in files))
        directories[:] = sorted(visible, key=natural_sort_key)
        paths = (Path(parent, name) for name in sorted(files, key=natural_sort_key) if name[0] != ".")
        yield from filter(is_media, paths)


def find_media(paths: Sequence[Path]) -> list[MediaFile]:
    """Lists the input photos and videos.

    Args:
        paths: Files, or directories to search.

    Returns:
        The files, in natural sort order. If names collide, all names are relative to the inputs' common directory.

    Raises:
        InputError: A path has no photo or video, or two files differ only in extension or letter case.
    """
    root_by_file: dict[Path, Path] = {}
    for input_path in paths:
        path = Path(os.path.abspath(input_path))  # noqa: PTH100 (`resolve` would replace the name of a symbolic link.)
        file_paths = list(walk_media(path)) if path.is_dir() else [path]
        if not file_paths or not is_media(file_paths[0]):
            extensions = ", ".join(sorted(IMAGE_EXTENSIONS) + sorted(VIDEO_EXTENSIONS))
            raise InputError(f"{input_path}: no photo or video. The supported extensions are {extensions}.")
        root_by_file = dict.fromkeys(file_paths, path if path.is_dir() else path.parent) | root_by_file
    files = [_create_media_file(path, root) for path, root in root_by_file.items()]
    if _find_name_collision(files):
        common_root = Path(os.path.commonpath(list(root_by_file.values())))
        files = [_create_media_file(file.path, common_root) for file in files]
    if collision := _find_name_collision(files):
        raise InputError(f"{collision[0]} and {collision[1]} differ only in extension or letter case. Rename one.")
    return sorted(files, key=lambda file: natural_sort_key(file.name))


def _is_link_cycle(directory: Path, root: Path) -> bool:
    """Returns whether `directory` links to a directory that contains it, or one through which it was reached."""
    if directory == root or not directory.is_symlink():
        return False
    ancestors = (ancestor for ancestor in directory.parents if ancestor.is_relative_to(root))
    return any(ancestor.resolve().is_relative_to(directory.resolve()) for ancestor in ancestors)


def _raise_listing_error(error: OSError) -> None:
    raise InputError(f"{error.filename}: cannot list the directory ({error.strerror}).")


def _create_media_file(path: Path, root: Path) -> MediaFile:
    return MediaFile(remove_video_suffix(path.relative_to(root).as_posix()), path)


def _find_name_collision(files: Sequence[MediaFile]) -> tuple[Path, Path] | None:
    path_by_key: dict[str, Path] = {}
    for file in files:
        if (first_path := path_by_key.setdefault(file.output_key, file.path)) != file.path:
            return first_path, file.path
    return None
