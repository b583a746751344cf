"""The plain formats: interactions or detections as JSON Lines, one image per line."""

import logging
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.assemble import InteractionsBuilder, build_detections, register_image
from hoi_jax.formats.images.parsing import NO_BOX, Box, Source
from hoi_jax.io.files import open_output
from hoi_jax.io.json import decode_json, iterate_json_records
from hoi_jax.records import NO_OBJECT, ImageDetections, Interactions

logger = logging.getLogger(__name__)

_KEY_SYNONYMS = {"conf": "score", "confidence": "score", "obj": "object"}


class _Triplet(msgspec.Struct, gc=False, kw_only=True, forbid_unknown_fields=True):
    human: Box
    object: Box | None = None
    object_class: str | None = None
    verb: str
    score: float | None = None


class _Detection(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    box: Box
    class_name: str = msgspec.field(name="class")
    score: float | None = None
    keypoints: list[tuple[float, float, float]] | None = None


class _Line(msgspec.Struct, gc=False, kw_only=True, forbid_unknown_fields=True):
    image: str | int
    width: float | None = None
    height: float | None = None


class _InteractionsLine(_Line, kw_only=True):
    interactions: list[_Triplet]
    ignore: list[Box] | None = None
    idle: list[Box] | None = None
    ignore_first: bool | None = None


class _DetectionsLine(_Line, kw_only=True):
    detections: list[_Detection]


def read_interactions(source: Source) -> Interactions:
    """Reads the plain format of interactions.

    Args:
        source: The JSON Lines files.

    Returns:
        The triplets of all files.
    """
    return _build_interactions(_read_lines(source.files, _InteractionsLine, "interactions", _Triplet))


def read_interaction_chunks(path: Path, image_count: int) -> Iterator[Interactions]:
    """Streams a file of interactions in chunks.

    Args:
        path: The JSON Lines file.
        image_count: The number of images per chunk.

    Returns:
        An iterator over the chunks.
    """
    lines = _read_lines([path], _InteractionsLine, "interactions", _Triplet)
    return map(_build_interactions, batched(lines, image_count))


def _build_interactions(lines: Iterable[tuple[str, _InteractionsLine]]) -> Interactions:
    builder = InteractionsBuilder()
    for location, line in lines:
        rows = line.interactions
        builder.add_image(
            location,
            str(line.image),
            (line.width, line.height),
            [row.human for row in rows],
            [row.object or NO_BOX for row in rows],
            [row.object_class or NO_OBJECT for row in rows],
            [row.verb for row in rows],
            [row.score for row in rows if row.score is not None],
            line.ignore or (),
            line.idle or (),
            bool(line.ignore_first),
        )
    return builder.build()


def read_detections(source: Source) -> Iterator[ImageDetections]:
    """Streams the plain format of detections.

    Args:
        source: The JSON Lines files.

    Yields:
        The detections of each image. Their scores are 1 if the image has none.
    """
    locations: dict[str, str] = {}
    for location, line in _read_lines(source.files, _DetectionsLine, "detections", _Detection):
        image, rows = str(line.image), line.detections
        register_image(locations, image, location)
        scores = [row.score for row in rows if row.score is not None] or [1.0] * len(rows)
        if len(scores) != len(rows):
            raise InputError(f"{location}: some detections have a score and some have none.")
        boxes, names = [row.box for row in rows], [row.class_name for row in rows]
        keypoints = [row.keypoints for row in rows]
        yield build_detections(location, image, (line.width, line.height), boxes, names, scores, keypoints)


def _read_lines[Line: _Line](
    paths: Iterable[Path], line_type: type[Line], rows_key: str, row_type: type
) -> Iterator[tuple[str, Line]]:
    """Yields the location and content of each line, whose key `rows_key` has a list of `row_type`."""
    for path in paths:
        extra_keys: set[str] = set()
        for location, text in iterate_json_records(path):
            try:
                line = decode_json(text, line_type, location)
            except InputError as error:
                if "unknown field" not in str(error):
                    raise
                record = decode_json(text, dict[str, Any], location)
                _remove_extra_keys([record], line_type, extra_keys, location)
                if isinstance(record.get(rows_key), list):
                    _remove_extra_keys(record[rows_key], row_type, extra_keys, location)
                line = decode_json(msgspec.Raw(msgspec.json.encode(record)), line_type, location)
            yield location, line
        if extra_keys:
            logger.warning("%s: these keys are not read: %s.", path, format_truncated_list(sorted(extra_keys)))


def _remove_extra_keys(records: list[Any], record_type: type, extra_keys: set[str], location: str) -> None:
    """Moves unknown keys to `extra_keys`. Rejects a misspelled optional key, which would be read as its default."""
    valid_keys = _get_field_names(record_type)
    # Largest record first: a key that occurs together with a valid key is not a misspelling of it.
    for record in sorted((record for record in records if isinstance(record, dict)), key=len, reverse=True):
        for key in sorted(record.keys() - valid_keys):
            absent = () if key in extra_keys else valid_keys - record.keys()
            if absent and (matches := get_close_matches(_KEY_SYNONYMS.get(key, key.lower()), absent, n=1, cutoff=0.75)):
                raise InputError(f"{location}: unknown key {key}. Did you mean {matches[0]}?")
            extra_keys.add(key)
            del record[key]


@cache
def _get_field_names(record_type: type) -> set[str]:
    return {field.encode_name for field in msgspec.structs.fields(record_type)}


def write_interactions(interactions: Interactions, path: Path) -> None:
    """Writes interactions in the plain format.

    Args:
        interactions: Ground truth or predictions.
        path: The file, gzipped if it ends in `.gz`.
    """
    with open_output(path) as file:
        file.writelines(encode_interactions(interactions))


def encode_interactions(interactions: Interactions) -> Iterator[bytes]:
    """Encodes interactions in the plain format.

    Args:
        interactions: Ground truth or predictions.

    Yields:
        The line of each image.
    """
    starts = np.searchsorted(interactions.image, np.arange(len(interactions.images) + 1))
    optional_fields: dict[str, dict[int, Any]] = {
        "ignore": _group_boxes_by_image(interactions.ignore_image, interactions.ignore_box),
        "idle": _group_boxes_by_image(interactions.idle_image, interactions.idle_box),
        "ignore_first": dict.fromkeys(interactions.ignore_first.tolist(), True),
    }
    for index, image in enumerate(interactions.images):
        triplets = _serialize_triplets(interactions, slice(starts[index], starts[index + 1]))
        fields = {key: values[index] for key, values in optional_fields.items() if index in values}
        yield _encode_line(image, interactions.sizes[index], interactions=triplets, **fields)


def write_detections(detections: Iterable[ImageDetections], path: Path) -> None:
    """Writes detections in the plain format, without their features.

    Args:
        detections: The detections of each image.
        path: The file, gzipped if it ends in `.gz`.
    """
    with open_output(path) as file:
        file.writelines(map(encode_detections, detections))


def encode_detections(record: ImageDetections) -> bytes:
    """Encodes detections in the plain format, without their features.

    Args:
        record: The detections of one image.

    Returns:
        The image's line.
    """
    columns = zip(record.box.tolist(), record.class_name.tolist(), record.score.tolist(), strict=True)
    rows = [{"box": box, "class": name, "score": score} for box, name, score in columns]
    if record.keypoints is not None:
        for row in np.flatnonzero(record.keypoints.any(axis=(1, 2))):
            rows[row]["keypoints"] = record.keypoints[row].tolist()
    return _encode_line(record.image, record.size, detections=rows)


def _encode_line(image: str, size: np.ndarray, **fields: object) -> bytes:
    sides = zip(("width", "height"), np.asarray(size, float).tolist(), strict=True)
    size_fields = {key: int(side) if side.is_integer() else side for key, side in sides if side > 0}
    return msgspec.json.encode({"image": str(image), **size_fields, **fields}) + b"\n"


def _serialize_triplets(interactions: Interactions, rows: slice) -> list[dict[str, Any]]:
    objects = interactions.object[rows].tolist()
    for row in np.flatnonzero(np.isnan(interactions.object[rows, 0])):
        objects[row] = None
    columns = (interactions.human[rows].tolist(), objects, interactions.object_class[rows].tolist())
    triplets = [
        {"human": human, "object": box, "object_class": name or None, "verb": verb}
        for human, box, name, verb in zip(*columns, interactions.verb[rows].tolist(), strict=True)
    ]
    if interactions.score is not None:
        for triplet, score in zip(triplets, interactions.score[rows].tolist(), strict=True):
            triplet["score"] = score
    return triplets


def _group_boxes_by_image(image: np.ndarray, boxes: np.ndarray) -> dict[int, list[list[float]]]:
    groups: dict[int, list[list[float]]] = {}
    for index, box in zip(image.tolist(), boxes.tolist(), strict=True):
        groups.setdefault(index, []).append(box)
    return groups
