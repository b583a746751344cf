"""Runs a model over videos, one level at a time.

The segment level runs only on event steps, at which some gate fires or some entity starts: no other step changes its
state. Short videos are packed into batches, and long videos are split into chunks.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Int

from hoi_jax.data.bucketing import round_up_size
from hoi_jax.data.videos import packing
from hoi_jax.data.videos.examples import Batch, ResampledVideo, select_steps
from hoi_jax.data.videos.packing import LaneLayout, PackedPosition, assign_positions, get_extent, pack_videos
from hoi_jax.tasks.videos.model import SegmentInputs, TrainedVideoModel
from hoi_jax.video.lanes import BACKWARD, FORWARD, ByKind, Features
from hoi_jax.video.model import Outputs
from hoi_jax.video.pooling import create_totals, pool_segments
from hoi_jax.video.recurrence import States, create_zero_carry

CHUNK_STEPS = 1024  # A longer video is computed in chunks of this length.
_GROUP_LANES = 32  # the approximate number of lanes of a packed batch

type _Level = Callable[..., Outputs]  # takes packed inputs and, for a chunk, a carry
type _Steps = Int[np.ndarray, " events"]


def compute_video_outputs(
    trained: TrainedVideoModel, videos: Sequence[ResampledVideo], with_attention: bool = False
) -> list[Outputs]:
    """Runs a trained model.

    Args:
        trained: The model.
        videos: Videos with distinct indices.
        with_attention: Whether to return the attention weights. The segment level then runs on every step.

    Returns:
        For each video, NumPy arrays over its steps and lanes.
    """
    model, params = trained.model, jax.device_put(trained.params)
    frame_level = partial(model.run_frame_level, params, stage=trained.stage, with_attention=with_attention)
    segment_level = partial(model.run_segment_level, params, with_attention=with_attention)
    results, event_capacity, kinds = {}, 0, model.schema.kinds
    max_steps = CHUNK_STEPS if model.is_chunkable else math.inf
    for video in videos:
        if video.step_count > max_steps:
            results[video.index] = _run_long_video(trained, video, frame_level, segment_level, with_attention)
    groups, layout, step_count = _group_videos([video for video in videos if video.step_count <= max_steps])
    for group in groups:
        batches = [
            video.build_batch(trained.normalization, video.load_features(trained.feature_stats)) for video in group
        ]
        positions = assign_positions(list(map(get_extent, batches)), layout)
        packed = frame_level(pack_videos(batches, positions, batches[0], step_count, layout))
        # The context stays on the device. The host packs each cell's flat index instead.
        indices = {kind: np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2]) for kind, x in packed.context.items()}
        outputs = _unpack_outputs(packed._replace(context=indices), positions, kinds)
        if indices:
            event_steps = [
                _find_event_steps(video.annotations, frames, with_attention)
                for video, frames in zip(group, outputs, strict=True)
            ]
            events = list(map(_select_events, batches, outputs, event_steps))
            positions = assign_positions(list(map(get_extent, events)), layout)
            # The capacity never shrinks, so that the groups share few compilations.
            event_capacity = max(event_capacity, round_up_size(max(end for _, end, _ in positions), step_count // 4))
            inputs = _gather_context(pack_videos(events, positions, events[0], event_capacity, layout), packed.context)
            segment_outputs = _unpack_outputs(segment_level(inputs), positions, kinds)
            outputs = list(map(_merge_levels, outputs, segment_outputs, event_steps))
        results.update(zip((video.index for video in group), outputs, strict=True))
    return [results[video.index] for video in videos]


def _group_videos(videos: Sequence[ResampledVideo]) -> tuple[list[list[ResampledVideo]], LaneLayout, int]:
    """Returns groups of about equal size, and one layout and step count that fit every group."""
    if not videos:
        return [], LaneLayout(()), 0
    videos = sorted(videos, key=lambda video: -video.step_count)
    cell_count = sum(video.step_count * sum(video.lane_counts) for video in videos)
    group_count = min(-(-cell_count // (_GROUP_LANES * max(videos[0].step_count, 128))), len(videos))
    groups = [videos[offset::group_count] for offset in range(group_count)]
    min_lanes = np.max([video.lane_counts for video in videos], axis=0).clip(1)
    if len(videos) == 1:  # A coarse shape lets later commands reuse this compilation.
        layout = LaneLayout(tuple(round_up_size(count, 1, 2) for count in min_lanes.tolist()))
        return groups, layout, round_up_size(videos[0].step_count, 64, 2)
    extents = [[(video.step_count, video.lane_counts) for video in group] for group in groups]
    layout = packing.select_layout(extents, min_lanes, max_shapes=1, row_lanes=np.inf)
    return groups, layout, round_up_size(max(packing.count_packed_steps(group, layout) for group in extents), 32, 8)


def _find_event_steps(batch: Batch, frames: Outputs, select_all: bool) -> _Steps:
    is_event = np.concatenate([(frames.boundary[kind] > 0.5) | batch[kind].lanes.first for kind in batch], axis=1)
    is_event[[0, -1]] = True  # At the edge of a chunk, the gate still depends on the adjacent chunk.
    return np.flatnonzero(is_event.any(axis=1) | select_all)


def _select_events(batch: Batch, frames: Outputs, event_steps: _Steps) -> ByKind[SegmentInputs]:
    inputs = {kind: SegmentInputs(batch[kind].lanes, frames.context[kind], frames.boundary[kind]) for kind in batch}
    return select_steps(inputs, event_steps)


def _merge_levels(frames: Outputs, segments: Outputs, event_steps: _Steps) -> Outputs:
    """Gives each step the labels that the segment level computed at the end of its segment."""

    def broadcast_to_steps(kind: str, log_prob: np.ndarray) -> np.ndarray:
        (step_count, lane_count), event_count = frames.boundary[kind].shape, len(event_steps)
        ends = np.where(frames.boundary[kind][event_steps] > 0.5, np.arange(event_count)[:, None], event_count - 1)
        next_end = np.minimum.accumulate(ends[::-1])[::-1][np.searchsorted(event_steps, np.arange(step_count))]
        return log_prob[next_end, np.arange(lane_count)]

    recognition = {kind: broadcast_to_steps(kind, log_prob) for kind, log_prob in segments.recognition.items()}
    anticipation = {kind: broadcast_to_steps(kind, log_prob) for kind, log_prob in segments.anticipation.items()}
    attention = frames.attention | segments.attention
    return frames._replace(recognition=recognition, anticipation=anticipation, attention=attention, context={})


@jax.jit
def _gather_context(events: ByKind[SegmentInputs], context: Features) -> ByKind[SegmentInputs]:
    """Replaces each event's cell index by that cell's context. Padding reads any cell, but sends no message."""
    return {kind: x._replace(context=jax.lax.collapse(context[kind], 0, 2)[x.context]) for kind, x in events.items()}


def _unpack_outputs(packed: Outputs, positions: Sequence[PackedPosition], kinds: Sequence[str]) -> list[Outputs]:
    """Copies packed outputs to the host, and returns each video's part without the carry."""
    packed = jax.device_get(packed._replace(carry={}))

    def unpack_video(position: PackedPosition) -> Outputs:
        steps, lanes = slice(position.start, position.end), dict(zip(kinds, position.lanes, strict=True))
        # Every leaf but the attention weights is stored under its kind.
        outputs = jax.tree.map_with_path(lambda path, x: x[steps, lanes[path[-1].key]], packed._replace(attention={}))
        attention = {
            level: {edge: weights[steps, lanes[edge[0]]][..., lanes[edge[1]]] for edge, weights in edges.items()}
            for level, edges in packed.attention.items()
        }
        return outputs._replace(attention=attention)

    return list(map(unpack_video, positions))


