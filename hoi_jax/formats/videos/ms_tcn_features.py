"""Reader of the files that accompany MS-TCN's labels: `features/<video>.npy` and `splits/<split>.<fold>.bundle`."""

import re
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext
from hoi_jax.formats.videos.features import Features, check_feature_array
from hoi_jax.io.files import read_text
from hoi_jax.names import normalize_unicode
from hoi_jax.records import PERSON, VideoSet, create_boxless_track

FEATURE_EXTENSION, BUNDLE_EXTENSION = ".npy", ".bundle"
_BUNDLE_NAME = re.compile(r"(train|test)\.(.+)\.bundle", re.IGNORECASE)
# MS-TCN's loader truncates to the shorter of features and labels. A larger difference means another frame rate.
_MAX_FRAME_DIFFERENCE, _MAX_RELATIVE_DIFFERENCE = 2, 0.01


def read_feature_file(path: Path, video: str, label_count: int | None, context: ReadContext) -> VideoSet:
    """Checks the shape of a video's features, and creates their lazy loader.

    Args:
        path: A `.npy` file of shape (width, frames).
        video: The video id.
        label_count: The number of lines of the video's label file, if it has one.
        context: Receives the warnings.

    Returns:
        A set with the video's only person and its features.

    Raises:
        InputError: The file is not a numeric matrix, or its length does not match `label_count`.
    """
    shape = _open_array(path).shape
    if label_count and (difference := abs(shape[1] - label_count)):
        if shape[0] == label_count or difference > max(_MAX_FRAME_DIFFERENCE, _MAX_RELATIVE_DIFFERENCE * label_count):
            raise InputError(f"{path} has shape {shape}; expected (width, {label_count}), a column for each label.")
        context.add_warning("Accepted features that have a few more or fewer frames than labels", path)
    tracks = {video: (create_boxless_track(PERSON, "human"),)}
    return VideoSet(tracks, features={video: partial(_load_features, path, label_count)})


def _open_array(path: Path) -> np.ndarray:
    try:
        values = np.lib.format.open_memmap(path, mode="r")  # It rejects object arrays, which would be unpickled.
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: cannot be read as an .npy file of numbers ({error}).") from None
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
        raise InputError(
            f"{path} is {values.dtype} of shape {values.shape}; expected numbers of shape (width, frames)."
        )
    return values


def _load_features(path: Path, frame_count: int | None) -> Features:
    return {PERSON: check_feature_array(path, PERSON, np.array(_open_array(path).T[:frame_count], order="C"))}


def read_bundle(path: Path, context: ReadContext) -> VideoSet:
    """Reads the videos of one split of one fold.

    Args:
        path: A file such as `test.split1.bundle`, with the name of a label file on each line.
        context: Selects the videos.

    Returns:
        A set that has only splits.

    Raises:
        InputError: The file has another name, or lists no video.
    """
    if not (match := _BUNDLE_NAME.fullmatch(normalize_unicode(path.name))):
        raise InputError(f"{path}: expected the file name train.<fold>.bundle or test.<fold>.bundle.")
    entries = [normalize_unicode(line.strip()).replace("\\", "/") for line in read_text(path).splitlines()]
    videos = [PurePosixPath(entry).name.removesuffix(".txt") for entry in entries if entry and entry[0] != "#"]
    if not videos:
        raise InputError(f"{path} lists no videos.")
    return VideoSet(splits={video: {match[2]: match[1].lower()} for video in filter(context.includes_video, videos)})
