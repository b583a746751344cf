"""The records that readers return and that models and metrics consume, and functions that index them.

Boxes are `[x1, y1, x2, y2]` in continuous pixel coordinates. Frame indices start at 0, and ranges are half-open.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.errors import InputError, format_suggestion
from hoi_jax.names import canonicalize_name

PERSON = "person"
NO_OBJECT = ""
KINDS = ("human", "object")
PAIR_SEPARATOR = "->"  # `sender->receiver` names the features of a pair of entities, or of kinds
HUMAN_COLUMNS = ("human_x1", "human_y1", "human_x2", "human_y2")
OBJECT_COLUMNS = ("object_x1", "object_y1", "object_x2", "object_y2")
TRIPLET_COLUMNS = ("image", "verb", "object_class", "score", *HUMAN_COLUMNS, *OBJECT_COLUMNS, "width", "height")

type TripletClass = tuple[str, str]  # verb, object class; the class is NO_OBJECT for a verb without an object


@dataclass(frozen=True)
class Vocabulary:
    """The (verb, object class) pairs that an image model predicts."""

    classes: tuple[TripletClass, ...]  # in the order of the per-class results
    rare: frozenset[TripletClass] = frozenset()  # the classes with few training examples
    name: str = ""  # "hico-det", "v-coco", or "" for a user-defined vocabulary

    @cached_property
    def verbs(self) -> tuple[str, ...]:
        """The distinct verbs, sorted."""
        return tuple(sorted({verb for verb, _ in self.classes}))

    @cached_property
    def objects(self) -> tuple[str, ...]:
        """The distinct object classes, sorted."""
        return tuple(sorted({object_class for _, object_class in self.classes}))


@dataclass(frozen=True)
class Interactions:
    """True or predicted (human, verb, object) triplets, as columns with one row per triplet."""

    images: tuple[str, ...]  # image names, including images without a triplet
    sizes: Float[np.ndarray, "images 2"]  # width, height; NaN if unknown
    image: Int[np.ndarray, " rows"]  # index into `images`, ascending
    human: Float[np.ndarray, "rows 4"]
    object: Float[np.ndarray, "rows 4"]  # NaN for a verb without an object
    object_class: np.ndarray  # canonical names; NO_OBJECT if there is no object or its class is unknown
    verb: np.ndarray  # canonical names
    score: Float[np.ndarray, " rows"] | None = None  # None for ground truth
    # Unlabeled people: predictions on them are ignored (V-COCO).
    ignore_image: Int[np.ndarray, " ignored"] = field(default_factory=lambda: np.zeros(0, int))
    ignore_box: Float[np.ndarray, "ignored 4"] = field(default_factory=lambda: np.zeros((0, 4)))
    # People labeled with no action: they have no row, and predictions on them are false positives (V-COCO).
    idle_image: Int[np.ndarray, " idle"] = field(default_factory=lambda: np.zeros(0, int))
    idle_box: Float[np.ndarray, "idle 4"] = field(default_factory=lambda: np.zeros((0, 4)))
    # Images whose first person in COCO's order is unlabeled. A prediction that overlaps no person is assigned to it.
    ignore_first: Int[np.ndarray, " ignore_first"] = field(default_factory=lambda: np.zeros(0, int))
    # The index of each row's `CacheTemplate` in V-COCO results, or -1. It predicts its absent verbs with a score of 0.
    template_index: Int[np.ndarray, " rows"] | None = None

    def filter_rows(
        self,
        *,
        min_score: float | None = None,
        verbs: Collection[str] | None = None,
        objects: Collection[str] | None = None,
        images: Collection[str] | None = None,
    ) -> "Interactions":
        """Selects the triplets that satisfy all conditions. Each collection of names may also be a single name.

        Args:
            min_score: The minimum score.
            verbs: The verbs to select, such as "sit on" or "sit_on".
            objects: The object classes to select.
            images: The images to select, as `self.images` names them. By default all, even those left without rows.

        Returns:
            The selected triplets, in their original order.

        Raises:
            InputError: An image name is unknown, or `min_score` is set for triplets without scores.
        """
        mask = np.ones(len(self.image), bool)
        if min_score is not None and len(mask):
            if self.score is None:
                raise InputError(f"Cannot apply `min_score={min_score:g}` to triplets without scores.")
            mask &= self.score >= min_score
        for column, names in ((self.verb, verbs), (self.object_class, objects)):
            if names is not None:
                mask &= find_indices(list(map(canonicalize_name, _to_name_set(names))), column.tolist()) >= 0
        triplets = select_rows(self, np.flatnonzero(mask))
        if images is None:
            return triplets
        image_names = _to_name_set(images)
        if unknown := sorted(image_names.difference(self.images)):
            raise InputError(f"`images` has the unknown name {unknown[0]}.{format_suggestion(unknown[0], self.images)}")
        return select_images(triplets, np.array([name in image_names for name in self.images], bool))

    def split_by_image(self) -> Iterator["Interactions"]:
        """Separates the images.

        Yields:
            The triplets of each image in `images`, as views of the columns.
        """
        for index, name in enumerate(self.images):
            columns = {"sizes": self.sizes[index : index + 1]}
            for index_name, value_names in _COLUMNS_BY_IMAGE_INDEX.items():
                image_index = getattr(self, index_name)
                rows = slice(*np.searchsorted(image_index, [index, index + 1]))
                columns[index_name] = image_index[rows] - index
                columns |= {key: column[rows] for key in value_names if (column := getattr(self, key)) is not None}
            yield Interactions((name,), **columns)

    def to_table(self) -> dict[str, list[Any]]:
        """Converts the triplets to the input of `pandas.DataFrame(table)` or `tabulate(table, headers="keys")`.

        Returns:
            A list for each of `TRIPLET_COLUMNS`, with one Python value per triplet. A missing number is None.
        """
        score = np.full(len(self.image), np.nan) if self.score is None else self.score
        numbers = np.column_stack([score, self.human, self.object, self.sizes[self.image]])
        images = [self.images[index] for index in self.image.tolist()]
        number_columns = np.where(np.isnan(numbers), np.array(None), numbers).T.tolist()
        columns = [images, self.verb.tolist(), self.object_class.tolist(), *number_columns]
        return dict(zip(TRIPLET_COLUMNS, columns, strict=True))


def _to_name_set(names: Collection[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)


# Each field of `Interactions` that holds image indices, and the other fields that have the same rows.
_COLUMNS_BY_IMAGE_INDEX = {
    "image": ("human", "object", "object_class", "verb", "score", "template_index"),
    "ignore_image": ("ignore_box",),
    "idle_image": ("idle_box",),
    "ignore_first": (),
}


class ImageLabels(NamedTuple):
    """Image-level labels, which include interactions that are not visible enough to have boxes."""

    images: tuple[str, ...]
    classes: tuple[TripletClass, ...]
    positive: Bool[np.ndarray, "images classes"]  # whether the class occurs in the image


class ImageDetections(NamedTuple):
    """The detected boxes of one image."""

    image: str
    size: Float[np.ndarray, "2"]  # width, height; NaN if unknown
    box: Float[np.ndarray, "boxes 4"]
    class_name: np.ndarray  # canonical names
    score: Float[np.ndarray, " boxes"]
    keypoints: Float[np.ndarray, "boxes joints 3"] | None = None  # x, y, confidence; zeros for a box without keypoints
    # Loads the appearance features. Loading is lazy, because the features of a dataset do not fit in memory.
    features: Callable[[], Float[np.ndarray, "boxes width"]] | None = None


class Track(NamedTuple):
    """The boxes of one entity in one video or, in a video without boxes, the frames in which it has features."""

    entity: str
    kind: str  # one of KINDS
    class_name: str  # "" if unknown
    parts: tuple[str, ...]  # ("",) for an entity with a single box; () for one without boxes
    frames: Int[np.ndarray, " observations"]  # strictly ascending
    # x1, y1, x2, y2, followed by z1, z2 in 3D; NaN for an unobserved part
    boxes: Float[np.ndarray, "observations parts coordinates"]


def create_boxless_track(entity: str, kind: str, frames: Int[np.ndarray, " observations"] | None = None) -> Track:
    """Creates the track of an entity that has only features.

    Args:
        entity: The entity id.
        kind: One of KINDS.
        frames: The frames in which it has features. A reader omits them, and merging derives them from the features.

    Returns:
        A track without parts.
    """
    frames = np.zeros(0, int) if frames is None else frames
    return Track(entity, kind, "", (), frames, np.zeros((len(frames), 0, 0)))


def format_pair_name(sender: str, receiver: str) -> str:
    """Names the features of an ordered pair.

    Args:
        sender: The entity, or the kind, that sends the message.
        receiver: The entity, or the kind, that receives it.

    Returns:
        A name such as `ann->cup_1`.
    """
    return f"{sender}{PAIR_SEPARATOR}{receiver}"


def get_feature_groups(names: Collection[str], tracks: Sequence[Track]) -> dict[str, str]:
    """Assigns a video's feature arrays to groups, within which all arrays have the same width and statistics.

    Args:
        names: The names of the arrays.
        tracks: The video's tracks.

    Returns:
        The kind of each tracked entity in `names`, and the kinds of each pair of them, such as `human->object`.
    """
    kinds = {track.entity: track.kind for track in tracks}
    groups = {entity: kind for entity, kind in kinds.items() if entity in names}
    for name in names:
        sender, separator, receiver = name.partition(PAIR_SEPARATOR)
        if separator and name not in kinds and sender in kinds and receiver in kinds:
            groups[name] = format_pair_name(kinds[sender], kinds[receiver])
    return groups


class Segment(NamedTuple):
    """A true or predicted label for a range of one entity's frames."""

    video: str
    entity: str
    kind: str  # one of KINDS
    start: int
    end: int  # exclusive
    label: str
    score: float | None = None  # None for ground truth


