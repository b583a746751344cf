"""Standardization of the features of entities and pairs, with the statistics of each fold's training videos only."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.folds import Fold
from hoi_jax.records import get_feature_groups

_MAX_DEVIATIONS = 10.0  # A feature that is almost always 0 in training would otherwise dominate where it is not.
_FLOAT32_RESOLUTION = 1e-6


class FeatureMoments(NamedTuple):
    """The mean and standard deviation of each feature of one group."""

    mean: Float[np.ndarray, " width"]
    std: Float[np.ndarray, " width"]


type FeatureStats = Mapping[str, FeatureMoments]  # by kind, or by pair of kinds; empty for raw features


def standardize_features(values: Float[ArrayLike, "*rows width"], moments: FeatureMoments | None) -> ArrayLike:
    """Standardizes one group's features. It can be traced.

    Args:
        values: The raw features. NaN remains NaN.
        moments: The group's statistics, or None for a model that takes raw features.

    Returns:
        The clipped standard scores, or `values` if `moments` is None.
    """
    if moments is None:
        return values
    mean, std = (row.reshape(*[1] * (values.ndim - 1), -1) for row in moments)
    return ((values - mean) / std).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def compute_feature_stats(
    clips: Sequence[Clip], folds: Mapping[str, Fold], groups: Collection[str]
) -> dict[str, FeatureStats]:
    """Computes the statistics of all folds in one pass over the features.

    Args:
        clips: The labeled videos.
        folds: The folds, of which only the training videos are used.
        groups: The kinds and pairs of kinds whose features the model takes.

    Returns:
        Each fold's statistics over the observed frames.
    """
    training_videos = {name: set(fold.train) for name, fold in folds.items()}
    sums: dict[str, dict[str, np.ndarray]] = {name: {} for name in folds}
    for clip in clips if groups else ():
        features = clip.features() if clip.features else {}
        for name, group in get_feature_groups(features, clip.tracks).items():
            if group in groups:
                array_sums = sum_powers(features[name][~np.isnan(features[name]).any(axis=1)])
                for fold in (fold for fold in folds if clip.name in training_videos[fold]):
                    sums[fold][group] = sums[fold].get(group, 0) + array_sums
    return {
        fold: {group: compute_moments([total], _FLOAT32_RESOLUTION) for group, total in totals.items()}
        for fold, totals in sums.items()
        if totals
    }


def sum_powers(rows: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "3 width"]:
    """Computes sufficient statistics.

    Args:
        rows: The observations.

    Returns:
        Each feature's count, sum and sum of squares.
    """
    count = np.full(rows.shape[1], len(rows))
    return np.stack([count, rows.sum(axis=0, dtype=float), np.square(rows, dtype=float).sum(axis=0)])


def compute_moments(sums: Sequence[np.ndarray], resolution: float) -> FeatureMoments:
    """Combines sufficient statistics.

    Args:
        sums: Results of `sum_powers`.
        resolution: A feature is constant if its deviation is below this fraction of its root mean square.

    Returns:
        The moments. A constant feature is scaled by its magnitude, so that its rounding errors are not amplified.
    """
    count, total, squares = np.sum(sums, axis=0)
    mean, mean_square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
    std, rms = np.sqrt(np.maximum(mean_square - mean**2, 0)), np.sqrt(mean_square)
    std = np.where(std > resolution * rms, std, np.where(rms > 0, rms, 1))
    return FeatureMoments(mean.astype(np.float32), std.astype(np.float32))
