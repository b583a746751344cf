"""Orders photos for labeling: the most uncertain first, unless a similar photo precedes them."""

import numpy as np
from jaxtyping import Float
from PIL import Image

from hoi_jax.records import Interactions
from hoi_jax.vision.interactions.captions import NO_INTERACTION

_THUMBNAIL_SIDE = 8  # It is small, so that a shift between the photos of a burst changes little.
_UNCERTAIN_TRIPLET_COUNT = 5  # A sum over all triplets would rank photos by their number of boxes.
_MIN_UNCERTAINTY = 1e-3  # Photos without a triplet are still ordered by their dissimilarity.
_DISTINCT_DISTANCE = 0.5  # The cosine distance from which two photos count as unrelated.


def compute_uncertainty(triplets: Interactions) -> float:
    """Measures how undecided a model is about a photo.

    Args:
        triplets: The scored triplets of the photo.

    Returns:
        The sum of the five largest binary entropies of the scores, in bits.
    """
    assert triplets.score is not None
    scores = triplets.score[triplets.verb != NO_INTERACTION].astype(float).clip(1e-9, 1 - 1e-9)
    entropies = -scores * np.log2(scores) - (1 - scores) * np.log2(1 - scores)
    return float(np.sort(entropies)[-_UNCERTAIN_TRIPLET_COUNT:].sum())


def compute_thumbnail_descriptor(image: Image.Image) -> Float[np.ndarray, " width"]:
    """Describes the layout of a photo's colors, independently of its brightness and contrast.

    Args:
        image: An RGB image.

    Returns:
        A unit vector, or zeros for an image of one color.
    """
    pixels = np.asarray(image.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR), np.float32)
    centered = (pixels - pixels.mean(axis=(0, 1))).ravel()
    return centered / (np.linalg.norm(centered) or 1)


def order_photos(
    uncertainties: Float[np.ndarray, " photos"],
    descriptors: Float[np.ndarray, "photos width"],
    labeled_descriptors: Float[np.ndarray, "labeled width"],
    count: int,
) -> list[int]:
    """Repeatedly selects the photo with the largest product of uncertainty and distance to all earlier photos.

    Args:
        uncertainties: The result of `compute_uncertainty` for each unlabeled photo.
        descriptors: The result of `compute_thumbnail_descriptor` for each.
        labeled_descriptors: The descriptors of the labeled photos, which count as earlier photos.
        count: The maximum number of photos to select.

    Returns:
        The indices of the selected photos, in order.
    """
    weights, distances = np.maximum(uncertainties, _MIN_UNCERTAINTY), np.full(len(descriptors), _DISTINCT_DISTANCE)
    for descriptor in labeled_descriptors:
        distances = np.minimum(distances, 1 - descriptors @ descriptor)
    order: list[int] = []
    for _ in range(min(count, len(descriptors))):
        priorities = weights * distances
        priorities[order] = -np.inf
        order.append(int(priorities.argmax()))
        distances = np.minimum(distances, 1 - descriptors @ descriptors[order[-1]])
    return order
