"""Reads V-COCO's official labels, which refer to COCO's instances, and builds the rows of any V-COCO ground truth."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.coco import CocoAnnotation, CocoImage, Instances, load_instances
from hoi_jax.formats.images.parsing import NO_BOX, Box, Size, Source, resolve_ids
from hoi_jax.io.json import read_json
from hoi_jax.names import canonicalize_name
from hoi_jax.records import NO_OBJECT, PERSON, Interactions
from hoi_jax.vocabularies import ACTION_OF_ROLE, format_role_verb

logger = logging.getLogger(__name__)


class RoleLabel(NamedTuple):
    """One role of a person's action, or an action that has no roles."""

    person: Hashable  # Identifies the person within the image.
    human: Box
    verb: str  # The role, such as `cut_obj`, or the action.
    object: Box = NO_BOX
    object_class: str = NO_OBJECT


class _Action(msgspec.Struct):
    action_name: str
    role_name: list[str]  # The agent is first.
    image_id: list[int]
    ann_id: list[int]
    label: list[int]
    role_object_id: list[int]  # All people's first role, then all people's second; 0 where there is no object.


def add_role_labels(
    builder: InteractionsBuilder,
    location: str,
    image: str,
    size: Size,
    labels: Iterable[RoleLabel],
    ignore: Sequence[Box] = (),
    idle: Sequence[Box] = (),
    ignore_first: bool = False,
) -> None:
    """Adds one image, with one agent row before the roles of each person's action.

    Args:
        builder: The builder to add to.
        location: The file and record, for error messages.
        image: The image name.
        size: The image's width and height.
        labels: The roles and role-less actions of all people.
        ignore: The boxes of unlabeled people.
        idle: The boxes of labeled people without an action.
        ignore_first: Whether the first person in COCO's order is unlabeled.
    """
    rows: dict[RoleLabel, None] = {}
    for label in labels:
        rows[RoleLabel(label.person, label.human, ACTION_OF_ROLE.get(label.verb, label.verb))] = None
        rows[label] = None
    _, humans, verbs, objects, classes = zip(*rows, strict=True) if rows else ((),) * 5
    builder.add_image(location, image, size, humans, objects, classes, verbs, (), ignore, idle, ignore_first)


def read_labels(source: Source) -> Interactions:
    """Reads `vcoco_<split>.json`.

    Args:
        source: The label files, and the COCO instances files that have their boxes.

    Returns:
        The ground truth, with boxes and people as the official evaluator uses them.
    """
    if not source.companions["coco-instances"]:
        raise InputError(
            f"{source.files[0]}: V-COCO's labels contain no boxes. Also pass COCO's instances file, such as "
            "instances_vcoco_all_2014.json, or pass the directory that contains both."
        )
    instances = load_instances(source.companions["coco-instances"])
    people_by_image = defaultdict(list)
    for annotation in instances.annotations.values():
        if instances.classes.get(annotation.category_id) == PERSON:
            people_by_image[annotation.image_id].append(annotation)
    builder = InteractionsBuilder()
    for path in source.files:
        _add_label_file(builder, path, instances, people_by_image)
    return builder.build()


def _add_label_file(builder: InteractionsBuilder, path: Path, instances: Instances, people_by_image: dict) -> None:
    roles = _read_roles_by_person(path)
    location = f"{path}, in the COCO instances"
    image_ids = {row.image_id for row in resolve_ids(instances.annotations, roles, "annotation", location)}
    skipped_people: dict[object, None] = dict.fromkeys(roles)
    for image in resolve_ids(instances.images, sorted(image_ids), "image", location):
        labels, ignore, idle, is_unlabeled = [], [], [], []
        for person in people_by_image[image.id]:
            human = _compute_evaluator_box(person, image)
            is_empty = person.area is not None and person.area <= 0
            if person.ignore == 1 or is_empty or min(human[2] - human[0], human[3] - human[1]) <= 1:
                continue
            skipped_people.pop(person.id, None)
            is_unlabeled.append(person.id not in roles)
            if is_unlabeled[-1]:
                ignore.append(human)
            elif not roles[person.id]:
                idle.append(human)
            for verb, object_id in roles.get(person.id, ()):
                label = RoleLabel(person.id, human, verb)
                if object_id:
                    (target,) = resolve_ids(instances.annotations, [object_id], "annotation", location)
                    (name,) = resolve_ids(instances.classes, [target.category_id], "category", location)
                    label = label._replace(object=_compute_evaluator_box(target, image), object_class=name)
                labels.append(label)
        image_location, ignore_first = f"{path}, image {image.id}", any(is_unlabeled[:1])
        add_role_labels(builder, image_location, image.name, image.size, labels, ignore, idle, ignore_first)
    if skipped_people:
        people = format_truncated_list(skipped_people)
        logger.warning("%s: as in the official evaluator, these people have no usable box: %s.", path, people)


def _read_roles_by_person(path: Path) -> dict[int, list[tuple[str, int]]]:
    """Returns each labeled person's positive verbs, each with its object's annotation id or 0."""
    roles: dict[int, list[tuple[str, int]]] = {}
    for action in read_json(path, list[_Action]):
        location, count = f"{path}, action {action.action_name}", len(action.ann_id)
        if len(action.label) != count or len(action.role_object_id) != count * len(action.role_name):
            raise InputError(f"{location}: the lengths of ann_id, label and role_object_id are inconsistent.")
        rows = zip(action.label, action.role_object_id, action.ann_id, strict=False)
        if any(label == 1 and agent != person for label, agent, person in rows):
            raise InputError(f"{location}: role_object_id must start with all the agents.")
        action_name = canonicalize_name(action.action_name)
        verbs = [format_role_verb(action_name, canonicalize_name(role)) for role in action.role_name[1:]]
        for row, (person, label) in enumerate(zip(action.ann_id, action.label, strict=True)):
            person_roles = roles.setdefault(person, [])
            if label == 1:
                objects = action.role_object_id[count + row :: count]
                person_roles += zip(verbs, objects, strict=True) if verbs else [(action.action_name, 0)]
    return roles


def _compute_evaluator_box(annotation: CocoAnnotation, image: CocoImage) -> Box:
    """Returns the edges of the box that the official evaluator uses: at least one pixel, and clipped to the image."""
    if not (image.width and image.height):
        raise InputError(f"The COCO image {image.name} has no width and height, to which V-COCO's boxes are clipped.")
    x, y, width, height = annotation.bbox
    left, right = min(max(x, 0), image.width - 1), min(max(x + max(width, 1), 1), image.width)
    top, bottom = min(max(y, 0), image.height - 1), min(max(y + max(height, 1), 1), image.height)
    return left, top, right, bottom
