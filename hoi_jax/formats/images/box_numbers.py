"""Labels as a table of `image,person,verb,object`, whose cells are the box numbers of `extract`'s overlays."""

import logging
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoi_jax.boxes import box_area, get_box_error, is_normalized, is_outside_image
from hoi_jax.errors import InputError, format_suggestion, format_truncated_list
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.parsing import NO_BOX, Source
from hoi_jax.io.csv import TableReader, open_table, parse_text_cell
from hoi_jax.io.files import get_extension
from hoi_jax.io.manifest import DETECT_CACHE_FILE, EXTRACT_CACHE_FILE
from hoi_jax.names import ImageIndex, canonicalize_name
from hoi_jax.records import NO_OBJECT, PERSON, ImageDetections, Interactions

logger = logging.getLogger(__name__)

FORMAT_NAME = "box-numbers"
_COLUMNS = ("image", "person", "verb", "object")
_MAX_CELL_LENGTH = 300  # It bounds the backtracking of the patterns below.
# `2`, `2.0`, `2 cup`, or the overlay's whole label, `2. cup 0.98`.
_NUMBER_CELL = re.compile(r"(?P<number>\d+)(?:\.0*)?(?:\s+(?P<name>[^\W\d].*?)(?:\s+[01]\.\d\d)?)?")
_COORDINATE = r"-?\d+(?:\.\d+)?"
_COORDINATES_CELL = re.compile(
    rf"(?:(?P<name>[^\W\d].*?)[\s:]+)??[\[(]?(?P<box>{_COORDINATE}(?:[\s,;]+{_COORDINATE}){{3}})[\])]?"
)
_CLASS_CELL = re.compile(r"(?!(?:none|null|na|nan)$)[^\W\d_][^,;:/?\d\n\t]*", re.IGNORECASE)
_MISSED_PREFIX = re.compile(r"missed(?:[\s:]+|$)", re.IGNORECASE)
_MISMATCH_HINT = "Correct the cell or, if the numbers are from other overlays, pass the extraction that drew those."


class _LabeledBox(NamedTuple):
    box: tuple[float, ...]
    class_name: str


class _Triplet(NamedTuple):
    human: tuple[float, ...]
    object: tuple[float, ...]
    object_class: str
    verb: str


def is_box_number_table(path: Path) -> bool:
    """Tests whether a file is a table of box numbers.

    Args:
        path: Any path.

    Returns:
        Whether it is a readable CSV or TSV file whose header has `image` and `verb`, but no coordinates.
    """
    if get_extension(path) not in (".csv", ".tsv") or not path.is_file():
        return False
    try:
        with open_table(path, "verb") as table:
            return "image" in table.columns and "human_x1" not in table.columns
    except InputError:
        return False


def check_numbered_overlays(path: Path) -> None:
    """Rejects an output of `extract` or `detect` that drew no box numbers, so that labels cannot refer to it.

    Args:
        path: A file of detections, or its directory.
    """
    directory = path if path.is_dir() else path.parent
    if path.name != "detections.jsonl" and path != directory:
        return
    if (directory / DETECT_CACHE_FILE).exists():
        cause = "is an output of `detect`, which does not number its boxes"
    elif (directory / EXTRACT_CACHE_FILE).exists() and not (directory / "overlays").is_dir():
        cause = "has no overlays"
    else:
        return
    raise InputError(
        f"{directory} {cause}, so the box numbers of the labels refer to another extraction. After the table of "
        "labels, pass the directory whose overlays were labeled."
    )


def read_interactions(source: Source) -> Interactions:
    """Reads tables of box numbers. The rows may be in any order, and a repeated row counts once.

    Args:
        source: The CSV files, and the detections that the numbers refer to.

    Returns:
        The triplets of all files, with the image names and sizes of the detections.
    """
    index = ImageIndex([detections.image for detections in source.detections])
    images: dict[int, tuple[str, list[_Triplet]]] = {}
    for path in source.files:
        with open_table(path, "verb") as table:
            for description in table.describe_unknown_columns(_COLUMNS):
                logger.warning("%s: ignoring the column %s", path, description)
            for image_cell, *cells in table.select_columns(_COLUMNS):
                image_index = _find_image(table, table.parse_text(image_cell, "image"), index, source.detections)
                triplets = images.setdefault(image_index, (table.location, []))[1]
                if "".join(cells).strip():  # Otherwise the row lists an image without triplets.
                    triplet = _parse_triplet(table, source.detections[image_index], *cells)
                    # Two rows with missed boxes can be equal, and still mean two instances.
                    if triplet not in triplets or _is_empty(triplet.human) or _is_empty(triplet.object):
                        triplets.append(triplet)
    builder = InteractionsBuilder()
    for image_index, (location, triplets) in sorted(images.items()):
        detections = source.detections[image_index]
        width, height = (side if side > 0 else None for side in detections.size.tolist())
        human, object_box, object_class, verb = zip(*triplets, strict=True) if triplets else [()] * 4
        builder.add_image(location, detections.image, (width, height), human, object_box, object_class, verb)
    truth = builder.build()
    # A misspelled class is read as a missed box too, so list them.
    missed = [PERSON] * int((box_area(truth.human) == 0).sum())
    missed += truth.object_class[box_area(truth.object) == 0].tolist()
    if missed:
        classes = format_truncated_list(sorted(set(missed)), 20)
        logger.info("Labeled boxes that the detector missed (%d), by class: %s.", len(missed), classes)
    return truth


