"""Random affine transforms of boxes."""

import numpy as np
import pytest

from hoi_jax.data.videos.augmentation import AugmentationLimits, augment_boxes, find_counterparts, swap_parts
from hoi_jax.data.videos.features import BoxSequence


def create_boxes(axis_count):
    center_size = np.random.default_rng(0).uniform(1, 9, (5, 2, 3, 2 * axis_count)).astype(np.float32)
    return BoxSequence(center_size, np.diff(center_size, axis=0, prepend=center_size[:1]), np.zeros((5, 2), int))


def apply_augmentation(boxes, limits):
    return augment_boxes({"human": boxes}, limits, np.random.default_rng(2))["human"]


@pytest.mark.parametrize("axis_count", [2, 3])
@pytest.mark.parametrize("name", AugmentationLimits._fields)
def test_transform_changes_boxes_keeps_motion_consistent_and_is_scale_invariant(name, axis_count):
    boxes, limits = create_boxes(axis_count), AugmentationLimits(**{name: 0.3})
    actual = apply_augmentation(boxes, limits)
    scaled = apply_augmentation(boxes._replace(center_size=100 * boxes.center_size), limits)
    assert np.abs(actual.center_size - boxes.center_size).max() > 0.01
    assert (actual.center_size[..., axis_count:] > 0).all()
    np.testing.assert_allclose(actual.motion[1:], np.diff(actual.center_size, axis=0), atol=1e-5)
    np.testing.assert_allclose(scaled.center_size / 100, actual.center_size, atol=1e-4)


@pytest.mark.parametrize("unobserved_steps", [0, slice(None)])
def test_zero_limits_are_identity_and_preserve_nan(unobserved_steps):
    boxes = create_boxes(2)
    boxes.center_size[unobserved_steps] = np.nan
    np.testing.assert_array_equal(apply_augmentation(boxes, AugmentationLimits()).center_size, boxes.center_size)


def test_jitter_moves_keypoints_without_giving_them_a_size():
    boxes = create_boxes(2)
    boxes.center_size[..., 2:] = boxes.motion[..., 2:] = 0
    actual = apply_augmentation(boxes, AugmentationLimits(jitter=0.3))
    assert (actual.center_size[..., :2] != boxes.center_size[..., :2]).all()
    assert not actual.center_size[..., 2:].any()
    assert not actual.motion[..., 2:].any()


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (["hand_1", "hand_2", "head"], [1, 0, 2]),
        (["LeftEye", "nose", "RightEye", "left_ear"], [2, 1, 0, 3]),
        (["left_hand_0", "left_hand_1", "right_hand_0", "right_hand_1"], [2, 3, 0, 1]),
        (["joint_0", "joint_1", "joint_2"], [0, 1, 2]),
        ([""], [0]),
    ],
)
def test_counterparts_are_left_and_right_or_a_numbered_pair(parts, expected):
    assert find_counterparts(parts) == expected


def test_swapping_parts_moves_boxes_and_motion_together():
    boxes = create_boxes(2)
    actual = swap_parts(boxes, [1, 0, 2])
    np.testing.assert_array_equal(actual.center_size[:, :, 0], boxes.center_size[:, :, 1])
    np.testing.assert_array_equal(actual.motion[:, :, 1:], boxes.motion[:, :, ::2])
