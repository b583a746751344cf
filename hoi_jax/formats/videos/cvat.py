"""Reader of "CVAT for video 1.1" files: the export of a job, a task or a project."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.boxes import get_box_error
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.read_context import ReadContext, add_skip_hint, check_limit, require_regular_file
from hoi_jax.formats.videos.tracks import (
    PartBoxes,
    TrackCollector,
    TrackRow,
    compute_enclosing_boxes,
    infer_entity_kind,
)
from hoi_jax.io.files import get_extension, open_input
from hoi_jax.io.xml import LINE_NUMBER_ATTRIBUTE, iterate_root_children
from hoi_jax.limits import MAX_BOXES_PER_VIDEO, MAX_ENTITIES, MAX_FRAMES, MAX_PARTS
from hoi_jax.names import normalize_unicode
from hoi_jax.records import KINDS, Segment, Track, VideoInfo, VideoSet

# Attribute names. CVAT renumbers tracks, and a job's export does not name its video, so attributes store the ids.
VIDEO, ENTITY, KIND, PART, ACTION = "video", "entity", "kind", "part", "action"
# In CVAT, an attribute change lasts only until the next keyframe, and a tracker's boxes are all keyframes. So an
# action is set at its first frame, and continues through the frames whose value is SAME_ACTION.
SAME_ACTION, NO_ACTION = "(same)", "(none)"
DEFAULT_LABELS = {kind: f"({kind})" for kind in KINDS}  # For entities without a class.
BOX_ATTRIBUTES = ("xtl", "ytl", "xbr", "ybr")
_UNDEFINED = "__undefined__"  # CVAT's value for an attribute that is not set.


class _Task(NamedTuple):
    name: str  # Empty for a job.
    info: VideoInfo
    start: int = 0
    step: int = 1
    end: float = math.inf  # Exclusive.
    offset: int = 0  # A project's export adds this to the task's frame numbers.


class _ActionChange(NamedTuple):
    frame: int
    action: str  # Empty for no action.
    is_track_start: bool
    line_number: str


class _Track(NamedTuple):
    track_id: int
    line_number: int
    label: str
    attributes: dict[str, str]
    frames: Int[np.ndarray, " shapes"]
    boxes: Float[np.ndarray, "shapes 4"]
    is_outside: Bool[np.ndarray, " shapes"]
    action_changes: list[_ActionChange]
    group_id: str
    is_skeleton_point: bool = False

    @property
    def durations(self) -> Int[np.ndarray, " shapes"]:
        """The number of frames that each shape is visible for: until the next shape, or 0 if it is outside."""
        return np.maximum(np.diff(self.frames, append=self.frames[-1]), 1) * ~self.is_outside


# An invalid track is stored as its error, which is raised only if its video is not skipped.
type _ParsedTracks = list[_Track | InputError]


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the CVAT exports.

    Args:
        files: Candidate files.

    Returns:
        The XML files with an `annotations` element near their start.
    """
    return [file for file in files if get_extension(file) == ".xml" and _has_annotations_element(file)]


def _has_annotations_element(path: Path) -> bool:
    with open_input(path) as file:
        return b"<annotations" in file.read(4096).replace(b"\0", b"")  # Also matches UTF-16.


