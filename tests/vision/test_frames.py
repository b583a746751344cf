import io
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from hoi_jax.vision import frames
from hoi_jax.vision.failures import UnreadableMediaError
from hoi_jax.vision.frames import Video, open_camera
from tests.vision.helpers import (
    PERSON_BOX,
    compute_mean_difference,
    detect_rectangles,
    draw_scene,
    write_cup_video,
    write_video,
)


def get_cup_positions(frames):
    return {frame.number: detect_rectangles(frame.picture()).box[1, 0] for frame in frames}


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a:b.mov"])
def test_constant_rate_video_keeps_stored_frame_numbers(tmp_path, name):
    video = Video(write_cup_video(tmp_path / name, fps=25))
    assert (video.fps, video.is_variable, video.length) == (25, False, 40)
    assert get_cup_positions(video.iterate_frames()) == pytest.approx({frame: 60 + frame for frame in range(40)}, abs=1)


def test_timestamp_jitter_is_not_a_variable_rate(tmp_path):
    times = (np.arange(40) + np.r_[0, np.random.default_rng(0).uniform(-0.2, 0.2, 39)]) / 30
    video = Video(write_cup_video(tmp_path / "a.mp4", times=times))
    assert not video.is_variable and video.fps == pytest.approx(30, abs=0.3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_rate_video_is_numbered_by_time(tmp_path, name):
    stored = np.r_[0:20, 20:50:5, 50:60]
    video = Video(write_video(tmp_path / name, [draw_scene(60 + x) for x in stored], times=7 + stored / 30))
    assert (video.fps, video.is_variable) == (30, True)
    expected = {frame: 60 + stored[stored <= frame].max() for frame in range(60)}
    assert get_cup_positions(video.iterate_frames()) == pytest.approx(expected, abs=1)


def test_sampling_yields_first_frame_and_last_frame_of_each_step(tmp_path):
    video = Video(write_cup_video(tmp_path / "a.mp4", frame_count=20))
    assert [frame.number for frame in video.sample_frames(5)] == [0, 5, 11, 17, 19]
    assert [frame.number for frame in video.sample_frames(60)] == list(range(20))


def test_camera_drops_buffered_frames(tmp_path, monkeypatch):
    clock, numbers = SimpleNamespace(now=0.0), []
    monkeypatch.setattr("hoi_jax.vision.frames.time", SimpleNamespace(monotonic=lambda: clock.now))
    with open_camera(str(write_video(tmp_path / "a.ts", [draw_scene()] * 100))) as camera:
        for frame in camera.sample_frames(5):
            numbers.append(frame.number)
            clock.now += 1  # the processing time of a frame
    assert numbers == pytest.approx([0, 24, 53, 81], abs=3)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_frames_are_upright(tmp_path, degrees, mirrored):
    stored = (draw_scene().transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else draw_scene()).rotate(
        -degrees, expand=True
    )
    path = write_video(tmp_path / "a.mp4", [stored], rotation={"degrees": degrees, "hflip": mirrored})
    (frame,) = Video(path).iterate_frames()
    assert compute_mean_difference(frame.picture().image, draw_scene()) < 3


@pytest.mark.parametrize("degrees", [0, 90])
@pytest.mark.parametrize("ratio", [Fraction(2), Fraction(1, 2)])
def test_frames_have_square_pixels(tmp_path, ratio, degrees):
    displayed = draw_scene().rotate(-degrees, expand=True)
    stored = displayed.resize((int(displayed.width / ratio), displayed.height))
    path = write_video(tmp_path / "a.mp4", [stored], rotation={"degrees": degrees}, sample_aspect_ratio=ratio)
    (frame,) = Video(path).iterate_frames()
    assert frame.picture().size == draw_scene().size
    assert detect_rectangles(frame.picture()).box == pytest.approx(np.array([PERSON_BOX, (100, 40, 130, 70)]), abs=2)


def encode_jpeg():
    draw_scene().save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def test_raw_stream_requires_a_frame_rate(tmp_path):
    assert Video(write_cup_video(tmp_path / "a.h264", fps=50)).fps == 50
    (path := tmp_path / "a.mjpeg").write_bytes(encode_jpeg() * 10)
    with pytest.raises(UnreadableMediaError, match="neither timestamps nor a frame rate"):
        Video(path)
    assert (Video(path, 12).fps, Video(path, 12).length) == (12, 10)


def test_camera_without_timestamps_is_numbered_by_arrival_time(tmp_path, monkeypatch):
    (path := tmp_path / "a.mjpeg").write_bytes(encode_jpeg() * 21)
    clock, decode_frames = SimpleNamespace(now=100.0), frames._decode_frames

    def receive_at_2_fps(*arguments, **options):
        for frame in decode_frames(*arguments, **options):
            clock.now += 0.5
            yield frame

    monkeypatch.setattr(frames, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(frames, "_decode_frames", receive_at_2_fps)
    with open_camera(str(path)) as camera:
        assert [frame.number / camera.fps for frame in camera.sample_frames(1)] == list(range(11))


@pytest.mark.parametrize(("suffix", "options"), [(".mp4", {}), (".mp4", {"movflags": "faststart"}), (".mkv", {})])
def test_truncated_video_error_names_the_file(tmp_path, suffix, options):
    noise = np.random.default_rng(0).integers(256, size=(90, 32, 32, 3), dtype=np.uint8)
    path = write_video(tmp_path / f"truncated{suffix}", list(map(Image.fromarray, noise)), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(UnreadableMediaError, match=f"truncated{suffix}"):
        list(Video(path).iterate_frames())
