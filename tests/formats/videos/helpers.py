"""Accessors that the tests of the video formats share."""

import math
from operator import attrgetter


def get_boxes(video_set, video, entity, part=""):
    """Returns one part's boxes by frame, without the frames where it is unobserved."""
    (track,) = (track for track in video_set.tracks[video] if track.entity == entity)
    boxes = track.boxes[:, track.parts.index(part)].round(3).tolist()
    return {frame: box for frame, box in zip(track.frames.tolist(), boxes, strict=True) if not math.isnan(box[0])}


def get_fields(records, *field_names):
    """Returns a tuple of the named fields for each record."""
    return list(map(attrgetter(*field_names), records))