def _run_long_video(
    trained: TrainedVideoModel, video: ResampledVideo, frame_level: _Level, segment_level: _Level, with_attention: bool
) -> Outputs:
    """Computes the unchunked result, holding only one chunk of the features and the context of the event steps."""
    model, features = trained.model, video.load_features(trained.feature_stats)
    build_batch = partial(video.build_batch, trained.normalization, features)
    layout = LaneLayout(tuple(max(count, 1) for count in video.lane_counts))
    lanes = {kind: batch.lanes for kind, batch in pack_videos([], [], model.padding_batch, 1, layout).items()}
    zero_carry = jax.device_get(create_zero_carry(lanes, model.spec))
    run_chunks = partial(_run_chunks, layout=layout, zero_carry=zero_carry)
    frame_chunks, step_chunks, event_chunks = [], [], []
    for steps, batch, chunk in run_chunks(frame_level, build_batch, video.step_count):
        if chunk.context:
            event_steps = _find_event_steps(batch, chunk, with_attention)
            step_chunks.append(steps.start + event_steps)
            event_chunks.append(_select_events(batch, chunk, event_steps))
            if model.config.model.pooling:  # Each event takes the total of the steps since the previous event.
                starts = np.append(0, event_steps[:-1] + 1)
                for kind, inputs in event_chunks[-1].items():
                    totals = np.add.reduceat(create_totals(chunk.context[kind], batch[kind].lanes), starts)
                    event_chunks[-1][kind] = inputs._replace(context=totals)
        frame_chunks.append(chunk._replace(context={}))
    frames = _concatenate_chunks(frame_chunks)
    if not event_chunks:
        return frames
    gate = model.create_gate(trained.stage, video.annotations, model.compute_inference_noise(video.annotations))
    boundary = {kind: np.asarray(gate(kind, logits)) for kind, logits in frames.boundary_logit.items()}
    event_steps, events = _concatenate_chunks(step_chunks), _concatenate_chunks(event_chunks)
    events = {kind: inputs._replace(boundary=boundary[kind][event_steps]) for kind, inputs in events.items()}
    if model.config.model.pooling:
        pooled = {kind: np.asarray(pool_segments(x.context, x.boundary > 0.5)) for kind, x in events.items()}
        events = {kind: inputs._replace(context=pooled[kind]) for kind, inputs in events.items()}
    chunks = [chunk for _, _, chunk in run_chunks(segment_level, partial(select_steps, events), len(event_steps))]
    return _merge_levels(frames._replace(boundary=boundary), _concatenate_chunks(chunks), event_steps)