def read_video_sets(files: Sequence[Path], context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
    """Reads each task or job as one video.

    Args:
        files: The result of `select_files`.
        context: Selects the videos, and receives the warnings.

    Yields:
        The name of a file, and one video's tracks, segments and frame size.
    """
    location_by_video: dict[str, str] = {}
    for file in files:
        for location, task, tracks in _read_tasks(file, context):
            video = normalize_unicode(_get_video_id(location, task, tracks, file, context))
            if not context.includes_video(video):
                continue
            with add_skip_hint(video):
                if video in location_by_video:
                    fix = "Export each video once, as a task and not as jobs, and give the videos unique names."
                    raise InputError(f"{location}: the video {video!r} is also in {location_by_video[video]}. {fix}")
                location_by_video[video] = location
                yield str(file), _build_video_set(video, task, tracks, file, context)


def _read_tasks(path: Path, context: ReadContext) -> Iterator[tuple[str, _Task, _ParsedTracks]]:
    """Yields the location, metadata and tracks of each task."""
    tasks = {"": _Task("", VideoInfo())}
    tracks: dict[str, _ParsedTracks] = defaultdict(list)
    for element in iterate_root_children(path):
        if element.tag == "meta":
            tasks = _parse_tasks(element, path) or tasks
        elif element.tag == "image":
            raise InputError(f'{path} is in "CVAT for images", which has no tracks. Export as "CVAT for video 1.1".')
        elif element.tag == "track":
            task_id = next(iter(tasks)) if len(tasks) == 1 else element.get("task_id", "")
            if task_id not in tasks:
                cause = f"task_id {task_id!r} is not among the tasks {format_truncated_list(tasks)}."
                raise InputError(f"{_format_location(path, element)}: {cause}")
            try:
                tracks[task_id] += _parse_tracks(element, tasks[task_id], path, context)
            except InputError as error:
                tracks[task_id].append(error)
    for task_id, task in tasks.items():
        yield f"{path}, task {task_id}" if len(tasks) > 1 else str(path), task, tracks[task_id]


def _parse_tasks(meta: Element, path: Path) -> dict[str, _Task]:
    tasks: dict[str, _Task] = {}
    offset, subset = 0, None
    for task in (*meta.iterfind("job"), *meta.iter("task")):
        location = _format_location(path, task)
        step_match = re.search(r"step\s*=\s*([1-9]\d{0,8})", task.findtext("frame_filter", ""))
        step = int(step_match[1]) if step_match else 1
        start, size = (_parse_integer(task.findtext(tag) or "0", tag, location) for tag in ("start_frame", "size"))
        width, height = (_parse_frame_size(task, meta, tag, location) for tag in ("width", "height"))
        # A project numbers the frames of each subset's tasks consecutively.
        if task.findtext("subset") != subset:
            offset, subset = 0, task.findtext("subset")
        source = task.findtext("source") or meta.findtext("source") or ""
        name, info = (Path(source).stem or task.findtext("name", "")).strip(), VideoInfo(width=width, height=height)
        end = start + (size - 1) * step + 1 if size else math.inf
        tasks[task.findtext("id", "").strip()] = _Task(name, info, start, step, end, offset)
        offset += start + size * step
    return tasks


def _parse_frame_size(task: Element, meta: Element, tag: str, location: str) -> int | None:
    elements = task.findall(f"original_size/{tag}") or meta.findall(f"original_size/{tag}")
    return (_parse_integer(elements[0].text, tag, location) or None) if elements else None


def _parse_tracks(element: Element, task: _Task, path: Path, context: ReadContext) -> list[_Track]:
    """Parses a `track` element. A skeleton becomes a track for each point, with the skeleton's attributes."""
    if {shape.tag for shape in element} != {"skeleton"}:
        return [_parse_track(element, task, path, context)] if len(element) else []
    sublabels = dict.fromkeys(point.get("label", "") for point in element.iterfind("skeleton/points"))
    if len(sublabels) > MAX_PARTS or "" in sublabels or not sublabels:
        cause = f"a skeleton must have 1 to {MAX_PARTS:,} points, each with a label."
        raise InputError(f"{_format_location(path, element)}: {cause}")
    point_tracks = {sublabel: Element("track", element.attrib) for sublabel in sublabels}
    positions = {point.get("label"): point.get("points", "") for point in reversed(element.findall("skeleton/points"))}
    for skeleton in element:
        points = {point.get("label"): point for point in skeleton.iterfind("points")}
        if len(points) < len(skeleton.findall("points")):
            raise InputError(f"{_format_location(path, skeleton)}: two points of the skeleton have the same label.")
        for sublabel, point_track in point_tracks.items():
            fields = points[sublabel].attrib if sublabel in points else {"outside": "1", "points": positions[sublabel]}
            positions[sublabel] = fields.get("points", "")
            shape = SubElement(point_track, "points", skeleton.attrib | fields)
            if skeleton.get("outside") == "1":
                shape.set("outside", "1")
            shape.extend(skeleton.iterfind("attribute"))
    for attribute in element.iterfind("skeleton/points/attribute"):
        context.add_warning("Ignored the CVAT attributes of skeleton points", attribute.get("name"))
    tracks = []
    for sublabel, point_track in point_tracks.items():
        track = _parse_track(point_track, task, path, context)
        part = "/".join(filter(None, (track.attributes.get(PART), normalize_unicode(sublabel).strip())))
        tracks.append(track._replace(attributes=track.attributes | {PART: part}, is_skeleton_point=True))
    return tracks


def _parse_track(element: Element, task: _Task, path: Path, context: ReadContext) -> _Track:
    track_location = _format_location(path, element)
    for shape in element:
        if shape.tag != "box" and (shape.tag != "points" or ";" in shape.get("points", "")):
            cause = f"the track has the shape {shape.tag}, but only boxes, single points and skeletons are read."
            raise InputError(f"{track_location}: {cause} Redraw it as a box, or delete it.")
    shapes = [(_parse_integer(shape.get("frame"), "frame", _format_location(path, shape)), shape) for shape in element]
    attributes: dict[str, str] = {}
    frames: list[int] = []
    boxes, outside_flags, changes = [], [], []
    for exported_frame, shape in sorted(shapes, key=lambda pair: pair[0]):
        frame, location = exported_frame - task.offset, _format_location(path, shape)
        previous_action = attributes.get(ACTION, SAME_ACTION)
        for attribute in shape:
            attributes[attribute.get("name", "").strip().lower()] = normalize_unicode(attribute.text or "").strip()
        if (action := attributes.get(ACTION, SAME_ACTION)) not in (previous_action, SAME_ACTION):
            action = "" if action in (NO_ACTION, _UNDEFINED) else action
            changes.append(_ActionChange(frame, action, not frames, shape.attrib[LINE_NUMBER_ATTRIBUTE]))
        if (outside := shape.get("outside", "0").strip().lower()) not in ("0", "1", "false", "true"):
            raise InputError(f"{location}: outside is {outside!r}; it must be 0 or 1.")
        outside_flags.append(outside in ("1", "true"))
        if frame < task.start or (frame >= task.end and not outside_flags[-1]):
            first, last = task.start + task.offset, task.end + task.offset - 1
            raise InputError(f"{location}: frame {exported_frame} is outside its task's frames, {first} to {last}.")
        frames.append(frame)
        boxes.append(_parse_box(shape, location, context))
    for name in attributes.keys() - {VIDEO, ENTITY, KIND, PART, ACTION}:
        context.add_warning(f"Ignored CVAT attributes (labels belong in one named {ACTION})", name)
    track_id = _parse_integer(element.get("id"), "id", track_location)
    line_number, label = int(element.attrib[LINE_NUMBER_ATTRIBUTE]), normalize_unicode(element.get("label", "")).strip()
    defined = {name: value for name, value in attributes.items() if value != _UNDEFINED}
    arrays = np.array(frames), np.array(boxes), np.array(outside_flags)
    return _Track(track_id, line_number, label, defined, *arrays, changes, element.get("group_id", "0"))


def _parse_box(shape: Element, location: str, context: ReadContext) -> list[float]:
    is_box = shape.tag == "box"
    cells = [shape.get(name, "") for name in BOX_ATTRIBUTES] if is_box else shape.get("points", "").split(",") * 2
    try:
        box, angle = list(map(float, cells)), math.radians(float(shape.get("rotation", 0)))
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    except ValueError:
        raise InputError(f"{location}: a coordinate or the rotation is missing, or not a number: {cells}.") from None
    if angle and not get_box_error(box):
        context.add_warning("Replaced rotated boxes by their axis-aligned bounding boxes", location)
        x, y, width, height = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]
        half_width, half_height = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
        box = [x - half_width, y - half_height, x + half_width, y + half_height]
    if error_message := get_box_error(box):
        raise InputError(f"{location}: the {error_message}.")
    return box


