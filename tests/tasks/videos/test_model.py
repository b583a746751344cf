"""Invariances of a video's outputs, and regression tests for the bugs of the released code."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hoi_jax import InputError
from hoi_jax.data.videos.packing import LaneLayout, assign_positions, pack_videos
from hoi_jax.tasks.videos.inference import compute_video_outputs
from hoi_jax.tasks.videos.model import DENSE_STAGE, GIVEN_STAGE, LEARNED_STAGE
from hoi_jax.tasks.videos.predictions import predict_clips
from hoi_jax.training.problem import StepContext
from tests.tasks.videos.helpers import assert_same_segments, create_random_model, make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")

VIDEOS = [
    make_clip(0, 58, missing=0.3, observed={"object_1": np.r_[5:20, 40:50]}),
    make_clip(1, 20, 1, 1),
    make_clip(2, 31, 1, 3),
    make_clip(3, 24, 0, 2),
    make_clip(4, 24, 2, 0),
    make_clip(5, 1, 1, 1),
    make_clip(6, 30, 1, 0, observed={"human_0": [14]}),
]
ALL_INDICES = range(len(VIDEOS))
STEP_COUNT, LAYOUT = 64, LaneLayout((4, 8))


@pytest.fixture(scope="module")
def trained():
    return create_random_model(overrides={"gate.noise": "constant", "predict.noise": "none"})


@pytest.fixture(scope="module")
def loss_function(trained):
    """Maps video indices to the gradient of the summed loss with Gumbel noise, and each term's sum and count."""

    @jax.jit
    @partial(jax.grad, has_aux=True)
    def compute_gradient(params, batch, key):
        terms = trained.model.compute_loss(LEARNED_STAGE, params, batch, StepContext(None, key, jnp.zeros(())))
        sums = {name: {"total": term.total, "count": term.element_count} for name, term in terms.items()}
        return sum(term.total for term in terms.values()), sums

    def compute_loss(indices, seed=0, layout=LAYOUT):
        videos = [trained.model.resample_clip(VIDEOS[index], index) for index in indices]
        positions = assign_positions([(video.step_count, video.lane_counts) for video in videos], layout)
        batches = [video.build_batch(trained.normalization, {}) for video in videos]
        batch = pack_videos(batches, positions, trained.model.padding_batch, STEP_COUNT, layout)
        return jax.device_get(compute_gradient(trained.params, batch, jax.random.key(seed)))

    return compute_loss


def run_inference(trained, clips, with_attention=True):
    videos = [trained.model.resample_clip(clip, index) for index, clip in enumerate(clips)]
    return compute_video_outputs(trained, videos, with_attention)


def run_padded(trained, clip):
    """Runs `clip` with a second video, since batches of two or more videos share one compilation."""
    return run_inference(trained, [clip, VIDEOS[5]])[0]


def run_full_scan(trained, clip):
    """Runs the network as training does, without padding and with the segment level at every step."""
    model, batch = trained.model, trained.model.resample_clip(clip).build_batch(trained.normalization, {})
    forward = jax.jit(
        lambda params: model.compute_outputs(params, batch, LEARNED_STAGE, model.compute_inference_noise(batch))
    )
    return forward(trained.params)


def drop_attention(outputs):
    return outputs._replace(attention={})


def assert_close(actual, expected, tolerance=1e-4):
    chex.assert_trees_all_close(actual, expected, atol=tolerance, rtol=tolerance)


def test_outputs_are_invariant_to_padding(trained):
    assert_close(run_padded(trained, VIDEOS[0]), run_full_scan(trained, VIDEOS[0]))


def test_running_only_event_steps_matches_full_scan(trained):
    sparse = run_inference(trained, VIDEOS, with_attention=False)
    assert not np.concatenate(list(sparse[2].boundary.values()), axis=1).any(axis=1).all()  # Some steps are skipped.
    assert_close(sparse, list(map(drop_attention, run_inference(trained, VIDEOS))), 1e-5)
    assert_close(sparse[2], drop_attention(run_full_scan(trained, VIDEOS[2])), 1e-5)


def test_loss_and_gradient_are_invariant_to_row_count(loss_function):
    assert_close(loss_function(ALL_INDICES, layout=LaneLayout((2, 3), rows=3)), loss_function(ALL_INDICES), 2e-3)


def test_bfloat16_outputs_are_float32_and_close_to_full_precision(trained):
    bfloat16_model = create_random_model(overrides={"predict.noise": "none", "model.precision": "bfloat16"})
    actual, expected = run_full_scan(bfloat16_model, VIDEOS[0]), run_full_scan(trained, VIDEOS[0])
    assert {values.dtype.name for values in jax.tree.leaves(actual)} == {"float32"}
    assert 0 < np.abs(actual.boundary_logit["human"] - expected.boundary_logit["human"]).max() < 0.2


def test_outputs_are_invariant_to_packing(trained):
    assert_close(run_inference(trained, VIDEOS), [run_padded(trained, clip) for clip in VIDEOS])


