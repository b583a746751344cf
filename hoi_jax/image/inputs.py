"""The input types of the ACP network."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

type AnyArray = Array | np.ndarray


class PairInputs(NamedTuple):
    """The concatenated boxes and pairs of any number of images.

    For the verbs without an object, a person is paired with itself.
    """

    box: Float[AnyArray, "boxes 4"]
    image_size: Float[AnyArray, "boxes 2"]  # width and height of each box's image
    appearance: Float[AnyArray, "boxes width"] | None
    person_box: Int[AnyArray, " people"]  # index into `box`
    keypoints: Float[AnyArray, "people joints 3"] | None  # x, y, confidence
    image: Int[AnyArray, " pairs"]  # a unique image ID below the box count; -1 for padding
    person: Int[AnyArray, " pairs"]  # index into `person_box`
    object_box: Int[AnyArray, " pairs"]  # index into `box`
    object_class: Int[AnyArray, " pairs"]
    detector_log_prob: Float[AnyArray, " pairs"]  # log p(h | I) + log p(o | I)
    base_features: Float[AnyArray, "pairs features"] | None = None  # the outputs of a frozen base model
