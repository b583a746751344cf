"""Reader of the ASSIGN and 2G-GCN release of CAD-120: a label pickle, a feature and box store, and dictionaries."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext, add_skip_hint, create_video_error
from hoi_jax.formats.videos import cad120
from hoi_jax.formats.videos.segments import LocatedSegment
from hoi_jax.formats.videos.tracks import PartBoxes, RawTrack, build_human_parts, build_object_tracks, repair_tracks
from hoi_jax.formats.videos.zarr_store import list_store_videos, load_features, read_array
from hoi_jax.io.files import read_text
from hoi_jax.io.pickle import load_pickle
from hoi_jax.records import PERSON, VideoSet

_SUBJECT_FILE = "video-id_to_subject.txt"
_ACTIVITY_FILE, _AFFORDANCE_FILE = "subactivity-id_to_subactivity-name.txt", "affordance-id_to_affordance-name.txt"
_FILE_NAMES = ("cad120data.pickle", "features.zarr", _SUBJECT_FILE, _ACTIVITY_FILE, _AFFORDANCE_FILE)
_JOINT_NAMES = [cad120.JOINTS[joint] for joint in cad120.UPPER_BODY_JOINTS]


class _PickleStub:
    """Replaces the release's classes during unpickling, and only stores their attributes."""


_STUB_CLASSES = {("vhoi.cad120classes", name): _PickleStub for name in ("CAD120Video", "CAD120VideoSegment")}


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the files of the release.

    Args:
        files: Candidate files and stores.

    Returns:
        The pickle, the store and the dictionaries.
    """
    return [file for file in files if file.name in _FILE_NAMES]


def read_video_sets(files: Sequence[Path], context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
    """Reads subjects, labels, tracks and features.

    Args:
        files: The result of `select_files`.
        context: Selects the videos, and receives the warnings.

    Yields:
        The name of a source, and its contents.
    """
    dictionaries = {file.name: _read_dictionary(file) for file in files if file.suffix == ".txt"}
    subjects = dictionaries.get(_SUBJECT_FILE)

    def includes_video(video: str) -> bool:
        if context.includes_video(video) and subjects is not None and video not in subjects:
            context.add_warning("Skipped videos that have no subject", video)
            return False
        return context.includes_video(video)

    classes: cad120.ObjectClasses = {}
    for file in sorted(files, key=Path.is_dir):  # The store is last, because the pickle has its objects' classes.
        if file.name == _SUBJECT_FILE and subjects:
            infos = {video: cad120.DEFAULT_INFO._replace(subjects=(subject,)) for video, subject in subjects.items()}
            yield str(file), VideoSet(videos={video: infos[video] for video in filter(includes_video, infos)})
        elif file.is_dir() and not context.labels_only:
            for video in filter(includes_video, list_store_videos(file)):
                with add_skip_hint(video):
                    yield str(file), _read_group(file / video, classes.get(video, {}), context)
        elif file.is_file() and file.suffix != ".txt":
            release = load_pickle(file, _STUB_CLASSES)
            if not isinstance(release, dict) or not all(isinstance(video, str) for video in release):
                raise InputError(f"{file}: not the CAD-120 release's dictionary of videos.")
            located_segments: list[LocatedSegment] = []
            for video in sorted(filter(includes_video, release)):
                try:
                    annotations = release[video]._video_segments
                    located_segments += _parse_annotations(file, video, annotations, dictionaries, context)
                    object_types = getattr(annotations[0], "object_type", {}) if annotations else {}
                    classes[video] = {int(number): str(name) for number, name in object_types.items()}
                except (AttributeError, TypeError, KeyError) as error:
                    raise create_video_error(file, video, f"not a video of the CAD-120 release ({error!r}).") from None
            yield str(file), cad120.build_label_set(located_segments, context)


def _read_dictionary(path: Path) -> dict[str, str]:
    entries: dict[str, str] = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        fields = line.strip().split(maxsplit=1)
        if fields and (len(fields) != 2 or entries.setdefault(fields[0], fields[1]) != fields[1]):
            raise InputError(f"{path}, line {line_number}: expected a unique key, a space and a value.")
    return entries


def _parse_annotations(
    path: Path, video: str, annotations: Any, dictionaries: Mapping[str, Mapping[str, str]], context: ReadContext
) -> Iterator[LocatedSegment]:
    """Prefers label names, which were annotated together with the frames, to ids, which came from other files."""
    for number, annotation in enumerate(annotations, 1):
        location = f"{path}, segment {number} of {video}"
        first, last = annotation.start_frame, annotation.end_frame
        if first is None or last is None:
            context.add_warning("Dropped segments that have no frames", location)
            continue
        if not 1 <= first <= last:
            raise create_video_error(location, video, f"the frames are {first} to {last}; expected 1 <= first <= last.")
        activity = getattr(annotation, "subactivity_name", None)
        activity = activity or dictionaries[_ACTIVITY_FILE][str(annotation.subactivity)]
        affordances = getattr(annotation, "object_affordance_name", None) or {
            slot: dictionaries[_AFFORDANCE_FILE][str(label)] for slot, label in annotation.object_affordance.items()
        }
        for segment in cad120.build_annotation_segments(video, int(first), int(last), activity, affordances):
            yield segment._replace(label=str(segment.label)), location


def _read_group(group: Path, classes: Mapping[int, str], context: ReadContext) -> VideoSet:
    """Reads one video's tracks from the store, and creates the loader of its features."""
    video, pose_path = group.name, group / "skeleton_2d_pose"
    features = {video: partial(load_features, group, {PERSON: "skeleton"})}
    if not (group / "objects_bounding_box").exists() and not (group / "skeleton_bounding_box").exists():
        context.add_warning("Videos that have features but no boxes", video)
        return VideoSet(videos={video: cad120.DEFAULT_INFO}, features=features)
    object_boxes = read_array(group / "objects_bounding_box", (None, None, 4))
    # The release replaced every 0 by NaN, even in a box that touches the image border.
    object_tracks = build_object_tracks(np.where(np.isnan(object_boxes), 0, object_boxes), classes)
    frame_count = len(object_boxes)
    main_part = PartBoxes(np.arange(frame_count), read_array(group / "skeleton_bounding_box", (frame_count, 4)))
    keypoints = read_array(pose_path, (frame_count, len(_JOINT_NAMES), 2)) if pose_path.exists() else None
    person = RawTrack(PERSON, "human", PERSON, build_human_parts(main_part, keypoints, _JOINT_NAMES))
    tracks = repair_tracks(video, [person, *object_tracks], context)
    info = cad120.DEFAULT_INFO._replace(frames=frame_count)
    return VideoSet({video: tracks}, videos={video: info}, features=features)
