"""Converts one video to the network's inputs and targets, with one cell per step and lane."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int
from ml_collections import ConfigDict

from hoi_jax.data.videos import features, resampling
from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.features import BoxSequence, NormalizationStats
from hoi_jax.data.videos.pair_features import build_pair_inputs, check_pair_features
from hoi_jax.data.videos.resampling import FrameRanges, TrackSpan
from hoi_jax.data.videos.schema import Schema
from hoi_jax.data.videos.standardization import FeatureStats, standardize_features
from hoi_jax.errors import InputError
from hoi_jax.records import Segment, Track, get_feature_groups
from hoi_jax.video.encoder import Geometry, Observations
from hoi_jax.video.lanes import ByKind, CellMask, CellValues, Lanes
from hoi_jax.video.losses import compute_boundary_targets

MAX_LANES = 512  # simultaneously active entities of one video
_ALL_STEPS = slice(None)

type Appearance = Mapping[str, Float[np.ndarray, "_frames _width"]]  # by entity or pair; NaN where unobserved


class Targets(NamedTuple):
    """One kind's training targets."""

    label: Int[ArrayLike, "steps *lanes"]  # -1 where unlabeled
    next_label: Int[ArrayLike, "steps *lanes"]  # of the next annotated segment, or -1
    boundary: CellValues  # smoothed
    ends: CellMask  # where an annotated segment ends; at every step for an unlabeled entity


class EntityBatch(NamedTuple):
    """One kind's inputs and targets. `lanes.video`, `entity` and `step` identify a cell regardless of packing."""

    lanes: Lanes
    entity: Int[ArrayLike, "steps *lanes"]  # the index in `Clip.tracks`; -1 for padding
    step: Int[ArrayLike, "steps *lanes"]  # the step index in the video
    targets: Targets
    observations: Observations
    label_weights: Float[ArrayLike, " labels"] | None = None  # in the loss; set only within a training step


type Batch = ByKind[EntityBatch]


