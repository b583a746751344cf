"""The interface of the frozen model whose logits the network `finetune` corrects.

The model of `detect` implements it, in a higher layer. As in `components`, it is therefore imported by name.
"""

import pkgutil
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float

from hoi_jax.data.extractor_config import Recipe
from hoi_jax.data.images.pairing import CandidatePairs
from hoi_jax.records import Vocabulary

FINETUNE_NETWORK = "finetune"  # a value of `model.network`
_IMPLEMENTATION = "hoi_jax.vision.interactions.base_model"


@runtime_checkable
class BaseModel(Protocol):
    """A frozen model of the verbs of one run."""

    feature_count: int  # the width of `compute_pair_features`
    # `LinearCorrection` documents these.
    is_known: Bool[np.ndarray, "objects verbs"]
    class_vectors: Float[np.ndarray, "objects width"]
    appearance_mean: Float[np.ndarray, " width"]
    appearance_scale: float

    def compute_pair_features(self, candidates: CandidatePairs) -> Float[np.ndarray, "pairs features"]:
        """Runs the model on one image.

        Args:
            candidates: The image's pairs.

        Returns:
            The `base_features` of `LinearCorrection`.
        """


def build_base_archive(weights: Path | None, vocabulary: Vocabulary, recipe: Recipe | None) -> bytes:
    """Packs a base model, so that a run is independent of later changes to the shipped weights.

    Args:
        weights: An output of `build_weights`, or None for the shipped weights.
        vocabulary: The run's classes.
        recipe: The source of the run's appearance features, or None if it uses none.

    Returns:
        The content of a zip file.
    """
    return pkgutil.resolve_name(f"{_IMPLEMENTATION}:build_archive")(weights, vocabulary, recipe)


def load_base_model(archive: bytes, vocabulary: Vocabulary, feature_width: int) -> BaseModel:
    """Unpacks a base model. It does not need the `vision` extra.

    Args:
        archive: The result of `build_base_archive`.
        vocabulary: The run's classes.
        feature_width: The width of the run's appearance features, or 0.

    Returns:
        The model.
    """
    return pkgutil.resolve_name(f"{_IMPLEMENTATION}:DetectBaseModel")(archive, vocabulary, feature_width)
