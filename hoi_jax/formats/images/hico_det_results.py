"""Reads and writes the prediction caches of HICO-DET's MATLAB evaluator.

`all_boxes` has a row for each class and a column for each image. A cell contains rows of human box, object box and
score, 0-based and inclusive. `detections.mat` has all 600 classes; `detections_NN.mat` those of COCO's NN-th object.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.hico_det import CLASS_BY_ID, read_labels
from hoi_jax.formats.images.parsing import INCLUSIVE_FROM_0, UNKNOWN_SIZE, Source, translate_layout_errors
from hoi_jax.io.files import get_extension, write_atomically
from hoi_jax.io.mat import load_mat, write_cell_array
from hoi_jax.names import get_image_key, match_images
from hoi_jax.records import Interactions
from hoi_jax.vocabularies import COCO_CLASSES

_CLASSES = list(CLASS_BY_ID.values())
_FILE_NAME_TEMPLATE = "detections_{:02d}.mat"
_CLASSES_BY_FILE_NUMBER = {
    number: [index for index, (_, name) in enumerate(_CLASSES) if name == object_class]
    for number, object_class in enumerate(COCO_CLASSES.values(), start=1)
}
_SPLIT_BY_IMAGE_COUNT = {38_118: "train", 9_658: "test"}


def add_scored_pairs(
    builder: InteractionsBuilder, location: str, image: str, rows: Float[np.ndarray, "rows 9"], classes: np.ndarray
) -> None:
    """Adds the predictions of one image.

    Args:
        builder: The builder to add to.
        location: The file and image, for error messages.
        image: The image name.
        rows: The human box, object box and score of each prediction.
        classes: The 0-based HICO-DET class index of each row.
    """
    pairs = [_CLASSES[index] for index in classes.tolist()]
    names, verbs = [name for _, name in pairs], [verb for verb, _ in pairs]
    builder.add_image(location, image, UNKNOWN_SIZE, rows[:, :4], rows[:, 4:8], names, verbs, rows[:, 8].tolist())


def read_results(source: Source) -> Interactions:
    """Reads a complete set of caches.

    Args:
        source: Caches that together cover all 600 classes, and either `anno.mat` or the image names.

    Returns:
        The scored triplets.
    """
    cells_by_image: defaultdict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)
    missing_classes, image_counts = set(range(len(_CLASSES))), set()
    for path in source.files:
        (cells,) = load_mat(path, "all_boxes", simplify=False)
        classes = _get_file_classes(path, len(cells))
        if not missing_classes.issuperset(classes):
            raise InputError(f"{path}: another input file already contains these classes.")
        missing_classes -= set(classes)
        with translate_layout_errors("a HICO-DET cache, with nine columns in each cell", path):
            image_counts.add(cells.shape[1])
            for (row, column), cell in np.ndenumerate(cells):
                if cell.size:
                    cells_by_image[column].append((classes[row], cell.reshape(len(cell), 9)))
    directory = source.files[0].parent
    if missing_classes:
        numbers = [number for number, classes in _CLASSES_BY_FILE_NUMBER.items() if classes[0] in missing_classes]
        names = format_truncated_list(list(map(_FILE_NAME_TEMPLATE.format, numbers)))
        raise InputError(f"{directory}: the caches are incomplete without {names}. Pass the directory of all 80.")
    if len(image_counts) > 1:
        raise InputError(f"{directory}: the caches differ in their number of images.")

    builder = InteractionsBuilder(INCLUSIVE_FROM_0)
    for column, image in enumerate(_get_column_images(source, image_counts.pop())):
        image_cells = cells_by_image[column]
        rows = np.concatenate([np.zeros((0, 9)), *(cell for _, cell in image_cells)])
        indices = np.repeat([index for index, _ in image_cells], [len(cell) for _, cell in image_cells])
        add_scored_pairs(builder, f"{directory}, image {image}", image, rows, indices)
    return builder.build()


def _get_file_classes(path: Path, row_count: int) -> Sequence[int]:
    if row_count == len(_CLASSES):
        return range(row_count)
    number = re.search(r"_(\d+)\.mat", path.name.lower())
    classes = _CLASSES_BY_FILE_NUMBER.get(int(number[1])) if number else None
    if classes is None:
        raise InputError(f"{path}: a cache has all 600 classes, or is named detections_01.mat to detections_80.mat.")
    if len(classes) != row_count:
        object_class = _CLASSES[classes[0]][1]
        raise InputError(f"{path} has {row_count} classes, but in COCO's order it is {object_class}'s {len(classes)}.")
    return classes


def _get_column_images(source: Source, column_count: int) -> Sequence[str]:
    if label_files := source.companions["hico-labels"]:
        split = _SPLIT_BY_IMAGE_COUNT.get(column_count, source.split)
        images: Sequence[str] = read_labels(label_files[0], split).images
    elif not (images := sorted(source.images, key=get_image_key)):
        raise InputError(f"{source.files[0].parent}: the caches do not name their images. Also pass anno.mat.")
    if len(images) != column_count:
        raise InputError(
            f"{source.files[0].parent}: the caches have {column_count:,} images, not the {len(images):,} of the image "
            "list that names them. Also pass HICO-DET's original anno.mat."
        )
    return images


def write_results(interactions: Interactions, scores: np.ndarray, path: Path, images: Sequence[str] = ()) -> None:
    """Writes predictions as caches.

    Args:
        interactions: The predictions.
        scores: The score of each prediction.
        path: A `.mat` file for all classes, or otherwise a directory for 80 files.
        images: All images of the split, if `interactions` does not list them.
    """
    if not images and len(interactions.images) not in _SPLIT_BY_IMAGE_COUNT:
        raise InputError(
            f"{path}: the caches identify images only by index, so all 9,658 test images must be listed, with or "
            f"without interactions; these predictions list {len(interactions.images):,}."
        )
    images = sorted(images or interactions.images, key=get_image_key)  # The official order.
    cells = _build_cells(interactions, scores, images, path)

    def write_cache(file: Path, classes: Sequence[int]) -> None:
        values = {(row, column): cell for row, index in enumerate(classes) for column, cell in cells[index].items()}
        write_cell_array(file, "all_boxes", (len(classes), len(images)), values)

    if get_extension(path) == ".mat":
        write_cache(path, range(len(_CLASSES)))
        return
    with write_atomically(path) as directory:
        for number, classes in _CLASSES_BY_FILE_NUMBER.items():
            write_cache(directory / _FILE_NAME_TEMPLATE.format(number), classes)


def _build_cells(interactions: Interactions, scores: np.ndarray, images: Sequence[str], path: Path) -> list[dict]:
    """Returns for each class its nine-column rows, by image index."""
    index_by_class = {pair: index for index, pair in enumerate(_CLASSES)}
    pairs = list(zip(interactions.verb.tolist(), interactions.object_class.tolist(), strict=True))
    if unknown := sorted(" ".join(pair) for pair in set(pairs) - set(index_by_class)):
        raise InputError(f"{path}: HICO-DET has no class {format_truncated_list(unknown)}.")
    if np.isnan(interactions.object).any():
        raise InputError(f"{path}: every HICO-DET triplet needs an object box.")
    columns = match_images(interactions.images, images)
    if unlisted := [interactions.images[index] for index in np.flatnonzero(columns < 0)]:
        raise InputError(f"{path}: `images` does not include {format_truncated_list(unlisted)}.")

    rows = np.column_stack([interactions.human - INCLUSIVE_FROM_0, interactions.object - INCLUSIVE_FROM_0, scores])
    cell_indices = np.array([index_by_class[pair] for pair in pairs], int) * len(images) + columns[interactions.image]
    order = np.argsort(cell_indices, kind="stable")
    nonempty_cells, starts = np.unique(cell_indices[order], return_index=True)
    cells: list[dict[int, np.ndarray]] = [{} for _ in _CLASSES]
    for index, block in zip(nonempty_cells.tolist(), np.split(rows[order], starts)[1:], strict=True):
        cells[index // len(images)][index % len(images)] = block
    return cells
