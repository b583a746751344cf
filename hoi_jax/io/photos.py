"""Opens photos with a pixel limit, and reads their orientation and upright size without decoding them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ExifTags, Image, UnidentifiedImageError

from hoi_jax.errors import InputError

MAX_PHOTO_PIXELS = 300_000_000
# Pillow decodes some other formats with external programs, regardless of the file's extension.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
_PILLOW_LIMIT_LOCK = threading.Lock()


@contextmanager
def open_photo(path: Path) -> Iterator[Image.Image]:
    """Opens a photo. Its format is detected from its content.

    Args:
        path: The file.

    Yields:
        The image, before decoding. For HEIF, it is the primary image.

    Raises:
        InputError: The file is too large or in an unsupported format, or the block raises any exception.
    """
    formats = _register_formats()
    try:
        with _use_photo_pixel_limit(), Image.open(path, formats=formats) as image:
            if image.width * image.height > MAX_PHOTO_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except UnidentifiedImageError:
        hint = "" if "HEIF" in formats else " HEIC requires the vision extra, or `pip install pillow-heif`."
        raise InputError(f"{path}: not an image in any of the formats {', '.join(formats)}.{hint}") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path}: exceeds the limit of {MAX_PHOTO_PIXELS:,} pixels. Downscale it.") from None
    except Exception as error:  # Pillow's decoders raise many exception types for a corrupt file.
        raise InputError(f"{path}: {str(getattr(error, 'strerror', None) or error).strip()}.") from None


def get_orientation(image: Image.Image) -> int:
    """Gets the EXIF orientation that remains to be applied after decoding.

    Args:
        image: A result of `open_photo`.

    Returns:
        The value of the tag, or 1 for the formats whose decoders apply the orientation themselves.
    """
    return 1 if image.format in ("TIFF", "HEIF") else image.getexif().get(ExifTags.Base.Orientation, 1)


def get_upright_size(image: Image.Image) -> tuple[int, int]:
    """Gets the size at which an image viewer displays a photo.

    Args:
        image: A result of `open_photo`.

    Returns:
        The width and height in pixels.
    """
    return (image.height, image.width) if get_orientation(image) in _AXIS_SWAPPING_ORIENTATIONS else image.size


@cache
def _register_formats() -> tuple[str, ...]:
    """Returns the readable formats. The HEIF plugin is optional, because its wheels include GPL code."""
    if not find_spec("pillow_heif"):
        return _PILLOW_FORMATS
    from pillow_heif import register_heif_opener

    register_heif_opener()
    return (*_PILLOW_FORMATS, "HEIF")


@contextmanager
def _use_photo_pixel_limit() -> Iterator[None]:
    """Raises Pillow's global pixel limit temporarily. Its default rejects a 200-megapixel phone photo."""
    with _PILLOW_LIMIT_LOCK:
        # The AVIF decoder's limit is half of the value.
        previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, 2 * MAX_PHOTO_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous_limit
