"""Counts each tracker's id switches: `python -m benchmarks.tracking bottle-detection.mp4 TRACKS VIDEOS`.

The video is from intel-iot-devkit/sample-videos, and the tables are CAD-120's.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from hoi_jax.data.extractor_config import Recipe, TrackerName
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.records import ImageDetections, Track
from hoi_jax.vision.extractor import Extractor
from hoi_jax.vision.frames import Video
from hoi_jax.vision.pictures import Picture
from hoi_jax.vision.tracking import Tracker, get_frame_boxes

_FPS, _MIN_SCORE = 5, 0.8


class LabeledFrame(NamedTuple):
    """The input of a tracker for one frame, with the true entities."""

    seconds: float
    picture: Picture
    detections: ImageDetections
    true_entities: Sequence[str | None]  # of each box; None for a box that is not scored


def label_bottles(seconds: float, picture: Picture, detections: ImageDetections) -> LabeledFrame:
    """Applies the model-labeled truth of the video: each bottle stays in, and returns to, its third of the frame.

    Args:
        seconds: The frame's timestamp.
        picture: The frame.
        detections: Its boxes.

    Returns:
        The frame with the true entity of each bottle's box.
    """
    thirds = (3 * detections.box[:, ::2].mean(axis=1) // picture.size[0]).tolist()
    names = [
        str(third) if name == "bottle" else None for third, name in zip(thirds, detections.class_name, strict=True)
    ]
    return LabeledFrame(seconds, picture, detections, names)


def render_objects(tracks: Sequence[Track], rng: np.random.Generator) -> Iterator[LabeledFrame]:
    """Generates frames of real object tracks, in which the objects of a class are rectangles of the same color.

    Args:
        tracks: The tracks of a video of 640 x 480 pixels and 30 frames per second.
        rng: Draws the colors, and the 20% of the boxes that are dropped.

    Yields:
        Five frames per second.
    """
    objects = [track for track in tracks if track.kind == "object"]
    colors = {track.class_name: tuple(rng.integers(256, size=3).tolist()) for track in objects}
    for frame in range(0, max(track.frames[-1] for track in objects) + 1, 30 // _FPS):
        rows = [(track, box) for track in objects for box in get_frame_boxes(track, frame).tolist()]
        image = Image.new("RGB", (640, 480), "gray")
        for track, box in sorted(rows, key=lambda row: row[1][0] - row[1][2]):  # Narrow objects are in front.
            ImageDraw.Draw(image).rectangle(box, colors[track.class_name])
        rows = [row for row in rows if rng.random() > 0.2]
        boxes, classes = np.array([box for _, box in rows]).reshape(-1, 4), [track.class_name for track, _ in rows]
        detections = ImageDetections("", np.zeros(2), boxes, np.array(classes, str), np.full(len(rows), 0.95))
        yield LabeledFrame(frame / 30, Picture("", image, image.size), detections, [track.entity for track, _ in rows])


def count_errors(frames: Iterable[LabeledFrame], method: TrackerName, fps: float = _FPS) -> dict[str, int]:
    """Tracks one video.

    Args:
        frames: Its sampled frames.
        method: The tracker.
        fps: The rate of `frames`.

    Returns:
        Counts of the changes of a true entity's id, of the changes of an id's true entity, of the scored boxes
        without an id, of the ids of scored and of other boxes, and of the frames with several people.
    """
    tracker, ids, true_entities = Tracker(fps, _MIN_SCORE, method), defaultdict(list), defaultdict(list)
    untracked_count, crowded_count, all_ids = 0, 0, set()
    for frame in frames:
        entities = tracker.update_tracks(frame.detections, frame.picture, frame.seconds)
        all_ids |= {entity.name for entity in entities.values()}
        crowded_count += sum(entity.kind == "human" for entity in entities.values()) > 1
        for row, true_entity in enumerate(frame.true_entities):
            if true_entity and row in entities:
                ids[true_entity].append(entities[row].name)
                true_entities[entities[row].name].append(true_entity)
            untracked_count += bool(true_entity) and row not in entities
    return {
        "switches": sum(first != second for names in ids.values() for first, second in pairwise(names)),
        "transfers": sum(first != second for names in true_entities.values() for first, second in pairwise(names)),
        "untracked boxes": untracked_count,
        "ids": len(true_entities),
        "other ids": len(all_ids) - len(true_entities),
        "frames with several people": crowded_count,
    }


def _print_results(video_path: Path, *table_paths: Path) -> None:
    video, extractor = Video(video_path), Extractor(Recipe())

    def detect_frame(number: int, picture: Picture) -> LabeledFrame:
        return label_bottles(number / video.fps, picture, extractor.extract_frames([picture])[0].detections)

    pictures = {frame.number: frame.picture() for frame in video.sample_frames(_FPS)}
    frames = list(map(detect_frame, pictures, pictures.values()))
    mirrored_frames = [
        detect_frame(frame.number, (picture := frame.picture())._replace(image=ImageOps.mirror(picture.image)))
        for frame in video.iterate_frames()
        if frame.number - 3 in pictures
    ]
    reversed_frames = [frame._replace(seconds=video.seconds - frame.seconds) for frame in reversed(frames)]
    videos = read_videos(table_paths).tracks.values()
    for method in ("bytetrack", "appearance"):
        print(method, "video", count_errors(frames, method))
        print(method, "reversed", count_errors(reversed_frames, method))
        for stride in (2, 5):
            print(method, f"{_FPS / stride:g} fps", count_errors(frames[::stride], method, _FPS / stride))
        print(method, "mirrored", count_errors(mirrored_frames, method))
        rng = np.random.default_rng(0)
        counts = [count_errors(render_objects(tracks, rng), method) for tracks in videos]
        print(method, "CAD-120", {key: sum(row[key] for row in counts) for key in counts[0]})


if __name__ == "__main__":
    _print_results(*map(Path, sys.argv[1:]))
