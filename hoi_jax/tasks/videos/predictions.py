"""Converts a model's outputs to segments, and to per-entity boundary probabilities and attention weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import log_softmax

from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.examples import ResampledVideo
from hoi_jax.data.videos.presence import find_present_ranges, intersect_segments
from hoi_jax.data.videos.resampling import compute_step_ranges, frame_to_step, step_to_frame
from hoi_jax.data.videos.size_limits import check_video_size, is_attention_within_limit
from hoi_jax.errors import InputError
from hoi_jax.limits import MAX_ATTENTION_WEIGHTS
from hoi_jax.records import KINDS, Segment
from hoi_jax.tasks.videos.decoding import LogProbs, decode_track_segments, interpolate_log_probs, remove_delay
from hoi_jax.tasks.videos.inference import compute_video_outputs
from hoi_jax.tasks.videos.model import GIVEN_STAGE, LEARNED_STAGE, TrainedVideoModel
from hoi_jax.video.lanes import FORWARD, Features
from hoi_jax.video.model import Outputs

_MAX_SUBSTEPS = 6  # the number of positions within a step at which a segment may end

type Head = Literal["recognition", "anticipation"]


class VideoDetails(NamedTuple):
    """A video's boundaries and attention weights (Fig. 6). All values are 0 where an entity is inactive."""

    entities: tuple[str, ...]
    frame: Int[np.ndarray, " steps"]  # the last frame of each step
    boundary_probability: Float[np.ndarray, "steps entities"]
    boundary: Bool[np.ndarray, "steps entities"]
    # Indexed by [step, receiver, sender]. The weights of each sender kind sum to 1.
    frame_attention: Float[np.ndarray, "steps entities entities"]
    segment_attention: Float[np.ndarray, "steps entities entities"]  # forward; used only at a receiver's boundaries


class VideoPredictions(NamedTuple):
    """The predictions for some videos."""

    segments: list[Segment]
    anticipated: list[Segment]  # for each range of frames, the predicted label of the next segment
    details: dict[str, VideoDetails]  # by video, if requested
    boundaries: dict[tuple[str, str], list[int]]  # by video and entity, the frames at which the learned gate fires


def predict_clips(
    trained: TrainedVideoModel,
    clips: Sequence[Clip],
    with_details: bool = False,
    max_detail_entities: int | None = None,
) -> VideoPredictions:
    """Segments and labels videos.

    Args:
        trained: The model.
        clips: Videos that have tracks.
        with_details: Whether to return each video's `VideoDetails`.
        max_detail_entities: If set, the details cover at most this many entities, preferring labeled entities and then
            humans, and are omitted for a video that exceeds MAX_ATTENTION_WEIGHTS.

    Returns:
        The predictions, in the order of `clips`.

    Raises:
        InputError: If a video exceeds a size limit.
    """
    videos = [trained.model.resample_clip(clip, index) for index, clip in enumerate(clips)]
    detail_tracks: dict[int, list[int]] = {}
    for video in videos:
        check_video_size(video)
        if not with_details:
            continue
        tracks = _select_detail_tracks(video.clip, max_detail_entities)
        if is_attention_within_limit(video, len(tracks)):
            detail_tracks[video.index] = tracks
        elif max_detail_entities is None:
            raise InputError(
                f"{video.clip.name} has {video.step_count:,} steps and {len(tracks):,} entities. The limit of `details`"
                f" is {MAX_ATTENTION_WEIGHTS:,} for steps x entities x entities. Split the video, or omit `details`."
            )
    outputs: dict[int, Outputs] = {}
    for with_attention in (False, True):
        if group := {video.index: video for video in videos if (video.index in detail_tracks) == with_attention}:
            outputs.update(zip(group, compute_video_outputs(trained, [*group.values()], with_attention), strict=True))
    predictions = VideoPredictions([], [], {}, {})
    for index, video in enumerate(videos):
        predictions.segments.extend(decode_segments(trained, video, outputs[index], "recognition"))
        predictions.anticipated.extend(decode_segments(trained, video, outputs[index], "anticipation"))
        if trained.stage == LEARNED_STAGE:
            predictions.boundaries.update(_list_gate_frames(video, outputs[index]))
        if index in detail_tracks:
            predictions.details[video.clip.name] = _build_details(video, outputs[index], detail_tracks[index])
    return predictions


def select_log_probs(model: TrainedVideoModel, outputs: Outputs, head: Head) -> Features:
    """Selects the label scores to decode. It can be traced.

    Args:
        model: The trained model.
        outputs: Its outputs.
        head: The field of `outputs` to select.

    Returns:
        That field or, if a bidirectional model finds its own segments or `predict.combine_levels` applies, its
        unnormalized weighted mean with the frame level's.
    """
    log_probs, frame_log_probs = getattr(outputs, head), outputs.frame_recognition
    config = model.model.config
    is_combined = config.predict.combine_levels if model.stage == GIVEN_STAGE else not config.model.causal
    if head == "recognition" and frame_log_probs and is_combined:
        weight = config.predict.frame_weight
        return {kind: (1 - weight) * log_probs[kind] + weight * frame_log_probs[kind] for kind in log_probs}
    return log_probs


