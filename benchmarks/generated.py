"""Generated inputs of real sizes, and a one-epoch model to run on them."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

import hoi_jax
from hoi_jax.data.images.dataset import ImageSplit
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.records import PERSON, ImageDetections, Interactions, Segment, Track, VideoInfo, VideoSet, Vocabulary

VIDEO_INFO = VideoInfo(fps=30.0, width=640.0, height=480.0)


def generate_tracks(frames: int, humans: int, objects: int, parts: int) -> tuple[Track, ...]:
    """A human has `parts` boxes, and an object one."""
    rng, tracks = np.random.default_rng(0), []
    for number, kind in enumerate(["human"] * humans + ["object"] * objects):
        names = tuple(f"part_{part}" for part in range(parts)) if kind == "human" else ("",)
        corner = 200 + 180 * np.sin(rng.uniform(0, 6, 2) + rng.normal(0, 0.02, (frames, len(names), 2)).cumsum(axis=0))
        boxes = np.concatenate([corner, corner + 40], axis=-1).round()
        tracks.append(Track(f"{kind}_{number}", kind, "", names, np.arange(frames), boxes))
    return tuple(tracks)


def generate_labeled_videos(count: int, frames: int, humans: int, objects: int, parts: int = 1) -> VideoSet:
    """Each entity has ten segments of equal length."""
    tracks, names = generate_tracks(frames, humans, objects, parts), [f"video_{n}" for n in range(count)]
    segments = [
        Segment(name, track.entity, track.kind, label * frames // 10, (label + 1) * frames // 10, f"label_{label}")
        for name in names
        for track in tracks
        for label in range(10)
    ]
    return VideoSet(dict.fromkeys(names, tracks), tuple(segments), dict.fromkeys(names, VIDEO_INFO))


def generate_noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).random(shape, np.float32)


def add_features(videos: VideoSet, width: int) -> VideoSet:
    def features(name: str) -> dict[str, np.ndarray]:
        tracks = videos.tracks[name]
        frames = videos.videos[name].frames or max(track.frames[-1] for track in tracks) + 1
        return {track.entity: generate_noise(frames, width) for track in tracks}

    return replace(videos, features={name: partial(features, name) for name in videos.tracks})


def generate_crowded_image(vocabulary: Vocabulary, rows: int, people: int = 10) -> ImageSplit:
    """Detections with 1024 features and 18 keypoints that give at least `rows` (pair, verb) rows."""
    rng, verbs = np.random.default_rng(0), Counter(name for _, name in vocabulary.classes)
    names, others = [PERSON] * people, cycle(sorted(verbs.keys() - {PERSON}))
    while people * (sum(verbs[name] for name in names) - verbs[PERSON]) < rows:
        names.append(next(others))
    corner = rng.uniform(0, 300, (len(names), 2))
    box = np.concatenate([corner, corner + rng.uniform(20, 170, corner.shape)], axis=1)
    size, features = np.array([VIDEO_INFO.width, VIDEO_INFO.height]), generate_noise(len(names), 1024)
    score, keypoints = rng.uniform(0.1, 1, len(names)), 400 * generate_noise(len(names), 18, 3)
    detections = ImageDetections("crowd.jpg", size, box, np.array(names), score, keypoints, lambda: features)
    verb = next(verb for verb, name in vocabulary.classes if name == names[-1])
    pair = box[:1], box[-1:], np.array(names[-1:]), np.array([verb])
    return ImageSplit(Interactions(("crowd.jpg",), size[None], np.zeros(1, int), *pair), [detections])


def train_one_epoch(config: str, directory: Path) -> Path:
    """Returns the work directory. Its humans have three boxes each."""
    if not (directory / config).exists():
        write_videos(generate_labeled_videos(1, 120, 2, 8, parts=3), directory / f"{config}-plain")
        hoi_jax.prepare_videos(directory / f"{config}-data", directory / f"{config}-plain")
        overrides = {"train.epochs": 1, "train.stages": "learned"}
        hoi_jax.train(config, directory / f"{config}-data", directory / config, fold="none", overrides=overrides)
    return directory / config
