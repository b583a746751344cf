"""Arithmetic and validation for `[x1, y1, x2, y2]` boxes in continuous pixel coordinates."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.limits import MAX_COORDINATE
from hoi_jax.records import ImageDetections

NORMALIZED_COORDINATE_LIMIT = 1.5  # Unclipped normalized coordinates can exceed 1.
_MAX_BLOCK_CELLS = 1 << 15
_SIZE_TOLERANCE = 1  # pixels
# Public datasets have a few images with a wrong size, whereas a scale mismatch affects a large fraction of the boxes.
_MAX_OUTSIDE_FRACTION = 0.05

# Boxes whose batch dimensions broadcast against those of the other arguments.
Boxes = Real[np.ndarray, "*#batch 4"]
ImageSizes = Float[np.ndarray, "images 2"]


def box_area(boxes: Boxes) -> Real[np.ndarray, "*batch"] | np.number:
    """Computes the area of boxes.

    Args:
        boxes: The boxes.

    Returns:
        The areas: 0 for an inverted box and NaN for a NaN box.
    """
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def box_intersection_area(a: Boxes, b: Boxes) -> Real[np.ndarray, "*batch"] | np.number:
    """Computes the intersection area of boxes, elementwise.

    Args:
        a: Boxes.
        b: Boxes that broadcast against `a`.

    Returns:
        The areas: NaN where a box is NaN.
    """
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def box_iou(a: Boxes, b: Boxes) -> Float[np.ndarray, "*batch"]:
    """Computes the intersection over union of boxes, elementwise.

    Args:
        a: Boxes.
        b: Boxes that broadcast against `a`.

    Returns:
        The IoU: 0 where a box is empty or NaN.
    """
    intersection = box_intersection_area(a, b)
    union = box_area(a) + box_area(b) - intersection
    return np.divide(intersection, union, out=np.zeros(np.shape(union)), where=union > 0)


def cluster_by_overlap(overlap: Float[np.ndarray, "items items"], threshold: float) -> Int[np.ndarray, " items"]:
    """Clusters items greedily: in order, each unassigned item starts a cluster of the unassigned items it overlaps.

    Args:
        overlap: The pairwise overlap of the items.
        threshold: The minimum overlap with the first item of a cluster.

    Returns:
        For each item, the index of the first item of its cluster.
    """
    return _assign_leaders(overlap >= threshold, len(overlap))


def cluster_boxes(
    boxes: Float[np.ndarray, "roles items 4"], group: Int[np.ndarray, " items"], min_iou: float
) -> Int[np.ndarray, " items"]:
    """Computes `cluster_by_overlap` from boxes, in memory that is linear in their count.

    Args:
        boxes: Each item's box in each role, such as human and object.
        group: Items of different groups are never in one cluster.
        min_iou: The IoU that two items need in every role.

    Returns:
        For each item, the index of the first item of its cluster.
    """

    def iterate_adjacency_rows() -> Iterator[Bool[np.ndarray, " items"]]:
        row_count = _MAX_BLOCK_CELLS // max(len(group), 1) + 1
        for start in range(0, len(group), row_count):
            rows = slice(start, start + row_count)
            overlap = box_iou(boxes[:, rows, None], boxes[:, None]).min(axis=0)
            yield from (overlap >= min_iou) & (group[rows, None] == group)

    return _assign_leaders(iterate_adjacency_rows(), len(group))


def _assign_leaders(adjacency_rows: Iterable[Bool[np.ndarray, " items"]], item_count: int) -> Int[np.ndarray, " items"]:
    leader = np.full(item_count, -1)
    for item, is_adjacent in enumerate(adjacency_rows):
        if leader[item] < 0:
            leader[(leader < 0) & is_adjacent] = item
            leader[item] = item
    return leader


def get_box_error(box: Sequence[float] | Real[np.ndarray, " coordinates"]) -> str:
    """Validates one box.

    Args:
        box: `[x1, y1, x2, y2]`, followed by z1 and z2 in 3D.

    Returns:
        An error message, or "" if the box is valid.
    """
    if len(box) not in (4, 6) or not math.isfinite(sum(box)):
        cause = "is not finite" if len(box) in (4, 6) else "must be 4 finite numbers, or 6 in 3D"
    elif box[0] > box[2] or box[1] > box[3] or (len(box) == 6 and box[4] > box[5]):
        cause = "is inverted. Boxes are [x1, y1, x2, y2], not [x, y, width, height]"
    elif min(box) < -MAX_COORDINATE or max(box) > MAX_COORDINATE:
        cause = f"has a coordinate over the limit of {MAX_COORDINATE:,}"
    else:
        return ""
    return f"box {format_box(box)} {cause}"


def format_box(box: Iterable[float | np.number]) -> str:
    """Formats a box for a message.

    Args:
        box: The coordinates.

    Returns:
        Text such as "[0, 0, 12.5, 20]".
    """
    return f"[{', '.join(f'{coordinate:g}' for coordinate in box)}]"


def is_normalized(coordinates: Real[np.ndarray, "..."]) -> bool:
    """Detects coordinates that are fractions of the image size instead of pixels.

    Args:
        coordinates: The coordinates. NaN is ignored.

    Returns:
        Whether all are below `NORMALIZED_COORDINATE_LIMIT` in magnitude and at least one is not an integer.
    """
    return not (np.abs(coordinates) >= NORMALIZED_COORDINATE_LIMIT).any() and bool((coordinates % 1 > 0).any())


def is_outside_image(boxes: Boxes, size: Real[np.ndarray, "*#batch 2"]) -> Bool[np.ndarray, "*batch"]:
    """Detects boxes that are outside the image, which indicates a scale mismatch.

    Args:
        boxes: The boxes.
        size: The image's width and height, or NaN if unknown.

    Returns:
        Whether each box's center exceeds the width or the height.
    """
    return (boxes[..., :2] + boxes[..., 2:] > 2 * size).any(axis=-1)


def has_size(image: ImageDetections) -> bool:
    """Tests whether the size of an image is known.

    Args:
        image: The detections of the image.

    Returns:
        Whether both the width and the height are positive.
    """
    return bool(image.size[0] > 0 and image.size[1] > 0)


def require_equal_sizes(description: str, images: Sequence[str], sizes: ImageSizes, true_sizes: ImageSizes) -> None:
    """Checks that each image has the same size as in its labels.

    Args:
        description: The source of `sizes`, for the error message.
        images: The image names.
        sizes: Each image's width and height. NaN is unknown, and equals any size.
        true_sizes: The same, from the labels.

    Raises:
        InputError: A size differs by more than one pixel.
    """
    indices = np.flatnonzero((np.abs(sizes - true_sizes) > _SIZE_TOLERANCE).any(axis=1))
    if len(indices):
        names = format_truncated_list([images[index] for index in indices])
        (width, height), (true_width, true_height) = sizes[indices[0]], true_sizes[indices[0]]
        raise InputError(
            f"{description}: the image size differs from the labels' in {names}: {width:g} x {height:g}, "
            f"not {true_width:g} x {true_height:g}. Rescale the boxes to the labels' size."
        )


def require_boxes_inside(
    description: str,
    images: Sequence[str],
    sizes: ImageSizes,
    image_index: Int[np.ndarray, " rows"],
    boxes: Float[np.ndarray, "rows 4"],
) -> None:
    """Checks that boxes have the scale of their images.

    Args:
        description: The source of `boxes`, for the error message.
        images: The image names.
        sizes: Each image's width and height, or NaN.
        image_index: Each box's index into `images`.
        boxes: The boxes, or NaN for none.

    Raises:
        InputError: More than 5% of the boxes are outside their images.
    """
    is_outside = is_outside_image(boxes, sizes[image_index])
    box_count = np.count_nonzero(np.isfinite(sizes).any(axis=1)[image_index] & np.isfinite(boxes[:, 0]))
    if is_outside.sum() > _MAX_OUTSIDE_FRACTION * box_count:
        names = format_truncated_list([images[index] for index in np.unique(image_index[is_outside])])
        raise InputError(
            f"{description}: {is_outside.sum():,} of {box_count:,} boxes have their center beyond the image's width or "
            f"height, in {names}. Rescale the boxes to the image size, or correct width and height."
        )


def require_detections_inside(description: str, detections: Sequence[ImageDetections]) -> None:
    """Applies `require_boxes_inside` to detections.

    Args:
        description: The source of `detections`, for the error message.
        detections: The detections of each image.
    """
    sizes = np.array([image.size for image in detections], float).reshape(-1, 2)
    image_index = np.repeat(np.arange(len(detections)), [len(image.box) for image in detections])
    boxes = np.concatenate([np.zeros((0, 4)), *(image.box for image in detections)])
    require_boxes_inside(description, [image.image for image in detections], sizes, image_index, boxes)
