"""Generates images in which an object's position relative to a person determines their verbs, and verbs co-occur."""

import numpy as np

from hoi_jax.data.images.dataset import ImageSplit
from hoi_jax.records import PERSON, ImageDetections, Interactions

_IMAGE_SIZE = np.array([640.0, 480.0])
# The object's class, its offset from the person's center and its size (both in person heights), and the verbs.
_ARRANGEMENTS = (
    ("bicycle", (0.0, 0.35), (0.9, 0.6), ("ride", "sit_on", "hold")),
    ("bicycle", (0.45, 0.2), (0.9, 0.6), ("walk", "hold")),
    ("bicycle", (0.0, -0.4), (0.9, 0.6), ("carry", "hold")),
    ("cup", (0.08, -0.38), (0.1, 0.12), ("drink_with", "hold")),
    ("cup", (0.25, 0.0), (0.1, 0.12), ("hold",)),
    ("ball", (0.3, 0.45), (0.15, 0.15), ("kick",)),
    ("ball", (0.35, -0.6), (0.15, 0.15), ("throw",)),
    ("ball", (0.15, -0.05), (0.15, 0.15), ("carry", "hold")),
)


def generate_images(count: int, seed: int) -> ImageSplit:
    """Generates images with one to three people, each with one object.

    Args:
        count: The number of images.
        seed: The random seed.

    Returns:
        The labels, and detections with noisy boxes and scores.
    """
    rng = np.random.default_rng(seed)
    names = tuple(f"scene_{seed}_{index}.jpg" for index in range(count))
    rows, detections = [], []
    for index, name in enumerate(names):
        boxes, classes = [], []
        for _ in range(rng.integers(1, 4)):
            object_class, offset, size, verbs = _ARRANGEMENTS[rng.integers(len(_ARRANGEMENTS))]
            height, center = rng.uniform(100, 180), rng.uniform(0.27, 0.73, 2) * _IMAGE_SIZE
            noisy_offset = np.multiply(offset, (rng.choice([-1, 1]), 1)) + rng.normal(0, 0.05, 2)
            human = _create_box(center, height * np.array([0.4, 1.0]))
            target = _create_box(center + height * noisy_offset, height * np.array(size))
            rows += [(index, human, target, object_class, verb) for verb in verbs]
            boxes += [human, target]
            classes += [PERSON, object_class]
        box = np.array(boxes)
        box += rng.normal(0, 0.03, box.shape) * np.tile(box[:, 2:] - box[:, :2], 2)
        score = rng.uniform(0.7, 1, len(box))
        detections.append(ImageDetections(name, _IMAGE_SIZE, box.round(1), np.array(classes, object), score.round(3)))
    columns = (np.array(column) for column in zip(*rows, strict=True))
    return ImageSplit(Interactions(names, np.tile(_IMAGE_SIZE, (count, 1)), *columns), detections)


def _create_box(center: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.concatenate([center - size / 2, center + size / 2]).round(1)
