"""Reads the JSON of PPDM, QPIC and their successors: for each image, its boxes and pairs of indices into them."""

import logging

import msgspec
import numpy as np

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.hico_det import CLASS_BY_ID
from hoi_jax.formats.images.parsing import INCLUSIVE_FROM_0, INCLUSIVE_FROM_1, UNKNOWN_SIZE, Box, Source, resolve_ids
from hoi_jax.formats.images.vcoco_labels import RoleLabel, add_role_labels
from hoi_jax.io.json import decode_json, iterate_json_records
from hoi_jax.records import PERSON, Interactions
from hoi_jax.vocabularies import COCO_CLASSES, VCOCO_ROLES, format_role_verb, load_vocabulary

logger = logging.getLogger(__name__)

_HICO_VERB_BY_ID = dict(enumerate(load_vocabulary("hico-det").verbs, start=1))
_VCOCO_VERBS = [
    format_role_verb(action, role) if role else action
    for action, roles in VCOCO_ROLES.items()
    for role in roles or [""]
]
_VCOCO_VERB_BY_ID = dict(enumerate(_VCOCO_VERBS))
_NO_OBJECT_ID = -1
_PERSON_ID = 1


class _Annotation(msgspec.Struct, gc=False):
    bbox: Box
    category_id: int


class _Pair(msgspec.Struct, gc=False):
    subject_id: int
    object_id: int
    category_id: int  # the verb
    hoi_category_id: int | None = None


class _Image(msgspec.Struct, gc=False):
    file_name: str
    hoi_annotation: list[_Pair]
    annotations: list[_Annotation] = msgspec.field(default_factory=list)
    width: float | None = None
    height: float | None = None


class _ScoredPair(_Pair, kw_only=True):
    score: float


class _ImageResults(msgspec.Struct, gc=False):
    predictions: list[_Annotation]
    hoi_prediction: list[_ScoredPair]
    file_name: str = ""
    filename: str = ""


def read_annotations(source: Source) -> Interactions:
    """Reads HICO-DET or V-COCO annotations, which differ in their verb ids.

    Args:
        source: Files with `hoi_annotation` for each image. Without a `dialect`, the image names select the dataset.

    Returns:
        The ground-truth triplets.
    """
    builder = InteractionsBuilder()
    for path in source.files:
        dangling_pair_images = []
        subject_categories: set[int] = set()
        for location, text in iterate_json_records(path):
            image = decode_json(text, _Image, location)
            is_hico = (source.dialect or _infer_dialect(location, image.file_name)) == "ppdm-hico"
            subjects = range(len(image.annotations))
            objects = range(0 if is_hico else _NO_OBJECT_ID, len(subjects))
            pairs = [pair for pair in image.hoi_annotation if pair.subject_id in subjects and pair.object_id in objects]
            # The published HICO-DET training file has out-of-range indices, and its loaders skip those pairs.
            if len(pairs) < len(image.hoi_annotation) and "train2015" not in image.file_name:
                raise _create_index_error(location, len(subjects))
            subject_categories.update(image.annotations[pair.subject_id].category_id for pair in pairs)
            dangling_pair_images += [image.file_name] * (len(image.hoi_annotation) - len(pairs))
            (_add_hico_image if is_hico else _add_vcoco_image)(builder, location, image, pairs)
        _check_person_id(path, subject_categories)
        if dangling_pair_images:
            images = format_truncated_list(dict.fromkeys(dangling_pair_images))
            logger.warning("%s: skipped %d pairs that refer to no box, in %s.", path, len(dangling_pair_images), images)
    return builder.build()


