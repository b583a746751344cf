"""Inference on a long video, in chunks."""

import chex
import numpy as np
import pytest

from hoi_jax.tasks.videos import inference
from hoi_jax.tasks.videos.predictions import predict_clips
from tests.tasks.videos.helpers import assert_same_segments, create_random_model, make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.parametrize(
    ("config", "overrides", "features"),
    [
        ("boxes_video", {"predict.noise": "dither"}, True),
        ("boxes_video_causal", {}, False),
        ("assign_boxes", {}, False),
        ("birnn_relational", {}, False),
    ],
)
def test_chunked_inference_matches_unchunked(monkeypatch, config, overrides, features):
    trained = create_random_model(config, overrides | {"data.track_timeout_seconds": 0.5}, features=features)
    observed = {"object_0": np.r_[0:20, 100:130], "object_1": np.r_[55:70], "human_1": np.r_[30:160]}
    clip = make_clip(9, 160, observed=observed, missing=0.2, features=features)
    expected = predict_clips(trained, [clip], with_details=True)
    monkeypatch.setattr(inference, "CHUNK_STEPS", 16)
    actual = predict_clips(trained, [clip], with_details=True)
    assert_same_segments(actual.segments + actual.anticipated, expected.segments + expected.anticipated)
    assert_same_segments(predict_clips(trained, [clip]).segments, expected.segments)  # only event steps
    details = (result.details[clip.name]._replace(entities=()) for result in (actual, expected))
    chex.assert_trees_all_close(*details, atol=1e-4, rtol=1e-7)
