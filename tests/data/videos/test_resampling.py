"""Conversion between frames and steps, and assignment of tracks to lanes."""

import numpy as np
import pytest

from hoi_jax.data.videos.resampling import TrackSpan, compute_track_spans, compute_video_ranges, resample_rows
from hoi_jax.records import Track


@pytest.mark.parametrize(
    ("frame_count", "stride", "expected"),
    [(9, 3, [2, 5, 8]), (10, 3, [2, 5, 8, 9]), (1, 3, [0]), (3, 0.5, [0, 0, 1, 1, 2])],
)
def test_step_uses_its_latest_frame(frame_count, stride, expected):
    assert compute_video_ranges(frame_count, stride).find_latest_frames(np.arange(frame_count)).tolist() == expected


def test_resampling_15_fps_equals_duplicating_frames_first():
    actual = compute_video_ranges(30, 1.5).find_latest_frames(np.arange(30))
    assert actual.tolist() == np.repeat(np.arange(30), 2)[2::3].tolist()


def test_missing_frame_falls_back_only_within_its_step():
    frames, values = np.array([0, 1, 2, 7]), np.array([[0.0], [1.0], [np.nan], [7.0]])
    np.testing.assert_array_equal(resample_rows(frames, values, compute_video_ranges(9, 3)), [[1], [np.nan], [7]])


@pytest.mark.parametrize(
    ("causal", "expected"),
    [
        (True, [TrackSpan(0, 2, 8, 0), TrackSpan(1, 6, 9, 1), TrackSpan(0, 15, 18, 0)]),
        (False, [TrackSpan(0, 0, 8, 0), TrackSpan(1, 4, 9, 1), TrackSpan(0, 13, 18, 0)]),
    ],
)
def test_entity_is_active_within_timeout_of_observation_and_lanes_are_reused(causal, expected):
    tracks = [
        Track("", "object", "", ("",), np.array(frames), np.zeros((len(frames), 1, 4))) for frames in ([2, 5, 15], [6])
    ]
    assert compute_track_spans(tracks, "object", compute_video_ranges(20, 1), 2, causal) == expected
