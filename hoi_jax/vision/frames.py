"""Decodes videos and cameras into upright frames with square pixels, numbered so that `number / fps` is the time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from jaxtyping import Float
from PIL import Image
from tqdm.auto import tqdm

from hoi_jax.data.videos.resampling import frame_to_step
from hoi_jax.io.photos import MAX_PHOTO_PIXELS
from hoi_jax.limits import MAX_FRAMES
from hoi_jax.vision.failures import UnreadableMediaError
from hoi_jax.vision.media import redact_url
from hoi_jax.vision.pictures import Picture

_DEFAULT_CAMERA_FPS = 30.0  # for a camera that reports no rate. Frames are numbered by time, so any rate is correct.
_MAX_GRID_FPS = 240  # for the constant-rate grid of a variable-rate video
_DURATION_TOLERANCE_SECONDS = 1.0  # A video may be this much shorter than the duration in its header.
_CAMERA_TIMEOUT_SECONDS = 20.0


class Frame(NamedTuple):
    """A decoded frame. Conversion to RGB is deferred, because most frames are not sampled."""

    number: int
    decoded: av.VideoFrame
    display_size: tuple[int, int]  # of the first frame, in square pixels and before rotation. All frames get this size.

    def picture(self) -> Picture:
        """Converts the frame to RGB, and applies its sample aspect ratio, rotation and mirroring.

        Returns:
            The picture, named by the frame number.
        """
        image = self.decoded.to_image(width=self.display_size[0], height=self.display_size[1])
        # `rotation` does not distinguish a mirrored video from one that is rotated by 180 degrees.
        if (matrix := self.decoded.side_data.get("DISPLAYMATRIX")) is not None:
            (x_scale, y_shear, _), (x_shear, y_scale, _), _ = np.frombuffer(bytes(matrix), "3i4").tolist()
            if abs(y_shear) > abs(x_scale):
                image, x_scale, y_scale = image.transpose(Image.Transpose.TRANSPOSE), x_shear, y_shear
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if x_scale < 0 else image
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if y_scale < 0 else image
        return Picture(str(self.number), image, image.size)


class Video:
    """A video file. At a constant rate, frames keep their stored numbers. At a variable rate, they are resampled.

    Args:
        path: The file.
        grid_fps: The frame rate to use if the file's varies or is not stated. The default is the median rate.

    Attributes:
        fps: The rate at which frames are numbered.
        is_variable: Whether the stored frame rate varies.
        seconds: The duration.
        length: The number of frames. The decoder drops leading frames whose reference frames are missing.

    Raises:
        UnreadableMediaError: The file is not a video, is truncated, has no frame rate, or has too many frames.
    """

    def __init__(self, path: Path, grid_fps: float | None = None) -> None:
        self.path = path.absolute()  # FFmpeg would parse the relative path "a:b.mp4" as a URL.
        with _open_stream(str(self.path)) as stream:
            packets = (packet for packet in stream.container.demux(stream) if packet.size and not packet.is_discard)
            spans = np.array([(packet.pts, packet.duration or 0) for packet in packets], float).reshape(-1, 2)
            time_base, stated_fps = float(stream.time_base), _get_stated_fps(stream) or grid_fps
            times = np.sort(spans[:, 0]) * time_base if _has_timestamps(stream) else np.full(len(spans), np.nan)
            stated_seconds = (stream.duration or 0) * time_base
        if not len(times):
            raise UnreadableMediaError(f"{path}: the video has no frames.")
        self.seconds = float(spans.sum(axis=1).max() * time_base - times[0])
        seconds, stated_seconds = (self.seconds, stated_seconds) if stated_seconds else _measure_container(self.path)
        if seconds + _DURATION_TOLERANCE_SECONDS < stated_seconds:
            raise UnreadableMediaError(f"{path}: the video is truncated at {seconds:.1f} of {stated_seconds:.1f} s.")
        fps, self.is_variable = _estimate_frame_rate(times - times[0], stated_fps)
        if not fps:
            raise UnreadableMediaError(
                f"{path}: the video has neither timestamps nor a frame rate. "
                "Add them with: ffmpeg -r FPS -i INPUT -c copy OUTPUT.mkv"
            )
        self.fps = grid_fps if self.is_variable and grid_fps else fps
        self.length = max(round(self.seconds * self.fps), 1) if self.is_variable else len(times)
        if self.length > MAX_FRAMES:
            raise UnreadableMediaError(f"{path}: the video exceeds the limit of {MAX_FRAMES:,} frames.")

    def iterate_frames(self) -> Iterator[Frame]:
        """Decodes the video.

        Yields:
            Every frame, starting at 0. A stored frame that is displayed for several periods is repeated.
        """
        with _open_stream(str(self.path)) as stream:
            frames = _decode_frames(stream, self.fps, use_timestamps=self.is_variable)
            if (current := next(frames, None)) is None:
                raise UnreadableMediaError(f"{self.path}: none of the video's frames can be decoded.")
            for frame in frames:
                yield from (current._replace(number=number) for number in range(current.number, frame.number))
                current = frame if frame.number > current.number else current
            end = max(current.number + 1, self.length if self.is_variable else 0)
            yield from (current._replace(number=number) for number in range(current.number, end))

    def sample_frames(self, fps: float) -> Iterator[Frame]:
        """Selects the frames that a video model uses.

        Args:
            fps: The model's step rate.

        Yields:
            The first frame of the video, and the last frame of each step.
        """
        stride, is_sampled = self.fps / fps, True
        for frame in self.iterate_frames():
            ends_step = frame_to_step(frame.number + 1, stride) > frame_to_step(frame.number, stride)
            if is_sampled := ends_step or not frame.number:
                yield frame
        if not is_sampled:
            yield frame

    def show_progress(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Displays a progress bar during an iteration.

        Args:
            frames: Frames of this video, in order.

        Yields:
            The same frames.
        """
        with tqdm(desc=self.path.name, total=self.length, unit="frame", delay=1, mininterval=1.0) as progress_bar:
            for frame in frames:
                yield frame
                progress_bar.update(frame.number + 1 - progress_bar.n)


