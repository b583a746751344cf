"""Reader of the raw CAD-120 annotations: labels, skeletons and object boxes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path

import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext, add_skip_hint, check_frame_count, create_video_error
from hoi_jax.formats.videos.names import format_object_id
from hoi_jax.formats.videos.segments import LocatedSegment, normalize_segments
from hoi_jax.formats.videos.tracks import PartBoxes, RawTrack, build_human_parts, compute_enclosing_boxes, repair_tracks
from hoi_jax.io.csv import open_rows, strip_trailing_cells
from hoi_jax.records import PERSON, Segment, VideoInfo, VideoSet

type ObjectClasses = dict[str, dict[int, str]]  # Class names by video id, then by 1-based object number.

DEFAULT_INFO = VideoInfo(fps=30.0, width=640.0, height=480.0)
JOINTS = (
    *("head", "neck", "torso", "left_shoulder", "left_elbow", "right_shoulder", "right_elbow"),
    *("left_hip", "left_knee", "right_hip", "right_knee", "left_hand", "right_hand", "left_foot", "right_foot"),
)
UPPER_BODY_JOINTS = (0, 1, 2, 3, 4, 5, 6, 11, 12)
_LABEL_FILE, _ACTIVITY_FILE = "labeling.txt", "activitylabel.txt"
_TRACK_FILE = re.compile(r"(\d+)(?:_obj(\d+))?\.txt")
# After the frame number, 11 joints have 10 orientation values and x, y, z, confidence. The last 4 have no orientation.
_JOINT_COLUMNS = [start + offset for start in (*range(11, 155, 14), *range(155, 171, 4)) for offset in range(4)]
_FOCAL_LENGTHS = (640 / 1.1147, -480 / 0.8336)  # The y axis of the world coordinates points up.
_PERSON_BOX_MARGIN = 0.2


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the files of CAD-120.

    Args:
        files: Candidate files.

    Returns:
        The label, activity, skeleton and object files.
    """
    tables = [file for file in files if _normalize_file_name(file) in (_LABEL_FILE, _ACTIVITY_FILE)]
    matches = {file: match for file in files if (match := _TRACK_FILE.fullmatch(_normalize_file_name(file)))}
    # Many formats have numeric file names, so a skeleton file is identified by its sibling files or its column count.
    directories = {file.parent for file in tables} | {file.parent for file, match in matches.items() if match[2]}
    return tables + [file for file in matches if file.parent in directories or _has_skeleton_rows(file)]


def _normalize_file_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")


def _has_skeleton_rows(path: Path) -> bool:
    try:
        with open_rows(path, _JOINT_COLUMNS[-1] + 1) as rows:
            return rows.line_number == 0 and len(strip_trailing_cells(next(iter(rows)))) == _JOINT_COLUMNS[-1] + 1
    except InputError:
        return False


