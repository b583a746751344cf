"""Reads Label Studio's JSON export: rectangles, and relations between them whose labels are verbs."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
import numpy as np

from hoi_jax.errors import InputError, format_count_warning, format_truncated_list
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.parsing import NO_BOX, UNKNOWN_SIZE, Size, Source, resolve_ids
from hoi_jax.io.json import decode_json, iterate_json_records
from hoi_jax.names import canonicalize_name, split_image_name
from hoi_jax.records import NO_OBJECT, PERSON, Interactions

logger = logging.getLogger(__name__)

VERB_CONTROL = "verbs"  # The `Choices` tag of a person's verbs without an object.
_VERB_CONTROLS = (VERB_CONTROL, "verb", "actions", "action")
_PERSON_LABELS = (PERSON, "human")
_UPLOAD_PREFIX = re.compile(r".*\bupload/\d+/[0-9a-f]{8}-")


class OriginalPhoto(msgspec.Struct):
    """The keys of a task's `data` that describe the photo of which the task shows a copy."""

    photo_name: str | None = None
    photo_width: float | None = None
    photo_height: float | None = None


class _Value(msgspec.Struct):
    """Coordinates are percentages of the image size."""

    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    rotation: float | None = None  # in degrees, clockwise around (x, y)
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []
    choices: list[str] = []


class _Result(msgspec.Struct):
    """A relation, or one control's value for a region. The results of a region have the same `id`."""

    type: str
    id: str = ""
    from_name: str = ""
    to_name: str = ""
    item_index: int | None = None
    original_width: float | None = None
    original_height: float | None = None
    value: _Value = msgspec.field(default_factory=_Value)
    from_id: str = ""
    to_id: str = ""
    direction: Literal["right", "left", "bi"] = "right"
    labels: list[str] | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result]
    id: int | None = None
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None  # ISO 8601 in UTC, which sorts as text
    lead_time: float | None = None  # seconds in the editor
    parent_prediction: int | None = None

    @property
    def is_unreviewed(self) -> bool:
        """Whether the action "Create Annotations From Predictions" made it, and nobody has submitted it since."""
        return self.parent_prediction is not None and self.lead_time is None


class _Task(msgspec.Struct):
    data: dict[str, Any] | None = None
    id: int | None = None
    annotations: list[_Annotation] = []


class _Submission(NamedTuple):
    location: str
    size: Size
    annotation: _Annotation


class _Region(NamedTuple):
    box: tuple[float, ...]
    class_name: str


def read_interactions(source: Source) -> Interactions:
    """Reads the submitted annotations of exports. Predictions, drafts and skipped tasks are not labels.

    Args:
        source: The JSON files. An image may be in several, as in successive exports of a project.

    Returns:
        The triplets of each image's ground-truth annotation, or else of its most recently updated one.
    """
    builder, conflicts, ignored_controls = InteractionsBuilder(), [], set[str]()
    for (_, image), submissions in _group_submissions(source).items():
        submissions.sort(key=lambda entry: entry.annotation.updated_at or "")
        # A later export has a later version of an annotation, under the same id.
        versions = list({entry.annotation.id or -index: entry for index, entry in enumerate(submissions)}.values())
        candidates = [entry for entry in versions if entry.annotation.ground_truth] or versions
        location, size, annotation = max(reversed(candidates), key=lambda entry: entry.annotation.updated_at or "")
        if any(entry.annotation.result != annotation.result for entry in candidates):
            conflicts.append(image)
        ignored_controls |= {result.from_name for result in annotation.result if result.value.choices}
        _add_image(builder, location, image, size, annotation.result)
    ignored_controls = {name for name in ignored_controls if name.lower() not in _VERB_CONTROLS}
    for warning in (
        *format_count_warning("Images with differing annotations, of which only the latest is read", conflicts),
        *format_count_warning(f"Choices that are ignored, as their name is not {VERB_CONTROL}", ignored_controls),
    ):
        logger.warning("%s: %s", format_truncated_list(source.files), warning)
    return builder.build()


def _group_submissions(source: Source) -> dict[tuple[str, str], list[_Submission]]:
    """Groups the annotations by image URL and name. Two uploads with one name may be different photos."""
    submissions, task_names, unreviewed_names = defaultdict(list), set(), set()
    for location, text in (record for path in source.files for record in iterate_json_records(path)):
        task = decode_json(text, _Task, location)
        if task.data is None:
            raise InputError(f"{location}: a JSON-MIN export has no relations. In Label Studio, export as JSON.")
        photo = decode_json(msgspec.json.encode(task.data).decode(), OriginalPhoto, location)
        url = _find_image_url(task.data, location)
        name = photo.photo_name or _parse_image_name(url, location)
        task_names.add(name)
        location += f" (task {task.id}, {name})" if task.id else f" ({name})"
        for annotation in task.annotations:
            if annotation.is_unreviewed:
                unreviewed_names.add(name)
            elif not annotation.was_cancelled:
                size = (photo.photo_width, photo.photo_height) if photo.photo_name else UNKNOWN_SIZE
                submissions[url, name].append(_Submission(location, size, annotation))
    files, labeled_names = format_truncated_list(source.files), {name for _, name in submissions}
    description = "Images whose annotation is an unreviewed copy of a prediction, which are not read"
    for warning in format_count_warning(description, sorted(unreviewed_names - labeled_names)):
        logger.warning("%s: %s Correct and update each, or delete them and submit the tasks.", files, warning)
    if not submissions:
        raise InputError(f"{files}: no task has a submitted annotation. Submit some in Label Studio, and export again.")
    if unlabeled_count := len(task_names - labeled_names):
        logger.info("%s: %d of %d images are skipped or not submitted.", files, unlabeled_count, len(task_names))
    return submissions


