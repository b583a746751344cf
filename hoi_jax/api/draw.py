"""Draws triplets on their photo."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from hoi_jax.api.arguments import check_threshold, reject_urls
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.io.files import PathLike
from hoi_jax.names import match_images
from hoi_jax.records import Interactions
from hoi_jax.vision.drawing import draw
from hoi_jax.vision.interactions.settings import DEFAULT_THRESHOLD
from hoi_jax.vision.interactions.summary import build_pair_marks
from hoi_jax.vision.pictures import Picture, read_photo


@reject_urls()
def draw_interactions(
    triplets: Interactions, photo: PathLike | Picture | Image.Image, *, threshold: float = DEFAULT_THRESHOLD
) -> Image.Image:
    """Draws the ten highest-scoring pairs of a photo, as in the overlays of `detect`.

    Args:
        triplets: Predictions, or ground truth, whose scores count as 1. If they cover several images, the name of
            `photo` selects one.
        photo: A file, the result of `read_photo`, or an upright Pillow image. It may be a resized copy if `triplets`
            has the image's size.
        threshold: The minimum score of a triplet that is drawn.

    Returns:
        A new RGB image. For a file, its longer side is at most 1,600 pixels.
    """
    check_threshold(threshold)
    if isinstance(photo, Image.Image):
        picture = Picture("", photo.convert("RGB"), photo.size)
    else:
        picture = photo if isinstance(photo, Picture) else read_photo(Path(photo), Path(photo).as_posix())
    if len(triplets.images) != 1:
        index = match_images([picture.name], triplets.images)[0] if picture.name else -1
        if index < 0:
            raise InputError(
                f"Cannot match {picture.name or 'a Pillow image'} to one of the {len(triplets.images):,} images of "
                f"`triplets` ({format_truncated_list(triplets.images)}). Select one with `filter_rows(images=NAME)`."
            )
        triplets = triplets.filter_rows(images=triplets.images[index])
    if triplets.score is None:
        triplets = replace(triplets, score=np.ones(len(triplets.image)))
    if np.isfinite(triplets.sizes).all():
        width, height = triplets.sizes[0].tolist()
        picture = picture._replace(size=(round(width), round(height)))
    return draw(picture, build_pair_marks(triplets, threshold))
