"""Loads the class tables of HICO-DET, V-COCO and COCO."""

import csv
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from hoi_jax.io.files import read_text
from hoi_jax.io.manifest import read_stored_json
from hoi_jax.records import NO_OBJECT, Vocabulary
from hoi_jax.vocabularies.class_table import read_class_table

TABLE_DIRECTORY = Path(__file__).parent

# Class names by COCO category id. The ids range from 1 to 90, with gaps.
COCO_CLASSES: Mapping[int, str] = {
    int(row["id"]): row["name"] for row in csv.DictReader(read_text(TABLE_DIRECTORY / "coco.csv").splitlines())
}

# The valid object classes by action and role. An empty list allows all classes.
_VCOCO_OBJECTS: Mapping[str, Mapping[str, list[str]]] = read_stored_json(TABLE_DIRECTORY / "v_coco.json")
VCOCO_ROLES: Mapping[str, tuple[str, ...]] = {action: tuple(roles) for action, roles in _VCOCO_OBJECTS.items()}


def format_role_verb(action: str, role: str) -> str:
    """Formats the verb under which a V-COCO role is scored.

    Args:
        action: An action, such as "hold".
        role: "obj" or "instr".

    Returns:
        A verb such as "hold_obj".
    """
    return f"{action}_{role}"


ACTION_OF_ROLE = {format_role_verb(action, role): action for action, roles in VCOCO_ROLES.items() for role in roles}


@cache
def load_hico_det_vocabulary() -> Vocabulary:
    """Loads the HICO-DET vocabulary.

    Returns:
        The 600 classes in their official order.
    """
    return replace(read_class_table(TABLE_DIRECTORY / "hico_det.csv"), name="hico-det")


@cache
def load_v_coco_vocabulary() -> Vocabulary:
    """Loads the V-COCO vocabulary.

    Returns:
        A class for each action, and for each role without an object and with each of its valid object classes.
    """
    classes = []
    for action, roles in _VCOCO_OBJECTS.items():
        classes.append((action, NO_OBJECT))
        for role, objects in roles.items():
            verb = format_role_verb(action, role)
            classes += [(verb, name) for name in (NO_OBJECT, *(objects or COCO_CLASSES.values()))]
    return Vocabulary(tuple(classes), name="v-coco")
