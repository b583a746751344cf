"""Reads the user's boxes for `extract`, and matches them to the input photos and videos."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hoi_jax.data.images.annotations import convert_annotations_to_detections
from hoi_jax.errors import InputError, format_count_warning, format_truncated_list
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.formats.registry import has_content
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.names import match_images
from hoi_jax.records import ImageDetections, Track, VideoInfo
from hoi_jax.vision.failures import UnreadableMediaError
from hoi_jax.vision.media import MediaFile, remove_video_suffix

logger = logging.getLogger(__name__)


class VideoTracks(NamedTuple):
    """The tracks of one video. The result cache stores the fields by position."""

    name: str
    info: VideoInfo
    tracks: tuple[Track, ...]


def read_input_boxes(
    paths: Sequence[Path], files: Sequence[MediaFile]
) -> dict[MediaFile, ImageDetections | VideoTracks]:
    """Reads boxes and matches them to files by name. Unmatched names on either side are logged.

    Args:
        paths: Detections, annotations or tracks, in any supported format.
        files: The photos and videos.

    Returns:
        The boxes of each file that has a match.
    """
    is_video = has_content(paths, "videos")
    records: Sequence = _read_tracks(paths) if is_video else _read_image_boxes(paths, files)
    names = [record.name if is_video else record.image for record in records]
    candidates = [file for file in files if file.is_video == is_video]
    keys = list(map(remove_video_suffix, names)) if is_video else names
    indices = match_images([file.name for file in candidates], keys).tolist()
    boxes = {file: records[index] for file, index in zip(candidates, indices, strict=True) if index >= 0}
    if not boxes:
        inputs = format_truncated_list([file.name for file in files])
        raise InputError(f"`boxes` lists {format_truncated_list(names) or 'nothing'}, but the inputs are {inputs}.")
    unlisted_paths = [file.path for file in files if file not in boxes]
    unmatched_names = [names[index] for index in np.setdiff1d(np.arange(len(names)), indices)]
    for warning in format_count_warning("Skipped inputs that `boxes` does not list", unlisted_paths):
        logger.warning(warning)
    for warning in format_count_warning("Listed in `boxes` but not among the inputs", unmatched_names):
        logger.warning(warning)
    return boxes


def check_box_coordinates(
    path: Path, boxes: Float[np.ndarray, "boxes 4"], stated_size: Float[np.ndarray, "2"], size: tuple[int, int]
) -> None:
    """Rejects boxes in another coordinate system than the picture's, which would get the features of other regions.

    Args:
        path: The photo or video.
        boxes: All of its input boxes. A row of NaN is ignored.
        stated_size: The width and height in the boxes' file, or NaN for each.
        size: The width and height of the upright picture.

    Raises:
        UnreadableMediaError: The sizes differ, or no size is stated and a box is outside the picture.
    """
    width, height = stated_size
    actual_size = f"the upright picture has {size[0]} x {size[1]} pixels"
    if abs(width - size[0]) > 1 or abs(height - size[1]) > 1:
        raise UnreadableMediaError(f"{path}: its boxes are for {width:g} x {height:g} pixels, but {actual_size}.")
    boxes = boxes[~np.isnan(boxes).any(axis=1)]
    if np.isnan(width + height) and (is_outside := (boxes[:, :2] > size).any(axis=1)).any():
        raise UnreadableMediaError(
            f"{path}: the box {boxes[is_outside][0].tolist()} is outside the picture: {actual_size}. "
            "Rescale the boxes or, if they are correct, state that width and height in `boxes`."
        )


def _read_image_boxes(paths: Sequence[Path], files: Sequence[MediaFile]) -> list[ImageDetections]:
    if has_content(paths, "detections"):
        photos = [file.path for file in files if not file.is_video]
        return [detections._replace(features=None) for detections in read_detections(paths, photos=photos)]
    return list(convert_annotations_to_detections(read_interactions(paths)))


def _read_tracks(paths: Sequence[Path]) -> list[VideoTracks]:
    videos = read_videos(paths)
    for name, tracks in videos.tracks.items():
        if any(track.boxes.shape[2] != 4 for track in tracks):
            raise InputError(f"{format_truncated_list(paths)}: {name} has 3D boxes, but features need boxes in pixels.")
    return [VideoTracks(name, videos.videos.get(name, VideoInfo()), tracks) for name, tracks in videos.tracks.items()]
