"""Writer of files to upload to CVAT: a "CVAT for video 1.1" file for each video, and their label definitions."""

import json
import logging
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from hoi_jax.errors import InputError, format_count_warning
from hoi_jax.formats.videos import cvat
from hoi_jax.formats.videos.cvat import BOX_ATTRIBUTES, NO_ACTION, SAME_ACTION
from hoi_jax.formats.videos.features import escape_video_id
from hoi_jax.formats.videos.merge import compute_annotated_lengths
from hoi_jax.io.csv import format_number_cell, open_text_output
from hoi_jax.io.files import PathLike, write_atomically
from hoi_jax.records import Segment, Track, VideoInfo, VideoSet

logger = logging.getLogger(__name__)

LABELS_FILE = "labels.json"
# CVAT's limits, in characters.
_MAX_LABEL_LENGTH, _MAX_OPTIONS_LENGTH = 64, 4096
# Line breaks, and the characters that XML forbids.
_INVALID_CHARACTER = re.compile("[\\x00-\\x08\\x0a-\\x1f\\ud800-\\udfff\\ufffe\\uffff]")


def write_cvat(
    video_set: VideoSet, output: PathLike, *, actions: Collection[str] = (), start_frame: int = 0, frame_step: int = 1
) -> None:
    """Atomically writes `labels.json`, and `<video>.xml` for each video that has tracks.

    Args:
        video_set: 2D tracks, and any segments to correct.
        output: The output directory.
        actions: Labels to offer in addition to those of the segments. Without any, the action is a text field.
        start_frame: The start frame of the CVAT tasks, which reject a box on a frame that they do not have.
        frame_step: The frame step of the CVAT tasks.

    Raises:
        InputError: CVAT cannot represent the input, or one of the files already exists.
    """
    if start_frame < 0 or frame_step < 1:
        raise InputError(f"`start_frame={start_frame}` must be at least 0, and `frame_step={frame_step}` at least 1.")
    _check_representable(video_set, actions)
    segments: dict[tuple[str, str], list[Segment]] = defaultdict(list)
    for segment in video_set.segments:
        segments[segment.video, segment.entity].append(segment)
    lengths = compute_annotated_lengths(video_set.tracks, video_set.segments)
    with write_atomically(Path(output)) as directory:
        with open_text_output(directory / LABELS_FILE) as file:
            json.dump(list(_build_label_definitions(video_set, actions)), file, ensure_ascii=False, indent=2)
        for video, tracks in video_set.tracks.items():
            info = video_set.videos.get(video, VideoInfo())
            if not (frames := range(start_frame, max(info.frames or 0, lengths[video]), frame_step)):
                raise InputError(f"{video} ends at frame {frames.stop}, before `start_frame={start_frame}`.")
            changes = {track.entity: _compute_action_changes(segments[video, track.entity], frames) for track in tracks}
            with open_text_output(directory / f"{escape_video_id(video)}.xml") as file:
                file.writelines(_format_document(video, info, tracks, changes, frames))
    tracked = {(video, track.entity) for video, tracks in video_set.tracks.items() for track in tracks}
    untracked = sorted(f"{entity} of {video}" for video, entity in segments.keys() - tracked)
    unbounded = [video for video in video_set.tracks if not video_set.videos.get(video, VideoInfo()).frames]
    for warning in (
        *format_count_warning("Omitted the labels of entities without a track", untracked),
        *format_count_warning("Videos of unknown length, whose last boxes CVAT extends; add a videos table", unbounded),
    ):
        logger.warning(warning)
    logger.info("CVAT does not store scores, features, subjects, lengths or frame rates: keep those files.")


def _check_representable(video_set: VideoSet, actions: Collection[str]) -> None:
    tracks = [(video, track) for video in video_set.tracks for track in video_set.tracks[video]]
    if not any(track.parts for _, track in tracks):
        raise InputError("CVAT stores labels on tracks, and the input has no tracks with boxes.")
    labels = {*actions, *(segment.label for segment in video_set.segments)}
    if reserved_labels := labels & {SAME_ACTION, NO_ACTION, ""}:
        raise InputError(f"The label {min(reserved_labels)!r} is reserved in CVAT files. Rename it.")
    for video, track in tracks:
        if track.boxes.shape[-1] != 4:
            raise InputError(f"{track.entity} of {video} has 3D boxes, but CVAT's video tracks are 2D.")
        if len(track.class_name) > _MAX_LABEL_LENGTH:
            raise InputError(f"The class {track.class_name} is over CVAT's limit of {_MAX_LABEL_LENGTH} characters.")
    names = labels.union(*((video, track.entity, track.class_name, *track.parts) for video, track in tracks))
    if invalid_name := min(filter(_INVALID_CHARACTER.search, names), default=None):
        raise InputError(f"The name {invalid_name!r} has a line break or control character, which CVAT cannot store.")


def _get_label(track: Track) -> str:
    return track.class_name or cvat.DEFAULT_LABELS[track.kind]


