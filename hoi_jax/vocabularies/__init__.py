"""Built-in and user-defined vocabularies, and zero-shot splits."""

from hoi_jax.vocabularies.built_in import ACTION_OF_ROLE, COCO_CLASSES, VCOCO_ROLES, format_role_verb
from hoi_jax.vocabularies.class_table import write_vocabulary
from hoi_jax.vocabularies.lookup import (
    ZERO_SHOT_SPLITS,
    load_unseen_classes,
    load_vocabulary,
    match_built_in_vocabulary,
)
from hoi_jax.vocabularies.verb_map import translate_hico_class

__all__ = [
    "ACTION_OF_ROLE",
    "COCO_CLASSES",
    "VCOCO_ROLES",
    "ZERO_SHOT_SPLITS",
    "format_role_verb",
    "load_unseen_classes",
    "load_vocabulary",
    "match_built_in_vocabulary",
    "translate_hico_class",
    "write_vocabulary",
]
