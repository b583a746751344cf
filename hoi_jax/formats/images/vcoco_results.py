"""Reads and writes the results pickle of V-COCO's evaluator: a dict per person, with 0-based inclusive boxes."""

import math
import pickle
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.parsing import INCLUSIVE_FROM_0, NO_BOX, UNKNOWN_SIZE, Source, translate_layout_errors
from hoi_jax.io.files import open_output
from hoi_jax.io.pickle import ANY_MODULE, load_pickle
from hoi_jax.names import parse_coco_id
from hoi_jax.records import NO_OBJECT, Interactions
from hoi_jax.vocabularies import ACTION_OF_ROLE, VCOCO_ROLES

_KEY_BY_VERB = {action: f"{action}_agent" for action in VCOCO_ROLES} | {verb: verb for verb in ACTION_OF_ROLE}
_VERB_BY_KEY = {key: verb for verb, key in _KEY_BY_VERB.items()}


class _CacheTemplate(dict[str, Any]):
    """Replaces the dict subclass of UPT and its forks, which returns a score of 0 for an absent key."""

    def __init__(self, *_: object) -> None:
        """Ignores the `default_factory` that a pickled `defaultdict` passes."""


def read_results(source: Source) -> Interactions:
    """Reads results pickles through the restricted unpickler.

    Args:
        source: The files.

    Returns:
        The scored triplets, without object classes. The image names are COCO ids.
    """
    builder = InteractionsBuilder(INCLUSIVE_FROM_0)
    template_indices: list[int] = []
    template_counter = count()
    for path in source.files:
        people = load_pickle(path, {(ANY_MODULE, "CacheTemplate"): _CacheTemplate})
        if not isinstance(people, list | tuple):
            raise InputError(f"{path}: V-COCO results are a list of dicts, not a {type(people).__name__}.")
        rows_by_image: defaultdict[int, list[tuple]] = defaultdict(list)
        for number, person in enumerate(people, start=1):
            template_index = next(template_counter) if isinstance(person, _CacheTemplate) else -1
            with translate_layout_errors("V-COCO results", f"{path}, record {number}"):
                rows_by_image[int(np.asarray(person["image_id"]).item())] += _parse_person(person, template_index)
        for image_id, rows in rows_by_image.items():
            humans, objects, verbs, scores, indices = zip(*rows, strict=True) if rows else ((),) * 5
            location, classes = f"{path}, image {image_id}", [NO_OBJECT] * len(rows)
            builder.add_image(location, str(image_id), UNKNOWN_SIZE, humans, objects, classes, verbs, scores)
            template_indices += indices
    has_templates = max(template_indices, default=-1) >= 0
    return replace(builder.build(), template_index=np.array(template_indices) if has_templates else None)


def _parse_person(person: dict, template_index: int) -> list[tuple]:
    """Returns rows of human box, object box, verb, score and `template_index`."""
    human = np.asarray(person["person_box"], float).reshape(4).tolist()
    keys = [key for key in _VERB_BY_KEY if key in person]
    if not keys:
        raise KeyError("no action, such as hold_agent or hold_obj")
    rows = []
    for key in keys:
        *box, score = np.asarray(person[key], float).reshape(5 if key in ACTION_OF_ROLE else 1).tolist()
        if not math.isnan(score):  # The evaluator skips NaN scores, and reads a box of zeros as "no object".
            rows.append((human, box if any(box) else NO_BOX, _VERB_BY_KEY[key], score, template_index))
    return rows


def write_results(interactions: Interactions, scores: np.ndarray, path: Path) -> None:
    """Writes a results pickle.

    A person with several candidates for one role is repeated. A verb without a prediction has the score NaN.

    Args:
        interactions: Predictions with V-COCO's verbs, and COCO's image ids or file names.
        scores: The score of each prediction.
        path: The file.
    """
    if unknown := format_truncated_list(sorted(set(interactions.verb.tolist()) - set(_KEY_BY_VERB))):
        raise InputError(f"{path}: V-COCO has no verb {unknown}. Expected verbs such as hold and hold_obj.")
    image_ids = [parse_coco_id(image) for image in interactions.images]
    invalid_ids = {None, *(image_id for image_id, frequency in Counter(image_ids).items() if frequency > 1)}
    if invalid := [name for name, key in zip(interactions.images, image_ids, strict=True) if key in invalid_ids]:
        names = format_truncated_list(invalid)
        raise InputError(f"{path}: each image needs a unique COCO id or COCO file name, unlike {names}.")

    no_role = [0.0, 0.0, 0.0, 0.0, np.nan]
    defaults = {key: no_role if key in ACTION_OF_ROLE else np.nan for key in _VERB_BY_KEY}
    humans = (interactions.human - INCLUSIVE_FROM_0).tolist()
    objects = np.nan_to_num(interactions.object - INCLUSIVE_FROM_0).tolist()
    people: dict[tuple, dict[str, Any]] = {}
    repeat_counts: Counter[tuple] = Counter()
    columns = (interactions.image.tolist(), humans, objects, interactions.verb.tolist(), scores.tolist())
    for image, human, box, verb, score in zip(*columns, strict=True):
        repeat_counts[image, *human, verb] += 1
        person_key = (image, *human, repeat_counts[image, *human, verb])
        if person_key not in people:
            people[person_key] = {"image_id": image_ids[image], "person_box": human, **defaults}
        people[person_key][_KEY_BY_VERB[verb]] = [*box, score] if verb in ACTION_OF_ROLE else score
    with open_output(path) as file:
        pickle.dump(list(people.values()), file, protocol=2)  # The official evaluator runs on Python 2.
