"""Reader of the raw KIT Bimanual Actions dataset, and of other recordings in its layout."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from types import GenericAlias
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from tqdm import tqdm

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.read_context import ReadContext, add_skip_hint, check_frame_count
from hoi_jax.formats.videos import tracks
from hoi_jax.formats.videos.tracks import PartBoxes, RawTrack
from hoi_jax.io.csv import open_rows
from hoi_jax.io.files import get_extension
from hoi_jax.io.json import read_json
from hoi_jax.names import natural_sort_key
from hoi_jax.records import Segment, VideoInfo, VideoSet

ACTIONS = (
    *("idle", "approach", "retreat", "lift", "place", "hold", "pour"),
    *("cut", "hammer", "saw", "stir", "screw", "drink", "wipe"),
)
HANDS = ("left_hand", "right_hand")
IMAGE_WIDTH, IMAGE_HEIGHT = 640.0, 480.0
_HAND_JOINT_COUNT = 21
# The components of a take, named after the end of their path.
_METADATA, _LABELS = "rgb/metadata.csv", ".json"
_TRACK_COMPONENTS = ("2d_objects", "3d_objects", "hand_pose")
_COMPONENT_PATH = re.compile(
    r"/(subject[^/]*)/([^/]+)/(take[^/]*?)(\.json|/[23]d_objects|/hand_pose|/(?:rgb|depth)/metadata\.csv)(?:\.gz)?$",
    re.IGNORECASE,
)


class _Box3D(Struct):
    """The fields are in the order of a `Track` box."""

    x0: float
    y0: float
    x1: float
    y1: float
    z0: float
    z1: float


class _Object3D(Struct):
    bounding_box: _Box3D
    class_name: str
    instance_name: str
    certainty: float = 1.0


class _Box2D(Struct):
    """A center and a size, as fractions of the image size."""

    x: float
    y: float
    w: float
    h: float


class _Candidate(Struct):
    certainty: float


class _Object2D(Struct):
    bounding_box: _Box2D
    candidates: list[_Candidate]


class _Keypoint(Struct):
    x: float
    y: float
    confidence: float


class _Detection(NamedTuple):
    entity: str
    class_name: str
    certainty: float
    box: tuple[float, ...]


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the components of KIT takes.

    Args:
        files: Candidate files and directories.

    Returns:
        The label files, metadata files, and directories of per-frame files.
    """
    return [file for file in files if _COMPONENT_PATH.search(file.absolute().as_posix())]


def read_video_sets(
    files: Sequence[Path], context: ReadContext, in_pixels: bool | None = None
) -> Iterator[tuple[str, VideoSet]]:
    """Reads each take's labels, metadata and tracks.

    Args:
        files: The result of `select_files`.
        context: Selects the videos, and receives the warnings.
        in_pixels: Whether to read 2D boxes and hand poses instead of 3D boxes. By default, true if all takes have them.

    Yields:
        The name of a source, and its contents.
    """
    takes = _group_by_take(files, context)
    if in_pixels is None:
        tracked = {video: paths for (_, video), paths in takes.items() if paths.keys() & _TRACK_COMPONENTS}
        incomplete = [video for video, paths in tracked.items() if not paths.keys() >= set(_TRACK_COMPONENTS)]
        if 0 < len(incomplete) < len(tracked) and not context.labels_only:
            raise InputError(
                f"{format_truncated_list(incomplete)}: unlike the other takes, one of {', '.join(_TRACK_COMPONENTS)} "
                "is missing. Add it, pass `leave_out`, or convert with `from_format=kit-2d` or `from_format=kit-3d`."
            )
        in_pixels = not incomplete or not any("3d_objects" in paths for paths in tracked.values())
    for (subject, video), paths in tqdm(takes.items(), desc="KIT takes", delay=2, disable=None, leave=False):
        with add_skip_hint(video):
            metadata = _read_metadata(paths[_METADATA]) if _METADATA in paths else {}
            info = VideoInfo((subject,), fps=metadata.get("fps"))
            if _LABELS in paths:
                segments = tuple(_read_segments(paths[_LABELS], video, context))
                yield str(paths[_LABELS]), VideoSet(segments=segments, videos={video: info})
            directories = {component: paths[component] for component in _TRACK_COMPONENTS if component in paths}
            if context.labels_only or not directories:
                yield str(next(iter(paths.values()))), VideoSet(videos={video: info})
                continue
            if in_pixels:
                size = metadata.get("framewidth", IMAGE_WIDTH), metadata.get("frameheight", IMAGE_HEIGHT)
                info = info._replace(width=size[0], height=size[1])
                raw_tracks, frame_count = _read_2d_tracks(video, directories, size, context)
            else:
                raw_tracks, frame_count = _read_3d_tracks(video, directories, context)
            source, info = str(next(iter(directories.values())).parent), info._replace(frames=frame_count)
            yield source, VideoSet({video: tracks.repair_tracks(video, raw_tracks, context)}, videos={video: info})