def _get_video_id(location: str, task: _Task, tracks: _ParsedTracks, path: Path, context: ReadContext) -> str:
    """Returns the tracks' `video` attribute, or else the task's name, or else the name of the file or its directory."""
    ids = sorted({track.attributes.get(VIDEO, "") for track in tracks if isinstance(track, _Track)} - {""})
    if len(ids) > 1:
        raise InputError(f"{location}: the tracks of one task name several videos, {format_truncated_list(ids)}.")
    if ids or task.name:
        return ids[0] if ids else task.name
    require_regular_file(path)
    stem = Path(path.name.removesuffix(".gz")).stem
    video = stem if stem != "annotations" else context.get_directory_name(path.parent)  # CVAT's default file name.
    context.add_warning("Named videos after their file, because a job's export does not name them", video)
    return video


def _build_video_set(video: str, task: _Task, parsed: _ParsedTracks, path: Path, context: ReadContext) -> VideoSet:
    tracks_by_entity: dict[str, list[_Track]] = defaultdict(list)
    box_count = 0
    for track in parsed:
        if isinstance(track, InputError):
            raise track
        frame_count = int(track.frames[-1]) + (not track.is_outside[-1])
        check_limit(f"{path}, line {track.line_number}", video, frame_count, MAX_FRAMES, "frames")
        tracks_by_entity[track.attributes.get(ENTITY, "")].append(track)
        box_count += int(track.durations.sum())
    check_limit(path, video, box_count, MAX_BOXES_PER_VIDEO, "boxes")
    unnamed_tracks = _group_unnamed_tracks(video, tracks_by_entity, path, context)
    check_limit(path, video, len(tracks_by_entity) + len(unnamed_tracks), MAX_ENTITIES, "entities")
    for tracks in unnamed_tracks:
        # An id derived from the label could match the features of a deleted track, such as `person_1`.
        names = (f"cvat_{number}" for number in count(tracks[0].track_id))
        entity = next(name for name in names if name not in tracks_by_entity)
        tracks_by_entity[entity] = tracks
        context.add_warning("Generated ids for tracks that have no entity id", f"{entity} of {video}")
    collector = TrackCollector(context)
    segments: list[Segment] = []
    for entity, tracks in tracks_by_entity.items():
        first_rows = _build_first_rows(video, entity, tracks, path, context)
        segments += _build_segments(first_rows[0], tracks, task, path)
        for first_row, track in zip(first_rows, tracks, strict=True):
            if not (track.is_outside.all() or context.labels_only):
                collector.add_boxes(first_row, _interpolate_boxes(track), str(path), track.line_number)
        if all(track.is_outside.all() for track in tracks):
            context.add_warning("Created no track for entities that are never observed", f"{entity} of {video}")
    built_tracks = tuple(
        _add_bounding_box(track) if all(row.is_skeleton_point for row in tracks_by_entity[track.entity]) else track
        for track in collector.build_tracks().get(video, ())
    )
    return VideoSet({video: built_tracks} if built_tracks else {}, tuple(segments), {video: task.info})