def test_noisy_loss_and_gradient_are_invariant_to_packing(loss_function):
    packed, separate = loss_function(ALL_INDICES), [loss_function([index]) for index in ALL_INDICES]
    assert_close(packed, jax.tree.map(lambda *parts: sum(parts), *separate), 2e-3)
    (_, terms), (_, reseeded_terms) = packed, loss_function(ALL_INDICES, seed=1)
    assert terms["human_boundary"]["total"] != pytest.approx(reseeded_terms["human_boundary"]["total"])


@pytest.mark.parametrize(
    "indices", [[], [3], [4], [5], [6]], ids=["padding", "no humans", "no objects", "one frame", "one observation"]
)
def test_gradients_are_finite_when_attention_is_fully_masked(loss_function, indices):
    gradients, terms = loss_function(indices)
    chex.assert_tree_all_finite((gradients, terms))
    assert any(values.any() for values in jax.tree.leaves(gradients)) == bool(indices)


def test_outputs_are_equivariant_to_entity_order(trained):
    clip = VIDEOS[0]
    original, reordered = run_padded(trained, clip), run_padded(trained, clip._replace(tracks=clip.tracks[::-1]))
    assert_close(drop_attention(reordered), jax.tree.map(lambda values: values[:, ::-1], drop_attention(original)))
    assert_close(reordered.attention, jax.tree.map(lambda values: values[:, ::-1, ::-1], original.attention))


def test_every_frame_of_a_present_entity_has_one_label(trained):
    segments = predict_clips(trained, VIDEOS, True).segments
    for clip in VIDEOS:
        for track in clip.tracks:
            rows = [
                row for row in segments if (row.video, row.entity, row.kind) == (clip.name, track.entity, track.kind)
            ]
            expected = list(range(track.frames[0], track.frames[-1] + 1))
            assert [frame for row in rows for frame in range(row.start, row.end)] == expected


def test_last_step_ends_segment_and_labels_change_only_at_boundaries(trained):
    outputs = run_padded(trained, VIDEOS[0])
    for kind, boundary in outputs.boundary.items():
        assert boundary[-1].all()
        assert 0 < boundary[:-1].mean() <= 0.5
        changes = (np.diff(outputs.recognition[kind], axis=0) != 0).any(axis=-1)
        np.testing.assert_array_equal(changes, boundary[:-1])


def test_peak_filter_does_not_affect_dense_or_given_boundaries(trained):
    batch = trained.model.resample_clip(VIDEOS[0]).annotations
    dense_gate, given_gate = (trained.model.create_gate(stage, batch, {}) for stage in (DENSE_STAGE, GIVEN_STAGE))
    for kind in batch:
        logits = np.full(batch[kind].entity.shape, -9.0, np.float32)
        assert dense_gate(kind, logits).all()
        np.testing.assert_array_equal(given_gate(kind, logits), batch[kind].targets.ends)


def test_attention_weight_is_zero_for_unobserved_sender(trained):
    details = predict_clips(trained, VIDEOS[:2], True).details["video_0"]
    is_observed = np.isin(details.frame // 3, VIDEOS[0].tracks[3].frames // 3)
    assert details.entities == ("human_0", "human_1", "object_0", "object_1")
    for attention in (details.frame_attention, details.segment_attention):
        np.testing.assert_array_equal(attention[:, 0, 3] > 0, is_observed)
        assert not attention.diagonal(axis1=1, axis2=2).any()
        np.testing.assert_allclose(attention[:, 0].sum(axis=-1), 2, atol=1e-5)
    assert (details.boundary_probability[:-1][details.boundary[:-1]] >= 0.1).all()


def test_segments_are_invariant_to_frame_rate_and_frame_size(trained):
    clip = make_clip(7, 30, fps=15.0)
    tracks = tuple(t._replace(frames=np.arange(60), boxes=2 * t.boxes.repeat(2, axis=0)) for t in clip.tracks)
    info = clip.info._replace(fps=30.0, frames=60, width=1280.0, height=960.0)
    doubled_clip = clip._replace(name="doubled", info=info, frames=60, tracks=tracks)
    segments = predict_clips(trained, [clip, doubled_clip], True).segments
    halved = [
        segment._replace(video=clip.name, start=-(-segment.start // 2), end=-(-segment.end // 2))
        for segment in segments
        if segment.video == "doubled"
    ]
    assert_same_segments(halved, [segment for segment in segments if segment.video == clip.name])


def test_targets_match_annotated_segments(trained):
    clip = make_clip(8, 18, 1, 0)
    rows = [(0, 5, "idle"), (5, 9, "idle"), (12, 18, "reach")]
    segments = tuple(clip.segments["human_0"][0]._replace(start=a, end=b, label=label) for a, b, label in rows)
    targets = trained.model.resample_clip(clip._replace(segments={"human_0": segments})).annotations["human"].targets
    assert targets.label.ravel().tolist() == [0, 0, 0, -1, 2, 2]
    assert targets.next_label.ravel().tolist() == [0, 2, 2, -1, -1, -1]
    assert targets.ends.ravel().tolist() == [1, 0, 1, 1, 0, 1]
    assert targets.boundary.argmax() == 2  # Adjacent segments with equal labels are one run.


def test_causal_baseline_raises():
    with pytest.raises(InputError, match=r"model\.causal=True requires model\.network='assign'"):
        create_random_model("birnn_relational", {"model.causal": True})
