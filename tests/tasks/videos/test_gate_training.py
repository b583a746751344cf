"""Teacher forcing, the noise-only control, and the delay of a causal model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hoi_jax.errors import InputError
from hoi_jax.tasks.videos.model import GIVEN_STAGE, LEARNED_STAGE
from hoi_jax.tasks.videos.predictions import decode_segments, predict_clips
from hoi_jax.training.problem import StepContext
from hoi_jax.video.gate import sample_teacher_forcing
from hoi_jax.video.model import Outputs
from tests.tasks.videos.helpers import create_random_model, make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_teacher_forcing_selects_entire_entities_with_its_probability():
    entity = np.broadcast_to(np.arange(4000), (3, 4000))
    is_selected = np.asarray(sample_teacher_forcing(jax.random.key(0), 0.3, entity))
    assert (is_selected == is_selected[0]).all()
    assert is_selected.mean() == pytest.approx(0.3, abs=0.03)


def test_full_teacher_forcing_gives_label_loss_of_known_segments():
    model, params, normalization, *_ = create_random_model("boxes_video", {"gate.teacher_forcing": 1.0})
    batch = model.resample_clip(make_clip(0)).build_batch(normalization, {})
    context = StepContext(None, jax.random.key(0), jnp.zeros(()))
    compute_terms = jax.jit(model.compute_loss, static_argnums=0)
    forced, given = (compute_terms(stage, params, batch, context) for stage in (LEARNED_STAGE, GIVEN_STAGE))
    np.testing.assert_allclose(forced["human_recognition"].total, given["human_recognition"].total, rtol=1e-5)
    assert forced["human_boundary"].total > 0


def test_noise_gate_fires_at_same_frames_for_any_input():
    trained, clips = create_random_model("assign_noise_gate:boxes_video"), [make_clip(0), make_clip(1)]
    frames = list(predict_clips(trained, clips).boundaries.values())
    assert frames[0]
    assert all(entity_frames == frames[0] for entity_frames in frames)


def test_decoding_delayed_targets_restores_true_boundaries_within_half_a_step():
    trained, clip = create_random_model("boxes_video_causal"), make_clip(0, 240, 1, 0, fps=40.0)  # four frames per step
    first, *_ = clip.segments["human_0"]
    rows = [(0, 41, "idle"), (41, 102, "lift"), (102, 163, "reach"), (163, 240, "idle")]
    truth = [first._replace(start=start, end=end, label=label) for start, end, label in rows]
    video = trained.model.resample_clip(clip._replace(segments={"human_0": truth}))
    targets = video.annotations["human"].targets
    assert np.flatnonzero(targets.ends).tolist() == [11, 26, 41, 59]
    log_prob = np.where(np.eye(3, dtype=bool)[targets.label], 0, -9).astype(np.float32)
    outputs = Outputs({"human": log_prob}, boundary={"human": targets.ends.astype(np.float32)})
    actual = [(row.start, row.end, row.label) for row in decode_segments(trained, video, outputs, "recognition")]
    assert actual == [(0, 42, "idle"), (42, 102, "lift"), (102, 162, "reach"), (162, 240, "idle")]


@pytest.mark.parametrize("overrides", [{"model.causal": False}, {"train.stages": "dense,given"}])
def test_delay_requires_causal_model_that_finds_its_segments(overrides):
    with pytest.raises(InputError, match=r"model\.delay=2 requires"):
        create_random_model("boxes_video_causal", overrides)