def decode_segments(model: TrainedVideoModel, video: ResampledVideo, outputs: Outputs, head: Head) -> Iterator[Segment]:
    """Decodes one head's outputs.

    Annotated segments, in GIVEN_STAGE, keep their boundaries. So do a causal model's segments, because a stream emits
    a segment before the next label is known. Other segments are the runs of the Viterbi labels. Predicted
    segments cover only the frames in which their entity is present, unless `predict.label_absent` applies to its kind.

    Args:
        model: The trained model.
        video: The video.
        outputs: Its result from `compute_video_outputs`.
        head: The field of `outputs` to decode.

    Yields:
        The segments, ordered by entity and time.
    """
    clip, settings = video.clip, video.config.predict
    absent_labeled_kinds = video.schema.list_absent_labeled_kinds(settings.label_absent)
    for kind, lane_log_probs in select_log_probs(model, outputs, head).items():
        labels = video.schema.labels[kind]
        for track, start, end, lane in sorted(video.track_spans[kind]):
            entity, log_prob = clip.tracks[track].entity, lane_log_probs[start:end, lane]
            decode = partial(decode_track_segments, (clip.name, entity, kind), labels=labels, frame_count=clip.frames)
            ranges = [(0, clip.frames)]
            if kind not in absent_labeled_kinds:
                ranges = find_present_ranges(clip.tracks[track].frames, video.max_gap_frames)
            if model.stage == GIVEN_STAGE and entity in clip.segments:
                for segment in clip.segments[entity]:
                    if start <= (step := frame_to_step(segment.start, video.stride)) < end:
                        row = log_prob[step - start]
                        row = log_softmax(row) if settings.combine_levels else row
                        yield segment._replace(label=labels[row.argmax()], score=round(float(np.exp(row.max())), 6))
            elif video.config.model.causal:
                ends = outputs.boundary[kind][start:end, lane] > 0.5 if model.stage == LEARNED_STAGE else None
                segments = decode(
                    log_prob, first_step=start, stride=video.stride, ends=ends, delay=video.config.model.delay
                )
                yield from intersect_segments(segments, ranges)
            else:
                # Each range is decoded separately, because the outputs for an absent entity may be untrained.
                for frames in ranges:
                    first_step = max(start, int(np.searchsorted(video.frame_ranges.end, frames[0], side="right")))
                    end_step = min(end, int(np.searchsorted(video.frame_ranges.start, frames[1])))
                    if first_step < end_step:
                        segments = _decode_steps(decode, video, lane_log_probs[first_step:end_step, lane], first_step)
                        yield from intersect_segments(segments, [frames])


def _decode_steps(
    decode: Callable[..., Iterator[Segment]], video: ResampledVideo, log_prob: LogProbs, start: int
) -> Iterator[Segment]:
    """Decodes a bidirectional model's outputs for the consecutive steps from `start`."""
    settings, end = video.config.predict, start + len(log_prob)
    substeps = min(math.ceil(video.stride), _MAX_SUBSTEPS) if settings.interpolate else 1
    stride, cost = video.stride / substeps, settings.switch_cost * substeps
    if substeps > 1:  # A step is trained on the label of its last frame.
        substep_frames = compute_step_ranges(np.arange(start * substeps, end * substeps), stride).end
        log_prob = interpolate_log_probs(log_prob, video.frame_ranges.end[start:end], substep_frames)
    return decode(log_softmax(log_prob, axis=1), first_step=start * substeps, stride=stride, switch_cost=cost)


def _list_gate_frames(video: ResampledVideo, outputs: Outputs) -> dict[tuple[str, str], list[int]]:
    """Returns the first frame after each boundary, except the forced boundary at the end of a track span."""
    frames: dict[tuple[str, str], list[int]] = defaultdict(list)
    for kind, gate in outputs.boundary.items():
        for track, start, end, lane in video.track_spans[kind]:
            steps = remove_delay(np.flatnonzero(gate[start : end - 1, lane] > 0.5) + 1, video.config.model.delay)
            key = video.clip.name, video.clip.tracks[track].entity
            frames[key] += step_to_frame(start + steps[steps > 0], video.stride).tolist()
    return frames


def _select_detail_tracks(clip: Clip, max_count: int | None) -> list[int]:
    priorities = [(track.entity not in clip.segments, KINDS.index(track.kind)) for track in clip.tracks]
    return sorted(sorted(range(len(priorities)), key=priorities.__getitem__)[:max_count])


def _build_details(video: ResampledVideo, outputs: Outputs, tracks: list[int]) -> VideoDetails:
    count, step, delay = len(tracks), np.arange(video.step_count)[:, None], video.config.model.delay
    # Other tracks and empty lanes, whose track index is -1, map to an extra last column, which is dropped.
    column_by_track = np.full(len(video.clip.tracks) + 1, -1)
    column_by_track[tracks] = np.arange(count)
    column = {kind: column_by_track[batch.entity] for kind, batch in video.annotations.items()}
    probability, boundary = np.zeros((2, video.step_count, count + 1), np.float32)
    for kind, logits in outputs.boundary_logit.items():
        for track, start, end, lane in video.track_spans[kind]:
            # With a delay, the outputs of a step describe an earlier step. The forced final boundary does not move.
            steps, index = np.arange(start + delay, end), column_by_track[track]
            probability[steps - delay, index] = np.exp(-np.logaddexp(0, -logits[steps, lane]))
            boundary[steps[:-1] - delay, index], boundary[end - 1, index] = outputs.boundary[kind][steps[:-1], lane], 1

    def gather_attention(level: str) -> np.ndarray:
        weights = np.zeros((video.step_count, count + 1, count + 1), np.float32)
        for (receiver, sender), lane_weights in outputs.attention.get(level, {}).items():
            weights[step[..., None], column[receiver][:, :, None], column[sender][:, None]] = lane_weights
        return weights[:, :-1, :-1]

    names, frame = tuple(video.clip.tracks[index].entity for index in tracks), video.frame_ranges.end - 1
    attention = gather_attention("frame"), gather_attention(FORWARD)
    return VideoDetails(names, frame, probability[:, :-1], boundary[:, :-1] > 0.5, *attention)
