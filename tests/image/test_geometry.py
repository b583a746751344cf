"""The box and pose features of No-Frills, against manually computed values."""

import jax
import numpy as np
from numpy.testing import assert_allclose

from hoi_jax.image.geometry import append_logarithms, compute_box_features, compute_pose_features

HUMAN = np.array([[100, 50, 200, 250]], "f")  # center (150, 150), half extent (50, 100)
OBJECT = np.array([[160, 200, 280, 280]], "f")  # center (220, 240), half extent (60, 40)
SIZE = np.array([[400, 320]], "f")


def test_box_features_match_manual_values():
    reference_area, image_area = 640 * 480, 400 * 320
    expected = [
        *(70 / 50, 90 / 100),
        *(150 / 400 - 0.5, 150 / 320 - 0.5, 220 / 400 - 0.5, 240 / 320 - 0.5),
        40 * 50 / (100 * 200 + 120 * 80 - 40 * 50),
        *(50 / 100, 60 / 40, 2400 / 5000),
        *(
            5000 / reference_area,
            2400 / reference_area,
            5000 / image_area,
            2400 / image_area,
            image_area / reference_area,
        ),
        *(50 / 640, 100 / 480, 60 / 640, 40 / 480, 400 / 640, 320 / 480),
    ]
    assert_allclose(jax.jit(compute_box_features)(HUMAN, OBJECT, SIZE), [expected], rtol=1e-5)


def test_disjoint_boxes_have_zero_iou():
    assert jax.jit(compute_box_features)(HUMAN, OBJECT + 100, SIZE)[0, 6] == 0


def test_pose_features_match_manual_values():
    keypoints = np.array([[[125, 150, 0.9], [0, 0, 0]]], "f")  # A missing keypoint is not masked.
    absolute = [25 / 100, 100 / 200, 0.9, -100 / 100, -50 / 200, 0]
    relative = [35 / 400, 50 / 320, 155 / 400, 130 / 320, 0.9, 160 / 400, 200 / 320, 280 / 400, 280 / 320, 0]
    assert_allclose(jax.jit(compute_pose_features)(keypoints, HUMAN, OBJECT, SIZE), [absolute + relative], rtol=1e-5)


def test_logarithms_are_appended():
    assert_allclose(jax.jit(append_logarithms)(np.array([[-2.0, 0.0]])), [[-2, 0, np.log(2), np.log(1e-6)]], rtol=1e-5)
