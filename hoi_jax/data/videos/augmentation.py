"""Random affine transforms of a video's boxes, which simulate another camera or detector."""

import math
import re
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hoi_jax.data.videos.features import BoxSequence, Scene


class AugmentationLimits(NamedTuple):
    """The range of each transform. For a scale factor, a limit of 0.2 allows 1 / 1.2 to 1.2."""

    mirror: bool = False
    scale: float = 0.0  # of the scene
    aspect: float = 0.0  # of each axis
    size: float = 0.0  # of each box, constant over its steps
    rotation: float = 0.0  # in radians, in the image plane; boxes stay axis-aligned
    shift: float = 0.0  # in standard deviations of the box centers, so that it is unitless
    offset: float = 0.0  # of each box, constant over its steps; in the same unit
    jitter: float = 0.0  # of each box at each step, likewise; each window's deviation is uniform up to it


def augment_boxes(boxes: Scene, limits: AugmentationLimits, rng: np.random.Generator) -> Scene:
    """Applies one random transform about the mean of the box centers, and perturbs each box.

    Args:
        boxes: Each kind's boxes.
        limits: The range of each transform.
        rng: The random number generator.

    Returns:
        The transformed boxes and motion.
    """

    def sample_factors(limit: float, shape: tuple[int, ...] | None = None) -> float | np.ndarray:
        return (1 + limit) ** rng.uniform(-1, 1, shape)

    mean, std = _compute_center_statistics(boxes)
    axes = len(mean)
    scale, is_mirrored = sample_factors(limits.scale), limits.mirror and rng.random() < 0.5
    axis_scales, angle = scale * sample_factors(limits.aspect, (axes,)), limits.rotation * rng.uniform(-1, 1)
    # One matrix for a box's center and size: many small array operations would dominate the input pipeline.
    matrix, offset = np.diag(np.concatenate([axis_scales, axis_scales])), np.zeros(2 * axes, np.float32)
    matrix[:2, :2] @= np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    matrix[:, 0] *= -1 if is_mirrored else 1
    offset[:axes] = mean - mean @ matrix[:axes, :axes] + limits.shift * std * rng.normal(size=axes)
    matrix, augmented = matrix.astype(np.float32), {}
    for kind, (center_size, motion, entity_class) in boxes.items():
        factors = np.ones(center_size.shape[1:], np.float32)
        factors[..., axes:] = sample_factors(limits.size, (*center_size.shape[1:3], axes))
        center_size, motion = (
            (x.reshape(-1, 2 * axes) @ matrix).reshape(x.shape) * factors for x in (center_size, motion)
        )
        if limits.offset:
            center_size[..., :axes] += limits.offset * std * rng.normal(size=(*center_size.shape[1:3], axes))
        if limits.jitter:
            noise = rng.standard_normal((len(center_size) + 1, *center_size.shape[1:]), np.float32)
            noise *= limits.jitter * rng.random() * std.mean()
            noise[..., axes:] *= (center_size[..., axes:] > 0).any(axis=0)  # A keypoint has no size.
            center_size, motion = center_size + noise[1:], motion + np.diff(noise, axis=0)
        augmented[kind] = BoxSequence(center_size + offset, motion, entity_class)
    return augmented


def find_counterparts(parts: Sequence[str]) -> list[int]:
    """Pairs the parts that `augment.swap_parts` exchanges.

    Args:
        parts: One kind's part names.

    Returns:
        The index of each part's counterpart, or its own index. Counterparts differ only in `left` and `right`, or are
        the only two parts that differ only in a final number, such as `hand_1` and `hand_2`.
    """
    counterparts = list(range(len(parts)))
    for pattern in ("left|right", r"\d+$"):
        stems = [re.sub(pattern, "", part.casefold()) for part in parts]
        for first, second in combinations(range(len(parts)), 2):
            is_unpaired = (counterparts[first], counterparts[second]) == (first, second)
            if is_unpaired and stems[first] == stems[second] and stems.count(stems[first]) == 2:
                counterparts[first], counterparts[second] = second, first
    return counterparts


def swap_parts(boxes: BoxSequence, counterparts: Sequence[int]) -> BoxSequence:
    """Exchanges each part with its counterpart, which simulates a person of the other handedness.

    Args:
        boxes: One kind's boxes.
        counterparts: The result of `find_counterparts`.

    Returns:
        The boxes with their parts permuted.
    """
    return boxes._replace(center_size=boxes.center_size[:, :, counterparts], motion=boxes.motion[:, :, counterparts])


def _compute_center_statistics(boxes: Scene) -> tuple[Float[np.ndarray, " axes"], Float[np.ndarray, " axes"]]:
    """Returns the mean and standard deviation of the observed centers, or zeros if there are none."""
    rows = np.concatenate([center_size.reshape(-1, center_size.shape[-1]) for center_size, _, _ in boxes.values()])
    centers = rows.T[: rows.shape[1] // 2].compress(~np.isnan(rows[:, 0]), axis=1).astype(float)
    count = max(centers.shape[1], 1)
    mean = centers.sum(axis=1) / count
    return mean, np.sqrt(np.square(centers - mean[:, None]).sum(axis=1) / count)
