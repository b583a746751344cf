"""Assigns labeled images to splits, so that adding images never moves a test image out of the test split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int

from hoi_jax.boxes import box_area
from hoi_jax.data.content_keys import compute_image_keys, compute_key
from hoi_jax.names import parse_coco_id, split_image_name
from hoi_jax.records import ImageDetections, Interactions

# The similarity threshold was measured for these backbones. With others, unrelated images may exceed it.
CALIBRATED_BACKBONES = ("facebook/dinov2-small", "google/siglip-base-patch16-224")
_MIN_DUPLICATE_SIMILARITY = 0.93  # the cosine of two images' area-weighted mean features
_MAX_DUPLICATE_OFFSET = 0.01  # of each coordinate, as a fraction of the image size
_BLOCK_IMAGES = 1024

type _Edges = Iterator[tuple[int, int]]


def compute_split_positions(images: Sequence[str], groups: Int[np.ndarray, " images"]) -> Float[np.ndarray, " images"]:
    """Computes a pseudorandom number for each image. The images with the smallest numbers are held out.

    Args:
        images: The image names. Directories, extensions and letter case do not affect the result.
        groups: The group of each image, as an index below the number of images.

    Returns:
        The minimum hash of the names in each image's group, from 0 to 1. More images can only decrease it.
    """
    stems = (str(parse_coco_id(image) or split_image_name(image).stem.lower()) for image in images)
    minimum = np.ones(len(images))
    np.minimum.at(minimum, groups, [(compute_key(stem) >> 11) / 2**53 for stem in stems])
    return minimum[groups]


def group_duplicates(truth: Interactions, detections: Sequence[ImageDetections] = ()) -> Int[np.ndarray, " images"]:
    """Groups duplicates and near-duplicates, transitively. Whether two images are linked depends on no other image.

    Args:
        truth: The labels. Images are linked if their labeled boxes are equal, or have nearly the same layout.
        detections: The detections of each image, to also link images with similar appearance features.

    Returns:
        The group index of each image.
    """
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import.

    groups = DisjointSet(range(len(truth.images)))
    for edges in (_link_equal_boxes(truth), _link_similar_layouts(truth), _link_similar_features(detections)):
        for first, second in edges:
            groups.merge(first, second)
    return np.array([groups[index] for index in range(len(truth.images))])


def _link_equal_boxes(truth: Interactions) -> _Edges:
    keys = compute_image_keys(truth)
    first_image: dict[int, int] = {}
    for key, image in zip(keys.key.tolist(), keys.image.tolist(), strict=True):
        yield first_image.setdefault(key, image), image


def _link_similar_layouts(truth: Interactions) -> _Edges:
    """Links images with the same object classes, whose people and whose objects have nearly equal mean boxes."""
    from scipy.spatial import KDTree  # It is slow to import.

    layouts_by_classes: dict[frozenset[str], dict[int, np.ndarray]] = defaultdict(dict)
    for index, image in enumerate(truth.split_by_image()):
        has_boxes = (box_area(image.human) > 0) & (box_area(image.object) > 0)
        if has_boxes.any() and (image.sizes > 0).all():
            pairs = np.unique(np.hstack([image.human, image.object])[has_boxes], axis=0)
            classes = frozenset(image.object_class[has_boxes].tolist())
            layouts_by_classes[classes][index] = pairs.mean(axis=0) / np.tile(image.sizes[0], 4)
    for layouts in layouts_by_classes.values():
        indices = list(layouts)
        for first, second in KDTree(list(layouts.values())).query_pairs(_MAX_DUPLICATE_OFFSET, p=np.inf):
            yield indices[first], indices[second]


def _link_similar_features(detections: Sequence[ImageDetections]) -> _Edges:
    means = {
        index: box_area(image.box) @ image.features()
        for index, image in enumerate(detections)
        if image.features and len(image.box)
    }
    indices = list(means)
    unit_vectors = np.array([mean / (np.linalg.norm(mean) or 1) for mean in means.values()], np.float32)
    for start in range(0, len(indices), _BLOCK_IMAGES):
        similarity = unit_vectors[start : start + _BLOCK_IMAGES] @ unit_vectors[start:].T
        for first, second in (start + np.argwhere(similarity >= _MIN_DUPLICATE_SIMILARITY)).tolist():
            yield indices[first], indices[second]
