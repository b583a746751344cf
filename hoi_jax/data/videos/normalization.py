"""Statistics of the geometry features, computed on each fold's training videos only."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from hoi_jax.data.videos.examples import ResampledVideo
from hoi_jax.data.videos.features import NormalizationStats
from hoi_jax.data.videos.standardization import compute_moments, sum_powers

# For nodes and for edges: each feature's count, sum and sum of squares.
type FeatureSums = tuple[Float[np.ndarray, "3 node_width"], Float[np.ndarray, "3 edge_width"]]

_CHUNK_STEPS = 2048
_RESOLUTION = 1e-3  # A constant feature, such as the size of keypoints, has rounding errors below this fraction.


def compute_feature_sums(video: ResampledVideo) -> FeatureSums:
    """Computes the sufficient statistics of one video, which the folds share.

    Args:
        video: The video.

    Returns:
        The sums over its observed nodes and edges.
    """
    nodes, edges = [], []
    for start in range(0, video.step_count, _CHUNK_STEPS):
        for geometry in video.compute_geometry(slice(start, start + _CHUNK_STEPS)).values():
            nodes.append(sum_powers(geometry.node[geometry.role >= 0]))
            edges.append(sum_powers(geometry.edge[geometry.neighbor_role >= 0]))
    return np.sum(nodes, axis=0), np.sum(edges, axis=0)


def compute_normalization_stats(video_sums: Iterable[FeatureSums]) -> NormalizationStats:
    """Combines the statistics of several videos.

    Args:
        video_sums: The result of `compute_feature_sums` for each training video.

    Returns:
        Each feature's mean and standard deviation.
    """
    nodes, edges = zip(*video_sums, strict=True)
    return NormalizationStats(*compute_moments(nodes, _RESOLUTION), *compute_moments(edges, _RESOLUTION))
