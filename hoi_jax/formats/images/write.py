"""Writes interactions and detections atomically."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from hoi_jax.errors import InputError
from hoi_jax.formats.images import hico_det_results, plain, triplet_table, vcoco_results
from hoi_jax.formats.images.features import save_features
from hoi_jax.formats.registry import check_output_format
from hoi_jax.io.files import PathLike, get_extension, write_atomically
from hoi_jax.io.pickle import PICKLE_EXTENSIONS
from hoi_jax.records import ImageDetections, Interactions

logger = logging.getLogger(__name__)

_FORMAT_BY_EXTENSION = dict.fromkeys(PICKLE_EXTENSIONS, "v-coco-results") | {".mat": "hico-det-results", ".csv": "csv"}


def write_interactions(
    interactions: Interactions, path: PathLike, *, format: str | None = None, images: Sequence[str] = ()
) -> None:
    """Writes triplets.

    Args:
        interactions: Ground truth or predictions. The official results formats store only predictions.
        path: The file, gzipped if it ends in `.gz`; or the directory for HICO-DET's 80 caches.
        format: `interactions`, `csv` (the default for `.csv`), `v-coco-results` (the default for `.pkl`) or
            `hico-det-results` (the default for `.mat`).
        images: The split's images, for HICO-DET's caches if `interactions` does not list them all.
    """
    path = Path(path)
    format = format or _FORMAT_BY_EXTENSION.get(get_extension(path), "interactions")
    check_output_format(format, "interactions")
    if interactions.template_index is not None:
        logger.warning("%s omits CacheTemplate's default predictions. Score the original pickle for official AP.", path)
    if format == "interactions":
        plain.write_interactions(interactions, path)
    elif format == "csv":
        triplet_table.write_interactions([interactions], path)
    elif interactions.score is None:
        raise InputError(f"{path}: {format} stores predictions, but these interactions have no scores.")
    elif format == "v-coco-results":
        vcoco_results.write_results(interactions, interactions.score, path)
    else:
        hico_det_results.write_results(interactions, interactions.score, path, images)


def write_detections(
    detections: Iterable[ImageDetections], path: PathLike, *, features: PathLike | None = None
) -> None:
    """Writes detections in the plain format.

    Args:
        detections: The detections of each image.
        path: The file, gzipped if it ends in `.gz`.
        features: The directory for the appearance features. If None, they are omitted with a warning.
    """
    with write_atomically(Path(features)) if features is not None else nullcontext() as directory:
        if directory is not None:
            directory.mkdir()
        plain.write_detections(_save_features_lazily(detections, directory, Path(path)), Path(path))


def _save_features_lazily(
    images: Iterable[ImageDetections], directory: Path | None, path: Path
) -> Iterator[ImageDetections]:
    """Yields `images` unchanged, and saves the features of each as it is consumed."""
    omitted_count = 0
    for detections in images:
        if detections.features is not None and directory is not None:
            save_features(detections.features(), detections.image, directory)
        omitted_count += detections.features is not None and directory is None
        yield detections
    if omitted_count:
        logger.warning("%s omits the appearance features of %d images.", path, omitted_count)