def _find_image(table: TableReader, image: str, index: ImageIndex, detections: Sequence[ImageDetections]) -> int:
    # An overlay's name ends in .jpg, whatever the extension of its photo.
    matches = index.find_nearest(image)[1] or index.find_nearest(image.removesuffix(".jpg"))[1]
    if len(matches) > 1:
        names = format_truncated_list([detections[match].image for match in matches])
        raise table.create_error(f"the image {image} could be any of {names}. Write its directory too.")
    if not matches:
        suggestion = format_suggestion(image, (record.image for record in detections))
        raise table.create_error(f"the detections have no image {image}.{suggestion} {_MISMATCH_HINT}")
    return matches[0]


def _parse_triplet(
    table: TableReader, detections: ImageDetections, person_cell: str, verb_cell: str, object_cell: str
) -> _Triplet:
    verb = canonicalize_name(table.parse_text(verb_cell, "verb"))
    if re.search(r"[,;\n]", verb_cell.strip()) or not re.search(r"[^\W\d_]", verb):
        raise table.create_error(f"verb is {verb_cell!r}. Expected one verb: write a row for each.")
    person = _parse_box(table, detections, table.parse_text(person_cell, "person"), "person")
    if person.class_name != PERSON:
        cause = f"person is {person_cell!r}, which has the class {person.class_name} in {detections.image}"
        raise table.create_error(f"{cause}. {_MISMATCH_HINT}")
    if not (object_text := parse_text_cell(object_cell)):
        return _Triplet(person.box, NO_BOX, NO_OBJECT, verb)
    target = _parse_box(table, detections, object_text, "object")
    if target == person and not _is_empty(person.box):
        raise table.create_error("person and object are the same box. Leave object empty for a verb without one.")
    return _Triplet(person.box, *target, verb)


def _parse_box(table: TableReader, detections: ImageDetections, cell: str, column: str) -> _LabeledBox:
    """Parses a box number, a class with coordinates, or the class of a box that the detector missed."""
    if len(cell) > _MAX_CELL_LENGTH:
        raise table.create_error(f"{column} is longer than the limit of {_MAX_CELL_LENGTH} characters.")
    prefix = _MISSED_PREFIX.match(cell)
    text, default_class = cell[prefix.end() :] if prefix else cell, PERSON if column == "person" else ""
    if (match := _COORDINATES_CELL.fullmatch(text)) and (name := match["name"] or default_class):
        box = tuple(map(float, re.findall(_COORDINATE, match["box"])))
        if error := get_box_error(box):
            raise table.create_error(f"the {column} {error}.")
        if is_normalized(np.array(box)) or is_outside_image(np.array([box]), detections.size).any():
            raise table.create_error(f"{column} is {cell!r}. Expected pixel coordinates inside {detections.image}.")
        return _LabeledBox(box, canonicalize_name(name))
    if not prefix and (match := _NUMBER_CELL.fullmatch(text)):
        return _get_numbered_box(table, detections, int(match["number"]), match["name"], column)
    if _CLASS_CELL.fullmatch(name := text or default_class):
        name = canonicalize_name(name)
        if not prefix and (numbers := (np.flatnonzero(detections.class_name == name) + 1).tolist()):
            raise table.create_error(
                f"{column} is {cell!r}, but {detections.image} has boxes of that class: "
                f"{format_truncated_list(numbers)}. Write the number, or 'missed {cell}' if it is none of them."
            )
        return _LabeledBox(_create_empty_box(detections.image), name)
    examples = "a box number ('2'), a missed box ('missed cup'), or a class with x1 y1 x2 y2 ('cup 10 20 80 90')"
    raise table.create_error(f"{column} is {cell!r}. Expected {examples}. An empty object means no object.")


def _get_numbered_box(
    table: TableReader, detections: ImageDetections, number: int, expected_class: str | None, column: str
) -> _LabeledBox:
    if not 1 <= number <= len(detections.box):
        cause = f"{column} is {number}, but {detections.image} has {len(detections.box)} boxes, numbered from 1"
        raise table.create_error(f"{cause}. {_MISMATCH_HINT}")
    class_name = str(detections.class_name[number - 1])
    if expected_class and canonicalize_name(expected_class) != class_name:
        cause = f"box {number} of {detections.image} has the class {class_name}, not {expected_class}"
        raise table.create_error(f"{cause}. {_MISMATCH_HINT}")
    return _LabeledBox(tuple(detections.box[number - 1].tolist()), class_name)


def _is_empty(box: tuple[float, ...]) -> bool:
    return box[0] == box[2] and box[1] == box[3]


def _create_empty_box(image: str) -> tuple[float, ...]:
    """Returns a box that overlaps nothing. It depends on `image`, because equal boxes mark images as duplicates."""
    x = 2 + zlib.crc32(image.encode()) % 10**6 / 10**6
    return x, 2.0, x, 2.0
