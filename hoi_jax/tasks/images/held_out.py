"""Detects the images that a run, or the source of its `train.init_from`, was trained or validated on."""

from itertools import compress

import numpy as np

from hoi_jax.data.content_keys import compute_image_keys
from hoi_jax.data.images.dataset import ImageSplit, PreparedImages, TrainingSplit
from hoi_jax.records import Interactions
from hoi_jax.training.workdir import KeySets, Workdir

# By split, the key sets that its images must not occur in.
_EXCLUDED_KEY_SETS = {"val": ("train",), "test": ("train", "val", "source_val")}


def compute_split_keys(train: TrainingSplit, validation: ImageSplit) -> KeySets:
    """Computes the content keys that a run stores.

    Args:
        train: Its training images.
        validation: Its validation images.

    Returns:
        The key sets `train` and `val`.
    """
    training_keys = np.concatenate([compute_image_keys(truth).key for truth in train.truth_chunks])
    return {"train": training_keys, "val": compute_image_keys(validation.truth).key}


def load_image_keys(workdir: Workdir) -> KeySets:
    """Loads the content keys of a run.

    Args:
        workdir: The run.

    Returns:
        The result of `compute_split_keys`, extended by the keys of the run's sources.
    """
    fraction = workdir.config.data.validation_fraction
    return workdir.load_example_keys(
        lambda path: compute_split_keys(*PreparedImages(path).read_training_splits(fraction))
    )


def find_seen_images(key_sets: KeySets, truth: Interactions, split: str) -> list[str]:
    """Finds the images on which a run's scores would be inflated.

    Args:
        key_sets: The run's keys.
        truth: The annotations of the images to score.
        split: `"val"`, which may repeat validation images, or `"test"`.

    Returns:
        The names of the images.
    """
    excluded_keys = np.concatenate([key_sets[name] for name in _EXCLUDED_KEY_SETS[split] if name in key_sets])
    return list(compress(truth.images, compute_image_keys(truth).match_images(excluded_keys, len(truth.images))))
