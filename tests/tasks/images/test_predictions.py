"""Post-processing of predicted scores."""

import numpy as np

from hoi_jax.tasks.images.predictions import compress_scores


def test_compressed_scores_preserve_order_and_are_at_most_one():
    compressed = compress_scores(np.array([0, 0.5, 0.99, 1, 1.395, 1.8]), 1.8)
    np.testing.assert_allclose(compressed, [0, 0.5, 0.99, 0.99 + 0.01 / 81, 0.995, 1])
    np.testing.assert_allclose(compress_scores(np.array([0.5, 0.995]), 1.0), [0.5, 0.995])
