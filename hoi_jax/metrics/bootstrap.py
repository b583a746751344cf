"""Bootstrap confidence intervals of mean APs, over the test images."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist

import numpy as np
from jaxtyping import Bool, Float, Int

CONFIDENCE = 0.95
_RESAMPLE_COUNT = 200  # enough for a standard error, within about 5%

type ImageCounts = Float[np.ndarray, "images resamples"]  # the number of times that each image is drawn
type ResampledScores = Float[np.ndarray, " resamples"]  # NaN in a resample without ground truth


def sample_image_counts(images: Sequence[str]) -> ImageCounts:
    """Resamples images with replacement, with a fixed seed.

    Args:
        images: The image names. An image's counts do not depend on their order.

    Returns:
        A column for each resample, which sums to the number of images.
    """
    image_count = len(images)
    draws = np.random.default_rng(0).integers(image_count or 1, size=(_RESAMPLE_COUNT, image_count))
    counts = np.array([np.bincount(row, minlength=image_count) for row in draws], np.float32)
    return counts.T[np.argsort(np.argsort(images))].copy(order="C")


def resample_average_precision(
    is_match: Bool[np.ndarray, " rows"],
    image: Int[np.ndarray, " rows"],
    true_image: Int[np.ndarray, " true_rows"],
    counts: ImageCounts,
    recalls: Sequence[float] | None,
) -> ResampledScores:
    """Computes one class's `average_precision` in each resample, without matching or sorting again.

    Args:
        is_match: Whether each prediction is a true positive, by descending score.
        image: Each prediction's image index.
        true_image: The image index of each ground truth instance.
        counts: The result of `sample_image_counts`.
        recalls: See `average_precision`.

    Returns:
        The APs in percent.
    """
    from scipy.sparse import csr_array  # It is slow to import, and validation does not need it.

    # Only the precision at each true positive matters. A row of this matrix has the predictions up to the next one.
    bounds = np.r_[0, np.flatnonzero(is_match) + 1]
    runs = csr_array((np.ones(bounds[-1], np.float32), image[: bounds[-1]], bounds), (len(bounds) - 1, len(counts)))
    match_counts, true_counts = counts[image[is_match]], counts[true_image].sum(axis=0, dtype=float)
    true_positives = match_counts.cumsum(axis=0)
    precision = true_positives / (runs @ counts).cumsum(axis=0).clip(1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    true_counts[true_counts == 0] = np.nan
    if recalls is None:
        return 100 * (envelope * match_counts).sum(axis=0) / true_counts
    recall = true_positives / true_counts
    first_rows = np.array([np.count_nonzero(recall < threshold, axis=0) for threshold in recalls])
    mean = np.take_along_axis(np.pad(envelope, [(0, 1), (0, 0)]), first_rows, axis=0).mean(axis=0)
    return np.where(np.isnan(true_counts), np.nan, 100 * mean)


def compute_bootstrap_interval(score: float | None, class_scores: Iterable[ResampledScores]) -> list[float] | None:
    """Computes the normal bootstrap interval of a mean over classes, at the level `CONFIDENCE`.

    Resampled APs of rare classes are biased upward, so a percentile interval would often exclude `score`.

    Args:
        score: The mean on the original images, in percent.
        class_scores: Each class's resampled scores.

    Returns:
        The lower and upper bound, or None if `score` is None or equal in every resample, as for a single image.
    """
    if score is None:
        return None
    scores = np.array(list(class_scores))
    means = np.nanmean(scores[:, ~np.isnan(scores).all(axis=0)], axis=0)
    half_width = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * float(means.std())
    return [max(score - half_width, 0.0), min(score + half_width, 100.0)] if half_width > 1e-4 else None