def _run_chunks(
    level: _Level, get_inputs: Callable[[slice], ByKind], step_count: int, layout: LaneLayout, zero_carry: States
) -> Iterator[tuple[slice, ByKind, Outputs]]:
    """Yields each chunk's steps, inputs and outputs. An initial reverse pass computes the backward states."""
    chunks = [slice(start, min(start + CHUNK_STEPS, step_count)) for start in range(0, step_count, CHUNK_STEPS)]

    def run_chunk(inputs: ByKind, carry: States) -> tuple[Outputs, States]:
        length, lane_counts = get_extent(inputs)
        positions = [PackedPosition(0, length, tuple(list(range(count)) for count in lane_counts))]
        outputs = jax.device_get(level(pack_videos([inputs], positions, inputs, CHUNK_STEPS, layout), carry))
        return _unpack_outputs(outputs, positions, list(inputs))[0], outputs.carry

    carries = [zero_carry] * len(chunks)
    for index in range(len(chunks) - 1, 0, -1) if BACKWARD in zero_carry else ():
        carries[index - 1] = zero_carry | {BACKWARD: run_chunk(get_inputs(chunks[index]), carries[index])[1][BACKWARD]}
    final = zero_carry
    for steps, carry in zip(chunks, carries, strict=True):
        outputs, final = run_chunk(inputs := get_inputs(steps), carry | {FORWARD: final[FORWARD]})
        yield steps, inputs, outputs


def _concatenate_chunks[T](chunks: Sequence[T]) -> T:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)
