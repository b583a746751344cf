"""Builds validated records from parsed input. The boxes, names and scores of every image format pass through here."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.boxes import NORMALIZED_COORDINATE_LIMIT, format_box, get_box_error, is_normalized
from hoi_jax.errors import InputError
from hoi_jax.formats.images.parsing import Box, Size
from hoi_jax.limits import MAX_BOXES_PER_IMAGE, MAX_COORDINATE, MAX_NAME_LENGTH
from hoi_jax.names import canonicalize_name
from hoi_jax.records import ImageDetections, Interactions

type Boxes = Sequence[Sequence[float]] | Float[np.ndarray, "_ 4"]


class InteractionsBuilder:
    """Collects triplets one image at a time, in flat buffers so that millions of them need little memory.

    Args:
        box_offset: What to add to each box to convert it to 0-based pixel edges.
    """

    def __init__(self, box_offset: Box = (0, 0, 0, 0)) -> None:
        self._box_offset = box_offset
        self._locations: dict[str, str] = {}
        self._sizes: list[Size] = []
        self._boxes = {kind: array("d") for kind in ("human", "object", "ignore", "idle")}
        self._counts: dict[str, list[int]] = {kind: [] for kind in self._boxes}
        self._ignore_first: list[bool] = []
        self._verbs: list[str] = []
        self._classes: list[str] = []
        self._scores = array("d")
        self._canonicalize = cache(canonicalize_name)  # Equal names then share one string.

    def add_image(
        self,
        location: str,
        image: str,
        size: Size,
        human: Boxes,
        object: Boxes,
        object_class: Sequence[str],
        verb: Sequence[str],
        score: Sequence[float] = (),
        ignore: Boxes = (),
        idle: Boxes = (),
        ignore_first: bool = False,
    ) -> None:
        """Adds the triplets of one image.

        Args:
            location: The file and line or record, for error messages.
            image: The image name.
            size: The image's width and height.
            human: The human box of each triplet.
            object: The object box of each triplet, or `NO_BOX`.
            object_class: The object class of each triplet.
            verb: The verb of each triplet.
            score: The score of each triplet; empty for ground truth.
            ignore: The boxes of unlabeled people.
            idle: The boxes of labeled people without an action.
            ignore_first: Whether the first person in COCO's order is unlabeled.
        """
        register_image(self._locations, image, location)
        if not len(human) == len(object) == len(object_class) == len(verb):
            raise InputError(f"{location}: the numbers of human boxes, object boxes, object classes and verbs differ.")
        if not score:  # Predictions are exempt: a detector may score every verb of every pair.
            _check_count(len(human), "labeled pairs", location)
        _check_size(size, location)
        self._ignore_first.append(ignore_first)
        self._sizes.append(size)
        for kind, boxes in zip(self._boxes, (human, object, ignore, idle), strict=True):
            self._counts[kind].append(len(boxes))
            if isinstance(boxes, np.ndarray):
                self._boxes[kind].frombytes(boxes.astype(float).tobytes())
            else:
                self._boxes[kind].fromlist(list(chain.from_iterable(boxes)))
        self._verbs += _collect_names(map(self._canonicalize, verb), location, required_field="verb")
        self._classes += _collect_names(map(self._canonicalize, object_class), location)
        self._scores.extend(score)
        if len(self._scores) not in (0, len(self._verbs)):
            raise InputError(f"{location}: some interactions up to here have a score and some have none.")

    def build(self) -> Interactions:
        """Validates the boxes and scores of all added images.

        Returns:
            The triplets, with boxes as 0-based pixel edges.
        """
        locations = list(self._locations.values())
        image = {kind: np.repeat(np.arange(len(locations)), counts) for kind, counts in self._counts.items()}
        boxes = {}
        for kind, values in self._boxes.items():
            raw_boxes = np.array(values).reshape(-1, 4)
            boxes[kind] = raw_boxes + self._box_offset
            present = ~np.isnan(raw_boxes).all(axis=1) if kind == "object" else slice(None)
            _check_boxes(boxes[kind][present], locations, image[kind][present], prefix=f"the {kind}")
            # Other boxes count as normalized only if all are, and they differ: some programs write one tiny
            # placeholder box for every missing object.
            if kind == "human" or (is_normalized(raw_boxes) and np.ptp(raw_boxes[present], axis=0).any()):
                _reject_normalized_boxes(raw_boxes[present], locations, image[kind][present])
        score = np.array(self._scores)
        _reject_rows(~np.isfinite(score), locations, image["human"], lambda i: f"the score {score[i]} is not finite")
        return Interactions(
            images=tuple(self._locations),
            sizes=np.array(self._sizes, float).reshape(-1, 2),
            image=image["human"],
            human=boxes["human"],
            object=boxes["object"],
            object_class=np.array(self._classes, str),
            verb=np.array(self._verbs, str),
            score=score if len(score) else None,
            ignore_image=image["ignore"],
            ignore_box=boxes["ignore"],
            idle_image=image["idle"],
            idle_box=boxes["idle"],
            ignore_first=np.flatnonzero(self._ignore_first),
        )


def build_detections(
    location: str,
    image: str,
    size: Size,
    boxes: Boxes,
    class_names: Sequence[str],
    scores: Sequence[float] | Float[np.ndarray, " boxes"],
    keypoints: Sequence[Any],
) -> ImageDetections:
    """Validates the detections of one image.

    Args:
        location: The file and line or record, for error messages.
        image: The image name.
        size: The image's width and height.
        boxes: The boxes, as 0-based pixel edges.
        class_names: The class of each box.
        scores: The score of each box.
        keypoints: For each box, its rows of x, y and confidence, or None.

    Returns:
        The detections, without features.
    """
    _check_count(len(boxes), "boxes", location)
    box, score, indices = np.array(boxes, float).reshape(-1, 4), np.array(scores, float), np.zeros(len(boxes), int)
    _check_boxes(box, [location], indices)
    _reject_normalized_boxes(box, [location], indices)
    is_probability = (score >= 0) & (score <= 1)
    _reject_rows(~is_probability, [location], indices, lambda row: f"the score {score[row]} is not from 0 to 1")
    canonical_names = {name: canonicalize_name(name) for name in set(class_names)}
    names = np.array(_collect_names(map(canonical_names.__getitem__, class_names), location, "class"), str)
    _check_size(size, location)
    return ImageDetections(image, np.array(size, float), box, names, score, _stack_keypoints(keypoints, location))


def register_image(locations: dict[str, str], image: str, location: str) -> None:
    """Records where an image is listed, and rejects a duplicate, whose boxes would count twice.

    Args:
        locations: The location of each image so far. It is updated.
        image: The image name.
        location: The file and line or record.
    """
    if not image.strip():
        raise InputError(f"{location}: the image has no name.")
    if image in locations:
        raise InputError(f"{location}: the image {image} is already listed ({locations[image]}). List each image once.")
    locations[image] = location


def _collect_names(canonical_names: Iterable[str], location: str, required_field: str = "") -> list[str]:
    """Lists the names. Rejects one that is too long, and an empty one if `required_field` is set."""
    names = list(canonical_names)
    distinct_names = set(names)
    if required_field and "" in distinct_names:
        raise InputError(f"{location}: a {required_field} is empty.")
    if max(map(len, distinct_names), default=0) > MAX_NAME_LENGTH:
        raise InputError(f"{location}: a name is longer than the limit of {MAX_NAME_LENGTH} characters.")
    return names


def _check_size(size: Size, location: str) -> None:
    if any(side is not None and not 0 < side < np.inf for side in size):
        raise InputError(f"{location}: the image size {size[0]} x {size[1]} is not positive. Omit it if unknown.")


def _check_count(count: int, noun: str, location: str) -> None:
    if count > MAX_BOXES_PER_IMAGE:
        raise InputError(f"{location}: {count:,} {noun} in one image; the limit is {MAX_BOXES_PER_IMAGE:,}.")


def _check_boxes(boxes: np.ndarray, locations: list[str], image: Int[np.ndarray, " rows"], prefix: str = "the") -> None:
    is_invalid = ~(np.abs(boxes) <= MAX_COORDINATE).all(axis=1) | (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    _reject_rows(is_invalid, locations, image, lambda row: f"{prefix} {get_box_error(boxes[row].tolist())}")


def _reject_normalized_boxes(boxes: np.ndarray, locations: list[str], image: Int[np.ndarray, " rows"]) -> None:
    """Rejects an image whose boxes all appear normalized. A tiny box among pixel boxes is valid."""
    is_in_pixels = (boxes[:, 2] >= NORMALIZED_COORDINATE_LIMIT) | (boxes[:, 3] >= NORMALIZED_COORDINATE_LIMIT)
    is_invalid = (np.bincount(image[is_in_pixels], minlength=len(locations)) == 0)[image]
    is_invalid[is_invalid] = (boxes[is_invalid] % 1 != 0).any(axis=1)
    hint = "Multiply by the image size: boxes are in pixels"
    _reject_rows(is_invalid, locations, image, lambda row: f"the box {format_box(boxes[row])} looks normalized. {hint}")


def _reject_rows(
    is_invalid: Bool[np.ndarray, " rows"], locations: list[str], image: np.ndarray, describe_row: Callable[[int], str]
) -> None:
    """Raises `InputError` for the first invalid row. `image` maps rows to indices into `locations`."""
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(f"{locations[image[row]]}: {describe_row(row)}.")


def _stack_keypoints(keypoints: Sequence[Any], location: str) -> Float[np.ndarray, "boxes joints 3"] | None:
    joints_by_row = {row: joints for row, joints in enumerate(keypoints) if joints is not None and len(joints)}
    counts = sorted({len(joints) for joints in joints_by_row.values()})
    if not counts:
        return None
    if len(counts) > 1:
        raise InputError(f"{location}: one person has {counts[0]} keypoints and another {counts[1]}.")
    stacked = np.zeros((len(keypoints), counts[0], 3))
    stacked[list(joints_by_row)] = list(joints_by_row.values())
    if not np.isfinite(stacked).all():
        raise InputError(f"{location}: a keypoint is not finite. Write [0, 0, 0] for an undetected keypoint.")
    if is_normalized(stacked[..., :2]):
        raise InputError(f"{location}: the keypoints look normalized. Multiply by the image size: they are in pixels.")
    return stacked
