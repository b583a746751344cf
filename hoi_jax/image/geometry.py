"""Box and pose features of a pair: those of No-Frills (Gupta et al., 2019), which ACP uses, and bounded variants."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hoi_jax.image.inputs import AnyArray

type PairBoxes = Float[AnyArray, "pairs 4"]  # x1, y1, x2, y2
type ImageSizes = Float[AnyArray, "pairs 2"]  # width, height

_EPSILON = 1e-6
_REFERENCE_SIZE = (640.0, 480.0)


def compute_box_features(human: PairBoxes, target: PairBoxes, size: ImageSizes) -> Float[Array, "pairs 21"]:
    """Computes No-Frills' box features. As in the released code, they use half of each box's width and height.

    Args:
        human: The human boxes.
        target: The object boxes.
        size: The image size of each pair.

    Returns:
        The offset, positions, IoU, aspect ratios, areas and sizes of each pair.
    """
    reference_size = jnp.array(_REFERENCE_SIZE)
    centers = [(box[:, :2] + box[:, 2:]) / 2 for box in (human, target)]
    half_extents = [(box[:, 2:] - box[:, :2]) / 2 + _EPSILON for box in (human, target)]
    overlap_extent = jnp.maximum(_compute_signed_overlap(human, target), 0)
    overlap, image_area, *areas = (extent[:, :1] * extent[:, 1:] for extent in (overlap_extent, size, *half_extents))
    return jnp.concatenate(
        [
            (centers[1] - centers[0]) / half_extents[0],
            *(center / size - 0.5 for center in centers),
            overlap / (4 * areas[0] + 4 * areas[1] - overlap),
            *(extent[:, :1] / extent[:, 1:] for extent in half_extents),
            areas[1] / areas[0],
            *(area / reference_size.prod() for area in areas),
            *(area / image_area for area in areas),
            image_area / reference_size.prod(),
            *(extent / reference_size for extent in (*half_extents, size)),
        ],
        axis=1,
    )


def compute_pose_features(
    keypoints: Float[AnyArray, "pairs joints 3"], human: PairBoxes, target: PairBoxes, size: ImageSizes
) -> Float[Array, "pairs 8*joints"]:
    """Computes No-Frills' pose features.

    Args:
        keypoints: The x, y and confidence of each joint.
        human: The human boxes.
        target: The object boxes.
        size: The image size of each pair.

    Returns:
        The keypoints relative to the human box, followed by the object's corners relative to each keypoint.
    """
    point, confidence = keypoints[..., :2], keypoints[..., 2:]
    human, target, size = human[:, None], target[:, None], size[:, None]
    absolute = [(point - human[..., :2]) / (human[..., 2:] - human[..., :2] + _EPSILON), confidence]
    relative = [(target[..., :2] - point) / size, (target[..., 2:] - point) / size, confidence]
    return jnp.hstack([jnp.concatenate(part, axis=2).reshape(point.shape[0], -1) for part in (absolute, relative)])


def append_logarithms(features: Float[AnyArray, "pairs width"]) -> Float[Array, "pairs 2*width"]:
    """Appends the logarithm of each feature's absolute value.

    Args:
        features: The features of each pair.

    Returns:
        `features`, followed by the logarithms.
    """
    return jnp.concatenate([features, jnp.log(jnp.abs(features) + _EPSILON)], axis=1)


def compute_no_frills_features(human: PairBoxes, target: PairBoxes, size: ImageSizes) -> Float[Array, "pairs 42"]:
    """Computes the input of No-Frills' box stream.

    Args:
        human: The human boxes.
        target: The object boxes.
        size: The image size of each pair.

    Returns:
        The output of `compute_box_features`, followed by its logarithms.
    """
    return append_logarithms(compute_box_features(human, target, size))


def compute_symmetric_features(human: PairBoxes, target: PairBoxes, size: ImageSizes) -> Float[Array, "pairs 33"]:
    """Computes box features of about unit scale. No-Frills' raw ratios reach the thousands and dominate its others.

    Args:
        human: The human boxes.
        target: The object boxes.
        size: The image size of each pair.

    Returns:
        Features that are invariant to resizing the image. They are also invariant to a horizontal flip, unless both
        boxes have the same horizontal center, as in a pair without an object.
    """
    # Mirroring the pairs whose object is on the left halves the input space.
    is_flipped = (target[:, 0] + target[:, 2] < human[:, 0] + human[:, 2])[:, None]
    human, target = (jnp.where(is_flipped, _mirror_boxes(box, size), box) for box in (human, target))
    extents = [box[:, 2:] - box[:, :2] + _EPSILON for box in (human, target)]
    signed_overlap = _compute_signed_overlap(human, target)
    overlap, *areas = (extent.prod(axis=1, keepdims=True) for extent in (jnp.maximum(signed_overlap, 0), *extents))
    offset = (target[:, :2] + target[:, 2:] - human[:, :2] - human[:, 2:]) / 2
    return jnp.concatenate(
        [
            *(4 * box / jnp.tile(size, 2) - 2 for box in (human, target)),
            *(jnp.arcsinh(4 * offset / extent) for extent in extents),
            *(jnp.arcsinh(4 * signed_overlap / extent) for extent in extents),
            jnp.arcsinh(4 * (target - human) / jnp.tile(extents[0], 2)),
            *(jnp.log(extent / size) + 1 for extent in extents),
            jnp.log(extents[1] / extents[0]),
            *(2 * jnp.log(extent[:, :1] / extent[:, 1:]) for extent in (*extents, size)),
            *(4 * overlap / area - 1 for area in (*areas, areas[0] + areas[1] - overlap)),
            jnp.log(areas[1] / areas[0]) / 2,
        ],
        axis=1,
    )


def compute_mirror_invariant_features(
    human: PairBoxes, target: PairBoxes, size: ImageSizes
) -> Float[Array, "pairs 33"]:
    """Computes box features that are invariant to a horizontal flip for every pair.

    Args:
        human: The human boxes.
        target: The object boxes.
        size: The image size of each pair.

    Returns:
        The symmetric features, after mirroring each pair whose boxes share a center into the left half of the image.
    """
    human_center, target_center = (box[:, :1] + box[:, 2:3] for box in (human, target))  # times 2
    is_flipped = (human_center == target_center) & (human_center > size[:, :1])
    human, target = (jnp.where(is_flipped, _mirror_boxes(box, size), box) for box in (human, target))
    return compute_symmetric_features(human, target, size)


def _compute_signed_overlap(human: PairBoxes, target: PairBoxes) -> Float[Array, "pairs 2"]:
    """Returns the width and height of the intersection, negative along an axis on which the boxes are disjoint."""
    return jnp.minimum(human[:, 2:], target[:, 2:]) - jnp.maximum(human[:, :2], target[:, :2])


def _mirror_boxes(box: PairBoxes, size: ImageSizes) -> Float[Array, "pairs 4"]:
    return jnp.stack([size[:, 0] - box[:, 2], box[:, 1], size[:, 0] - box[:, 0], box[:, 3]], axis=1)
