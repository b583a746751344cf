"""Streaming inference."""

import inspect
import pickle

import numpy as np
import pytest

from hoi_jax import InputError
from hoi_jax.tasks.videos.predictions import predict_clips
from hoi_jax.tasks.videos.streaming.stream import VideoStream
from tests.tasks.videos.helpers import assert_same_segments, create_random_model, make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")

TIMEOUT_3_STEPS = {"data.track_timeout_seconds": 0.3, "predict.max_gap_seconds": 0.25}
CUP = ("cup", "object", (0, 0, 10, 10))
CAMERA = {"fps": 30, "width": 640, "height": 480}


@pytest.fixture(scope="module")
def causal():
    trained = create_random_model("boxes_video_causal", TIMEOUT_3_STEPS | {"predict.noise": "dither"})
    return trained, VideoStream(trained)


def get_frame_boxes(clip, frame):
    return [
        (track.entity, track.kind, box, track.class_name, part)
        for track in clip.tracks
        for boxes in track.boxes[track.frames == frame]
        for part, box in zip(track.parts, boxes, strict=True)
        if not np.isnan(box).any()
    ]


def run_stream(stream, clip):
    """Returns each segment with the frame at which it was emitted."""
    state = stream.init_state(clip.name, fps=clip.info.fps, width=clip.info.width, height=clip.info.height)
    features, emitted = clip.features() if clip.features else {}, {}
    for frame in range(clip.frames):
        if (boxes := get_frame_boxes(clip, frame)) or features:
            state, closed = stream.step(state, frame, boxes, {name: rows[frame] for name, rows in features.items()})
            emitted |= dict.fromkeys(closed, frame)
    return emitted | dict.fromkeys(stream.flush(state, clip.frames), clip.frames)


def make_intermittent_clip(seed, fps, **options):
    """Returns a video with gaps shorter and longer than the timeout, an empty interval and an empty last frame."""
    frames, rng = int(5.2 * fps), np.random.default_rng(seed)
    time = np.arange(frames) / fps
    is_occupied = (time > 0.2) & ((time < 3) | (time > 3.8)) & (np.arange(frames) < frames - 1)
    observed = {
        "human_0": is_occupied,
        "human_1": is_occupied & (time > 1),
        "object_0": is_occupied & ((time < 0.8) | (time > 2)),
        "object_1": is_occupied & (rng.random(frames) < 3 / fps),
        "object_2": is_occupied & (time > 1.3) & (time < 2.5),
    }
    observed = {entity: np.flatnonzero(mask) for entity, mask in observed.items()}
    return make_clip(seed, frames, 2, 3, fps=fps, observed=observed, missing=0.4, **options)


@pytest.mark.parametrize("fps", [30.0, 29.97, 25.0, 15.0, 10.0, 7.0, 4.0])
@pytest.mark.parametrize("seed", [0, 1])
def test_stream_matches_offline_model(causal, seed, fps):
    trained, stream = causal
    clip = make_intermittent_clip(seed, fps)
    clip = clip._replace(info=clip.info._replace(width=800.0))
    offline = predict_clips(trained, [clip]).segments
    assert len(offline) > 20
    assert len({segment.label for segment in offline}) > 2
    assert_same_segments(run_stream(stream, clip), offline)


def test_stream_matches_offline_model_with_appearance_only_and_no_peak_filter_pooling_or_delay():
    overrides = {"model.geometry": False, "gate.peaks": False, "gate.threshold": 0.5}
    overrides |= {"model.pooling": False, "model.delay": 0}
    trained = create_random_model("boxes_video_causal", TIMEOUT_3_STEPS | overrides, features=True)
    stream, clip = VideoStream(trained), make_intermittent_clip(2, 25.0, features=True)
    assert_same_segments(run_stream(stream, clip), predict_clips(trained, [clip]).segments)
    box = ("cup", "object", (0, 0, 1, 1))
    with pytest.raises(InputError, match="takes appearance features"):
        stream.step(stream.init_state(**CAMERA), 0, [box])
    with pytest.raises(InputError, match="7 wide, but the model takes 3"):
        stream.step(stream.init_state(**CAMERA), 2, [box], {"cup": np.zeros(7)})


def test_entity_observed_again_at_timeout_keeps_its_state(causal):
    trained, stream = causal
    clip = make_clip(3, 40, fps=10.0, observed={"object_0": [0, 3, 7, 12, 18, 25, 26], "human_1": [5, 9, 14, 39]})
    assert_same_segments(run_stream(stream, clip), predict_clips(trained, [clip]).segments)


