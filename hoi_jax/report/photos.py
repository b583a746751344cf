"""Lookup and reading of the photos that annotations refer to."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.names import ImageIndex, split_image_name
from hoi_jax.vision.failures import UnreadableMediaError
from hoi_jax.vision.pictures import Picture, read_photo

logger = logging.getLogger(__name__)

_MAX_SIDE_PIXELS = 640


def find_photos(directory: Path, images: Sequence[str]) -> dict[str, Path]:
    """Matches image names to files, by the same rules that join annotations and detections.

    Args:
        directory: The directory to search recursively.
        images: The image names.

    Returns:
        The file of each image that matches exactly one.

    Raises:
        InputError: No image matches exactly one file.
    """
    paths = (path.relative_to(directory).as_posix() for path in directory.rglob("*"))
    files = sorted(path for path in paths if split_image_name(path).extension)
    index = ImageIndex(files)
    candidates = {image: index.find_nearest(image)[1] for image in images}
    photos = {image: directory / files[indices[0]] for image, indices in candidates.items() if len(indices) == 1}
    if ambiguous := [image for image, indices in candidates.items() if len(indices) > 1]:
        message = f"{directory} has several photos for each of {format_truncated_list(ambiguous)}"
        if not photos:
            raise InputError(f"{message}. Set `photos` to the directory of this split only.")
        logger.warning("%s. Their boxes are drawn without a photo.", message)
    if not photos:
        expected, actual = format_truncated_list(images), format_truncated_list(files) or "none"
        raise InputError(f"{directory} has no photo of the scored images, {expected}. It has {actual}.")
    return photos


def read_annotated_photo(path: Path, size: Float[np.ndarray, "2"]) -> Picture | None:
    """Reads a downscaled photo to draw boxes on.

    Args:
        path: The image file.
        size: The width and height in the annotations, if they are positive.

    Returns:
        The photo; or None, with a warning, if it is corrupt or its aspect ratio differs from that of `size`.
    """
    try:
        photo = read_photo(path, longest=_MAX_SIDE_PIXELS)
    except UnreadableMediaError as error:
        logger.warning("%s Drawing only its boxes.", error)
        return None
    if size[0] > 0 and not np.isclose(photo.size[0] / photo.size[1], size[0] / size[1], rtol=0.05):
        logger.warning("%s is %d x %d, but annotated as %d x %d. Drawing only its boxes.", path, *photo.size, *size)
        return None
    return photo
