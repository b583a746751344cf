"""Generates videos in which a hand reaches for objects on a table, moves them, and retreats."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from hoi_jax.formats.videos.segments import convert_labels_to_segments
from hoi_jax.records import Segment, Track, VideoInfo, VideoSet

_FPS, _WIDTH, _HEIGHT = 10.0, 640.0, 480.0
_AFFORDANCES = {"reach": "reachable", "move": "movable"}  # of the active object; otherwise "stationary"
_TABLE_CORNERS = (60, 300), (580, 420)


def generate_videos(count: int, seed: int) -> VideoSet:
    """Generates videos of one hand and one to three objects.

    Args:
        count: The number of videos.
        seed: The random seed.

    Returns:
        Noisy tracks, and the true segments of each entity.
    """
    rng = np.random.default_rng(seed)
    tracks, infos = {}, {}
    segments: list[Segment] = []
    for index in range(count):
        video = f"scene_{index}"
        positions, actions, active_objects = zip(*_generate_frames(rng), strict=True)
        paths = np.array(positions).swapaxes(0, 1)
        affordances = np.array([_AFFORDANCES.get(action, "stationary") for action in actions])
        object_indices = range(1, len(paths))
        labels = [np.where(np.equal(active_objects, i), affordances, "stationary").tolist() for i in object_indices]
        entities = [("hand", "human"), *((f"cup_{i}", "object") for i in object_indices)]
        tracks[video] = tuple(_create_track(*entity, path, rng) for entity, path in zip(entities, paths, strict=True))
        for entity, frame_labels in zip(entities, [actions, *labels], strict=True):
            segments += convert_labels_to_segments(video, *entity, frame_labels)
        infos[video] = VideoInfo((), len(actions), _FPS, _WIDTH, _HEIGHT)
    return VideoSet(tracks, tuple(segments), infos)


def _generate_frames(rng: np.random.Generator) -> Iterator[tuple[Float[np.ndarray, "entities 2"], str, int]]:
    """Yields each frame's positions (the hand's first), the hand's action, and the index of the active object."""
    home = rng.uniform((200, 80), (440, 160))
    positions = np.vstack([home, rng.uniform(*_TABLE_CORNERS, (int(rng.integers(1, 4)), 2))])
    for _ in range(rng.integers(1, 3)):
        active = int(rng.integers(1, len(positions)))
        goal = rng.uniform(*_TABLE_CORNERS)
        goal[0] = (positions[active, 0] + rng.uniform(150, 370) - 60) % 520 + 60  # at least 150 pixels away
        targets = {"idle": home, "reach": positions[active].copy(), "move": goal, "retreat": home}
        for action, target in targets.items():
            for position in np.linspace(positions[0], target, rng.integers(8, 16)):
                positions[[0, active] if action == "move" else 0] = position
                yield positions.copy(), action, active


def _create_track(entity: str, kind: str, path: Float[np.ndarray, "frames 2"], rng: np.random.Generator) -> Track:
    """Simulates a tracker: boxes have Gaussian noise, and 3% are missing."""
    frames = np.flatnonzero(rng.random(len(path)) > 0.03)
    boxes = np.hstack([path - 20, path + 20])[frames] + rng.normal(0, 1, (len(frames), 4))
    return Track(entity, kind, "", ("",), frames, boxes.round(1)[:, None])