def _group_unnamed_tracks(
    video: str, tracks_by_entity: dict[str, list[_Track]], path: Path, context: ReadContext
) -> list[list[_Track]]:
    """Removes the tracks without an entity id from `tracks_by_entity`, and returns those of each new entity.

    A skeleton is instead added to the entity of the only human box in its CVAT group.
    """
    unnamed: dict[int, list[_Track]] = defaultdict(list)  # The points of a skeleton share a key.
    for track in tracks_by_entity.pop("", []):
        unnamed[track.track_id if track.is_skeleton_point else -1 - len(unnamed)].append(track)
    humans_by_group: dict[str, dict[int, list[_Track]]] = defaultdict(dict)
    for tracks in (*tracks_by_entity.values(), *unnamed.values()):
        for track in tracks:
            is_grouped_box = track.group_id != "0" and not track.is_skeleton_point
            if is_grouped_box and _build_first_row(video, "", track, path).kind == "human":
                humans_by_group[track.group_id][id(tracks)] = tracks
    for key, tracks in list(unnamed.items()):
        if tracks[0].is_skeleton_point and len(humans := humans_by_group[tracks[0].group_id]) == 1:
            next(iter(humans.values())).extend(unnamed.pop(key))
            context.add_warning(
                "Joined skeletons with the human of their group", f"{path}, line {tracks[0].line_number}"
            )
    return list(unnamed.values())