@pytest.mark.parametrize(("is_sampled", "expected"), [(False, [0, 9, 18]), (True, list(range(19)))])
def test_frames_dropped_before_detection_do_not_make_an_entity_absent(causal, is_sampled, expected):
    stream, segments = causal[1], []
    state = stream.init_state(**CAMERA, is_sampled=is_sampled)
    for frame, boxes in [(0, [CUP]), (9, [CUP]), (18, [CUP]), (27, [])]:
        state, closed = stream.step(state, frame, boxes)
        segments += closed
    assert [frame for row in segments + stream.flush(state) for frame in range(row.start, row.end)] == expected


def test_segment_is_emitted_two_and_a_half_steps_after_its_end(causal):
    clip = make_clip(4, 120, fps=60.0)  # six frames per step
    delays = {frame + 1 - segment.end for segment, frame in run_stream(causal[1], clip).items() if segment.end < 120}
    assert delays == {15}


def test_state_size_is_constant_while_tracks_start_and_end(causal):
    _, stream = causal
    state, sizes, entities = stream.init_state(**CAMERA | {"fps": 10}), [], set()
    for frame in range(2000):
        state, closed = stream.step(state, frame, [(f"{frame:04}", "object", (frame % 50, 0, 60, 10))])
        entities |= {segment.entity for segment in closed}
        sizes += [len(pickle.dumps(state))] if frame in (300, 1999) else []
    assert sizes[1] < 1.05 * sizes[0]
    assert len(entities | {segment.entity for segment in stream.flush(state)}) == 2000


def test_state_can_be_reused_and_pickled(causal):
    (_, stream), clip = causal, make_clip(5, 30)

    def run_frames(state, frames):
        segments = []
        for frame in frames:
            state, closed = stream.step(state, frame, get_frame_boxes(clip, frame))
            segments += closed
        return state, segments + stream.flush(state)

    middle, _ = run_frames(stream.init_state(**CAMERA), range(14))
    copy = pickle.loads(pickle.dumps(middle))
    first, repeated, restored = (run_frames(state, range(14, 30))[1] for state in (middle, middle, copy))
    assert first
    assert first == repeated == restored


def test_empty_video_has_no_segments_and_long_gap_is_skipped(causal):
    _, stream = causal
    assert stream.flush(stream.init_state(**CAMERA)) == []
    state, closed = stream.step(stream.init_state(**CAMERA), 9_000_000, [CUP])
    assert [(segment.start, segment.end) for segment in closed + stream.flush(state)] == [(9_000_000, 9_000_001)]


@pytest.mark.parametrize(
    ("frame", "boxes", "message"),
    [
        (2, [CUP], "out of order"),
        (3.5, [CUP], "expected an integer"),
        (10**12, [CUP], "timestamps"),
        (5, [("cup", "thing", (0, 0, 1, 1))], "human or object"),
        (5, [("cup", "object", (0, 0, np.nan, 1))], "finite"),
        (5, [("cup", "object", (5, 5, 1, 1))], "inverted"),
        (5, [("cup", "object", (0, 0, 1, 1, 0, 1))], "3D boxes"),
        (5, [CUP, ("cup", "object", (0, 0, 9, 9))], "two boxes"),
        (5, [("cup", "human", (0, 0, 1, 1), "", "head")], "both a human and an object"),
        (5, [("me", "human", (0, 0, 1, 1))], "human has hand, head"),
        (5, [(str(number), *CUP[1:]) for number in range(600)], "simultaneous entities"),
    ],
)
def test_invalid_frame_raises(causal, frame, boxes, message):
    _, stream = causal
    state, _ = stream.step(stream.init_state(**CAMERA), 2, [CUP])
    with pytest.raises(InputError, match=message):
        # Unwrapped, since the type-checking hook would reject a float frame first.
        inspect.unwrap(VideoStream.step)(stream, state, frame, boxes)


def test_unknown_names_are_logged_once(causal, caplog):
    _, stream = causal
    state = stream.init_state(**CAMERA)
    for frame in range(6):
        state, _ = stream.step(state, frame, [(*CUP, "vase"), (*CUP, "vase", "handle")])
    assert caplog.text.count("vase") == caplog.text.count("handle") == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.causal": False}, "model.causal"),
        ({"train.stages": "dense"}, "learned"),
        ({"predict.noise": "random"}, "noise"),
    ],
)
def test_model_that_cannot_stream_raises(overrides, message):
    with pytest.raises(InputError, match=message):
        VideoStream(create_random_model("boxes_video_causal", overrides))
