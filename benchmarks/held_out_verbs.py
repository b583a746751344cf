"""Rebuilds the weights of `detect` without eight verbs, so that those verbs can stand for a user's own."""

import shutil
from pathlib import Path

import numpy as np

from hoi_jax.formats.images.read import read_interactions
from hoi_jax.formats.images.write import write_interactions
from hoi_jax.records import Interactions, select_images, select_rows
from hoi_jax.vision.interactions.build_weights import build_weights
from hoi_jax.vision.interactions.weights_io import WEIGHTS_DIRECTORY

# The verb that a user would type for each held-out role.
VERB_OF_ROLE = {
    **{f"{verb}_obj": verb for verb in ("carry", "catch", "cut", "eat", "kick")},
    "jump_instr": "jump_on",
    "lay_instr": "lie_on",
    "talk_on_phone_instr": "talk_on",
}
_HICO_VERBS = ("carry", "catch", "cut", "eat", "kick", "jump", "lie_on", "talk_on")  # all that imply one of the roles


def ensure_held_out_weights(data: Path, directory: Path, size: int) -> Path:
    """Builds the weights, unless they exist. No label of the validation or test photos is used.

    Args:
        data: The directory with `hico-det` and `v-coco-photos`.
        directory: A directory for the labels, the runs and the weights.
        size: The shorter side of the detector's input.

    Returns:
        The directory of the weights.
    """
    photos, weights, marker = data / "v-coco-photos", directory / "weights", directory / "complete"
    if marker.exists():
        return weights
    weights.mkdir(parents=True, exist_ok=True)
    shutil.copy(WEIGHTS_DIRECTORY / "fusion.npz", weights)  # `build_weights` reuses only its caption embeddings.
    roles = _read_other_verbs(photos / "trainval_pairs.jsonl.gz")
    is_labeled = np.isin(np.arange(len(roles.images)), roles.image)
    labels = {
        "hico_labels": _read_other_verbs(data / "hico-det/train.jsonl.gz"),
        "v_coco_labels": select_images(
            roles, is_labeled & ~np.isin(roles.images, read_interactions(photos / "val.jsonl").images)
        ),
        "photo_labels": _read_other_verbs(photos / "train.jsonl"),
    }
    paths = {name: directory / f"{name}.jsonl" for name in labels}
    for name, truth in labels.items():
        write_interactions(truth, paths[name])
    boxes = photos / "trainval_coco_boxes.jsonl.gz"
    build_weights(**paths, coco_boxes=boxes, photos=photos / "train", workdir=directory, out=weights, size=size)
    marker.touch()
    return weights


def _read_other_verbs(path: Path) -> Interactions:
    truth = read_interactions(path)
    return select_rows(truth, np.flatnonzero(~np.isin(truth.verb, [*VERB_OF_ROLE, *_HICO_VERBS])))