def _build_first_rows(
    video: str, entity: str, tracks: Sequence[_Track], path: Path, context: ReadContext
) -> list[TrackRow]:
    """Builds a row for each track. Skeletons take the class and kind of the entity's box, whose label must differ."""
    rows = [_build_first_row(video, entity, track, path) for track in tracks]
    box_row = next((row for row, track in zip(rows, tracks, strict=True) if not track.is_skeleton_point), None)
    if box_row is None:
        if rows[0].kind == "object" and not tracks[0].attributes.get(KIND):
            context.add_warning(f"Read skeletons as objects (for people, set {KIND} to human)", tracks[0].label)
        return rows
    return [
        row._replace(class_name=box_row.class_name, kind=row.kind if track.attributes.get(KIND) else box_row.kind)
        if track.is_skeleton_point
        else row
        for row, track in zip(rows, tracks, strict=True)
    ]


def _add_bounding_box(track: Track) -> Track:
    """Adds the bounding box of the observed keypoints as the entity's full box."""
    boxes = compute_enclosing_boxes(track.boxes[..., :2])
    return track._replace(parts=("", *track.parts), boxes=np.concatenate([boxes[:, None], track.boxes], axis=1))


def _build_first_row(video: str, entity: str, track: _Track, path: Path) -> TrackRow:
    default_kind = next((kind for kind, label in DEFAULT_LABELS.items() if label == track.label), None)
    kind = track.attributes.get(KIND, "").lower() or default_kind or infer_entity_kind(track.label)
    if kind not in KINDS:
        raise InputError(f"{path}, line {track.line_number}: {KIND} is {kind!r}; it must be human or object.")
    class_name = "" if default_kind else track.label
    return TrackRow(video, 0, entity, kind, class_name, track.attributes.get(PART, ""), tuple(track.boxes[0]))


def _interpolate_boxes(track: _Track) -> PartBoxes:
    """Interpolates linearly between keyframes, as CVAT does. An export omits the frames that a frame step skips."""
    durations = track.durations
    keyframes = np.repeat(np.arange(len(durations)), durations)
    offsets = np.arange(len(keyframes)) - (np.cumsum(durations) - durations)[keyframes]
    motion = np.diff(track.boxes, axis=0, append=track.boxes[-1:])
    boxes = track.boxes[keyframes] + motion[keyframes] * (offsets / durations[keyframes])[:, None]
    return PartBoxes(track.frames[keyframes] + offsets, boxes)


def _build_segments(row: TrackRow, tracks: Sequence[_Track], task: _Task, path: Path) -> Iterator[Segment]:
    """Yields one entity's segments. An action lasts until the next change, or until the entity's last track ends."""
    actions: dict[int, str] = {}  # By start frame.
    current = _ActionChange(-1, "", False, "")
    for change in sorted(change for track in tracks for change in track.action_changes):
        if change.frame == current.frame and current.action not in ("", change.action):
            cause = f"{row.entity!r} starts {change.action!r} here, but {current.action!r} at line"
            raise InputError(f"{path}, line {change.line_number}: {cause} {current.line_number}.")
        if not (change.is_track_start and change.action == current.action):  # A split track repeats its action.
            actions[change.frame], current = change.action, change
    end = int(max(_compute_track_end(track, task) for track in tracks))
    for start, next_start in pairwise([*actions, end]):
        if actions[start] and start < min(next_start, end):
            yield Segment(row.video, row.entity, row.kind, start, min(next_start, end), actions[start])


def _compute_track_end(track: _Track, task: _Task) -> float:
    last = int(track.frames[-1])
    # No keyframe can follow a task's last frame, so an action that is still set there includes that frame.
    return last if track.is_outside[-1] and last < task.end - 1 else min(last + task.step, task.end)


def _format_location(path: Path, element: Element) -> str:
    return f"{path}, line {element.get(LINE_NUMBER_ATTRIBUTE)}"


def _parse_integer(text: str | None, name: str, location: str) -> int:
    if match := re.fullmatch(r"\s*(\d{1,15})(\.0{0,2})?\s*", text or ""):
        return int(match[1])
    raise InputError(f"{location}: {name} is {'missing' if text is None else repr(text)}; it must be an integer >= 0.")