@dataclass(frozen=True)
class ResampledVideo:
    """A video at the model's step rate. The large feature arrays are built on demand, for a range of steps."""

    clip: Clip
    schema: Schema
    config: ConfigDict
    index: int = 0  # distinguishes the videos of a batch
    speed: float = 1.0  # the playback speed, for augmentation

    @property
    def stride(self) -> float:
        """The number of frames per step."""
        return (self.clip.info.fps or self.schema.fps) / self.config.data.fps * self.speed

    @property
    def max_gap_frames(self) -> float:
        """The longest gap between observations in which an entity counts as present."""
        return self.config.predict.max_gap_seconds * (self.clip.info.fps or self.schema.fps)

    @cached_property
    def frame_ranges(self) -> FrameRanges:
        return resampling.compute_video_ranges(self.clip.frames, self.stride)

    @property
    def step_count(self) -> int:
        return len(self.frame_ranges.start)

    @cached_property
    def track_spans(self) -> ByKind[list[TrackSpan]]:
        timeout = self.config.data.track_timeout_seconds * self.config.data.fps
        arguments = self.frame_ranges, timeout, self.config.model.causal
        return {kind: resampling.compute_track_spans(self.clip.tracks, kind, *arguments) for kind in self.schema.kinds}

    @cached_property
    def lane_counts(self) -> tuple[int, ...]:
        """The number of lanes of each kind, in the order of `schema.kinds`."""
        counts = tuple(max((span.lane + 1 for span in spans), default=0) for spans in self.track_spans.values())
        check_lane_count(self.clip.name, sum(counts))
        return counts

    @cached_property
    def annotations(self) -> Batch:
        """The batch of all steps, without observations."""
        return dict(zip(self.schema.kinds, map(self._annotate_lanes, self.schema.kinds, self.lane_counts), strict=True))

    @cached_property
    def boxes(self) -> features.Scene:
        return dict(zip(self.schema.kinds, map(self._resample_boxes, self.schema.kinds, self.lane_counts), strict=True))

    def compute_geometry(self, steps: slice = _ALL_STEPS) -> ByKind[Geometry]:
        """Computes the geometry features.

        Args:
            steps: The range of steps.

        Returns:
            Each kind's graph, before normalization.
        """
        boxes = select_steps(self.boxes, steps)
        return features.compute_geometry_features(boxes, self.schema.first_role, self.schema.neighbours)

    def load_features(self, stats: FeatureStats | None = None) -> Appearance:
        """Loads, checks and standardizes the features that the model takes.

        Args:
            stats: The statistics of the fold's training videos. Without them, the features are raw.

        Returns:
            The features by entity and by pair.
        """
        widths = self.schema.feature_groups
        arrays = self.clip.features() if widths and self.clip.features else {}
        groups = get_feature_groups(arrays, self.clip.tracks)
        groups = {name: group for name, group in groups.items() if group in widths}
        check_pair_features(self.schema, self.clip, groups)
        for name, group in groups.items():
            self.schema.check_features(self.clip.name, name, group, arrays[name].shape[1])
        return {name: standardize_features(arrays[name], (stats or {}).get(group)) for name, group in groups.items()}

    def build_batch(self, stats: NormalizationStats | None, appearance: Appearance, steps: slice = _ALL_STEPS) -> Batch:
        """Builds the inputs and targets of a range of steps.

        Args:
            stats: The statistics that normalize the geometry. If None, the batch has no geometry.
            appearance: The result of `load_features`.
            steps: The range of steps.

        Returns:
            Each kind's batch.
        """
        batch = select_steps(self.annotations, steps)
        for kind in batch.keys() & self.schema.feature_widths.keys():
            lanes, values = batch[kind].lanes, self._resample_appearance(kind, appearance, batch[kind].entity, steps)
            present, values = mask_missing_appearance(lanes.present, values, bool(self.schema.corners))
            batch[kind] = batch[kind]._replace(lanes=lanes._replace(present=present), observations=Observations(values))
        if self.schema.pair_widths:
            entity = {kind: cells.entity for kind, cells in batch.items()}
            video = {kind: cells.lanes.video for kind, cells in batch.items()}
            ranges = select_steps(self.frame_ranges, steps)
            for kind, pairs in build_pair_inputs(self.schema, self.clip, appearance, ranges, entity, video).items():
                batch[kind] = batch[kind]._replace(observations=batch[kind].observations._replace(pairs=pairs))
        return add_geometry(batch, self.compute_geometry(steps), stats) if stats else batch

    def _iterate_spans(self, kind: str) -> Iterator[tuple[TrackSpan, Track, tuple[slice, int], FrameRanges]]:
        """Yields each span with its track, the index of its cells, and the frames of its steps."""
        for span in self.track_spans[kind]:
            steps = slice(span.start, span.end)
            yield span, self.clip.tracks[span.track], (steps, span.lane), select_steps(self.frame_ranges, steps)

    def _annotate_lanes(self, kind: str, lane_count: int) -> EntityBatch:
        shape, labels = (self.step_count, lane_count), self.schema.labels.get(kind, ())
        entity, label, next_label = (np.full(shape, -1, np.int32) for _ in range(3))
        present, first, last, ends = (np.zeros(shape, bool) for _ in range(4))
        boundary = np.zeros(shape, np.float32)
        for span, track, cells, ranges in self._iterate_spans(kind):
            entity[cells], present[cells] = span.track, ranges.find_latest_frames(track.frames) >= 0
            first[span.start, span.lane] = last[span.end - 1, span.lane] = True
            segments = self.clip.segments.get(track.entity, ())
            delayed = select_steps(ranges, np.maximum(np.arange(len(ranges.end)) - self.config.model.delay, 0))
            label[cells], next_label[cells], ends[cells] = _resample_labels(segments, labels, delayed)
            boundary[cells] = compute_boundary_targets(label[cells], self.config.loss.sigma)
        lanes = Lanes(np.where(entity >= 0, self.index, -1).astype(np.int32), present, first, last)
        step = np.broadcast_to(np.arange(self.step_count, dtype=np.int32)[:, None], shape)
        return EntityBatch(lanes, entity, step, Targets(label, next_label, boundary, ends), Observations())

    def _resample_boxes(self, kind: str, lane_count: int) -> BoxSequence:
        shape, parts = (self.step_count, lane_count), self.schema.parts[kind]
        center_size = np.full((*shape, len(parts), self.schema.corners), np.nan, np.float32)
        motion, entity_class = np.zeros_like(center_size), np.full(shape, -1, np.int32)
        pixel_scale = self.schema.compute_pixel_scale(self.clip.info)
        for _, track, cells, ranges in self._iterate_spans(kind):
            rows = slice(*np.searchsorted(track.frames, [ranges.start[0], ranges.end[-1]]))
            for part_index, part in enumerate(track.parts):
                if part in parts:
                    corners = resampling.resample_rows(track.frames[rows], track.boxes[rows, part_index], ranges)
                    center_size[*cells, parts.index(part)] = features.corners_to_center_size(corners) * pixel_scale
            motion[cells] = features.compute_backward_motion(center_size[cells])
            entity_class[cells] = self.schema.get_class_index(track.class_name)
        return BoxSequence(center_size, motion, entity_class)

    def _resample_appearance(self, kind: str, appearance: Appearance, entity: np.ndarray, steps: slice) -> np.ndarray:
        """Returns each cell's appearance features, or NaN where it has none."""
        values = np.full((*entity.shape, self.schema.feature_widths[kind]), np.nan, np.float32)
        ranges = select_steps(self.frame_ranges, steps)
        for index in np.unique(entity[entity >= 0]).tolist():
            if (name := self.clip.tracks[index].entity) in appearance:
                resampled = resampling.resample_features(appearance[name], ranges)
                values[entity == index] = resampled[(entity == index).any(axis=1)]
        return values


