"""Associates detections with tracks by motion, color and class, and re-identifies entities after an absence."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import linear_sum_assignment

from hoi_jax.boxes import box_area, box_iou
from hoi_jax.records import PERSON, ImageDetections
from hoi_jax.vision.color_descriptors import compute_color_descriptors, compute_color_distances
from hoi_jax.vision.pictures import Picture

_TIMEOUT_SECONDS = 30.0  # An entity that is undetected for longer gets a new id.
_OVERLAP_SECONDS = 3.0  # After a longer gap, overlap alone does not continue a track.
_MOTION_SECONDS = 1.0  # Motion is extrapolated for at most this long.
_CONFIRMATION_SECONDS = 0.3  # of consecutive detections, to start a track. Half of it suffices at high scores.
_MIN_IOU = 0.15
_MAX_SPEED = 1.0  # in frame diagonals per second
_EDGE_TOLERANCE = 0.1  # Two edges coincide within this fraction of a box's side.
# The color distances of a view that is already stored, of one entity's views, and of a partly occluded view.
_DUPLICATE_DISTANCE, _SIMILAR_DISTANCE, _OCCLUDED_DISTANCE = 0.1, 0.3, 0.7
_MAX_VIEWS = 32


class _Detection(NamedTuple):
    """One box of a frame or, with a leading axis on each field, all of them."""

    box: np.ndarray
    class_name: np.ndarray
    score: np.ndarray
    descriptor: np.ndarray


@dataclass(eq=False)
class _Track:
    """The state of one entity."""

    box: Float[np.ndarray, " 4"]
    start_seconds: float
    seconds: float  # of the latest detection
    views: Float[np.ndarray, "views bins"]  # distinct color descriptors, so that an occlusion does not replace them
    class_counts: Counter[str] = field(default_factory=Counter)
    velocity: Float[np.ndarray, " 2"] = field(default_factory=lambda: np.zeros(2))  # in pixels per second
    min_score: float = 1.0
    number: int | None = None  # None until the track is confirmed
    is_established: bool = False  # whether it was detected again after its confirmation

    def add_detection(self, detection: _Detection, seconds: float) -> None:
        elapsed, shift = seconds - self.seconds, (detection.box - self.box).reshape(2, 2)
        # If only one edge moves, as when a hand covers a part of the box, the entity has not moved.
        shift = np.median([*shift, np.zeros(2)], axis=0)
        self.velocity = shift / elapsed if 0 < elapsed <= _MOTION_SECONDS else np.zeros(2)
        if compute_color_distances(self.views, detection.descriptor[None])[0] > _DUPLICATE_DISTANCE:
            self.views = np.vstack([self.views, detection.descriptor])[-_MAX_VIEWS:]
        self.class_counts[str(detection.class_name)] += 1
        self.box, self.seconds, self.min_score = detection.box, seconds, min(self.min_score, float(detection.score))
        self.is_established = self.number is not None


class AppearanceTracker:
    """A causal tracker for the entities of one kind.

    Args:
        min_score: Consecutive detections with this score start a track. Lower scores only continue one.
    """

    def __init__(self, min_score: float) -> None:
        self._min_score, self._numbers = min_score, count(1)
        self._tracks: list[_Track] = []
        self._previous_seconds: float | None = None

    def assign_numbers(self, detections: ImageDetections, picture: Picture, seconds: float) -> dict[int, int]:
        """Assigns the next frame's boxes to tracks.

        Args:
            detections: The boxes, in descending order of score.
            picture: The frame.
            seconds: Its timestamp.

        Returns:
            The track number, from 1, by index in `detections`. Boxes without a confirmed track are omitted.
        """
        descriptors = compute_color_descriptors(picture, detections.box)
        candidates = _Detection(detections.box, detections.class_name, detections.score, descriptors)
        tracks = [track for track in self._tracks if self._is_alive(track, seconds)]
        gains = {track: self._compute_gains(track, candidates, picture.size, seconds) for track in tracks}
        matches = _match_tracks(gains)
        # An entity often returns partly hidden, and is recognized only after it has started an unconfirmed track.
        is_free = np.isin(np.arange(len(descriptors)), [row for row, track in matches.items() if not track.number])
        absent = [track for track in tracks if not self._is_recent(track, seconds, _MOTION_SECONDS)]
        matches |= _match_tracks({track: gains[track] * is_free for track in absent if track not in matches.values()})
        continued_rows = [row for row, track in matches.items() if track.number and self._is_recent(track, seconds, 0)]
        is_distinct = ~_find_redundant_people(detections, continued_rows)
        matches = {row: track for row, track in matches.items() if is_distinct[row]}
        for row in np.flatnonzero(is_distinct & (detections.score >= self._min_score)).tolist():
            if row not in matches:
                matches[row] = _Track(detections.box[row], seconds, seconds, descriptors[[row]])
                tracks.append(matches[row])
        for row, track in sorted(matches.items()):
            track.add_detection(_Detection._make(values[row] for values in candidates), seconds)
            if not track.number and self._is_confirmed(track):
                track.number = next(self._numbers)
        self._tracks, self._previous_seconds = tracks, seconds
        return {row: track.number for row, track in sorted(matches.items()) if track.number}

    def _is_recent(self, track: _Track, seconds: float, max_gap_seconds: float) -> bool:
        """Returns whether the track was detected in the previous frame, or within `max_gap_seconds`."""
        return track.seconds == self._previous_seconds or seconds - track.seconds <= max_gap_seconds

    def _is_alive(self, track: _Track, seconds: float) -> bool:
        timeout = _TIMEOUT_SECONDS if track.is_established else _MOTION_SECONDS if track.number else 0
        return self._is_recent(track, seconds, timeout)

    def _is_confirmed(self, track: _Track) -> bool:
        has_high_scores = 2 * track.min_score >= 1 + self._min_score
        required_seconds = _CONFIRMATION_SECONDS / 2 if has_high_scores else _CONFIRMATION_SECONDS
        return self._previous_seconds is None or track.seconds - track.start_seconds >= required_seconds

    def _compute_gains(
        self, track: _Track, candidates: _Detection, frame_size: tuple[int, int], seconds: float
    ) -> Float[np.ndarray, " boxes"]:
        """Returns how well each box continues the track, up to 1, or 0 if it cannot."""
        boxes, elapsed = candidates.box, seconds - track.seconds
        velocity = track.velocity * (elapsed <= _MOTION_SECONDS)
        predicted_box = track.box + np.tile(velocity, 2) * elapsed
        distance = np.linalg.norm((boxes - predicted_box).reshape(-1, 2, 2), axis=2).mean(axis=1)
        relative_distance = distance / np.sqrt(np.maximum(box_area(track.box), box_area(boxes)))
        color_distance = compute_color_distances(track.views, candidates.descriptor)
        has_same_class = candidates.class_name == track.class_counts.most_common(1)[0][0]

        overlaps = np.maximum(box_iou(predicted_box, boxes), box_iou(track.box, boxes)) >= _MIN_IOU
        is_plausible = self._is_recent(track, seconds, _OVERLAP_SECONDS) & (color_distance <= _OCCLUDED_DISTANCE)
        is_plausible |= self._is_recent(track, seconds, 0)
        is_similar = has_same_class & (color_distance <= _SIMILAR_DISTANCE)
        is_reachable = (candidates.score >= self._min_score) & (
            distance <= _MAX_SPEED * np.hypot(*frame_size) * elapsed
        )
        if _is_at_border(predicted_box, frame_size):  # What enters on the opposite side is another entity.
            is_reachable &= (np.abs(boxes - track.box).reshape(-1, 2, 2).min(axis=1) < np.divide(frame_size, 2)).all(1)
        is_allowed = overlaps & (is_plausible | is_similar) | is_similar & is_reachable
        if not track.number:
            is_allowed &= candidates.score >= self._min_score
        cost = 3 * color_distance + np.log1p(relative_distance) + ~has_same_class / 2 + (1 - candidates.score) / 2
        cost += np.log1p(elapsed) / 2  # Of two entities that look the same, the last one detected has priority.
        return is_allowed * np.exp(-cost)


def _match_tracks(gains: Mapping[_Track, Float[np.ndarray, " boxes"]]) -> dict[int, _Track]:
    """Returns the assignment of tracks to box indices that has the highest total gain."""
    tracks, matrix = list(gains), np.array(list(gains.values()), ndmin=2)
    pairs = zip(*linear_sum_assignment(matrix, maximize=True), strict=True)
    return {int(row): tracks[index] for index, row in pairs if matrix[index, row] > 0}


def _is_at_border(box: Float[np.ndarray, " 4"], frame_size: tuple[int, int]) -> bool:
    margins = np.array([box[:2], frame_size - box[2:]])
    return bool((margins <= _EDGE_TOLERANCE * (box[2:] - box[:2])).any())


def _find_redundant_people(detections: ImageDetections, continued_rows: list[int]) -> Bool[np.ndarray, " boxes"]:
    """Finds the person boxes that are a part or an extension of one in `continued_rows`, or of one of higher score.

    A detector often outputs both a hand and the hand with its arm. Such boxes are nested and share two edges, which a
    person in front of another rarely does.
    """
    boxes, is_person = detections.box, detections.class_name == PERSON
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    insets = (boxes[:, None] - boxes) * [1, 1, -1, -1] / sides  # of each box's edges within each other box
    is_part = (insets >= -_EDGE_TOLERANCE).all(axis=2) & ((insets <= _EDGE_TOLERANCE).sum(axis=2) >= 2)
    is_variant = (is_part | is_part.T) & is_person[:, None] & is_person
    is_kept = np.isin(np.arange(len(boxes)), continued_rows)
    for row in range(len(boxes)):
        is_kept[row] |= not is_variant[row, is_kept].any()
    return ~is_kept
