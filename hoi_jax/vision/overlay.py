"""Builds the marks of tracks, and draws marks on videos."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av

from hoi_jax.records import Track
from hoi_jax.vision.drawing import Mark, draw, get_color
from hoi_jax.vision.frames import Video
from hoi_jax.vision.tracking import get_frame_boxes


def _format_class_label(track: Track, _: int) -> str:
    return f"{track.entity} {track.class_name}".strip()


def build_track_marks(
    tracks: Sequence[Track], frame_number: int, format_label: Callable[[Track, int], str] = _format_class_label
) -> Iterator[Mark]:
    """Labels each entity in a frame.

    Args:
        tracks: The tracks of a video.
        frame_number: The frame.
        format_label: Maps a track and the frame to its text. By default, that is its id and its class.

    Yields:
        A mark for each observed part, colored by entity. Only an entity's first part has the label.
    """
    for track_index, track in enumerate(tracks):
        for part_index, box in enumerate(get_frame_boxes(track, frame_number).tolist()):
            yield Mark(box, "" if part_index else format_label(track, frame_number), get_color(track_index))


def write_overlay_video(video: Video, marks: Callable[[int], Iterable[Mark]], path: Path) -> None:
    """Writes a constant-rate H.264 copy of a video, with marks and frame numbers.

    Args:
        video: The input.
        marks: Maps a frame number to the boxes to draw.
        path: The output MP4 file.
    """
    # With the index at the start of the file, a browser can play it while it downloads.
    with av.open(str(path.absolute()), "w", format="mp4", options={"movflags": "+faststart"}) as container:
        rate = Fraction(video.fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast"})
        for frame in video.iterate_frames():
            image = draw(frame.picture(), marks(frame.number), f"frame {frame.number}")
            width, height = (side + side % 2 for side in image.size)  # The codec requires even dimensions.
            if not frame.number:
                stream.codec_context.width, stream.codec_context.height = width, height
            container.mux(stream.encode(av.VideoFrame.from_image(image.crop((0, 0, width, height)))))
        container.mux(stream.encode())
