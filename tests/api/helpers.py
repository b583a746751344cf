"""Tiny video runs, and inputs of the released ASSIGN model."""

from operator import attrgetter
from types import SimpleNamespace

import numpy as np

import hoi_jax
from hoi_jax.data.videos.clips import Clip
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.records import Segment, VideoInfo
from tests.tasks.videos.helpers import TINY_OVERRIDES, build_video_set, make_clip, make_track

ONE_EPOCH_OVERRIDES = TINY_OVERRIDES | {
    "train.epochs": 1,
    "train.batch_size": 4,
    "data.validation_fraction": 0.0,
    "train.min_batches": 1,
}
GOLDEN_OVERRIDES = {"model.hidden": 8}
# The released class order.
CAD120_LABELS = {
    "human": "reaching moving pouring eating drinking opening placing closing null cleaning",
    "object": "movable stationary reachable pourable pourto containable drinkable openable placeable closeable "
    "cleanable cleaner",
}

get_segment_span = attrgetter("video", "entity", "kind", "start", "end")


def make_three_subject_clips(**options):
    return [make_clip(seed, 22 + seed, subjects="abc"[seed % 3], missing=0.2, **options) for seed in range(6)]


def train_video_run(directory, clips, config, folds, overrides=None):
    """Returns the run's `path` and `data`, and the videos of subject a as `clips` and as files in `test`."""
    run = SimpleNamespace(path=directory / "run", data=directory / "data", test=directory / "test", clips=clips[::3])
    write_videos(build_video_set(clips), directory / "plain")
    write_videos(build_video_set(run.clips), run.test)
    hoi_jax.prepare_videos(run.data, directory / "plain")
    for fold in folds:
        hoi_jax.train(config, run.data, run.path, fold=fold, overrides=ONE_EPOCH_OVERRIDES | (overrides or {}))
    return run


def load_golden_arrays(real_data, name):
    arrays = dict(np.load(real_data / "golden" / f"assign_{name}.npz"))
    return arrays, {key.removeprefix("weights/"): arrays[key] for key in arrays if key.startswith("weights/")}


def build_golden_clip(arrays, label_names, case, name="video", subject="Subject1"):
    """The golden input at 30 frames/s, labeled with the released model's output."""
    rng, tracks, segments, features = np.random.default_rng(0), [], {}, {}
    for kind in ("human", "object"):
        for lane, rows in enumerate(arrays[f"inputs/{kind}"].swapaxes(0, 1)):
            entity = f"{kind}_{lane}"
            tracks.append(make_track(rng, entity, kind, np.arange(72)))
            features[entity] = rng.normal(size=(72, rows.shape[1]))
            features[entity][2::3] = rows
            if kind in label_names:
                labels = np.array(label_names[kind].split())[
                    arrays[f"{case}/{kind}_recognition"][:, lane].argmax(axis=1)
                ]
                segments[entity] = [
                    Segment(name, entity, kind, 3 * step, 3 * step + 3, label)
                    for step, label in enumerate(labels.tolist())
                ]
    return Clip(name, VideoInfo((subject,), 72, 30.0), 72, tuple(tracks), segments, lambda: features)
