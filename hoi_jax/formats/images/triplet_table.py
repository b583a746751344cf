"""Interactions as a CSV table with one row per triplet, for spreadsheets."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.parsing import NO_BOX, Size, Source
from hoi_jax.io.csv import TableReader, open_table, parse_text_cell, write_table
from hoi_jax.limits import MIN_IMAGE_SIDE
from hoi_jax.records import HUMAN_COLUMNS, OBJECT_COLUMNS, TRIPLET_COLUMNS, Interactions

logger = logging.getLogger(__name__)

_KEY_COLUMN = HUMAN_COLUMNS[0]  # No other table has it.
_SIZE_COLUMNS = ("width", "height")
_REQUIRED_COLUMNS = ("image", "verb", "object_class", *HUMAN_COLUMNS, *OBJECT_COLUMNS)
_OPTIONAL_COLUMNS = ("score", *_SIZE_COLUMNS)


class _Triplet(NamedTuple):
    human: Sequence[float]
    object: Sequence[float]
    object_class: str
    verb: str
    score: float | None


def is_triplet_table(path: Path) -> bool:
    """Tests whether a table has triplets, as opposed to the tracks or segments of videos.

    Args:
        path: A CSV file.

    Returns:
        Whether its header has `human_x1` and `verb`. False if it is unreadable or a pipe.
    """
    if not path.is_file():
        return False
    try:
        with open_table(path, _KEY_COLUMN) as table:
            return "verb" in table.columns
    except InputError:
        return False


def read_interactions(source: Source) -> Interactions:
    """Reads triplet tables. The rows may be in any order.

    Args:
        source: The CSV files.

    Returns:
        The triplets of all files.
    """
    builder = InteractionsBuilder()
    for path in source.files:
        for location, image, size, rows in _read_images(path):
            human, object_box, object_class, verb, score = zip(*rows, strict=True) if rows else [()] * 5
            scores = [value for value in score if value is not None]
            builder.add_image(location, image, size, human, object_box, object_class, verb, scores)
    return builder.build()


def _read_images(path: Path) -> Iterator[tuple[str, str, Size, list[_Triplet]]]:
    """Yields the location of each image's first row, and the image's name, size and triplets."""
    first_rows: dict[str, tuple[str, Size]] = {}
    triplets: dict[str, list[_Triplet]] = defaultdict(list)
    with open_table(path, _KEY_COLUMN) as table:
        for description in table.describe_unknown_columns(TRIPLET_COLUMNS):
            logger.warning("%s: ignoring the column %s", path, description)
        for cells in table.select_columns(_REQUIRED_COLUMNS, _OPTIONAL_COLUMNS):
            row = dict(zip((*_REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS), cells, strict=True))
            image = table.parse_text(row.pop("image"), "image")
            width, height = (_parse_optional_float(table, row.pop(column), column) for column in _SIZE_COLUMNS)
            if any(side and side < MIN_IMAGE_SIDE for side in (width, height)):
                raise table.create_error(f"{image} is {width} x {height}. Write pixels, without a thousands separator.")
            location, size = first_rows.setdefault(image, (table.location, (width, height)))
            if size != (width, height):
                raise table.create_error(f"the width and height of {image} differ from those in {location}.")
            if "".join(row.values()).strip():  # Otherwise the row lists an image without triplets.
                triplets[image].append(_parse_triplet(table, row))
    for image, (location, size) in first_rows.items():
        yield location, image, size, triplets[image]


def _parse_triplet(table: TableReader, row: dict[str, str]) -> _Triplet:
    human_cells, object_cells = ([row[column] for column in columns] for columns in (HUMAN_COLUMNS, OBJECT_COLUMNS))
    return _Triplet(
        table.parse_floats(human_cells, HUMAN_COLUMNS),
        table.parse_floats(object_cells, OBJECT_COLUMNS) if "".join(object_cells).strip() else NO_BOX,
        parse_text_cell(row["object_class"]),
        table.parse_text(row["verb"], "verb"),
        _parse_optional_float(table, row["score"], "score"),
    )


def _parse_optional_float(table: TableReader, cell: str, column: str) -> float | None:
    return table.parse_float(cell, column) if cell.strip() else None


def write_interactions(chunks: Iterable[Interactions], path: Path) -> None:
    """Writes a triplet table. In ground truth, an image without triplets gets a row with only its name and size.

    Args:
        chunks: The triplets of disjoint sets of images. Only one chunk is in memory at a time.
        path: The file, gzipped if it ends in `.gz`.

    Raises:
        InputError: A chunk has V-COCO's unlabeled or idle people, without which its scores would change.
    """
    write_table(path, TRIPLET_COLUMNS, (row for chunk in chunks for row in _iterate_rows(chunk, path)))


def _iterate_rows(triplets: Interactions, path: Path) -> Iterator[Iterable[object]]:
    if len(triplets.ignore_image) or len(triplets.idle_image):
        raise InputError(f"{path}: CSV cannot store unlabeled and idle people. Use the extension .jsonl.")
    for image_triplets in triplets.split_by_image():
        yield from zip(*image_triplets.to_table().values(), strict=True)
        if triplets.score is None and not len(image_triplets.image):  # Predictions on it are false positives.
            sides = (None if np.isnan(side) else side for side in image_triplets.sizes[0].tolist())
            cells = {"image": image_triplets.images[0], **dict(zip(_SIZE_COLUMNS, sides, strict=True))}
            yield map(cells.get, TRIPLET_COLUMNS)
