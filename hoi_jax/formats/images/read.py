"""Reads image annotations, predictions and detections in any supported format."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hoi_jax.boxes import is_outside_image
from hoi_jax.errors import InputError, format_count_warning, format_truncated_list
from hoi_jax.formats.images import box_numbers, hico_det
from hoi_jax.formats.images.features import attach_features
from hoi_jax.formats.images.parsing import Source
from hoi_jax.formats.images.selection import select_source
from hoi_jax.formats.registry import FORMATS, INPUT_FORMATS, Content
from hoi_jax.io.files import PathLike, Paths, read_text, to_path_list
from hoi_jax.io.json import SchemaError
from hoi_jax.records import ImageDetections, ImageLabels, Interactions

logger = logging.getLogger(__name__)


def read_interactions(
    paths: Paths,
    *,
    split: str | None = None,
    format: str | None = None,
    images: Sequence[str] = (),
    detections: Paths | None = None,
) -> Interactions:
    """Reads ground-truth or predicted triplets.

    Args:
        paths: Files of one format, which are concatenated, and their companion files; or their directory.
        split: The split to read if the input has several. Input with a single split is read completely.
        format: A format name; by default detected from the files.
        images: The split's images, which name the columns of HICO-DET's caches if `anno.mat` is not in `paths`.
        detections: The boxes that a table of box numbers refers to, if they are not in `paths`.

    Returns:
        The validated triplets.
    """
    inputs = to_path_list(paths)
    if tables := [path for path in inputs if box_numbers.is_box_number_table(path)]:
        source = select_source(tables, "interactions", format, split)
        detection_paths = [path for path in inputs if path not in tables] or to_path_list(detections)
        source = source._replace(detections=_read_numbered_boxes(tables, detection_paths))
    else:
        source = select_source(inputs, "interactions", format, split)
    with _add_format_to_errors(source, "interactions"):
        result: Interactions = FORMATS[source.format].read(source._replace(images=images))
    sizes = result.sizes[result.image]
    is_outside = is_outside_image(result.human, sizes) | is_outside_image(result.object, sizes)
    _warn_out_of_bounds(source, [result.images[index] for index in np.unique(result.image[is_outside])])
    return result


def read_detections(
    paths: Paths,
    *,
    split: str | None = None,
    format: str | None = None,
    features: PathLike | None = None,
    photos: Sequence[Path] = (),
) -> Iterator[ImageDetections]:
    """Streams detections, one image at a time.

    Args:
        paths: Files of one format, which are concatenated, and their companion files; or their directory.
        split: The split to read if the input has several.
        format: A format name; by default detected from the files.
        features: A directory of `<image stem>.npy`, or No-Frills' HDF5 file of features.
        photos: The absolute paths of the photos, for YOLO labels whose photos are not in `paths`.

    Returns:
        An iterator over the images. An image's features are read and validated when its `features()` is called.
    """
    feature_files = [path for path in to_path_list(features) if path.is_file()]
    source = select_source(to_path_list(paths) + feature_files, "detections", format, split)
    detections = _stream_detections(source._replace(photos=photos))
    return detections if features is None or feature_files else attach_features(detections, Path(features))


def read_image_labels(path: PathLike, split: str = "test") -> ImageLabels:
    """Reads HICO's image-level labels.

    Args:
        path: `anno.mat`.
        split: The split to read if the file has both `train` and `test`.

    Returns:
        The classes that occur in each image.
    """
    return hico_det.read_labels(Path(path), split)


def read_image_list(path: PathLike) -> list[str]:
    """Reads a list of images.

    Args:
        path: A text file with an image name or id on each line, under an optional header.

    Returns:
        The distinct names, in file order.
    """
    # A spreadsheet pads a column with separators, and may quote it.
    lines = [line.strip().rstrip(",;\t ").strip('"') for line in read_text(Path(path)).splitlines()]
    images = list(dict.fromkeys(filter(None, lines)))
    if images and images[0].lower() in ("image", "images", "id", "image_id", "file_name", "filename"):
        del images[0]
    if not images:
        raise InputError(f"{path} lists no images.")
    return images


def _read_numbered_boxes(tables: Sequence[Path], paths: Sequence[Path]) -> list[ImageDetections]:
    if not paths:
        raise InputError(f"{tables[0]} has box numbers. Pass the directory that `extract` wrote too, after the table.")
    for path in paths:
        box_numbers.check_numbered_overlays(path)
    return list(read_detections(paths))


def _stream_detections(source: Source) -> Iterator[ImageDetections]:
    out_of_bounds_images = []
    with _add_format_to_errors(source, "detections"):
        for detections in FORMATS[source.format].read(source):
            if is_outside_image(detections.box, detections.size).any():
                out_of_bounds_images.append(detections.image)
            yield detections
    _warn_out_of_bounds(source, out_of_bounds_images)


@contextmanager
def _add_format_to_errors(source: Source, content: Content) -> Iterator[None]:
    """Names the format in schema errors: one key selects a reader, so the file may be in an unsupported format."""
    try:
        yield
    except SchemaError as error:
        hint = f"Supported formats: {', '.join(INPUT_FORMATS[content])}."
        raise InputError(f"{error} The input was read as the format {source.format}. {hint}") from None


def _warn_out_of_bounds(source: Source, images: Sequence[str]) -> None:
    description = "images with boxes beyond their width or height, perhaps of another scale"
    for warning in format_count_warning(description, images):
        logger.warning("%s: %s", format_truncated_list(source.files), warning)