def _group_by_take(files: Sequence[Path], context: ReadContext) -> dict[tuple[str, str], dict[str, Path]]:
    """Returns the component paths by subject and video. KIT distributes each component in a separate directory."""
    takes: dict[tuple[str, str], dict[str, Path]] = defaultdict(dict)
    for file in files:
        if not (match := _COMPONENT_PATH.search(file.absolute().as_posix())):
            raise InputError(f"{file}: not in KIT's layout, subject_N/task_NAME/take_M.json or take_M/3d_objects/.")
        video, component = "-".join(match.groups()[:3]), match[4].lower().lstrip("/")
        if context.includes_video(video) and (other_file := takes[match[1], video].setdefault(component, file)) != file:
            raise InputError(f"{file} and {other_file} are the same take. Pass only one of them.")
    return dict(sorted(takes.items(), key=lambda take: natural_sort_key(take[0][1])))


def _read_metadata(path: Path) -> dict[str, float]:
    """Reads the frame rate and size from rows of name, type and value."""
    with open_rows(path, 2) as rows:
        entries = ((cells[0].strip().lower(), [*cells, "", ""][2]) for cells in rows)
        names = ("fps", "framewidth", "frameheight")
        values = {name: rows.parse_float(cell, name) for name, cell in entries if name in names}
    if "fps" not in values or min(values.values()) <= 0:
        raise InputError(f"{path}: expected an fps row, and values greater than 0.")
    return values


def _read_segments(path: Path, video: str, context: ReadContext) -> Iterator[Segment]:
    labels: dict[str, list] = read_json(path, dict[str, list[int | list[int | str | None] | None]])
    if not labels or not all(map(_parse_hand, labels)):
        raise InputError(f"{path}: the keys must be left_hand and right_hand, not {', '.join(labels) or 'none'}.")
    for key, items in labels.items():
        boundaries = [item for item in items[::2] if isinstance(item, int) and item >= 0]
        if items and len(items) != 2 * len(boundaries) - 1:
            raise InputError(f"{path}, {key}: frames and actions must alternate, starting and ending with a frame.")
        for (start, end), action in zip(pairwise(boundaries), items[1::2], strict=True):
            location = f"{path}, {key} at frame {start}"
            if isinstance(action, list):
                context.add_warning("Read only the action of [action, object class, instance] labels", video)
                action = action[0] if action else None
            if end < start:
                raise InputError(f"{location}: the next boundary, {end}, is an earlier frame.")
            if action is not None and action not in range(len(ACTIONS)):
                raise InputError(f"{location}: action {action!r} is not a KIT action id, 0 to {len(ACTIONS) - 1}.")
            if end == start:
                context.add_warning("Dropped segments that have no frames", location)
            elif isinstance(action, int):
                yield Segment(video, _parse_hand(key), "human", start, end, ACTIONS[action])


def _parse_hand(name: str) -> str:
    """Returns the entity id for `RightHand`, `right hand` and so on, or an empty string if `name` is not a hand."""
    return {"lefthand": "left_hand", "righthand": "right_hand"}.get(re.sub(r"[\W_]", "", name).lower(), "")


def _read_frames(video: str, directory: Path, schema: type | GenericAlias, context: ReadContext) -> dict[int, list]:
    """Returns the list that each frame's JSON file contains, validated against `schema`."""
    files: dict[int, Path] = {}
    for file in sorted(directory.iterdir()):
        if match := re.fullmatch(r"frame_?(\d+)\.json(\.gz)?", file.name, re.IGNORECASE):
            check_frame_count(file, video, int(match[1]) + 1)
            if (other_file := files.setdefault(int(match[1]), file)) != file:
                raise InputError(f"{file} and {other_file.name} are the same frame.")
        elif not file.name.startswith("."):
            if get_extension(file) == ".json" and re.search(r"\d", file.name):
                raise InputError(f"{file}: a frame's file must be named frame_<number>.json. Rename or remove it.")
            context.add_warning("Ignored files that are not named frame_<number>.json", file)
    if not files:
        raise InputError(f"{directory}: the directory contains no frame_<number>.json files.")
    if missing_count := max(files) + 1 - len(files):
        context.add_warning("Treated frames without a file as unobserved", f"{missing_count} in {directory}")
    return {frame: read_json(files[frame], schema) for frame in sorted(files)}


def _read_3d_detections(video: str, directory: Path, context: ReadContext) -> dict[int, list[_Detection]]:
    def convert_object(item: _Object3D) -> _Detection:
        hand, box = _parse_hand(item.class_name), astuple(item.bounding_box)
        return _Detection(hand or item.instance_name.strip(), hand or item.class_name.strip(), item.certainty, box)

    objects_by_frame = _read_frames(video, directory, list[_Object3D], context)
    return {frame: list(map(convert_object, objects)) for frame, objects in objects_by_frame.items()}


