"""Models of features without boxes and on pairs of entities, trained on files in Koppula's layout."""

import json
import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import hoi_jax
from hoi_jax import InputError
from hoi_jax.api.report import examine
from hoi_jax.data.sampler import Shards
from hoi_jax.data.videos.clips import build_tracked_clips
from hoi_jax.data.videos.folds import Fold
from hoi_jax.data.videos.standardization import compute_feature_stats, standardize_features
from hoi_jax.formats.videos.read import read_segments, read_videos
from hoi_jax.tasks.videos.inference import compute_video_outputs
from hoi_jax.tasks.videos.metadata import load_video_models
from hoi_jax.tasks.videos.model import VideoModel
from hoi_jax.tasks.videos.training import VideoTrainingProblem
from hoi_jax.training.workdir import Workdir
from hoi_jax.video.dropout import create_dropout
from hoi_jax.video.losses import label_loss
from tests.formats.videos.koppula_files import write_koppula_video
from tests.tasks.videos.helpers import make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")

OBJECT_IDS = {"1": (1,), "2": (2, 1), "3": (1, 2), "4": (1, 3, 2)}  # Only a test video has three objects.


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("koppula")
    for video, object_ids in OBJECT_IDS.items():
        write_koppula_video(root / "raw", video, 4, object_ids, seed=int(video))
    (root / "videos.csv").write_text("video,subject\n1,ann\n2,ann\n3,bo\n4,bo\n")
    hoi_jax.prepare_videos(root / "data", features=root / "raw", videos=root / "videos.csv")
    overrides = {"model.hidden": 8, "train.epochs": 2, "train.batch_size": 1, "data.folds": ("bo",)}
    hoi_jax.train("assign_koppula_causal", root / "data", root / "run", overrides=overrides)
    trained = load_video_models(Workdir(root / "run"), ["bo"])["bo"]
    return SimpleNamespace(root=root, path=root / "run", trained=trained, clips=read_clips(root / "raw"))


def read_clips(directory):
    return build_tracked_clips(read_videos(directory))


def compute_log_probs(trained, clips):
    """Returns each video's recognition and anticipation outputs as one (steps, values) array."""
    outputs = compute_video_outputs(trained, [trained.model.resample_clip(clip, n) for n, clip in enumerate(clips)])
    leaves = (jax.tree.leaves((video.recognition, video.anticipation)) for video in outputs)
    return [np.hstack([values.reshape(len(values), -1) for values in arrays]) for arrays in leaves]


def replace_features(clip, arrays):
    features = clip.features() | arrays
    return clip._replace(features=lambda: features)


def test_causal_model_sees_nothing_of_the_segment_that_it_anticipates(run, tmp_path):
    """Replaces segment 3 and both of its temporal edges, which changes the outputs from segment 3 on only."""
    write_koppula_video(tmp_path / "changed", "3", 4, OBJECT_IDS["3"], seed=3)
    write_koppula_video(tmp_path / "other", "3", 4, OBJECT_IDS["3"], seed=99)
    (expected,) = compute_log_probs(run.trained, run.clips[2:3])
    for name in ("3_2_3.txt", "3_3.txt", "3_3_4.txt"):
        shutil.copy(next((tmp_path / "other").rglob(name)), next((tmp_path / "changed").rglob(name)))
        (actual,) = compute_log_probs(run.trained, read_clips(tmp_path / "changed"))
        assert (actual != expected).any(axis=1).tolist() == [False, False, True, True]


def test_pair_features_reach_the_outputs_independently_of_packing_and_entity_order(run):
    clip, packed = run.clips[3], compute_log_probs(run.trained, run.clips)
    (alone,) = compute_log_probs(run.trained, [clip])
    np.testing.assert_allclose(alone, packed[3], atol=1e-5)
    (reordered,) = compute_log_probs(run.trained, [clip._replace(tracks=clip.tracks[::-1])])
    np.testing.assert_allclose(np.sort(reordered), np.sort(alone), atol=1e-5)
    for name in ("object_3->person", "person->object_1", "object_1->object_2"):
        for values in (1 - clip.features()[name], np.nan * clip.features()[name]):
            (changed,) = compute_log_probs(run.trained, [replace_features(clip, {name: values})])
            assert 1e-4 < abs(changed - alone).max() < np.inf


def test_missing_pair_features_are_rejected(run):
    features = {name: values for name, values in run.clips[1].features().items() if "->" not in name}
    with pytest.raises(InputError, match="takes human->object features, but 2 has none"):
        compute_log_probs(run.trained, [run.clips[1]._replace(features=lambda: features)])


