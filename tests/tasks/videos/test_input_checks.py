"""A video model rejects input whose scale is undetermined or whose size exceeds a limit."""

import json

import numpy as np
import pytest

from hoi_jax import InputError, load_config
from hoi_jax.data.videos import size_limits
from hoi_jax.data.videos.schema import check_video_info
from hoi_jax.records import VideoInfo
from hoi_jax.tasks.videos.metadata import build_video_metadata, load_video_metadata
from hoi_jax.tasks.videos.predictions import predict_clips
from hoi_jax.tasks.videos.streaming.stream import VideoStream
from tests.tasks.videos.helpers import assert_same_segments, create_random_model, make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")


def build_metadata_without_info():
    return build_video_metadata(load_config("boxes_video"), [make_clip(0)._replace(info=VideoInfo())], {})


def test_model_without_frame_rate_rejects_non_default_rate():
    schema = build_metadata_without_info().schema
    check_video_info(schema, [make_clip(1)._replace(info=VideoInfo()), make_clip(2, fps=29.97)])
    with pytest.raises(InputError, match="video_1 has fps=10, but the frame rate of the training videos is unknown"):
        check_video_info(schema, [make_clip(1, fps=10)])


@pytest.mark.parametrize(("stored_fps", "expected"), [(30.0, None), (25.0, True)])
def test_released_schema_requires_rate_only_if_one_was_specified(tmp_path, stored_fps, expected):
    build_metadata_without_info().save(tmp_path)
    stored = json.loads((tmp_path / "model.json").read_text())
    del stored["schema"]["has_stated_fps"]
    stored["schema"]["fps"] = stored_fps
    (tmp_path / "model.json").write_text(json.dumps(stored))
    assert load_video_metadata(tmp_path).schema.has_stated_fps is expected


def test_class_lookup_ignores_letter_case():
    schema = build_metadata_without_info().schema
    assert schema.get_class_index("Person") == schema.get_class_index("person") >= 0
    assert schema.get_class_index("kettle") == -1


def test_stream_rejects_unknown_scale_and_too_many_steps():
    stream = VideoStream(create_random_model("boxes_video_causal"))
    with pytest.raises(InputError, match="frame rate"):
        stream.init_state(width=640, height=480)
    with pytest.raises(InputError, match="frame size"):
        stream.init_state(fps=30)
    state = stream.init_state(fps=0.001, width=640, height=480)
    with pytest.raises(InputError, match="10,000,000 steps"):
        stream.step(state, 5000, [])
    with pytest.raises(InputError, match="10,000,000 steps"):
        stream.flush(state, 5000)


def test_product_of_steps_and_entities_is_limited(monkeypatch):
    trained = create_random_model()
    monkeypatch.setattr(size_limits, "MAX_ENTITY_STEPS", 59)
    with pytest.raises(InputError, match="15 steps and up to 4 simultaneous entities"):
        predict_clips(trained, [make_clip(0)])


def test_details_prefer_labeled_entities_and_respect_size_limit(monkeypatch):
    trained, clip = create_random_model(), make_clip(0)
    clip = clip._replace(segments={entity: clip.segments[entity] for entity in ("human_1", "object_1")})
    complete = predict_clips(trained, [clip], True)
    expected, actual = complete.details[clip.name], predict_clips(trained, [clip], True, 2).details[clip.name]
    assert actual.entities == ("human_1", "object_1")
    np.testing.assert_array_equal(actual.boundary_probability, expected.boundary_probability[:, 1::2])
    np.testing.assert_array_equal(actual.frame_attention, expected.frame_attention[:, 1::2, 1::2])

    monkeypatch.setattr(size_limits, "MAX_ATTENTION_WEIGHTS", 15 * 4 * 4 - 1)
    with pytest.raises(InputError, match="limit of `details`"):
        predict_clips(trained, [clip], True)
    without_details = predict_clips(trained, [clip], True, 2)
    assert without_details.details == {}
    assert_same_segments(without_details.segments, complete.segments)
