"""Decodes photos as an image viewer displays them: upright, in 8-bit RGB."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Real
from PIL import Image

from hoi_jax.errors import InputError
from hoi_jax.io.photos import get_orientation, get_upright_size, open_photo
from hoi_jax.vision.failures import UnreadableMediaError

# By EXIF orientation. `ImageOps.exif_transpose` also serializes the other tags again, which fails on some real values.
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Picture(NamedTuple):
    """A photo or a video frame."""

    name: str
    image: Image.Image  # RGB, and possibly smaller than `size`
    size: tuple[int, int]  # the original width and height, which box coordinates refer to

    def scale_boxes(self, boxes: Real[np.ndarray, "*boxes 4"], size: tuple[int, int]) -> Float[np.ndarray, "*boxes 4"]:
        """Converts boxes to the coordinates of a resized copy.

        Args:
            boxes: Box corners, in the pixels of `self.size`.
            size: The width and height of the copy.

        Returns:
            The scaled boxes.
        """
        return boxes * np.tile(np.divide(size, self.size), 2)


def read_photo(path: Path, name: str | None = None, longest: int = 1600) -> Picture:
    """Decodes a photo and applies its EXIF orientation.

    Args:
        path: The file.
        name: The picture's name. The default is the file's name.
        longest: The maximum side of the decoded image in pixels. A larger photo is downscaled.

    Returns:
        The picture.

    Raises:
        UnreadableMediaError: The file is corrupt, too large, animated, or in an unsupported format.
    """
    try:
        with open_photo(path) as stored:
            _require_single_frame(stored)
            orientation, size = get_orientation(stored), get_upright_size(stored)
            scale = min(longest / max(size), 1)
            stored.draft(None, (round(stored.width * scale) or 1, round(stored.height * scale) or 1))
            image = _convert_to_rgb(stored)
            if orientation in _TRANSPOSITIONS:
                image = image.transpose(_TRANSPOSITIONS[orientation])
            image.thumbnail((longest, longest))
    except InputError as error:
        raise UnreadableMediaError(str(error)) from None
    return Picture(name or path.name, image, size)


def _require_single_frame(image: Image.Image) -> None:
    """Rejects animations. A JPEG's additional frames, and a TIFF's smaller ones, are previews or gain maps."""
    # A HEIF file names its primary image, such as the left view of a spatial photo.
    if image.format in ("MPO", "HEIF") or not getattr(image, "is_animated", False):
        return
    first_width = image.width
    image.seek(1)
    if image.width >= first_width:
        raise ValueError("it has several frames or pages. Save it as a video, or as one photo for each")
    image.seek(0)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these modes at 255.
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(min=0)
        max_value = float(values.max())
        # Cameras store 10, 12 or 14 significant bits in 16-bit files.
        white_level = 1 if image.mode == "F" and max_value <= 1 else 2 ** max(8, int(max_value).bit_length()) - 1
        image = Image.fromarray((values * (255 / white_level)).round().astype(np.uint8))
    if image.has_transparency_data:  # The color of a transparent pixel is arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
