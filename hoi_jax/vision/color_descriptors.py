"""Describes the colors within boxes, for tracking. Track ids thus do not depend on the backbone, or on having one."""

import numpy as np
from jaxtyping import Float
from PIL import Image

from hoi_jax.vision.pictures import Picture

_CROP_SIZE = 16  # pixels per side
_CHROMATICITY_BINS, _BRIGHTNESS_BINS = 12, 3  # Shadows and exposure change the brightness, so it has few bins.
_DARK_OFFSET = 16  # is added to each 8-bit value, because the chromaticity of a dark pixel is noise


def compute_color_descriptors(picture: Picture, boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes bins"]:
    """Computes a color histogram of each box, weighted towards its center, where there is the least background.

    Args:
        picture: A frame.
        boxes: Boxes within it, in the pixels of `Picture.size`.

    Returns:
        The square root of each normalized histogram.
    """
    corners = picture.scale_boxes(boxes, picture.image.size).tolist()
    crops = [picture.image.crop(box).resize((_CROP_SIZE,) * 2, Image.Resampling.NEAREST) for box in corners]
    colors = np.array(crops, float).reshape(len(boxes), _CROP_SIZE**2, 3) + _DARK_OFFSET
    brightness = colors.sum(axis=2)
    red, green = (_compute_bin_weights(colors[..., channel] / brightness, _CHROMATICITY_BINS) for channel in (0, 1))
    level = _compute_bin_weights((brightness / 3 - _DARK_OFFSET) / 255, _BRIGHTNESS_BINS)
    weights = np.outer(*[np.hanning(_CROP_SIZE)] * 2).ravel()
    histograms = np.einsum("p,npr,npg,npl->nrgl", weights / weights.sum(), red, green, level, optimize=True)
    return np.sqrt(histograms.reshape(len(boxes), _CHROMATICITY_BINS**2 * _BRIGHTNESS_BINS))


def compute_color_distances(
    references: Float[np.ndarray, "references bins"], descriptors: Float[np.ndarray, "boxes bins"]
) -> Float[np.ndarray, " boxes"]:
    """Compares descriptors with several views of one entity.

    Args:
        references: The descriptors of the views.
        descriptors: The descriptors to compare.

    Returns:
        The Hellinger distance of each to the nearest reference: 0 if they are equal, and 1 if they share no color.
    """
    return np.sqrt(np.maximum(1 - (references @ descriptors.T).max(axis=0), 0))


def _compute_bin_weights(values: Float[np.ndarray, "*pixels"], bin_count: int) -> Float[np.ndarray, "*pixels bins"]:
    """Splits each value from 0 to 1 between its two nearest bins, so that the histogram changes continuously."""
    return np.maximum(1 - np.abs(values[..., None] * (bin_count - 1) - np.arange(bin_count)), 0)
