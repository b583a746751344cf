"""Construction of `Track` records from table rows or from per-part arrays."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from hoi_jax.formats.read_context import ReadContext, check_frame_count, check_limit, create_video_error
from hoi_jax.formats.videos.names import format_object_id
from hoi_jax.limits import MAX_BOXES_PER_VIDEO, MAX_ENTITIES, MAX_FRAMES, MAX_PARTS
from hoi_jax.names import natural_sort_key
from hoi_jax.records import Track

_HUMAN_CLASS = re.compile("person(onvehicle)?|staticperson|people|pedestrian|human|(wo)?man|child|(left|right)?hand")


class TrackRow(NamedTuple):
    """One box of one entity in one frame."""

    video: str
    frame: int
    entity: str
    kind: str  # One of `records.KINDS`.
    class_name: str  # Empty if unknown.
    part: str  # Empty for the entity's main box.
    box: tuple[float, ...]  # x1, y1, x2, y2, and z1, z2 in 3D.


class PartBoxes(NamedTuple):
    """The boxes of one part of an entity, and the frame of each."""

    frames: Int[np.ndarray, " frames"]
    boxes: Real[np.ndarray, "frames corners"]


class RawTrack(NamedTuple):
    """An unvalidated track, whose parts may have different frames."""

    entity: str
    kind: str
    class_name: str
    parts: Mapping[str, PartBoxes]  # By part name.


def infer_entity_kind(class_name: str) -> str:
    """Infers an entity's kind, for formats that do not state it.

    Args:
        class_name: The entity's class.

    Returns:
        "human" for people and hands, and otherwise "object".
    """
    return "human" if _HUMAN_CLASS.fullmatch(re.sub(r"[\s_-]", "", class_name.lower())) else "object"


def iterate_track_rows(video: str, tracks: Sequence[Track]) -> Iterator[TrackRow]:
    """Converts one video's tracks to rows.

    Args:
        video: The video id.
        tracks: Its tracks.

    Yields:
        A row for each observed box, in frame order.
    """
    frames = np.concatenate([np.zeros(0, int), *(track.frames for track in tracks)])
    track_indices = np.repeat(np.arange(len(tracks)), [len(track.frames) for track in tracks])
    offsets = np.searchsorted(track_indices, np.arange(len(tracks)))
    for row in np.argsort(frames, kind="stable"):
        track, frame = tracks[track_indices[row]], int(frames[row])
        for part, box in zip(track.parts, track.boxes[row - offsets[track_indices[row]]].tolist(), strict=True):
            if not math.isnan(sum(box)):
                yield TrackRow(video, frame, track.entity, track.kind, track.class_name, part, tuple(box))


def _join_parts(entity: str, kind: str, class_name: str, parts: Mapping[str, PartBoxes]) -> Track:
    """Aligns `parts` on the union of their frames, with NaN where a part is unobserved."""
    names = sorted(parts, key=natural_sort_key)
    frames = np.unique(np.concatenate([part.frames for part in parts.values()]))
    boxes = np.full((len(frames), len(names), parts[names[0]].boxes.shape[1]), np.nan)
    for index, name in enumerate(names):
        boxes[np.searchsorted(frames, parts[name].frames), index] = parts[name].boxes
    return Track(entity, kind, class_name, tuple(names), frames, boxes)


def repair_tracks(video: str, raw_tracks: Iterable[RawTrack], context: ReadContext) -> tuple[Track, ...]:
    """Builds tracks from another program's arrays: drops unobserved boxes, and corrects inverted ones.

    Args:
        video: The video id.
        raw_tracks: Its entities. A box that is all zeros or not finite is unobserved.
        context: Receives the warnings.

    Returns:
        The sorted tracks of the entities that are observed at least once.
    """
    tracks = []
    for entity_count, (entity, kind, class_name, parts) in enumerate(raw_tracks, 1):
        location = f"{entity} of {video}"
        check_limit(location, video, entity_count, MAX_ENTITIES, "entities")
        check_limit(location, video, len(parts), MAX_PARTS, "parts of one entity")
        observed_parts = {}
        for part, (frames, boxes) in parts.items():
            is_finite = np.isfinite(boxes).all(1)
            if not np.isnan(boxes[~is_finite]).all():
                context.add_warning("Treated boxes that are only partly finite as unobserved", location)
            is_observed = is_finite & boxes.any(1)
            repaired_boxes = boxes[is_observed].astype(float)
            for edges in ([0, 2], [1, 3], [4, 5])[: boxes.shape[1] // 2]:
                repaired_boxes[:, edges] = np.sort(repaired_boxes[:, edges], axis=1)
            if (repaired_boxes != boxes[is_observed]).any():
                context.add_warning("Swapped the edges of inverted boxes", location)
            if is_observed.any():
                observed_parts[part] = PartBoxes(frames[is_observed], repaired_boxes)
        if observed_parts:
            tracks.append(_join_parts(entity, kind, class_name, observed_parts))
        else:
            context.add_warning("Created no track for entities that are never observed", location)
    return sort_tracks(tracks)


def build_human_parts(
    main_part: PartBoxes, keypoints: Real[np.ndarray, "frames joints 2"] | None, joint_names: Sequence[str] = ()
) -> dict[str, PartBoxes]:
    """Builds the parts of a human: the main box, and a box of zero size for each joint.

    Args:
        main_part: The main box in each frame.
        keypoints: The x and y of each joint in the same frames, or None.
        joint_names: The part name of each joint. The default is `joint_0`, `joint_1` and so on.

    Returns:
        The boxes by part name.
    """
    parts = {"": main_part}
    for joint, points in enumerate(() if keypoints is None else keypoints.swapaxes(0, 1)):
        parts[joint_names[joint] if joint_names else f"joint_{joint}"] = PartBoxes(main_part.frames, np.tile(points, 2))
    return parts


def build_object_tracks(boxes: Real[np.ndarray, "frames objects 4"], classes: Mapping[int, str]) -> Iterator[RawTrack]:
    """Splits a dense array of object boxes into tracks.

    Args:
        boxes: Each object's box in each frame from 0.
        classes: The known class names, by 1-based object number.

    Yields:
        A track for each object.
    """
    for number, object_boxes in enumerate(boxes.swapaxes(0, 1), 1):
        parts = {"": PartBoxes(np.arange(len(boxes)), object_boxes)}
        yield RawTrack(format_object_id(number), "object", classes.get(number, ""), parts)


def compute_enclosing_boxes(keypoints: Float[np.ndarray, "frames joints 2"]) -> Float[np.ndarray, "frames 4"]:
    """Computes the bounding box of the joints in each frame.

    Args:
        keypoints: The x and y of each joint. NaN is ignored.

    Returns:
        The boxes, NaN in a frame without joints.
    """
    return np.concatenate([np.fmin.reduce(keypoints, axis=1), np.fmax.reduce(keypoints, axis=1)], axis=1)


def select_majority_class(video: str, entity: str, counts: Mapping[str, int], context: ReadContext) -> str:
    """Selects one class for an entity, since a tracker's class may vary between frames.

    Args:
        video: The video id.
        entity: The entity id.
        counts: The number of boxes of each class name.
        context: Receives the warning.

    Returns:
        The most frequent non-empty class name, or an empty string if there is none.
    """
    class_names = sorted(filter(None, counts))
    if len(class_names) > 1:
        context.add_warning("Used the most frequent class of entities that have several", f"{entity} of {video}")
    return max(class_names, key=counts.__getitem__, default="")


def sort_tracks(tracks: Iterable[Track]) -> tuple[Track, ...]:
    """Sorts tracks, so that results do not depend on the order of a file's rows.

    Args:
        tracks: One video's tracks.

    Returns:
        Humans and then objects, each in natural order of their ids.
    """
    return tuple(sorted(tracks, key=lambda track: (track.kind, natural_sort_key(track.entity))))


class _RowBuffer:
    """The rows of one part, in typed arrays because a long video has millions."""

    def __init__(self) -> None:
        self.frames, self.corners, self.line_numbers = array("q"), array("d"), array("q")


class _EntityRows(NamedTuple):
    first_row: TrackRow
    first_location: str
    buffers: dict[str, dict[tuple[str, str], _RowBuffer]]  # By part, then by class name and file.


class TrackCollector:
    """Builds tracks from rows that arrive in any order, from any number of files.

    Args:
        context: Receives the warnings.
    """

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._entities_by_video: dict[str, dict[str, _EntityRows]] = defaultdict(dict)
        self._buffer_cache: dict[tuple, _RowBuffer] = {}

    def add_row(self, row: TrackRow, file: str, line_number: int) -> None:
        """Adds one box.

        Args:
            row: The box and its ids.
            file: The file that contains the row, for messages.
            line_number: The row's line in `file`.
        """
        video, frame, entity, kind, class_name, part, box = row
        if frame >= MAX_FRAMES:  # Avoids formatting the location of every row.
            check_frame_count(f"{file}, line {line_number}", video, frame + 1)
        key = (video, entity, kind, class_name, part, len(box), file)
        if (buffer := self._buffer_cache.get(key)) is None:
            buffer = self._buffer_cache[key] = self._get_buffer(row, file, line_number)
        buffer.frames.append(frame)
        buffer.corners.extend(box)
        buffer.line_numbers.append(line_number)

    def add_boxes(self, first_row: TrackRow, part: PartBoxes, file: str, line_number: int) -> None:
        """Adds many boxes of one part.

        Args:
            first_row: A row with the ids that all the boxes share.
            part: The boxes and their frames.
            file: The file that contains the boxes, for messages.
            line_number: Their line in `file`.
        """
        buffer = self._get_buffer(first_row, file, line_number)
        buffer.frames.frombytes(part.frames.astype(np.int64).tobytes())
        buffer.corners.frombytes(part.boxes.astype(float).tobytes())
        buffer.line_numbers.extend(array("q", [line_number]) * len(part.frames))

    def _get_buffer(self, row: TrackRow, file: str, line_number: int) -> _RowBuffer:
        """Returns the buffer for `row`, after checking it against the entity's first row and the limits."""
        entities, location = self._entities_by_video[row.video], f"{file}, line {line_number}"
        first_row, first_location, buffers = entities.setdefault(row.entity, _EntityRows(row, location, {}))
        check_limit(location, row.video, len(entities), MAX_ENTITIES, "entities")
        if row.kind != first_row.kind:
            cause = f"{row.entity!r} is of kind {row.kind}, but {first_row.kind} at {first_location}."
            raise create_video_error(location, row.video, cause)
        if len(row.box) != len(first_row.box):
            cause = f"{row.entity!r} has z1 and z2 either here or at {first_location}, but not at both."
            raise create_video_error(location, row.video, cause)
        buffer = buffers.setdefault(row.part, {}).setdefault((row.class_name, file), _RowBuffer())
        check_limit(location, row.video, len(buffers), MAX_PARTS, "parts of one entity")
        return buffer

    def build_tracks(self) -> dict[str, tuple[Track, ...]]:
        """Builds the tracks of all rows added so far.

        Returns:
            The sorted tracks of each video.

        Raises:
            InputError: A part has two different boxes in one frame, or a video has too many boxes.
        """
        tracks_by_video = {}
        for video, entities in self._entities_by_video.items():
            tracks, box_count = [], 0
            for entity, (first_row, first_location, buffers_by_part) in entities.items():
                parts = {part: self._merge_buffers(video, entity, buffers) for part, buffers in buffers_by_part.items()}
                # A track allocates a box for every part in every one of its frames.
                box_count += len(parts) * len(np.unique(np.concatenate([part.frames for part in parts.values()])))
                check_limit(first_location, video, box_count, MAX_BOXES_PER_VIDEO, "boxes")
                class_counts: Counter[str] = Counter()
                for buffers in buffers_by_part.values():
                    for (class_name, _), buffer in buffers.items():
                        class_counts[class_name] += len(buffer.frames)
                class_name = select_majority_class(video, entity, class_counts, self._context)
                tracks.append(_join_parts(entity, first_row.kind, class_name, parts))
            tracks_by_video[video] = sort_tracks(tracks)
        return tracks_by_video

    def _merge_buffers(self, video: str, entity: str, buffers: Mapping[tuple[str, str], _RowBuffer]) -> PartBoxes:
        """Returns one part's boxes in frame order, without duplicate rows."""
        frames = np.concatenate([np.frombuffer(buffer.frames, np.int64) for buffer in buffers.values()])
        boxes = np.concatenate([buffer.corners for buffer in buffers.values()]).reshape(len(frames), -1)
        unique_frames, first_rows, inverse = np.unique(frames, return_index=True, return_inverse=True)
        if len(unique_frames) < len(frames):
            locations = [f"{file}, line {line}" for (_, file), rows in buffers.items() for line in rows.line_numbers]
            for row in np.flatnonzero(first_rows[inverse] != np.arange(len(frames))):
                first_row = first_rows[inverse[row]]
                if (boxes[row] != boxes[first_row]).any():
                    cause = f"{entity!r} has another box for the same frame and part at {locations[first_row]}."
                    raise create_video_error(locations[row], video, cause)
                self._context.add_warning("Ignored duplicate rows", locations[row])
        return PartBoxes(unique_frames, boxes[first_rows])