def test_evaluation_scores_the_predictions_of_both_heads_by_segment(run):
    predictions, scores = hoi_jax.predict(run.path, run.root / "raw"), hoi_jax.evaluate(run.path)["object"]
    segments = read_segments(run.root / "raw", leave_out=["1", "2"])
    truth = {row[:4]: row.label for row in segments if row.kind == "object"}
    for name, rows, offset in (("", predictions.segments, 0), ("_anticipation", predictions.anticipated, 1)):
        pairs = np.array([(truth[key], row.label) for row in rows if (key := (*row[:3], row.start + offset)) in truth])
        f1 = [2 * (pairs == label).all(axis=1).sum() / (pairs == label).sum() for label in np.unique(pairs)]
        assert scores[f"segment{name}_macro_f1"] == pytest.approx(100 * np.mean(f1))


def test_renamed_training_video_is_recognized_by_its_features(run, tmp_path):
    for video, seed in (("copy", 2), ("new", 50)):
        write_koppula_video(tmp_path / "raw", video, 4, OBJECT_IDS["2"], seed)
    hoi_jax.prepare_videos(tmp_path / "data", features=tmp_path / "raw")
    timelines = examine(run.path, data=tmp_path / "data").timelines
    assert [timeline.video for timeline in timelines] == ["new"]


def test_streaming_rejects_pair_features(run):
    with pytest.raises(InputError, match="pairs of entities"):
        hoi_jax.load_stream(run.path)


def test_statistics_come_from_the_training_videos_and_are_optional_in_a_stored_run(run, tmp_path):
    expected = np.concatenate([clip.features()["person"] for clip in run.clips[:2]]).mean(axis=0)
    np.testing.assert_allclose(run.trained.feature_stats["human"].mean, expected)
    path = shutil.copytree(run.path, tmp_path / "run") / "model.json"
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "feature_moments"}))
    raw = load_video_models(Workdir(path.parent), ["bo"])["bo"]
    np.testing.assert_equal(
        raw.model.resample_clip(run.clips[0]).load_features(raw.feature_stats), run.clips[0].features()
    )


def test_training_batches_are_standardized_and_weighted_for_their_fold(run):
    folds = {"first": Fold(["1", "2"]), "second": Fold(["3", "4"])}
    config = hoi_jax.load_config(run.trained.model.config, {"train.batch_size": 2, "loss.balance": 1.0})
    stats = compute_feature_stats(run.clips, folds, ["human"])
    problem = VideoTrainingProblem(VideoModel(config, run.trained.model.schema), run.clips, folds, {}, stats)
    for fold in folds:
        batch = problem.create_batches(fold, Shards(1, (0,))).dataset[0]
        human, objects = batch.windows["human"].cells, batch.windows["object"].cells
        np.testing.assert_allclose(human.observations.appearance[human.lanes.present].mean(axis=0), 0, atol=1e-5)
        assert human.observations.pairs.values["object"].shape[-2] == 3  # the most objects of any fold
        counts = np.bincount(objects.targets.label[objects.lanes.present])
        totals = counts * batch.label_weights["object"][0, : len(counts)]
        np.testing.assert_allclose(totals[counts > 0], totals[0], rtol=1e-5)


def test_standardization_removes_offset_and_scale_and_ignores_unobserved_rows():
    clip = make_clip(0, humans=1, features=True, missing=0.3)
    values = clip.features()["human_0"] * np.float32([1, 1e-3, 1e3, 1, 0]) + np.float32([0, 0, 0, 1e4, 7])
    stats = compute_feature_stats([replace_features(clip, {"human_0": values})], {"a": Fold([clip.name])}, ["human"])
    standardized = standardize_features(values, stats["a"]["human"])
    np.testing.assert_allclose(np.nanmean(standardized, axis=0), 0, atol=1e-3)
    np.testing.assert_allclose(np.nanstd(standardized, axis=0), [1, 1, 1, 1, 0], atol=1e-3)


def test_dropout_preserves_the_mean_and_follows_cell_ids():
    ids, ones = np.arange(6), np.ones((6, 2001), np.float32)
    first, second = create_dropout(jax.random.key(0), 0.75, ids)((ones, ones))
    assert np.unique(first).tolist() == [0, 4]
    assert (np.mean(first), np.mean(first * second)) == pytest.approx((1, 1), abs=0.1)
    np.testing.assert_array_equal(create_dropout(jax.random.key(0), 0.75, ids[::-1])(ones)[::-1], first)


def test_label_loss_is_weighted_by_the_true_label():
    loss = label_loss(np.full((3, 2), -1.0), np.array([0, 1, -1]), np.array([2.0, 3.0]))
    assert loss.tolist() == [2, 3, 0]
