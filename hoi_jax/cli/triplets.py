"""Printing of triplets, for `detect` and `predict`."""

import sys

from tqdm.auto import tqdm

from hoi_jax.records import Interactions
from hoi_jax.vision.interactions.summary import format_top_pairs


def print_top_pairs(triplets: Interactions, threshold: float) -> None:
    """Prints the highest-scoring pairs of each image above any progress bar, and flushes the output.

    Args:
        triplets: Scored triplets.
        threshold: The minimum score of a verb.
    """
    for image_triplets in triplets.split_by_image():
        tqdm.write(format_top_pairs(image_triplets, threshold))
    sys.stdout.flush()
