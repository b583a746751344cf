"""Scores every verb of every pair in one picture, from boxes, classes and detector scores."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from hoi_jax.data.images.pairing import build_candidate_pairs
from hoi_jax.records import PERSON, ImageDetections
from hoi_jax.vision.interactions.suppression import MAX_OBJECTS, MAX_PEOPLE
from hoi_jax.vision.interactions.weights_io import BOX_MODEL_NAMES, BoxModel, load_box_model

# Each picture is padded to these counts of pairs, boxes and people, so that the model is compiled once.
_PADDED_SHAPE = MAX_PEOPLE * (MAX_PEOPLE + MAX_OBJECTS), MAX_PEOPLE + MAX_OBJECTS, MAX_PEOPLE


class BoxPrior:
    """A trained box model with dense outputs.

    Args:
        box_model: The model and its parameters.

    Attributes:
        verbs: The verb of each output column.
        classes: The model's (verb, object class) pairs.
    """

    def __init__(self, box_model: BoxModel) -> None:
        self._model, self._params = box_model
        self._table = self._model.metadata.class_table
        self.verbs, self.classes = self._table.vocabulary.verbs, frozenset(self._table.vocabulary.classes)

    def get_class_mask(self, object_classes: Sequence[str]) -> Bool[np.ndarray, "boxes verbs"]:
        """Looks up the verbs that the model has for some object classes.

        Args:
            object_classes: A class name for each box.

        Returns:
            Whether each (verb, object class) is in `classes`.
        """
        rows = [[(verb, name) in self.classes for verb in self.verbs] for name in object_classes]
        return np.array(rows, bool).reshape(len(object_classes), len(self.verbs))

    def __call__(self, detections: ImageDetections) -> Float[np.ndarray, "people boxes verbs"]:
        """Runs the model.

        Args:
            detections: The result of `select_distinct_boxes`, whose people come first.

        Returns:
            The probability of each verb, without the factors of the detector scores. It is 0 outside `classes`.
        """
        box_count, person_count = len(detections.box), np.count_nonzero(detections.class_name == PERSON)
        pairs = build_candidate_pairs(detections, np.arange(box_count), self._table.object_indices)
        batch = self._model.collate([pairs], _PADDED_SHAPE)
        scores = np.asarray(self._model.compute_scores(self._params, self._model.constants, batch.pairs)[0])
        scores = (scores / np.exp(batch.pairs.detector_log_prob)[:, None])[batch.pair_mask]
        probabilities = np.zeros((person_count, box_count, len(self.verbs) + 1))  # Padding slots index the last column.
        probabilities[pairs.person[:, None], pairs.object_box[:, None], self._table.slots[pairs.object_class]] = scores
        return probabilities[..., :-1]


def load_box_priors(directory: Path) -> tuple[BoxPrior, BoxPrior]:
    """Loads the box models.

    Args:
        directory: An output of `build_weights`.

    Returns:
        The models of HICO-DET's verbs and of V-COCO's roles.
    """
    hico, roles = (BoxPrior(load_box_model(directory / name)) for name in BOX_MODEL_NAMES)
    return hico, roles