def select_steps[T](arrays: T, steps: slice | np.ndarray) -> T:
    """Indexes the first axis of every array of a pytree.

    Args:
        arrays: The pytree.
        steps: The index.

    Returns:
        A pytree of the same structure.
    """
    return jax.tree.map(lambda values: values[steps], arrays)


def add_geometry(batch: Batch, geometry: ByKind[Geometry], stats: NormalizationStats) -> Batch:
    """Adds normalized geometry features to a batch's observations.

    Args:
        batch: The batch.
        geometry: Each kind's features, before normalization.
        stats: The normalization statistics.

    Returns:
        The new batch.
    """
    normalized = {kind: features.normalize_geometry(geometry[kind], stats) for kind in batch}
    observations = {kind: batch[kind].observations._replace(geometry=normalized[kind]) for kind in batch}
    return {kind: batch[kind]._replace(observations=observations[kind]) for kind in batch}


def mark_window_boundaries(window: EntityBatch, video_id: int) -> EntityBatch:
    """Turns a range of steps into an independent video, in which every entity starts and ends.

    Args:
        window: One kind's batch over the range.
        video_id: The window's id in `lanes.video`.

    Returns:
        The window with updated `lanes` and `targets.ends`.
    """
    step, is_active = np.arange(len(window.entity))[:, None], window.entity >= 0
    first, last = window.lanes.first | is_active & (step == 0), window.lanes.last | is_active & (step == step[-1])
    lanes = window.lanes._replace(video=np.where(is_active, video_id, -1).astype(np.int32), first=first, last=last)
    if pairs := window.observations.pairs:
        window = window._replace(observations=window.observations._replace(pairs=pairs._replace(video=lanes.video)))
    return window._replace(lanes=lanes, targets=window.targets._replace(ends=window.targets.ends | last))


def check_lane_count(video_name: str, entity_count: int) -> None:
    """Raises InputError if more than MAX_LANES entities are active at the same step.

    Args:
        video_name: The video's name, for the message.
        entity_count: The number of active entities.
    """
    if entity_count > MAX_LANES:
        raise InputError(
            f"{video_name} has {entity_count:,} simultaneous entities; the limit is {MAX_LANES}. "
            "An entity is active within data.track_timeout_seconds of an observation."
        )


def mask_missing_appearance(
    has_box: Bool[ArrayLike, "*cells"], appearance: Float[ArrayLike, "*cells width"], has_geometry: bool
) -> tuple[Bool[ArrayLike, "*cells"], Float[ArrayLike, "*cells width"]]:
    """Finds the observed cells of a model that takes appearance features.

    Args:
        has_box: The cells that have a box.
        appearance: The features, with NaN where there are none. A NumPy array is modified in place.
        has_geometry: Whether the model takes geometry. If not, a box alone is not an observation.

    Returns:
        The observed cells, and `appearance` with NaN replaced by 0.
    """
    xp = appearance.__array_namespace__()
    return ~xp.isnan(appearance[..., 0]) | (has_box & has_geometry), xp.nan_to_num(appearance, copy=False)


def _resample_labels(segments: Sequence[Segment], labels: Sequence[str], ranges: FrameRanges) -> tuple[np.ndarray, ...]:
    """Returns the targets `label`, `next_label` and `ends`, read at each step's last frame."""
    frame = ranges.end - 1
    index = np.searchsorted([segment.start for segment in segments], frame, side="right") - 1
    is_inside = frame < np.array([*(segment.end for segment in segments), 0])[index]
    codes = np.array([labels.index(segment.label) if segment.label in labels else -1 for segment in segments] + [-1])
    interval_id = 2 * index + ~is_inside  # The gap after a segment is a separate interval.
    ends = np.append(interval_id[1:] != interval_id[:-1], True) | (not segments)
    return np.where(is_inside, codes[index], -1), np.where(is_inside, codes[index + 1], -1), ends
