"""Invariances and range of the symmetric box features."""

import chex
import numpy as np

from hoi_jax.image.geometry import compute_mirror_invariant_features, compute_symmetric_features

RNG = np.random.default_rng(0)
SIZE = np.tile(np.float32([640, 480]), (50, 1))
HUMAN, TARGET = (np.sort(RNG.uniform(0, SIZE[:, None], (50, 2, 2)), axis=1).reshape(50, 4) for _ in range(2))


def mirror_boxes(box):
    return np.column_stack([640 - box[:, 2], box[:, 1], 640 - box[:, 0], box[:, 3]])


def test_features_are_invariant_to_flip_and_resize_but_not_to_swapping_boxes():
    features = compute_symmetric_features(HUMAN, TARGET, SIZE)
    chex.assert_shape(features, (50, 33))
    np.testing.assert_allclose(
        compute_symmetric_features(mirror_boxes(HUMAN), mirror_boxes(TARGET), SIZE), features, atol=1e-3
    )
    np.testing.assert_allclose(compute_symmetric_features(3 * HUMAN, 3 * TARGET, 3 * SIZE), features, atol=1e-3)
    assert np.abs(compute_symmetric_features(TARGET, HUMAN, SIZE) - features).max(axis=1).min() > 0.1


def test_features_are_bounded_for_extreme_boxes():
    pixel_box, image_box = np.float32([[0, 0, 1, 1]]), np.float32([[0, 0, 640, 480]])
    assert np.abs(compute_symmetric_features(pixel_box, image_box, SIZE[:1])).max() < 10


def test_mirror_invariant_features_cover_pairs_without_object():
    for target in (HUMAN, TARGET):
        expected = compute_mirror_invariant_features(HUMAN, target, SIZE)
        actual = compute_mirror_invariant_features(mirror_boxes(HUMAN), mirror_boxes(target), SIZE)
        np.testing.assert_allclose(actual, expected, atol=1e-3)
    np.testing.assert_allclose(expected, compute_symmetric_features(HUMAN, TARGET, SIZE), atol=1e-4)
