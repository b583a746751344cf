"""The tracker of release 0.1.0, which the runs and `extract` directories that were made with it keep using."""

import numpy as np
from supervision import Detections
from trackers import ByteTrackTracker

from hoi_jax.records import ImageDetections
from hoi_jax.vision.pictures import Picture

_TIMEOUT_SECONDS = 3.0  # An entity that is undetected for longer gets a new id.
_MIN_IOU = 0.15


class ByteTracker:
    """ByteTrack for the entities of one kind. It associates boxes by position only.

    Args:
        fps: The rate of the frames that are passed to `assign_numbers`.
        min_score: A box with this score in two consecutive frames starts a track. Lower scores only continue one.
    """

    def __init__(self, fps: float, min_score: float) -> None:
        self._frame_seconds, self._is_first_frame = 1 / fps, True
        self._tracker = ByteTrackTracker(
            lost_track_buffer=round(30 * max(_TIMEOUT_SECONDS, 2.5 / fps)),  # in 1/30 s, at any frame rate
            frame_rate=fps,
            track_activation_threshold=min_score,
            high_conf_det_threshold=min_score,
            minimum_iou_threshold=_MIN_IOU,
        )

    def assign_numbers(self, detections: ImageDetections, picture: Picture, seconds: float) -> dict[int, int]:
        """Assigns the next frame's boxes to tracks.

        Args:
            detections: The boxes, in descending order of score.
            picture: Unused.
            seconds: The frame's timestamp.

        Returns:
            The track number, from 1, by index in `detections`. Boxes without a confirmed track are omitted.
        """
        boxes = Detections(detections.box, confidence=detections.score, data={"row": np.arange(len(detections.box))})
        if self._is_first_frame:  # The additional update starts tracks without confirmation by a second frame.
            self._tracker.update(boxes, timestamp=seconds - self._frame_seconds)
        tracked, self._is_first_frame = self._tracker.update(boxes, timestamp=seconds), False
        pairs = zip(tracked.data.get("row", ()), tracked.tracker_id, strict=True)
        return {int(row): int(track_id) + 1 for row, track_id in pairs if track_id >= 0}