class Camera:
    """A capture device or a network stream, as `open_camera` yields it.

    Attributes:
        fps: The rate at which frames are numbered.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream, self.fps = stream, _get_stated_fps(stream) or _DEFAULT_CAMERA_FPS

    def sample_frames(self, fps: float) -> Iterator[Frame]:
        """Reads live frames. Frames that were buffered while the caller was busy are dropped.

        Args:
            fps: The maximum number of frames per second.

        Returns:
            An iterator of frames, numbered by time.
        """
        return self._sample_by_timestamp(fps) if _has_timestamps(self._stream) else self._sample_by_arrival_time(fps)

    def _sample_by_arrival_time(self, fps: float) -> Iterator[Frame]:
        """Samples a stream such as MJPEG over HTTP, for which FFmpeg generates timestamps at an arbitrary 25 fps."""
        stride, step, start_time = self.fps / fps, -1, 0.0
        for frame in _decode_frames(self._stream, self.fps, use_timestamps=False):
            start_time = start_time if frame.number else time.monotonic()
            frame_number = round((time.monotonic() - start_time) * self.fps)
            if frame_to_step(frame_number, stride) > step:
                yield frame._replace(number=frame_number)
                # Buffered frames arrive immediately, so skipping the remainder of the current step discards them.
                step = int(frame_to_step(round((time.monotonic() - start_time) * self.fps), stride))

    def _sample_by_timestamp(self, fps: float) -> Iterator[Frame]:
        stride, step, min_latency = self.fps / fps, -1, np.inf
        for frame in _decode_frames(self._stream, self.fps, use_timestamps=True):
            latency = time.monotonic() - frame.number / self.fps
            # The increment lets the baseline adapt to increasing network latency and to clock drift.
            min_latency = min(min_latency + 0.05 / self.fps, latency)
            if latency - min_latency < 1 / fps and frame_to_step(frame.number, stride) > step:
                step = int(frame_to_step(frame.number, stride))
                yield frame


@contextmanager
def open_camera(source: str) -> Iterator[Camera]:
    """Opens a live video source.

    Args:
        source: A capture device such as `/dev/video0`, or the URL of a network stream.

    Yields:
        The camera.
    """
    with _open_stream(source, timeout=_CAMERA_TIMEOUT_SECONDS) as stream:
        yield Camera(stream)


def has_square_pixels_and_timestamps(path: Path) -> bool:
    """Inspects the header of a video.

    Args:
        path: The video file.

    Returns:
        Whether the sample aspect ratio is 1 or unspecified, and the container format has timestamps.
    """
    with _open_stream(str(path.absolute())) as stream:
        return (stream.sample_aspect_ratio or 1) == 1 and _has_timestamps(stream)


def _has_timestamps(stream: av.VideoStream) -> bool:
    return not stream.container.format.flags & av.format.Flags.no_timestamps.value


def _get_stated_fps(stream: av.VideoStream) -> float | None:
    # For a format without timestamps, `guessed_rate` is 25 unless the codec's header has a rate.
    rate = stream.guessed_rate if _has_timestamps(stream) else stream.codec_context.framerate
    return float(rate) if rate else None


def _measure_container(path: Path) -> tuple[float, float]:
    """Returns the actual and the stated seconds of the longest stream. A Matroska header has no other duration."""
    with _open_stream(str(path)) as stream:
        stated_seconds = (stream.container.duration or 0) / av.time_base
        packets = (packet for packet in stream.container.demux() if packet.pts is not None)
        end_times = (float((packet.pts + (packet.duration or 0)) * packet.time_base) for packet in packets)
        return max(end_times, default=stated_seconds), stated_seconds


def _estimate_frame_rate(times: Float[np.ndarray, " frames"], stated_fps: float | None) -> tuple[float | None, bool]:
    """Returns the rate, and whether it varies: whether a timestamp is a full period away from `index / fps`."""
    if np.isnan(times).any() or not times[-1]:
        return stated_fps, False
    for fps in (stated_fps, (len(times) - 1) / times[-1]):
        if fps and np.abs(times * fps - np.arange(len(times))).max() < 0.99:
            return float(fps), False
    return float(np.clip(round(1 / max(np.median(np.diff(times)), 1e-6)), 1, _MAX_GRID_FPS)), True


def _decode_frames(stream: av.VideoStream, fps: float, use_timestamps: bool) -> Iterator[Frame]:
    for index, decoded in enumerate(stream.container.decode(stream)):
        if not index:
            display_width = max(round(decoded.width * (stream.sample_aspect_ratio or 1)), 1)
            start_time, display_size = decoded.time or 0, (display_width, decoded.height)
            if display_width * decoded.height > MAX_PHOTO_PIXELS:
                source = redact_url(stream.container.name)
                raise UnreadableMediaError(f"{source}: its frames exceed the limit of {MAX_PHOTO_PIXELS:,} pixels.")
        number = round((decoded.time - start_time) * fps) if use_timestamps and decoded.time is not None else index
        yield Frame(number, decoded, display_size)


@contextmanager
def _open_stream(source: str, timeout: float | None = None) -> Iterator[av.VideoStream]:
    try:
        with av.open(source, timeout=timeout) as container:
            if (stream := container.streams.best("video")) is None:
                raise UnreadableMediaError(f"{redact_url(source)} has no video stream.")
            yield stream
    except av.FFmpegError as error:
        raise UnreadableMediaError(f"{redact_url(source)}: cannot be read as video ({error.strerror}).") from None