def _find_image_url(data: dict[str, Any], location: str) -> str:
    if isinstance(data.get("image"), str):
        return data["image"]
    texts = (value for value in data.values() if isinstance(value, str))
    urls = [text for text in texts if any(split_image_name(part).extension for part in text.split("?"))]
    if len(urls) != 1:
        raise InputError(f"{location}: expected one image in the task's data, but found {len(urls)}.")
    return urls[0]


def _parse_image_name(url: str, location: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"{location}: the image URL is invalid ({error}).") from None
    if parts.scheme == "data":
        raise InputError(f"{location}: the image is embedded, so it has no name. Add photo_name to the task's data.")
    if "/data/local-files" in parts.path:
        return parse_qs(parts.query).get("d", [""])[0]
    if parts.scheme in ("s3", "gs", "azure-blob"):  # The key of an object is not URL-encoded.
        return url.split("/", 3)[-1]
    return _UPLOAD_PREFIX.sub("", unquote(parts.path)).lstrip("/")


def _add_image(builder: InteractionsBuilder, location: str, image: str, size: Size, results: Sequence[_Result]) -> None:
    shapes = [result for result in results if result.value.width is not None or result.value.points]
    if len(targets := {(result.to_name, result.item_index) for result in shapes}) > 1:
        actual = format_truncated_list(sorted(map(str, targets)))
        raise InputError(
            f"{location}: the boxes are in several images: (to_name, item_index) is {actual}. Expected one."
        )
    if shapes and size == UNKNOWN_SIZE:
        size = shapes[0].original_width, shapes[0].original_height
    regions = _parse_regions(shapes, size, location)
    triplets = list(dict.fromkeys(_iterate_triplets(results, regions, location)))
    builder.add_image(
        location,
        image,
        size,
        human=[person.box for person, _, _ in triplets],
        object=[target.box for _, _, target in triplets],
        object_class=[target.class_name for _, _, target in triplets],
        verb=[verb for _, verb, _ in triplets],
    )


def _parse_regions(shapes: Sequence[_Result], size: Size, location: str) -> dict[str, _Region]:
    """Returns the regions by id. A region without a label has the class `NO_OBJECT`."""
    boxes, labels = {}, defaultdict[str, set[str]](set)
    for index, result in enumerate(shapes):
        region_id, value = result.id or f"#{index}", result.value
        boxes[region_id] = _compute_enclosing_box(value, size, location)
        names = map(canonicalize_name, (*value.rectanglelabels, *value.polygonlabels, *value.labels))
        labels[region_id].update(PERSON if name in _PERSON_LABELS else name for name in names)
        if len(labels[region_id]) > 1:
            raise InputError(f"{location}: a box has the labels {', '.join(sorted(labels[region_id]))}. Keep one.")
    return {region_id: _Region(box, min(labels[region_id], default=NO_OBJECT)) for region_id, box in boxes.items()}


def _compute_enclosing_box(value: _Value, size: Size, location: str) -> tuple[float, ...]:
    """Returns the upright box around a polygon or a rotated rectangle, in pixels and clipped to the image."""
    if None in size:
        raise InputError(f"{location}: a box has no original_width and original_height, which its percentages need.")
    image_size = np.array(size, float)
    if value.points:
        corners = np.array(value.points) * image_size / 100
    else:
        origin, sides = np.array([[value.x, value.y], [value.width, value.height]], float) * image_size / 100
        angle = math.radians(value.rotation or 0)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        corners = origin + (np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * sides) @ rotation
    box = np.clip([corners.min(axis=0), corners.max(axis=0)], 0, image_size).round(3)
    if not (box[1] > box[0]).all():
        raise InputError(f"{location}: a box has no area inside the image. Expected x, y, width and height in percent.")
    return tuple(box.ravel().tolist())


def _iterate_triplets(
    results: Sequence[_Result], regions: dict[str, _Region], location: str
) -> Iterator[tuple[_Region, str, _Region]]:
    for result in results:
        if result.type == "relation":
            first, second = resolve_ids(regions, (result.from_id, result.to_id), "rectangle or polygon", location)
            for person, target in _orient_relation(first, second, result, location):
                yield from ((person, canonicalize_name(verb), target) for verb in result.labels or ())
        elif result.value.choices and result.from_name.lower() in _VERB_CONTROLS:
            if result.id not in regions or regions[result.id].class_name != PERSON:
                raise InputError(f"{location}: the verb {result.value.choices[0]} is not on a box of a {PERSON}.")
            no_object = _Region(NO_BOX, NO_OBJECT)
            yield from ((regions[result.id], canonicalize_name(verb), no_object) for verb in result.value.choices)


def _orient_relation(
    first: _Region, second: _Region, relation: _Result, location: str
) -> list[tuple[_Region, _Region]]:
    """Returns the (person, object) pairs of a relation. Its direction matters only between two people."""
    names = first.class_name, second.class_name
    if NO_OBJECT in names:
        raise InputError(f"{location}: a box of a relation has no label. Select one in Label Studio.")
    if relation.from_id == relation.to_id:  # A selected box covers the boxes inside it, so this is a common misclick.
        raise InputError(f"{location}: a relation joins a {names[0]} to itself. Draw it again, from the object's box.")
    description = f"{location}: the relation between {names[0]} and {names[1]}"
    if PERSON not in names:
        raise InputError(
            f"{description} has no box with the label {PERSON}. Correct the label, or delete the relation."
        )
    if not relation.labels:
        raise InputError(f"{description} has no verb. Select one in Label Studio's Relations panel, or delete it.")
    pairs = [(first, second), (second, first)]
    if names[0] != names[1]:
        return [pairs[names.index(PERSON)]]
    return {"right": pairs[:1], "left": pairs[1:], "bi": pairs}[relation.direction]
