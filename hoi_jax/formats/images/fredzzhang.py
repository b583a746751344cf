"""Reads the instances JSON of fredzzhang's `hicodet` and `vcoco` repositories, which UPT and PViC use."""

import logging

import msgspec

from hoi_jax.errors import InputError
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.parsing import INCLUSIVE_FROM_1, UNKNOWN_SIZE, Box, Size, Source, resolve_ids
from hoi_jax.formats.images.vcoco_labels import RoleLabel, add_role_labels
from hoi_jax.io.json import read_json
from hoi_jax.names import canonicalize_name
from hoi_jax.records import Interactions

logger = logging.getLogger(__name__)


class _HicoPairs(msgspec.Struct, gc=False):
    boxes_h: list[Box]
    boxes_o: list[Box]
    object: list[int]
    verb: list[int]


class _HicoFile(msgspec.Struct):
    annotation: list[_HicoPairs]
    filenames: list[str]
    objects: list[str]
    verbs: list[str]
    size: list[Size | None] | None = None


def read_hico(source: Source) -> Interactions:
    """Reads HICO-DET annotations.

    Args:
        source: Files such as `instances_test2015.json`.

    Returns:
        The ground-truth triplets.
    """
    builder = InteractionsBuilder(INCLUSIVE_FROM_1)
    for path in source.files:
        file = read_json(path, _HicoFile)
        sizes = file.size or [UNKNOWN_SIZE] * len(file.filenames)
        if not len(file.annotation) == len(file.filenames) == len(sizes):
            raise InputError(f"{path}: annotation, filenames and size differ in length.")
        object_by_id, verb_by_id = dict(enumerate(file.objects)), dict(enumerate(file.verbs))
        for image, size, pairs in zip(file.filenames, sizes, file.annotation, strict=True):
            location = f"{path}, image {image}"
            names = resolve_ids(object_by_id, pairs.object, "object", location)
            verbs = resolve_ids(verb_by_id, pairs.verb, "verb", location)
            builder.add_image(location, image, size or UNKNOWN_SIZE, pairs.boxes_h, pairs.boxes_o, names, verbs)
    return builder.build()


class _VcocoPairs(msgspec.Struct, gc=False):
    boxes_h: list[Box]
    boxes_o: list[Box]
    actions: list[int] | None = None
    objects: list[int] | None = None
    file_name: str = ""
    # Some copies use the key names of the HICO-DET file.
    verb: list[int] = msgspec.field(default_factory=list)
    object: list[int] = msgspec.field(default_factory=list)


class _VcocoFile(msgspec.Struct):
    annotations: list[_VcocoPairs]
    objects: list[str]
    classes: list[str] | None = None
    verbs: list[str] = msgspec.field(default_factory=list)
    filenames: list[str] | None = None
    size: list[Size] | None = None


def read_vcoco(source: Source) -> Interactions:
    """Reads V-COCO annotations, which include only actions that have an object.

    Args:
        source: Files such as `instances_vcoco_test.json`.

    Returns:
        The ground-truth triplets.
    """
    builder = InteractionsBuilder()
    for path in source.files:
        file = read_json(path, _VcocoFile)
        images = file.filenames or [pairs.file_name for pairs in file.annotations]
        sizes = file.size or [UNKNOWN_SIZE] * len(images)
        if not len(file.annotations) == len(images) == len(sizes):
            raise InputError(f"{path}: annotations, filenames and size differ in length.")
        object_by_id = dict(enumerate(file.objects))
        verb_by_id = dict(enumerate(map(canonicalize_name, file.classes or file.verbs)))
        for image, size, pairs in zip(images, sizes, file.annotations, strict=True):
            location = f"{path}, image {image}"
            verbs = resolve_ids(verb_by_id, pairs.actions or pairs.verb, "action", location)
            names = resolve_ids(object_by_id, pairs.objects or pairs.object, "object", location)
            if not len(pairs.boxes_h) == len(pairs.boxes_o) == len(verbs) == len(names):
                raise InputError(f"{location}: the lists of boxes, actions and objects differ in length.")
            # The file has no person ids, so the human box identifies the person.
            labels = map(RoleLabel, pairs.boxes_h, pairs.boxes_h, verbs, pairs.boxes_o, names)
            add_role_labels(builder, location, image, size, labels)
        logger.warning("%s lists only actions with an object. Scores against it are not V-COCO's official ones.", path)
    return builder.build()
