"""Averaging the context over each segment."""

import numpy as np
import pytest

from hoi_jax.video.lanes import Lanes
from hoi_jax.video.pooling import create_totals, pool_segments


@pytest.mark.parametrize("seed", range(3))
def test_each_end_has_mean_of_its_segment_without_padding(seed):
    rng = np.random.default_rng(seed)
    context, ends = rng.normal(size=(30, 4, 3)).astype(np.float32), rng.random((30, 4)) < 0.25
    video = np.where(rng.random((30, 4)) < 0.2, -1, 0)
    ends[-1] = True
    context[video < 0] = np.nan
    actual = pool_segments(create_totals(context, Lanes(video, video >= 0, ends, ends)), ends)
    expected = np.zeros_like(context)
    for lane in range(4):
        for steps in np.split(np.arange(30), np.flatnonzero(ends[:-1, lane]) + 1):
            if (active_steps := steps[video[steps, lane] >= 0]).size:
                expected[steps[-1], lane] = context[active_steps, lane].mean(axis=0)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
