"""Segments a video frame by frame, with the same result as offline prediction with the causal model."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from numbers import Integral
from typing import NamedTuple, SupportsIndex

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from hoi_jax.boxes import get_box_error
from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.examples import check_lane_count, mask_missing_appearance
from hoi_jax.data.videos.features import compute_geometry_features, normalize_geometry
from hoi_jax.data.videos.resampling import compute_step_ranges, frame_to_step, step_to_frame
from hoi_jax.data.videos.schema import check_video_info
from hoi_jax.data.videos.size_limits import check_step_count
from hoi_jax.data.videos.standardization import standardize_features
from hoi_jax.errors import InputError
from hoi_jax.limits import MAX_FRAMES
from hoi_jax.records import KINDS, Segment, VideoInfo
from hoi_jax.tasks.videos.decoding import remove_delay
from hoi_jax.tasks.videos.model import LEARNED_STAGE, TrainedVideoModel
from hoi_jax.tasks.videos.streaming import lanes, network, presence
from hoi_jax.tasks.videos.streaming.lanes import BoxObservation, LaneTable
from hoi_jax.video.encoder import Inputs, Observations
from hoi_jax.video.lanes import ByKind

logger = logging.getLogger(__name__)

type FrameFeatures = Mapping[str, ArrayLike]  # one row per entity


class StreamState(NamedTuple):
    """The state of one video. Calls never modify a state, so an earlier state can be reused."""

    video: str
    stride: float  # frames per step
    pixel_scale: float  # converts the video's pixels to those of the training videos
    max_gap_frames: float  # the longest gap between observations in which an entity counts as present
    is_sampled: bool  # whether skipped frames were not inspected, and so do not show that an entity is absent
    lane_tables: ByKind[LaneTable]
    network_state: network.NetworkState
    frame_count: int = 0  # frames received or skipped
    step_count: int = 0  # steps processed by the network
    boxes: Mapping[tuple[str, str, str], tuple[int, BoxObservation]] = {}  # latest (frame, box) by (kind, entity, part)
    features: Mapping[str, tuple[int, Float[np.ndarray, " width"]]] = {}  # latest (frame, row) by entity
    checked_kinds: frozenset[str] = frozenset()  # the kinds whose parts were checked against the schema
    segment_starts: Mapping[str, float] = {}  # the start, in steps, of each active entity's open segment
    presence_table: Mapping[str, presence.Presence] = {}  # of the entities that are labeled only while present


class VideoStream:
    """Streaming inference with a causal model. All per-video state is explicit, so one object serves many videos.

    Attributes:
        schema: The model's parts, classes and labels.
    """

    def __init__(self, trained: TrainedVideoModel) -> None:
        model, params, self._normalization, stage, feature_stats = trained
        if model.schema.pair_widths or not any(model.schema.parts.values()):
            cause = "takes features on pairs of entities" if model.schema.pair_widths else "was trained without boxes"
            raise InputError(f"Streaming does not support a model that {cause}. Use `predict` without `stream`.")
        if not model.config.model.causal:
            raise InputError("Streaming requires model.causal=True. Train a config such as boxes_video_causal.")
        if stage != LEARNED_STAGE:
            raise InputError(f"Streaming requires learned boundaries, but the last of train.stages is {stage}.")
        if model.config.predict.noise == "random":  # It depends on an entity's index among all tracks of the video.
            raise InputError("Streaming does not support predict.noise=random. Set predict.noise to dither or none.")
        self._model, self.schema, self._feature_stats = model, model.schema, feature_stats or {}
        self._advance_network = partial(jax.jit(partial(network.advance_network, model)), jax.device_put(params))
        self._timeout_steps = int(min(model.config.data.track_timeout_seconds * model.config.data.fps, 2**62))
        self._absent_labeled_kinds = self.schema.list_absent_labeled_kinds(model.config.predict.label_absent)
        self._warn_once = lru_cache(1024)(partial(logger.warning, "%s: %s."))
        self._check_names_once = lru_cache(1024)(self._check_names)

    def init_state(
        self,
        video: str = "stream",
        *,
        fps: float | None = None,
        width: float | None = None,
        height: float | None = None,
        is_sampled: bool = False,
    ) -> StreamState:
        """Starts a video.

        Args:
            video: The video's name in the returned segments.
            fps: The frame rate. Required if the training videos specified one.
            width: The frame width in pixels. Required if the training videos specified a size.
            height: The frame height in pixels. Required together with `width`.
            is_sampled: Whether the frames that are not passed to `step` were dropped before detection. An entity in
                two consecutive calls is then present between them, even if they exceed `predict.max_gap_seconds`.

        Returns:
            The state before the first frame.
        """
        if not all(value is None or 0 < value < math.inf for value in (fps, width, height)):
            raise InputError(f"{video} has {fps=}, {width=} and {height=}. Each must be positive and finite.")
        clip = Clip(video, VideoInfo(fps=fps, width=width, height=height), 0, (), {}, dict)
        check_video_info(self.schema, [clip])
        tables = {kind: lanes.create_lane_table(kind, self.schema) for kind in self.schema.kinds}
        resampled, pixel_scale = self._model.resample_clip(clip), self.schema.compute_pixel_scale(clip.info)
        network_state = network.create_network_state(self._model)
        return StreamState(
            video, resampled.stride, pixel_scale, resampled.max_gap_frames, is_sampled, tables, network_state
        )

    def step(
        self, state: StreamState, frame: SupportsIndex, boxes: Iterable[Sequence], features: FrameFeatures | None = None
    ) -> tuple[StreamState, list[Segment]]:
        """Processes one frame.

        Args:
            state: The result of `init_state` or of the previous call.
            frame: The frame index: an integer greater than that of the previous call. Skipped frames have no boxes.
            boxes: Each is `(entity, kind, box)`, optionally followed by a class and a part.
            features: One row of appearance features per entity, if the model takes them. NaN means unobserved.

        Returns:
            The new state, and the segments that have closed since the previous call.

        Raises:
            InputError: If `frame` is out of order, or a box or feature row is invalid.
        """
        if not isinstance(frame, Integral) or frame < state.frame_count:
            hint = f"expected an integer >= {state.frame_count}. Sort the rows by frame."
            raise InputError(f"Frame {frame} of {state.video} is out of order: {hint}")
        index = int(frame)
        if index - state.frame_count > MAX_FRAMES:
            raise InputError(f"{state.video} skips over {MAX_FRAMES:,} frames to {index}. Use indices, not timestamps.")
        check_step_count(state.video, index + 1 - state.frame_count, state.stride)
        step, observations = int(frame_to_step(index, state.stride)), [BoxObservation(*box) for box in boxes]
        state, closed = self._run_until(state, step)
        state = self._record_boxes(state._replace(frame_count=index + 1), index, observations)
        state = self._record_features(state, index, features, bool(observations))
        state = self._record_presence(state, index, observations)
        if step_to_frame(step + 1, state.stride) <= index + 1:  # This is the step's last frame.
            state, step_closed = self._run_until(state, step + 1)
            closed += step_closed
        active_entities = {*state.segment_starts, *(entity for _, entity, _ in state.boxes)}
        table, released = presence.release_segments(state.presence_table, closed, active_entities)
        return state._replace(presence_table=table), released

    def flush(self, state: StreamState, frames: int | None = None) -> list[Segment]:
        """Ends a video.

        Args:
            state: The result of the last call of `step`.
            frames: The video's length, if it extends beyond the last frame passed to `step`.

        Returns:
            The remaining segments.
        """
        frames = max(state.frame_count, frames or 0)
        check_step_count(state.video, frames - state.frame_count, state.stride)
        state, closed = self._run_until(state, int(frame_to_step(frames - 1, state.stride)) + 1)
        _, final_segments = self._run_step(state._replace(boxes={}, features={}), timeout_steps=-1)
        closed += [segment._replace(end=min(segment.end, frames)) for segment in final_segments]
        table = presence.close_ranges(state.presence_table, math.inf, max_gap_frames=0)
        return presence.release_segments(table, closed, ())[1]

    def _record_presence(self, state: StreamState, frame: int, observations: Sequence[BoxObservation]) -> StreamState:
        table = state.presence_table
        if not state.is_sampled:
            table = presence.close_ranges(table, frame, state.max_gap_frames)
        entities = dict.fromkeys(box.entity for box in observations if box.kind not in self._absent_labeled_kinds)
        table = presence.record_observations(table, frame, entities)
        return state._replace(presence_table=presence.close_ranges(table, frame + 1, state.max_gap_frames))

    def _record_boxes(self, state: StreamState, frame: int, observations: Sequence[BoxObservation]) -> StreamState:
        boxes, checked_kinds = dict(state.boxes), state.checked_kinds
        for entity, kind, box, class_name, part in observations:
            box = tuple(map(float, box))
            if error := get_box_error(box) if kind in KINDS else f"kind is {kind!r}, but must be human or object":
                raise InputError(f"{entity} in frame {frame} of {state.video} is invalid: the {error}.")
            if kind not in checked_kinds or len(box) != self.schema.corners:
                # Parts are checked only once per kind: a later frame may validly have only unknown parts.
                parts = [observation.part for observation in observations if observation.kind == kind]
                self.schema.check_entity(state.video, entity, kind, parts, len(box))
                checked_kinds |= {kind}
            self._check_names_once(kind, part, class_name)
            if (previous := boxes.get((kind, entity, part))) and previous[0] == frame and previous[1].box != box:
                raise InputError(f"{entity} has two boxes for one part in frame {frame} of {state.video}.")
            if kind in state.lane_tables:
                boxes[kind, entity, part] = frame, BoxObservation(entity, kind, box, class_name, part)
        return state._replace(boxes=boxes, checked_kinds=checked_kinds)

    def _record_features(
        self, state: StreamState, frame: int, features: FrameFeatures | None, has_boxes: bool
    ) -> StreamState:
        if not self.schema.feature_widths:
            if features:
                self._warn_once("Ignored inputs that the model was trained without", "appearance features")
            return state
        if features is None and has_boxes:
            raise InputError(f"The model takes appearance features, but frame {frame} of {state.video} has none.")
        rows = {entity: np.array(row, np.float32) for entity, row in (features or {}).items()}
        if invalid := [entity for entity, row in rows.items() if row.ndim != 1 or np.isinf(row).any()]:
            raise InputError(f"The features of {invalid[0]} in frame {frame} of {state.video} are not one finite row.")
        observed = {entity: (frame, row) for entity, row in rows.items() if not np.isnan(row).any()}
        return state._replace(features={**state.features, **observed})

    def _check_names(self, kind: str, part: str, class_name: str) -> None:
        for warning, name in self.schema.find_unknown_names(kind, [part], class_name):
            self._warn_once(warning, name)

    def _run_until(self, state: StreamState, step_count: int) -> tuple[StreamState, list[Segment]]:
        segments = []
        while state.step_count < step_count:
            state, closed = self._run_step(_drop_stale_inputs(state), self._timeout_steps)
            segments += closed
            if not state.boxes and not state.segment_starts:  # No entity is active, so the remaining steps are empty.
                state = state._replace(step_count=step_count)
        return state, segments

    def _run_step(self, state: StreamState, timeout_steps: int) -> tuple[StreamState, list[Segment]]:
        step, starts, closed = state.step_count, dict(state.segment_starts), []
        tables, inputs, occupancy = self._build_inputs(state, timeout_steps)
        padded = {
            kind: network.pad_state_lanes(x, len(tables[kind].entities)) for kind, x in state.network_state.items()
        }
        network_state, ended = self._advance_network(padded, inputs, occupancy, np.uint32(step % 2**32))
        for kind, values in ended.items():
            log_prob = np.asarray(values)
            for lane in np.flatnonzero(~np.isnan(log_prob[:, 0])).tolist():
                entity, label_index = str(state.lane_tables[kind].entities[lane]), log_prob[lane].argmax()
                is_last = tables[kind].entities[lane] != entity
                end_step = step if is_last else max(remove_delay(step, self._model.config.model.delay), starts[entity])
                start, end = step_to_frame(np.array([starts[entity], end_step]), state.stride).tolist()
                starts[entity] = end_step
                if start < end:  # Below a stride of 1, a step may only repeat the previous step's frame.
                    label, score = self.schema.labels[kind][label_index], math.exp(log_prob[lane, label_index])
                    closed.append(Segment(state.video, entity, kind, start, end, label, round(score, 6)))
        active = [entity for table in tables.values() for entity in table.entities if entity is not None]
        check_lane_count(state.video, len(active))
        starts = {entity: starts.get(entity, step) for entity in active}
        if len(starts) < len(active):
            raise InputError(f"{max(active, key=active.count)} of {state.video} is both a human and an object.")
        state = state._replace(lane_tables=tables, network_state=network_state, segment_starts=starts)
        return state._replace(step_count=step + 1), closed

    def _build_inputs(
        self, state: StreamState, timeout_steps: int
    ) -> tuple[ByKind[LaneTable], Inputs, ByKind[network.Occupancy]]:
        schema, stats, step = self.schema, self._normalization, state.step_count
        tables, boxes, inputs, occupancy = {}, {}, {}, {}
        for kind, table in state.lane_tables.items():
            observations = [observation for _, observation in state.boxes.values() if observation.kind == kind]
            entities = dict.fromkeys(observation.entity for observation in observations)
            check_lane_count(state.video, len(entities))
            tables[kind] = table = lanes.assign_lanes(table, entities, step, timeout_steps)
            if stats:
                tables[kind], boxes[kind] = lanes.update_boxes(table, observations, step, schema, state.pixel_scale)
        geometry = compute_geometry_features(boxes, schema.first_role, schema.neighbours) if stats else {}
        for kind, table in tables.items():
            is_active, appearance = table.is_active, None
            present = is_active & (table.observed_step == step)
            if kind in schema.feature_widths:
                present, rows = mask_missing_appearance(present, self._gather_features(state, kind, table), bool(stats))
                appearance = rows[None]
            inputs[kind] = Observations(appearance, normalize_geometry(geometry[kind], stats) if stats else None)
            occupancy[kind] = network.Occupancy(is_active, present, table.first)
        return tables, inputs, occupancy

    def _gather_features(self, state: StreamState, kind: str, table: LaneTable) -> Float[np.ndarray, "lanes width"]:
        rows = np.full((len(table.entities), self.schema.feature_widths[kind]), np.nan, np.float32)
        for lane, entity in enumerate(table.entities):
            if entity is not None and entity in state.features:
                _, row = state.features[entity]
                self.schema.check_features(state.video, entity, kind, len(row))
                rows[lane] = row
        return standardize_features(rows, self._feature_stats.get(kind))


def _drop_stale_inputs(state: StreamState) -> StreamState:
    """Removes the boxes and features that precede the next step's frames."""
    start = int(compute_step_ranges(np.array(state.step_count), state.stride).start)
    boxes = {key: (frame, box) for key, (frame, box) in state.boxes.items() if frame >= start}
    features = {entity: (frame, row) for entity, (frame, row) in state.features.items() if frame >= start}
    return state._replace(boxes=boxes, features=features)
