"""Simulates a detector's output from annotated boxes, so that the box models can train without photos.

The error rates and magnitudes approximate those of DETR on V-COCO's training photos.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from hoi_jax.boxes import box_area
from hoi_jax.records import PERSON, ImageDetections
from hoi_jax.vision.interactions.settings import DEFAULT_MIN_SCORE
from hoi_jax.vision.interactions.suppression import select_distinct_boxes

# Each error is interpolated over the logarithm of a box's side relative to the image's.
_LOG_SIZES = np.log([0.02, 0.08, 0.4])
_RECALL, _EDGE_NOISE, _MEAN_SCORE_LOGIT = (0.5, 0.8, 0.95), (0.13, 0.086, 0.035), (0.0, 2.3, 5.0)
_FALSE_DETECTIONS_PER_BOX = 0.9


def simulate_detections(truth: ImageDetections, donor: ImageDetections, rng: np.random.Generator) -> ImageDetections:
    """Adds bystanders, misses, jitter, duplicates, false detections and scores to an image's annotated boxes.

    Args:
        truth: The annotated boxes, with the image's size.
        donor: Another image's boxes. About one of them is copied, as a bystander or an unused object.
        rng: The random generator.

    Returns:
        The detections after non-maximum suppression.
    """
    corners = np.tile(truth.size, 2)
    is_copied = rng.random(len(donor.box)) < 1 / max(len(donor.box), 3)
    boxes = np.vstack([truth.box, donor.box[is_copied] / np.tile(donor.size, 2) * corners])
    names = np.r_[truth.class_name, donor.class_name[is_copied]]
    log_size = np.log(np.sqrt(box_area(boxes) / truth.size.prod()) + 1e-3)
    recall, noise, logit = (np.interp(log_size, _LOG_SIZES, row) for row in (_RECALL, _EDGE_NOISE, _MEAN_SCORE_LOGIT))
    is_detected = rng.random(len(boxes)) < recall

    # Most false detections are poorly localized duplicates. The others are elsewhere, with a class of the image.
    count, weights = rng.poisson(_FALSE_DETECTIONS_PER_BOX * min(len(boxes), 12)), np.where(names == PERSON, 0.5, 1)
    sources = rng.choice(len(boxes), count, p=weights / weights.sum())
    shifts = rng.normal(0, 0.15, (count, 2)) * truth.size * (rng.random((count, 1)) < 0.4)
    false_boxes = _jitter_boxes(boxes[sources], np.full(count, 0.3), rng) + np.tile(shifts, 2)

    boxes = np.vstack([_jitter_boxes(boxes, noise, rng)[is_detected], false_boxes]).clip(0, corners).round(1)
    names = np.r_[names[is_detected], names[sources]]
    scores = expit(np.r_[rng.normal(logit, 2)[is_detected], rng.normal(-0.7, 1.6, count)]).round(4)
    is_valid = (scores > DEFAULT_MIN_SCORE) & (boxes[:, 2:] - boxes[:, :2] > 2).all(axis=1)
    detections = ImageDetections(truth.image, truth.size, boxes[is_valid], names[is_valid], scores[is_valid])
    return select_distinct_boxes(detections)


def _jitter_boxes(
    boxes: Float[np.ndarray, "boxes 4"], noise: Float[np.ndarray, " boxes"], rng: np.random.Generator
) -> Float[np.ndarray, "boxes 4"]:
    return boxes + rng.normal(size=boxes.shape) * noise[:, None] * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
