"""The additions of the `boxes_video` config: training windows, the frame head, and decoding of both levels."""

from collections import Counter
from operator import itemgetter

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hoi_jax.data.sampler import Shards
from hoi_jax.data.videos.folds import Fold
from hoi_jax.tasks.videos.batches import build_entity_batches
from hoi_jax.tasks.videos.model import LEARNED_STAGE
from hoi_jax.tasks.videos.predictions import decode_segments, predict_clips
from hoi_jax.tasks.videos.training import VideoTrainingProblem
from hoi_jax.training.problem import StepContext
from hoi_jax.video.model import Outputs
from tests.tasks.videos.helpers import create_random_model, make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")

SHORT_TIMEOUT = {"data.track_timeout_seconds": 0.3}


@pytest.fixture(scope="module")
def trained():
    overrides = {"train.window": 8, "train.epochs": 20, "train.min_batches": 1}
    return create_random_model("boxes_video", overrides | SHORT_TIMEOUT, features=True)


def create_dataset(trained, clips):
    folds = {"fold": Fold([clip.name for clip in clips])}
    problem = VideoTrainingProblem(trained.model, clips, folds, {"fold": trained.normalization})
    return problem.create_batches("fold", Shards()).dataset


def test_windows_are_independent_and_proportional_to_video_length(trained):
    clips = [make_clip(0, 120, features=True, observed={"object_0": np.r_[30:60]}), make_clip(1, 12, features=True)]
    covered_steps = set()
    for batch in create_dataset(trained, clips):
        humans = batch.windows["human"].cells
        window_lengths = Counter(humans.lanes.video[humans.entity == 0].tolist())
        assert sorted(window_lengths) == [0, 1, 2, 4, 6, 8]
        assert {length for sample, length in window_lengths.items() if sample != 1} == {8}
        covered_steps |= set(humans.step[humans.entity == 0].tolist())
        for window in batch.windows.values():
            lanes, entity = jax.tree.map(itemgetter(0), (window.cells.lanes, window.cells.entity))
            changes = (lanes.video[1:] != lanes.video[:-1]) | (entity[1:] != entity[:-1])
            np.testing.assert_array_equal(lanes.first, np.insert(changes, 0, True, 0) & (entity >= 0))
            np.testing.assert_array_equal(lanes.last, np.insert(changes, len(changes), True, 0) & (entity >= 0))
    assert covered_steps >= set(range(40))


def test_frame_loss_has_no_gradient_in_segment_level(trained):
    video = trained.model.resample_clip(make_clip(0, features=True))
    batch = video.build_batch(trained.normalization, video.load_features())

    def compute_frame_loss(params):
        context = StepContext(None, jax.random.key(0), jnp.zeros(()))
        return trained.model.compute_loss(LEARNED_STAGE, params, batch, context)["human_frame"].total

    gradients = jax.jit(jax.grad(compute_frame_loss))(trained.params)
    nonzero = {name for name, gradient in gradients.items() if any(map(np.any, jax.tree.leaves(gradient)))}
    assert nonzero == {"encoder", "frame_level", "frame_head"}


def test_decoding_weights_both_levels_and_ends_segment_within_step(trained):
    video = trained.model.resample_clip(make_clip(0, 60, 1, 0))
    # The segment level changes its label at frame 20, and the frame level, whose weight is 0.7, at frame 30.
    logits = (video.frame_ranges.end - 0.5 - np.array([[20], [30]]))[..., None]
    segment_level, frame_level = ({"human": x} for x in np.stack([-logits, logits, np.full_like(logits, -99)], axis=-1))
    outputs = Outputs(recognition=segment_level, anticipation=segment_level, frame_recognition=frame_level)
    segments = list(decode_segments(trained, video, outputs, "recognition"))
    assert [(segment.start, segment.end, segment.label) for segment in segments] == [(0, 27, "idle"), (27, 60, "lift")]
    assert all(0.95 < segment.score < 1 for segment in segments)
    assert [segment.end for segment in decode_segments(trained, video, outputs, "anticipation")] == [20, 60]


def test_viterbi_with_interpolation_labels_same_frames_in_fewer_segments(trained):
    def list_labeled_frames(segments):
        return sorted((row.video, row.entity, frame) for row in segments for frame in range(row.start, row.end))

    observed = {"object_0": np.r_[0:3, 24:27], "object_1": [12]}
    clips = [
        make_clip(seed, 27, fps=fps, observed=observed, features=True) for seed, fps in enumerate([4.0, 25.0, 240.0])
    ]
    clips.append(make_clip(3, 1, 1, 1, features=True))
    overrides = SHORT_TIMEOUT | {"predict.switch_cost": 0.0, "predict.interpolate": False}
    actual = predict_clips(trained, clips).segments
    reference = predict_clips(create_random_model("boxes_video", overrides, features=True), clips).segments
    assert list_labeled_frames(actual) == list_labeled_frames(reference) == sorted(set(list_labeled_frames(actual)))
    assert len(actual) < len(reference)


@pytest.mark.parametrize("video_count", [3, 32], ids=["one row", "several rows"])
def test_geometry_of_packed_batch_matches_unpacked_videos(video_count):
    limits = dict.fromkeys(("speed", "scale", "aspect", "size", "rotation", "shift"), 0.0) | {"mirror": False}
    overrides = {f"augment.{name}": value for name, value in limits.items()}
    trained = create_random_model("boxes_video", overrides | {"train.batch_size": 32, "train.min_batches": 1})
    clips = [make_clip(seed, 30, 2, 5, observed={"object_0": np.r_[5:20]}) for seed in range(video_count)]
    batch = jax.tree.map(itemgetter(0), create_dataset(trained, clips)[0])
    packed = jax.device_get(jax.jit(lambda batch: build_entity_batches(batch, trained.model.schema))(batch))
    chex.assert_rank(packed["human"].entity, 2 if video_count == 3 else 3)
    for index, clip in enumerate(clips):
        for kind, unpacked in trained.model.resample_clip(clip).build_batch(trained.normalization, {}).items():
            actual = jax.tree.map(itemgetter(packed[kind].lanes.video == index), packed[kind].observations.geometry)
            expected = jax.tree.map(itemgetter(unpacked.entity >= 0), unpacked.observations.geometry)
            chex.assert_trees_all_equal((actual.role, actual.neighbor_role), (expected.role, expected.neighbor_role))
            is_linked = expected.neighbor_role >= 0
            np.testing.assert_allclose(actual.node, expected.node, atol=1e-3)
            np.testing.assert_allclose(actual.edge[is_linked], expected.edge[is_linked], atol=1e-3)
