"""Geometry features, on examples with known results."""

import numpy as np

from hoi_jax.data.videos.features import (
    BoxSequence,
    compute_backward_motion,
    compute_geometry_features,
    corners_to_center_size,
)

UNOBSERVED = [np.nan] * 4


def create_step(boxes, motion):
    """Returns one step of entities that have one part each."""
    center_size = corners_to_center_size(np.array(boxes, float))[None, :, None]
    return BoxSequence(center_size, np.array(motion, float)[None, :, None], np.zeros((1, len(boxes)), int))


def test_corners_convert_to_center_and_size_in_2d_and_3d():
    assert corners_to_center_size(np.array([0.0, 10, 4, 20])).tolist() == [2, 15, 4, 10]
    assert corners_to_center_size(np.array([0.0, 10, 4, 20, 1, 7])).tolist() == [2, 15, 4, 4, 10, 6]


def test_motion_is_change_per_step_since_previous_observation():
    boxes = np.array([np.nan, 1, 3, np.nan, np.nan, 15]).reshape(-1, 1, 1)
    assert compute_backward_motion(boxes).ravel().tolist() == [0, 0, 2, 0, 0, 4]


def test_features_of_hand_approaching_cup():
    hand = create_step([[0, 0, 2, 2]], [[3, 4, 0, 1]])
    objects = create_step([[90, 90, 92, 92], UNOBSERVED, [5, 6, 9, 12]], np.zeros((3, 4)))
    geometry = compute_geometry_features({"human": hand, "object": objects}, {"human": 0, "object": 1}, 3)
    human = geometry["human"]
    # Center, size, velocity, size change, speed.
    assert human.node.ravel().tolist() == [1, 1, 2, 2, 3, 4, 0, 1, 5]
    # The cup, the distant object, and padding.
    assert human.neighbor_role.ravel().tolist() == [1, 1, -1]
    offset, distance, gap, relative_velocity, relative_speed, distance_change = [6, 8], 10, [3, 4], [-3, -4], 5, -5
    size, speed, is_same_entity = [4, 6], 0, 0
    expected = [*offset, distance, *gap, *relative_velocity, relative_speed, distance_change, *size, speed]
    np.testing.assert_allclose(human.edge[0, 0, 0, 0], [*expected, is_same_entity], atol=1e-6)
    assert geometry["object"].role.ravel().tolist() == [1, -1, 1]
    assert geometry["object"].neighbor_role[0, :, 0].tolist() == [[1, 0, -1], [-1, -1, -1], [0, 1, -1]]
