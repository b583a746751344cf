"""Features stored as `<video>.npz`, with a (frames, width) array for each entity and, optionally, each pair."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext, create_video_error
from hoi_jax.limits import MAX_FEATURE_BYTES
from hoi_jax.names import normalize_unicode
from hoi_jax.records import VideoSet

# By entity id, or by `sender->receiver`. The arrays of one video may differ in shape.
type Features = Mapping[str, Float[np.ndarray, "_frames _width"]]


def escape_video_id(video: str) -> str:
    """Escapes the slashes of a video id, which a file name cannot contain.

    Args:
        video: A video id.

    Returns:
        The stem of the video's files.
    """
    return video.replace("/", "%2F").replace("\\", "%5C")


def get_feature_file_name(video: str) -> str:
    """Gets the name of a video's feature file.

    Args:
        video: A video id.

    Returns:
        The escaped id with the extension `.npz`.
    """
    return f"{escape_video_id(video)}.npz"


def list_feature_files(directory: Path) -> list[Path]:
    """Lists the feature files of a directory.

    Args:
        directory: Any path.

    Returns:
        The sorted `<video>.npz` files, without macOS metadata files.
    """
    return sorted(file for file in directory.glob("*.npz") if not file.name.startswith("._"))


def read_features(files: Sequence[Path], context: ReadContext) -> tuple[str, VideoSet]:
    """Creates lazy loaders for feature files.

    Args:
        files: `<video>.npz` files, at least one.
        context: Selects the videos.

    Returns:
        The directory of the first file, and a set that has only features.
    """
    file_by_video: dict[str, Path] = {}
    for file in files:
        video = normalize_unicode(file.stem).replace("%2F", "/").replace("%5C", "\\")
        if context.includes_video(video) and (other_file := file_by_video.setdefault(video, file)) != file:
            raise create_video_error(file, video, f"video {video!r} also has features in {other_file}.")
    loaders = {video: partial(_load_feature_file, file) for video, file in file_by_video.items()}
    return str(files[0].parent), VideoSet(features=loaders)


def _load_feature_file(path: Path) -> Features:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FEATURE_BYTES:
                raise ValueError(f"over the limit of {MAX_FEATURE_BYTES >> 30} GiB uncompressed")
            read_member = partial(np.lib.format.read_array, allow_pickle=False)
            arrays = {name: read_member(archive.open(name)) for name in archive.namelist()}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read as an .npz file of numeric arrays ({error}).") from None
    features = {normalize_unicode(name.removesuffix(".npy")): values for name, values in arrays.items()}
    return {name: check_feature_array(path, name, values) for name, values in features.items()}


def check_feature_array(path: Path, name: str, values: np.ndarray) -> Float[np.ndarray, "frames width"]:
    """Validates the features of one entity or pair.

    Args:
        path: Their file, for the message.
        name: The entity or pair, for the message.
        values: The array.

    Returns:
        `values`, converted to float32 if they are integers.

    Raises:
        InputError: `values` is not a numeric matrix, or has an infinite value.
    """
    if values.ndim != 2 or values.dtype.kind not in "biuf" or not values.shape[1]:
        actual = f"{values.dtype} of shape {values.shape}"
        raise InputError(f"{path}: {name!r} is {actual}; expected a numeric array of shape (frames, width).")
    if np.isinf(values).any():
        raise InputError(f"{path}: {name!r} is infinite in frame {np.isinf(values).any(1).argmax()}.")
    return values if values.dtype.kind == "f" else values.astype(np.float32)


def save_features(features: Features, path: Path) -> None:
    """Writes one video's features.

    Args:
        features: An array for each entity.
        path: The `.npz` file to write.
    """
    # `np.savez` takes the names as keyword arguments, so it fails on an entity named "file".
    with zipfile.ZipFile(path, "w") as archive:
        for entity, values in features.items():
            with archive.open(f"{entity}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(values), allow_pickle=False)