class VideoInfo(NamedTuple):
    """The metadata of one video. A field is None if it is unknown."""

    subjects: tuple[str, ...] = ()  # the people who appear, which define the cross-validation folds
    frames: int | None = None  # frame count
    fps: float | None = None
    width: float | None = None
    height: float | None = None


@dataclass(frozen=True)
class VideoSet:
    """The tracks, segments, metadata, features and splits of a set of videos, by video id. Any field may be empty."""

    tracks: Mapping[str, tuple[Track, ...]] = field(default_factory=dict)
    segments: tuple[Segment, ...] = ()
    videos: Mapping[str, VideoInfo] = field(default_factory=dict)
    # Each function loads a video's features by entity, and by `format_pair_name`. Rows of unobserved frames are NaN.
    features: Mapping[str, Callable[[], Mapping[str, Float[np.ndarray, "frames width"]]]] = field(default_factory=dict)
    splits: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # "train" or "test", by video and fold


def find_indices(keys: Sequence[Hashable], values: Sequence[Hashable] | np.ndarray) -> Int[np.ndarray, " values"]:
    """Looks up values in a sequence.

    Args:
        keys: The sequence to search.
        values: The values to look up.

    Returns:
        The index of each value in `keys`, or -1.
    """
    indices = dict.fromkeys(values, -1) | {key: index for index, key in enumerate(keys)}
    return np.fromiter(map(indices.__getitem__, values), int, len(values))