def read_results(source: Source) -> Interactions:
    """Reads the HICO-DET predictions that PPDM's evaluator takes.

    Args:
        source: Files with `predictions` and `hoi_prediction` for each image. Without a `dialect`, the image names
            must be HICO-DET's.

    Returns:
        The scored triplets.
    """
    builder = InteractionsBuilder(INCLUSIVE_FROM_0)
    for path in source.files:
        for location, text in iterate_json_records(path):
            image = decode_json(text, _ImageResults, location)
            name, boxes, pairs = image.file_name or image.filename, image.predictions, image.hoi_prediction
            if not (source.dialect or "HICO_" in name):
                raise InputError(
                    f"{location}: file_name {name!r} is not a HICO-DET image, so the verb ids are unknown. If they are "
                    "HICO-DET's, convert the file with `from_format=ppdm-hico`."
                )
            if not all(0 <= index < len(boxes) for pair in pairs for index in (pair.subject_id, pair.object_id)):
                raise _create_index_error(location, len(boxes))
            humans, objects = [boxes[pair.subject_id] for pair in pairs], [boxes[pair.object_id] for pair in pairs]
            _check_person_id(location, {human.category_id for human in humans})
            human_boxes, object_boxes = [row.bbox for row in humans], [row.bbox for row in objects]
            classes = resolve_ids(COCO_CLASSES, [row.category_id for row in objects], "object", location)
            verbs = resolve_ids(_HICO_VERB_BY_ID, [pair.category_id for pair in pairs], "verb", location)
            scores = [pair.score for pair in pairs]
            builder.add_image(location, name, UNKNOWN_SIZE, human_boxes, object_boxes, classes, verbs, scores)
    return builder.build()


def _infer_dialect(location: str, image: str) -> str:
    if "HICO_" not in image and "COCO_" not in image:
        raise InputError(
            f"{location}: the image name {image} does not identify the dataset of the verb ids. "
            "Convert the file with `from_format=ppdm-hico` or `from_format=ppdm-v-coco`."
        )
    return "ppdm-hico" if "HICO_" in image else "ppdm-v-coco"


def _add_hico_image(builder: InteractionsBuilder, location: str, image: _Image, pairs: list[_Pair]) -> None:
    box_offset = INCLUSIVE_FROM_0 if "train2015" in image.file_name else INCLUSIVE_FROM_1
    boxes = np.array([row.bbox for row in image.annotations]).reshape(-1, 4) + box_offset
    verbs = resolve_ids(_HICO_VERB_BY_ID, [pair.category_id for pair in pairs], "verb", location)
    object_ids = [image.annotations[pair.object_id].category_id for pair in pairs]
    names = resolve_ids(COCO_CLASSES, object_ids, "object", location)
    for row, pair in enumerate(pairs):
        # The training file merges overlapping boxes, so a pair's class is more reliable than its box's.
        verb, name = CLASS_BY_ID.get(pair.hoi_category_id or 0, ("", ""))
        if verb == verbs[row]:
            names[row] = name
    humans, objects = boxes[[pair.subject_id for pair in pairs]], boxes[[pair.object_id for pair in pairs]]
    builder.add_image(location, image.file_name, (image.width, image.height), humans, objects, names, verbs)


def _add_vcoco_image(builder: InteractionsBuilder, location: str, image: _Image, pairs: list[_Pair]) -> None:
    boxes = [row.bbox for row in image.annotations]
    names = resolve_ids(COCO_CLASSES, [row.category_id for row in image.annotations], "object", location)
    verbs = resolve_ids(_VCOCO_VERB_BY_ID, [pair.category_id for pair in pairs], "verb", location)
    labels = []
    for pair, verb in zip(pairs, verbs, strict=True):
        label = RoleLabel(pair.subject_id, boxes[pair.subject_id], verb)
        if pair.object_id != _NO_OBJECT_ID:
            label = label._replace(object=boxes[pair.object_id], object_class=names[pair.object_id])
        labels.append(label)
    # The format does not distinguish unlabeled people from idle ones; nearly all are unlabeled.
    subject_ids = {pair.subject_id for pair in pairs}
    ignore = [box for index, box in enumerate(boxes) if names[index] == PERSON and index not in subject_ids]
    ignore_first = bool(ignore) and names.index(PERSON) not in subject_ids
    add_role_labels(builder, location, image.file_name, (image.width, image.height), labels, ignore, (), ignore_first)


def _check_person_id(location: object, subject_categories: set[int]) -> None:
    """QPIC and its successors write the same keys with ids from 0, and some with a class index as the verb id."""
    if subject_categories and _PERSON_ID not in subject_categories:
        categories = format_truncated_list(sorted(subject_categories))
        raise InputError(
            f"{location}: the subjects have category_id {categories}, but PPDM's format uses COCO's ids, in which "
            f"person is {_PERSON_ID}. Renumber the categories, or write the plain format."
        )


def _create_index_error(location: str, box_count: int) -> InputError:
    cause = f"a subject_id or object_id is not the 0-based index of one of the {box_count} boxes"
    return InputError(f"{location}: {cause}.")
