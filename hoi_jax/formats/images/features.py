"""Reads and writes a directory of appearance features: `<image stem>.npy`, with one row per detection."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.names import ImageIndex, split_image_name
from hoi_jax.records import ImageDetections


def attach_features(detections: Iterable[ImageDetections], directory: Path) -> Iterator[ImageDetections]:
    """Adds a lazy feature loader to each image's detections.

    Args:
        detections: The detections of each image.
        directory: The `.npy` files. Their names are matched to the images by the rules for image names.

    Yields:
        The detections, whose `features()` reads and validates the image's file.
    """
    files = sorted(path for path in directory.rglob("*.[nN][pP][yY]") if not path.name.startswith("."))
    if not files:
        raise InputError(f"{directory}: not a directory of .npy files.")
    index = ImageIndex([path.relative_to(directory).with_suffix("").as_posix() for path in files])
    reference_file = next((path for path in files if _open_array(path).shape[1]), files[0])
    width = _open_array(reference_file).shape[1]
    image_by_file: dict[Path, str] = {}
    for record in detections:
        image, box_count = record.image, len(record.box)
        matches = [files[match] for match in index.find_nearest(image)[1]]
        if len(matches) > 1:
            raise InputError(f"The features of {image} could be any of {format_truncated_list(matches)}.")
        path = matches[0] if matches else None
        if path and box_count and image_by_file.setdefault(path, image) != image:
            raise InputError(f"{path} could belong to {image_by_file[path]} or to {image}.")
        load_features = partial(_load_features, directory, path, image, box_count, width, reference_file)
        yield record._replace(features=load_features)


def save_features(features: np.ndarray, image: str, directory: Path) -> None:
    """Writes the features of one image.

    Args:
        features: One row per detection.
        image: The image name. Its directories become subdirectories.
        directory: The directory of all images' features.
    """
    parents, stem, _ = split_image_name(image)
    # The path must stay inside `directory`, whatever the image name is.
    path = directory.joinpath(*(name for name in parents if name != ".." and ":" not in name), f"{stem}.npy")
    if path.exists():
        raise InputError(f"The features of {image} and of another image would both be named {path.name}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, features, allow_pickle=False)


def validate_features(features: np.ndarray, box_count: int, location: object) -> Float[np.ndarray, "boxes width"]:
    """Checks that one image's features are finite and have one row per detection.

    Args:
        features: The stored array.
        box_count: The number of detections.
        location: The file, for error messages.

    Returns:
        A float32 copy.
    """
    if len(features) != box_count:
        raise InputError(f"{location}: {len(features)} rows of features for {box_count} detections.")
    with np.errstate(over="ignore"):
        features = np.array(features, np.float32)
    if not np.isfinite(features).all():
        raise InputError(f"{location}: row {np.isfinite(features).all(axis=1).argmin()} of the features is not finite.")
    return features


def _load_features(
    root: Path, path: Path | None, image: str, box_count: int, width: int, reference: Path
) -> np.ndarray:
    """Loads the features of `image` from `path`. They must have the `width` of the file `reference`."""
    if not box_count and (path is None or not _open_array(path).size):
        return np.zeros((0, width), np.float32)
    if path is None:
        raise InputError(f"{root} has no {split_image_name(image).stem}.npy for the image {image}.")
    features = _open_array(path)
    if features.shape[1] != width and features.size:
        raise InputError(f"{path}: the features are {features.shape[1]} wide, but those of {reference} are {width}.")
    return validate_features(features, box_count, path)


def _open_array(path: Path) -> np.ndarray:
    try:
        # A memory map never unpickles, and rejects a header that declares more data than the file contains.
        features = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: not a NumPy array of numbers ({error}).") from None
    if features.shape == (0,):
        return np.zeros((0, 0))
    if features.ndim != 2 or features.dtype.kind not in "fiub":
        raise InputError(f"{path}: expected numbers, detections by width; got {features.dtype} {features.shape}.")
    return features