def factorize_strings(column: np.ndarray) -> tuple[list[str], Int[np.ndarray, " rows"]]:
    """Encodes a string column as integers. It hashes the strings, which is much faster than sorting in `np.unique`.

    Args:
        column: A one-dimensional array of strings.

    Returns:
        The distinct strings in order of first occurrence, and each row's index into them.
    """
    values = column.tolist()
    distinct_values = list(dict.fromkeys(values))
    return distinct_values, find_indices(distinct_values, values)


def factorize_classes(triplets: Interactions) -> tuple[list[TripletClass], Int[np.ndarray, " rows"]]:
    """Encodes the (verb, object class) pairs of triplets as integers.

    Args:
        triplets: True or predicted triplets.

    Returns:
        The distinct classes, and each row's index into them.
    """
    verbs, verb_index = factorize_strings(triplets.verb)
    objects, object_index = factorize_strings(triplets.object_class)
    row_codes = verb_index * len(objects) + object_index
    codes = np.unique(row_codes)
    classes = [(verbs[code // len(objects)], objects[code % len(objects)]) for code in codes.tolist()]
    return classes, np.searchsorted(codes, row_codes)


def select_rows(triplets: Interactions, rows: Int[np.ndarray, " selected"]) -> Interactions:
    """Selects or reorders triplets. The images and their unlabeled and idle people are unchanged.

    Args:
        triplets: True or predicted triplets.
        rows: Row indices, in ascending order of image.

    Returns:
        The triplets at `rows`.
    """
    columns = {name: getattr(triplets, name) for name in ("image", *_COLUMNS_BY_IMAGE_INDEX["image"])}
    return replace(triplets, **{name: column[rows] for name, column in columns.items() if column is not None})


def select_images(triplets: Interactions, is_selected: Bool[np.ndarray, " images"]) -> Interactions:
    """Restricts triplets to a subset of their images.

    Args:
        triplets: True or predicted triplets.
        is_selected: A mask over `triplets.images`.

    Returns:
        The selected images, with their triplets and their unlabeled and idle people.
    """
    new_index = np.cumsum(is_selected) - 1
    columns = {"sizes": triplets.sizes[is_selected]}
    for index_name, value_names in _COLUMNS_BY_IMAGE_INDEX.items():
        image_index = getattr(triplets, index_name)
        mask = is_selected[image_index]
        columns[index_name] = new_index[image_index[mask]]
        columns |= {name: column[mask] for name in value_names if (column := getattr(triplets, name)) is not None}
    return Interactions(tuple(compress(triplets.images, is_selected)), **columns)


def concatenate_truth(chunks: Sequence[Interactions]) -> Interactions:
    """Concatenates true triplets.

    Args:
        chunks: The triplets of one or more disjoint sets of images.

    Returns:
        The triplets of all images.
    """
    offsets = np.cumsum([0, *(len(chunk.images) for chunk in chunks[:-1])])
    value_names = ("sizes", "human", "object", "object_class", "verb", "ignore_box", "idle_box")
    columns = {name: np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in value_names}
    for name in _COLUMNS_BY_IMAGE_INDEX:
        columns[name] = np.concatenate([getattr(chunk, name) + offsets[index] for index, chunk in enumerate(chunks)])
    return Interactions(tuple(chain.from_iterable(chunk.images for chunk in chunks)), **columns)