def read_video_sets(files: Sequence[Path], context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
    """Reads subjects, labels and tracks.

    Args:
        files: The result of `select_files`.
        context: Selects the videos, and receives the warnings.

    Yields:
        The name of a source, and its contents.
    """
    classes: ObjectClasses = {}
    for file in files:
        if _normalize_file_name(file) == _ACTIVITY_FILE:
            yield str(file), VideoSet(videos=_read_activities(file, classes, context))
    track_files: dict[str, dict[int | None, Path]] = defaultdict(dict)  # By object number; None is the skeleton.
    for file in files:
        name = _normalize_file_name(file)
        if name == _LABEL_FILE:
            located_segments = sorted(_read_labels(file, classes, context), key=lambda row: row[0].video)
            yield str(file), build_label_set(located_segments, context)
        elif match := _TRACK_FILE.fullmatch(name):
            if context.includes_video(match[1]) and not context.labels_only:
                other_file = track_files[match[1]].setdefault(int(match[2]) if match[2] else None, file)
                if other_file != file:
                    raise create_video_error(file, match[1], f"{other_file} has a track of the same entity.")
        elif name != _ACTIVITY_FILE:
            raise InputError(f"{file}: CAD-120's files are labeling.txt, activityLabel.txt, ID.txt and ID_objN.txt.")
    for video, file_by_number in track_files.items():
        with add_skip_hint(video):
            raw_tracks = [_read_track(video, number, file, classes, context) for number, file in file_by_number.items()]
        frame_count = max(int(track.parts[""].frames.max(initial=0)) for track in raw_tracks) + 1
        tracks, info = repair_tracks(video, raw_tracks, context), DEFAULT_INFO._replace(frames=frame_count)
        yield str(next(iter(file_by_number.values()))), VideoSet({video: tracks}, videos={video: info})


def build_annotation_segments(
    video: str, first_frame: int, last_frame: int, activity: str, affordances: Mapping[int, str]
) -> Iterator[Segment]:
    """Converts one annotation to 0-based, half-open segments.

    Args:
        video: The video id.
        first_frame: The 1-based first frame.
        last_frame: The 1-based last frame, inclusive.
        activity: The person's sub-activity.
        affordances: Each object's label, by object number.

    Yields:
        The person's segment, and then one for each object.
    """
    yield Segment(video, PERSON, "human", first_frame - 1, last_frame, activity)
    for number, label in affordances.items():
        yield Segment(video, format_object_id(number), "object", first_frame - 1, last_frame, label)


def build_label_set(located_segments: Iterable[LocatedSegment], context: ReadContext) -> VideoSet:
    """Validates CAD-120 segments, of which adjacent ones may share a frame.

    Args:
        located_segments: Segments with their locations.
        context: Receives the warnings.

    Returns:
        The segments, and the frame rate and size of their videos.
    """
    segments = normalize_segments(located_segments, context, trim_shared_frame=True)
    return VideoSet(segments=segments, videos={segment.video: DEFAULT_INFO for segment in segments})


def _read_activities(path: Path, classes: ObjectClasses, context: ReadContext) -> dict[str, VideoInfo]:
    """Reads rows of id, activity, subject, 1:class, 2:class..., and adds the object classes to `classes`."""
    videos: dict[str, VideoInfo] = {}
    with open_rows(path, 3) as rows:
        for cells in map(strip_trailing_cells, rows):
            if not context.includes_video(video := rows.parse_text(cells[0], "the video id")):
                continue
            matches = [re.fullmatch(r"\s*(\d+)\s*:\s*(.*?)\s*", cell) for cell in cells[3:]]
            if len(cells) < 3 or ":" in cells[2] or not all(matches):
                raise create_video_error(rows.location, video, "expected id, activity, subject, 1:class, 2:class...")
            objects = {int(match[1]): match[2] for match in matches if match}
            info = DEFAULT_INFO._replace(subjects=(rows.parse_text(cells[2], "the subject").capitalize(),))
            if classes.setdefault(video, objects) != objects or videos.setdefault(video, info) != info:
                raise create_video_error(rows.location, video, "an earlier row has other objects or another subject.")
    return videos


def _read_labels(path: Path, classes: ObjectClasses, context: ReadContext) -> Iterator[LocatedSegment]:
    """Reads rows of id, first frame, last frame, sub-activity, and an affordance for each object."""
    object_counts = {video: len(objects) for video, objects in classes.items() if objects}
    with open_rows(path, 4) as rows:
        for cells in map(strip_trailing_cells, rows):
            if not context.includes_video(video := rows.parse_text(cells[0], "the video id")):
                continue
            with add_skip_hint(video):
                count = object_counts.setdefault(video, max(len(cells) - 4, 0))
                if len(cells) != 4 + count:
                    raise rows.create_error(f"{len(cells)} values; expected {4 + count} in a video of {count} objects.")
                first = rows.parse_integer(cells[1], "the first frame", minimum=1)
                last = rows.parse_integer(cells[2], "the last frame", minimum=first)
                activity, *affordances = (rows.parse_text(cell, "a label") for cell in cells[3:])
            for segment in build_annotation_segments(video, first, last, activity, dict(enumerate(affordances, 1))):
                yield segment, rows.location


def _read_track(video: str, number: int | None, path: Path, classes: ObjectClasses, context: ReadContext) -> RawTrack:
    """Reads the boxes of object `number`, or the person's skeleton if it is None."""
    if number is not None:
        parts = {"": PartBoxes(*_read_frame_rows(video, path, range(2, 6), context))}
        return RawTrack(format_object_id(number), "object", classes.get(video, {}).get(number, ""), parts)
    frames, values = _read_frame_rows(video, path, _JOINT_COLUMNS, context)
    positions, depth, confidence = np.split(values.reshape(len(frames), len(JOINTS), 4), [2, 3], axis=-1)
    # Pinhole projection to pixels. A joint without confidence becomes NaN.
    keypoints = positions / np.where((confidence > 0) & (depth > 0), depth, np.nan) * _FOCAL_LENGTHS + (320, 240)
    boxes = compute_enclosing_boxes(keypoints[:, UPPER_BODY_JOINTS])
    margin = _PERSON_BOX_MARGIN * (boxes[:, 2:] - boxes[:, :2])
    main_part = PartBoxes(frames, boxes + np.concatenate([-margin, margin], axis=1))
    return RawTrack(PERSON, "human", PERSON, build_human_parts(main_part, keypoints, JOINTS))


def _read_frame_rows(video: str, path: Path, columns: Sequence[int], context: ReadContext) -> tuple[np.ndarray, ...]:
    """Returns the 0-based frames and the values in `columns`, of rows that start with a 1-based frame."""
    values: dict[int, tuple[float, ...]] = {}
    with open_rows(path, 2) as rows:
        for cells in map(strip_trailing_cells, rows):
            if cells[0].strip().upper() == "END":
                continue
            frame = rows.parse_integer(cells[0], "the frame", minimum=1) - 1
            check_frame_count(rows.location, video, frame + 1)
            if len(cells) <= 2:
                context.add_warning("Treated rows without values as unobserved", rows.location)
            elif len(cells) <= columns[-1]:
                raise rows.create_error(f"{len(cells)} values; expected {columns[-1] + 1}.")
            elif frame in values:
                context.add_warning("Used the first row of duplicate frames", rows.location)
            else:
                values[frame] = rows.parse_floats([cells[column] for column in columns], repeat("a coordinate"))
    return np.array(list(values), int), np.array(list(values.values())).reshape(len(values), len(columns))