def _group_by_entity(video: str, detections: Mapping[int, list[_Detection]], context: ReadContext) -> list[RawTrack]:
    entities: dict[str, dict[int, _Detection]] = defaultdict(dict)
    for frame, frame_detections in detections.items():
        for detection in sorted(frame_detections, key=lambda detection: -detection.certainty):
            if entities[detection.entity].setdefault(frame, detection).box != detection.box:
                message = "Used the most certain, or else the first, of an entity's several boxes in one frame"
                context.add_warning(message, f"{detection.entity} of {video} at frame {frame}")
    raw_tracks = []
    for entity, by_frame in entities.items():
        class_counts = Counter(detection.class_name for detection in by_frame.values())
        class_name = tracks.select_majority_class(video, entity, class_counts, context)
        main_part = PartBoxes(np.array(list(by_frame)), np.array([detection.box for detection in by_frame.values()]))
        raw_tracks.append(RawTrack(entity, "human" if entity in HANDS else "object", class_name, {"": main_part}))
    return raw_tracks


def _read_3d_tracks(video: str, directories: Mapping[str, Path], context: ReadContext) -> tuple[list[RawTrack], int]:
    """Returns the 3D tracks and the frame count."""
    if "3d_objects" not in directories:
        raise InputError(f"{next(iter(directories.values()))}: this take has no 3d_objects directory.")
    if len(directories) > 1:
        context.add_warning("Read the 3D boxes, and not 2d_objects or hand_pose (see `from_format=kit-2d`)", video)
    detections = _read_3d_detections(video, directories["3d_objects"], context)
    return _group_by_entity(video, detections, context), max(detections) + 1


def _read_2d_tracks(
    video: str, directories: Mapping[str, Path], image_size: tuple[float, float], context: ReadContext
) -> tuple[list[RawTrack], int]:
    """Returns the tracks in pixels and the frame count."""
    if directories.keys() == {"3d_objects"} or ("2d_objects" in directories and "3d_objects" not in directories):
        cause = "pixel boxes need both 2d_objects and 3d_objects, because only the latter has instance ids."
        raise InputError(f"{next(iter(directories.values())).parent}: {cause}")
    for component in {"2d_objects", "hand_pose"} - directories.keys():
        context.add_warning(f"Read takes without their {component} directory", video)
    raw_tracks, last_frame = [], 0
    if "2d_objects" in directories:
        objects = _read_frames(video, directories["2d_objects"], list[_Object2D], context)
        detections = _read_3d_detections(video, directories["3d_objects"], context)
        for frame in detections:
            detections[frame] = list(_match_2d_boxes(detections[frame], objects.get(frame, []), image_size))
            if len(detections[frame]) < len(objects.get(frame, [])):
                context.add_warning("Dropped 2D boxes that match no 3D object", video)
        raw_tracks += _group_by_entity(video, detections, context)
        last_frame = max(*objects, *detections)
    if "hand_pose" in directories:
        poses = _read_frames(video, directories["hand_pose"], list[dict[str, _Keypoint]], context)
        if any(len(people) > 1 for people in poses.values()):
            context.add_warning("Read the first of several hand poses in a frame", video)
        raw_tracks += [_build_hand_track(hand, poses, image_size) for hand in HANDS]
        last_frame = max(last_frame, *poses)
    return raw_tracks, last_frame + 1


def _match_2d_boxes(
    detections: Sequence[_Detection], objects: Sequence[_Object2D], image_size: tuple[float, float]
) -> Iterator[_Detection]:
    """Replaces 3D boxes by 2D ones. These have no id, but each has the certainty of the 3D object derived from it."""
    width, height = image_size
    boxes_by_certainty = defaultdict(list)
    for object_2d in objects:
        for candidate in object_2d.candidates:
            boxes_by_certainty[candidate.certainty].append(object_2d.bounding_box)
    for detection in detections:
        if detection.entity not in HANDS and boxes_by_certainty[detection.certainty]:
            box = boxes_by_certainty[detection.certainty].pop(0)
            x, y, half_width, half_height = box.x * width, box.y * height, box.w * width / 2, box.h * height / 2
            yield detection._replace(box=(x - half_width, y - half_height, x + half_width, y + half_height))


def _build_hand_track(hand: str, poses: Mapping[int, list[dict[str, _Keypoint]]], size: Sequence[float]) -> RawTrack:
    keys = [f"{'LHand' if hand == 'left_hand' else 'RHand'}_{joint}" for joint in range(_HAND_JOINT_COUNT)]
    keypoints = np.full((len(poses), _HAND_JOINT_COUNT, 2), np.nan)
    for row, people in enumerate(poses.values()):
        for joint, point in enumerate(map(people[0].get, keys) if people else ()):
            if point and point.confidence:
                keypoints[row, joint] = point.x * size[0], point.y * size[1]
    main_part = PartBoxes(np.array(list(poses)), tracks.compute_enclosing_boxes(keypoints))
    return RawTrack(hand, "human", hand, tracks.build_human_parts(main_part, keypoints))
