"""Resolves a vocabulary or a zero-shot split from its name, its file or its classes."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from hoi_jax.errors import InputError, format_suggestion, format_truncated_list
from hoi_jax.io.files import PathLike
from hoi_jax.io.manifest import read_stored_json
from hoi_jax.records import TripletClass, Vocabulary
from hoi_jax.vocabularies.built_in import TABLE_DIRECTORY, VCOCO_ROLES, load_hico_det_vocabulary, load_v_coco_vocabulary
from hoi_jax.vocabularies.class_table import read_class_table

ZERO_SHOT_SPLITS = ("rf-uc", "nf-uc", "uo", "uv")
_BUILT_IN_LOADERS = {"hico-det": load_hico_det_vocabulary, "v-coco": load_v_coco_vocabulary}
_HICO_IMAGE = re.compile(r"HICO_(train|test)2015_\d{8}", re.IGNORECASE)
# A user-defined vocabulary of this many classes is not a subset of HICO-DET's by chance.
_MIN_HICO_CLASS_COUNT = 100


def load_vocabulary(name_or_path: PathLike) -> Vocabulary:
    """Loads a built-in or user-defined vocabulary.

    Args:
        name_or_path: "hico-det", "v-coco", or a CSV file with the columns `verb`, `object` and optionally `rare`.

    Returns:
        The vocabulary. A file that equals a built-in vocabulary gives that vocabulary, including its name.
    """
    if name := _resolve_built_in_name(name_or_path, _BUILT_IN_LOADERS):
        return _BUILT_IN_LOADERS[name]()
    table = read_class_table(Path(name_or_path))
    built_ins = (load() for load in _BUILT_IN_LOADERS.values())
    return next((other for other in built_ins if (other.classes, other.rare) == (table.classes, table.rare)), table)


def match_built_in_vocabulary(classes: Iterable[TripletClass], images: Iterable[str] = ()) -> Vocabulary | None:
    """Infers which built-in vocabulary a ground truth file uses.

    HICO-DET: all classes are among its 600, and there are at least 100 or all images have HICO-DET names.
    V-COCO: all verbs are its actions or roles, and at least one is a role such as "hold_obj".

    Args:
        classes: The classes in the file.
        images: The image names in the file.

    Returns:
        The built-in vocabulary, or None if neither matches.
    """
    class_set, hico_det = set(classes), load_hico_det_vocabulary()
    if class_set and class_set <= set(hico_det.classes):
        is_hico_image = [bool(_HICO_IMAGE.search(image)) for image in images]
        if len(class_set) >= _MIN_HICO_CLASS_COUNT or (is_hico_image and all(is_hico_image)):
            return hico_det
    verbs, v_coco = {verb for verb, _ in class_set}, load_v_coco_vocabulary()
    return v_coco if verbs <= set(v_coco.verbs) and verbs - set(VCOCO_ROLES) else None


def load_unseen_classes(split_or_path: PathLike, vocabulary: Vocabulary) -> frozenset[TripletClass]:
    """Loads the classes that a zero-shot split excludes from training.

    Args:
        split_or_path: One of `ZERO_SHOT_SPLITS`, or a CSV file with the columns `verb` and `object`.
        vocabulary: The vocabulary, which must contain all of these classes.

    Returns:
        The unseen classes.
    """
    if split := _resolve_built_in_name(split_or_path, ZERO_SHOT_SPLITS):
        indices = read_stored_json(TABLE_DIRECTORY / "hico_det_unseen.json")[split]
        unseen = frozenset(load_hico_det_vocabulary().classes[index] for index in indices)
    else:
        unseen = frozenset(read_class_table(Path(split_or_path)).classes)
    if unknown := sorted(" ".join(pair).strip() for pair in unseen - set(vocabulary.classes)):
        cause = f"the vocabulary does not contain {format_truncated_list(unknown)}."
        if split:
            raise InputError(f"The split {split} is for HICO-DET, and {cause}")
        raise InputError(f"{split_or_path}: {cause}{format_suggestion(unknown[0], map(' '.join, vocabulary.classes))}")
    return unseen


def _resolve_built_in_name(name_or_path: PathLike, names: Collection[str]) -> str | None:
    """Returns the match in `names`, ignoring case, hyphens and underscores, or None for an existing file."""
    for name in names:
        if re.sub("[-_]", "", str(name_or_path).lower()) == name.replace("-", ""):
            return name
    if not Path(name_or_path).exists():
        suggestion = format_suggestion(str(name_or_path).lower(), names)
        raise InputError(f"{name_or_path} is neither a file nor one of {', '.join(names)}.{suggestion}")
    return None
