"""Maps HICO-DET classes to V-COCO classes, for HICO-DET's priors in a V-COCO model and for scoring.

The ACP paper uses such a map but does not publish it. This project derived `hico_to_v_coco.csv` from the class names.
"""

import csv
from dataclasses import replace
from functools import cache

import numpy as np

from hoi_jax.io.files import read_text
from hoi_jax.records import NO_OBJECT, Interactions, TripletClass, factorize_classes, factorize_strings, select_rows
from hoi_jax.vocabularies.built_in import (
    TABLE_DIRECTORY,
    format_role_verb,
    load_hico_det_vocabulary,
    load_v_coco_vocabulary,
)


@cache
def load_verb_rules() -> list[dict[str, str]]:
    """Loads the mapping rules.

    Returns:
        Rows with a HICO-DET `verb` and `objects` (space-separated; empty for all), and a V-COCO `action` and `role`.
    """
    return list(csv.DictReader(read_text(TABLE_DIRECTORY / "hico_to_v_coco.csv").splitlines()))


@cache
def translate_hico_class(hico_class: TripletClass) -> tuple[TripletClass, ...]:
    """Lists the V-COCO classes that a HICO-DET class implies.

    Args:
        hico_class: A class such as ("sit_on", "bench").

    Returns:
        Each role followed by its action, such as ("sit_instr", "bench") and ("sit", NO_OBJECT). The role is omitted
        if V-COCO does not allow the object class in it.
    """
    verb, object_class = hico_class
    implied = []
    for rule in load_verb_rules():
        if rule["verb"] == verb and (not rule["objects"] or object_class in rule["objects"].split()):
            implied += [(format_role_verb(rule["action"], rule["role"]), object_class), (rule["action"], NO_OBJECT)]
    return tuple(pair for pair in dict.fromkeys(implied) if pair in load_v_coco_vocabulary().classes)


def has_hico_verbs(triplets: Interactions) -> bool:
    """Distinguishes predictions of HICO-DET's verbs from V-COCO's, whose actions have no object class.

    Args:
        triplets: Predicted triplets.

    Returns:
        Whether there are triplets, and each has a HICO-DET verb and an object class.
    """
    classes, verbs = factorize_classes(triplets)[0], load_hico_det_vocabulary().verbs
    return bool(classes) and all(verb in verbs and object_class != NO_OBJECT for verb, object_class in classes)


def translate_hico_triplets(triplets: Interactions) -> Interactions:
    """Converts predictions of HICO-DET classes to the V-COCO roles and actions that they imply.

    Args:
        triplets: Scored triplets.

    Returns:
        One row for each (person, role, object box) and each (person, action), with the maximum score of the triplets
        that imply it.
    """
    assert triplets.score is not None
    classes, class_index = factorize_classes(triplets)
    implied_classes = list(map(translate_hico_class, classes))
    counts = np.array(list(map(len, implied_classes)), int)[class_index]
    source_rows = np.repeat(np.arange(len(class_index)), counts)
    names = np.array([pair for index in class_index.tolist() for pair in implied_classes[index]], object).reshape(-1, 2)
    verb, object_class = names.T
    object_box = np.where((object_class == NO_OBJECT)[:, None], np.nan, triplets.object[source_rows])
    implied = replace(select_rows(triplets, source_rows), verb=verb, object_class=object_class, object=object_box)
    # NaN is replaced because it does not equal itself.
    keys = np.column_stack([implied.image, factorize_strings(verb)[1], implied.human, np.nan_to_num(object_box)])
    order = np.argsort(-triplets.score[source_rows], kind="stable")
    return select_rows(implied, np.sort(order[np.unique(keys[order], axis=0, return_index=True)[1]]))
