"""User-defined cells, message functions, gates, heads and losses in the video models."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hoi_jax import InputError, register_component
from hoi_jax.tasks.videos import inference
from hoi_jax.tasks.videos.predictions import predict_clips
from hoi_jax.tasks.videos.probe import probe_video_model
from hoi_jax.tasks.videos.streaming.stream import VideoStream
from hoi_jax.training.problem import LossTerm
from hoi_jax.video.cells import ModuleCell
from hoi_jax.video.frame_level import EntityRNN
from hoi_jax.video.lanes import BACKWARD, FORWARD, Lanes
from hoi_jax.video.messages import AttentionMessages
from hoi_jax.video.model import Outputs
from hoi_jax.video.spec import NetworkSpec
from tests.tasks.videos.helpers import assert_same_segments, create_random_model, make_clip
from tests.tasks.videos.streaming.test_stream import make_intermittent_clip, run_stream


def test_cell_matches_flax_rnn_for_each_entity_and_direction():
    cell = nn.LSTMCell(3, carry_init=nn.initializers.ones, kernel_init=nn.initializers.normal(1))
    rnn = EntityRNN(NetworkSpec(3, (), (FORWARD, BACKWARD), ModuleCell(cell, 3), AttentionMessages(3), {}))
    x, step = np.random.default_rng(0).normal(size=(8, 2, 5)).astype(np.float32), np.indices((8, 2))[0]
    lanes = Lanes(step // 4, step >= 0, step % 4 == 0, step % 4 == 3)  # two entities per lane
    (outputs, _), variables = jax.jit(rnn.init_with_output)(jax.random.key(0), {"human": x}, {"human": lanes})
    for direction, actual in zip((FORWARD, BACKWARD), np.split(outputs["human"], 2, axis=-1), strict=True):
        reference = nn.RNN(cell, time_major=True, reverse=direction == BACKWARD, keep_order=True)
        expected = reference.apply(
            {"params": {"cell": variables["params"][f"human_{direction}"]}}, np.hstack([x[:4], x[4:]])
        )
        np.testing.assert_allclose(np.hstack([actual[:4], actual[4:]]), expected, atol=1e-5)


def test_bidirectional_lstm_in_chunks_matches_unchunked(monkeypatch):
    trained = create_random_model("boxes_video", {"model.cell": "lstm", "data.track_timeout_seconds": 0.5})
    clip = make_clip(9, 160, observed={"object_0": np.r_[0:20, 100:130]})
    expected = predict_clips(trained, [clip]).segments
    monkeypatch.setattr(inference, "CHUNK_STEPS", 16)
    assert_same_segments(predict_clips(trained, [clip]).segments, expected)


def test_stream_with_user_defined_components_matches_offline_model():
    names = {"model.cell": "lstm", "model.message_function": "max_pool", "model.head": "mlp", "gate.function": "rise"}
    overrides = names | {"gate.rise.margin": 0.0, "data.track_timeout_seconds": 0.3}
    trained, clip = create_random_model("boxes_video_causal", overrides), make_intermittent_clip(0, 10.0)
    offline = predict_clips(trained, [clip]).segments
    assert len(offline) > 20
    assert_same_segments(run_stream(VideoStream(trained), clip), offline)


class LaneConvolution(nn.Module):
    """It ignores where one video ends and the next starts."""

    encoder: nn.Module

    def __call__(self, inputs, lanes, gate):
        x = self.encoder(inputs)["human"][..., :3]
        return Outputs({"human": nn.log_softmax(x + jnp.roll(x, 1, axis=0))})


def apply_second_step_gate(logits, first, last, config):
    return jnp.where(last, 1.0, jnp.roll(first, 1, axis=0))


def compute_unmasked_loss(outputs, batch, context):
    return LossTerm(outputs.recognition["human"].sum(), jnp.ones(()))


@pytest.mark.parametrize(
    ("kind", "function", "overrides", "message"),
    [
        ("network", lambda encoder, *_: LaneConvolution(encoder), {}, "recognition/human .* the other examples"),
        ("network", lambda *_: None, {}, "Expected a flax.linen.Module"),
        ("loss", compute_unmasked_loss, {"model.network": "tcn"}, "the loss invalid depends on padding"),
        ("gate", lambda x, *_: nn.sigmoid(x), {}, "with 1 wherever `last`"),
        ("gate", lambda x, first, last, _: jnp.where(last, 1.0, x > x.mean(0)), {}, "logits of other entities"),
        ("gate", apply_second_step_gate, {"model.causal": True, "model.network": "assign"}, "adjacent steps"),
    ],
)
def test_component_that_depends_on_batching_is_rejected(kind, function, overrides, message, tmp_path):
    register_component("videos", kind, "invalid")(function)
    key = "model.network" if kind == "network" else f"{kind}.function"
    with pytest.raises(InputError, match=message):
        model = create_random_model("assign_boxes", {"model.network": "tcn"} | overrides | {key: "invalid"}).model
        probe_video_model(model.config, model.schema, tmp_path, is_training=True)