def _build_label_definitions(video_set: VideoSet, actions: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yields input for CVAT's raw label editor. An upload rejects unknown labels, and drops unknown attributes."""
    kinds_by_label = defaultdict(set, {label: {kind} for kind, label in cvat.DEFAULT_LABELS.items()})
    for tracks in video_set.tracks.values():
        for track in tracks:
            kinds_by_label[_get_label(track)].add(track.kind)
    used_actions = sorted({(segment.label, segment.kind) for segment in video_set.segments})
    for label, kinds in sorted(kinds_by_label.items()):
        label_actions = [action for action, kind in used_actions if kind in kinds]
        options = list(dict.fromkeys([SAME_ACTION, NO_ACTION, *actions, *label_actions]))
        is_select = len(options) > 2 and len("\n".join(options)) <= _MAX_OPTIONS_LENGTH
        action = _define_attribute(cvat.ACTION, options if is_select else [SAME_ACTION], is_select)
        kind = _define_attribute(cvat.KIND, sorted(kinds), is_select=True)
        ids = map(_define_attribute, (cvat.ENTITY, cvat.PART, cvat.VIDEO))
        yield {"name": label, "type": "any", "attributes": [action, kind, *ids]}


def _define_attribute(name: str, values: Sequence[str] = ("",), is_select: bool = False) -> dict[str, Any]:
    definition = {"name": name, "mutable": name == cvat.ACTION, "input_type": "select" if is_select else "text"}
    return definition | {"default_value": values[0], "values": values}


def _compute_action_changes(segments: Sequence[Segment], frames: range) -> dict[int, str]:
    """Returns the value of the action attribute at each of the task's `frames` where it changes."""
    changes: dict[int, str] = {}  # By index into `frames`.
    for segment in sorted(segments, key=lambda segment: segment.start):
        start, end = bisect_left(frames, segment.start), bisect_left(frames, segment.end)
        if start == end or changes.get(start - 1) == segment.label:
            description = f"{segment.label!r} of {segment.entity} of {segment.video} at frame {segment.start}"
            logger.warning("The segment %s has no separate frame or boundary in CVAT.", description)
        if start < end:
            # Without SAME_ACTION between them, adjacent segments with equal labels would be merged.
            changes |= {start: segment.label, start + 1: SAME_ACTION} | {end: NO_ACTION}
    # An action that lasts until the end needs a keyframe there, even if its entity is outside.
    if changes.pop(len(frames), None):
        changes.setdefault(len(frames) - 1, SAME_ACTION)
    return {frames[index]: action for index, action in changes.items()}


def _format_document(
    video: str, info: VideoInfo, tracks: Sequence[Track], changes: Mapping[str, Mapping[int, str]], frames: range
) -> Iterator[str]:
    task = {"name": escape(video), "size": len(frames), "mode": "interpolation"}
    task |= {"start_frame": frames[0], "stop_frame": frames[-1], "frame_filter": f"step={frames.step}"}
    if info.width and info.height:
        task["original_size"] = f"<width>{round(info.width)}</width><height>{round(info.height)}</height>"
    yield '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n  <meta>\n    <task>\n'
    yield from (f"      <{tag}>{value}</{tag}>\n" for tag, value in task.items())
    yield "    </task>\n  </meta>\n"
    track_id = 0
    for track in tracks:
        pending_changes = changes[track.entity]
        is_task_frame = (track.frames >= frames.start) & ((track.frames - frames.start) % frames.step == 0)
        for part, boxes in zip(track.parts, track.boxes.swapaxes(0, 1), strict=True):
            is_visible = is_task_frame & ~np.isnan(boxes).any(axis=1)
            if not is_visible.any():
                logger.warning("Omitted %s of %s: no box in the task frames.", f"{track.entity} {part}".strip(), video)
                continue
            ids = {cvat.KIND: track.kind, cvat.ENTITY: track.entity, cvat.PART: part, cvat.VIDEO: video}
            box_by_frame = dict(zip(track.frames[is_visible].tolist(), boxes[is_visible].tolist(), strict=True))
            yield f'  <track id="{track_id}" label={quoteattr(_get_label(track))} source="file">\n'
            yield from _format_shapes(box_by_frame, pending_changes, ids, frames)
            yield "  </track>\n"
            track_id, pending_changes = track_id + 1, {}  # Only the first part stores the entity's actions.
    yield "</annotations>\n"


def _format_shapes(
    boxes: Mapping[int, Sequence[float]], changes: Mapping[int, str], ids: Mapping[str, str], frames: range
) -> Iterator[str]:
    """Yields keyframes only, since an upload drops other shapes. CVAT shows a box until a keyframe marks it outside."""
    tag = "points" if all(box[:2] == box[2:] for box in boxes.values()) else "box"
    id_attributes = "".join(_format_attribute(name, value) for name, value in ids.items())
    box = next(iter(boxes.values()))
    for frame in sorted({*boxes, *changes, *(frame + frames.step for frame in boxes if frame != frames[-1])}):
        box = boxes.get(frame, box)
        cells = list(map(format_number_cell, box))
        geometry = dict(zip(BOX_ATTRIBUTES, cells, strict=True)) if tag == "box" else {"points": ",".join(cells[:2])}
        fields = {"frame": frame, "keyframe": 1, "outside": int(frame not in boxes), "occluded": 0, **geometry}
        xml_attributes = " ".join(f'{name}="{value}"' for name, value in fields.items())
        action_attribute = _format_attribute(cvat.ACTION, changes.get(frame, SAME_ACTION))
        yield f'    <{tag} {xml_attributes} z_order="0">{action_attribute}{id_attributes}</{tag}>\n'


def _format_attribute(name: str, value: str) -> str:
    return f'<attribute name="{name}">{escape(value)}</attribute>'
