"""Generated videos, and small models with random weights."""

import jax
import numpy as np
import pytest

from hoi_jax import load_config
from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.folds import ALL_DATA_FOLD
from hoi_jax.records import Segment, Track, VideoInfo, VideoSet
from hoi_jax.tasks.videos.metadata import build_video_metadata
from hoi_jax.tasks.videos.model import TrainedVideoModel, VideoModel

LABELS = {"human": ("idle", "lift", "reach"), "object": ("moved", "still")}
WIDTHS = {"human": 5, "object": 3}
TINY_OVERRIDES = {
    "model.hidden": 6,
    "model.geometry_width": 8,
    "train.max_shapes": 1,
    "data.fps": 10.0,
    "data.track_timeout_seconds": 1e6,
}


def make_track(rng, entity, kind, frames, missing=0.0):
    """Returns a random walk. A human's hand is unobserved in the fraction `missing` of the frames."""
    parts = ("hand", "head") if kind == "human" else ("",)
    shape = len(frames), len(parts), 2
    corner = rng.uniform(100, 400, shape[1:]) + rng.normal(0, 15, shape).cumsum(axis=0)
    boxes = np.concatenate([corner, corner + rng.uniform(20, 60, shape)], axis=-1).round(1)
    if kind == "human":
        boxes[rng.random(len(frames)) < missing, 0] = np.nan
    class_name = "person" if kind == "human" else str(rng.choice(["bowl", "cup"]))
    return Track(entity, kind, class_name, parts, np.asarray(frames), boxes)


def make_clip(
    seed, frames=45, humans=2, objects=2, *, fps=30.0, subjects=(), observed=None, missing=0.0, features=False
):
    """Returns a random video. `observed` maps some entities to their frames; the others are in every frame."""
    rng, name = np.random.default_rng(seed), f"video_{seed}"
    entities = {f"{kind}_{n}": kind for kind, count in (("human", humans), ("object", objects)) for n in range(count)}
    tracks, segments, appearance = [], {}, {}
    for entity, kind in entities.items():
        tracks.append(make_track(rng, entity, kind, (observed or {}).get(entity, np.arange(frames)), missing))
        edges = sorted({0, frames, *rng.integers(frames, size=3).tolist()})
        labels = np.roll(LABELS[kind] * 2, rng.integers(3)).tolist()
        segments[entity] = tuple(
            Segment(name, entity, kind, *row) for row in zip(edges, edges[1:], labels, strict=False)
        )
        appearance[entity] = rng.normal(size=(frames, WIDTHS[kind])).astype(np.float32)
        appearance[entity][rng.random(frames) < missing] = np.nan
    info = VideoInfo(tuple(subjects), frames, fps, 640.0, 480.0)
    return Clip(name, info, frames, tuple(tracks), segments, (lambda: appearance) if features else None)


def build_video_set(clips):
    return VideoSet(
        {clip.name: clip.tracks for clip in clips},
        tuple(segment for clip in clips for segments in clip.segments.values() for segment in segments),
        {clip.name: clip.info for clip in clips},
        {clip.name: clip.features for clip in clips if clip.features},
    )


def create_random_model(config="assign_boxes", overrides=None, *, features=False, clips=None):
    """Returns a model with large weights, so that its outputs vary often and are sensitive to every input."""
    config = load_config(config, TINY_OVERRIDES | {"gate.threshold": 0.1, "gate.peaks": True} | (overrides or {}))
    clips = clips or [make_clip(seed, features=features) for seed in range(3)]
    metadata = build_video_metadata(config, clips, WIDTHS if features else {})
    model, rng = VideoModel(config, metadata.schema), np.random.default_rng(0)
    template = jax.eval_shape(model.init_params, jax.random.key(0))
    params = jax.tree.map(
        lambda p: rng.normal(0, 1.5 * len(p) ** -0.5 if p.ndim > 1 else 0.1, p.shape).astype(p.dtype), template
    )
    stats, feature_stats = metadata.normalization.get(ALL_DATA_FOLD), metadata.feature_stats.get(ALL_DATA_FOLD)
    return TrainedVideoModel(model, params, stats, config.train.stages[-1], feature_stats)


def assert_same_segments(actual, expected):
    actual, expected = sorted(actual), sorted(expected)
    assert expected
    assert [row._replace(score=None) for row in actual] == [row._replace(score=None) for row in expected]
    assert [segment.score for segment in actual] == pytest.approx([segment.score for segment in expected], abs=1e-4)
