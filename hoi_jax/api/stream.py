"""Runs a causal video model on tracks or frames as they arrive."""

import gzip
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from hoi_jax.api.arguments import reject_unsupported_options, reject_urls, require_files, require_local_paths
from hoi_jax.config import Overrides
from hoi_jax.data.videos.schema import require_features
from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import TrackRow, read_videos, stream_tracks
from hoi_jax.formats.videos.write import create_segment_writer
from hoi_jax.io.csv import STANDARD_INPUT
from hoi_jax.io.files import PathLike, Paths, check_output_available, check_outputs_not_inputs, to_path_list
from hoi_jax.records import Segment, VideoInfo, VideoSet
from hoi_jax.tasks.videos.metadata import load_video_models
from hoi_jax.tasks.videos.streaming.lanes import BoxObservation
from hoi_jax.tasks.videos.streaming.stream import VideoStream
from hoi_jax.training.workdir import Workdir
from hoi_jax.vision import model_inputs
from hoi_jax.vision.failures import UnreadableMediaError, require_no_failures, skip_unreadable_file
from hoi_jax.vision.media import MediaFile, is_camera

if TYPE_CHECKING:
    import hoi_jax.vision.extractor


def load_stream(workdir: PathLike, *, fold: str | None = None, overrides: Overrides | None = None) -> VideoStream:
    """Loads a causal video model for frame-by-frame inference.

    Args:
        workdir: A directory written by `train`, with a config such as `boxes_video_causal`.
        fold: The fold whose model to use, if there are several.
        overrides: New values for the config's `predict` keys.

    Returns:
        An object whose `init_state`, `step` and `flush` map each frame's boxes to the segments that have ended.
    """
    run = Workdir(workdir, overrides)
    run.check_task("videos", "streaming")
    (model,) = load_video_models(run, [run.select_fold(fold)]).values()
    return VideoStream(model)


@reject_urls("workdir")
def load_extractor(
    workdir: PathLike,
    *,
    detector: PathLike | None = None,
    classes: Collection[str] = (),
    backbone: PathLike | None = None,
) -> "hoi_jax.vision.extractor.Extractor":
    """Loads the detector, tracker and backbone that produce a trained model's inputs. It needs the `vision` extra.

    Args:
        workdir: A directory written by `train`.
        detector: A hub `NAME`, `NAME@REVISION` or a directory. By default, the training data's detector.
        classes: The object classes to output or, for OWL-ViT, to prompt for. People are always included.
        backbone: The new location of the training data's backbone, if it has moved.

    Returns:
        An extractor whose `follow` maps each frame to the arguments of a stream's `step`.
    """
    return model_inputs.build_run_extractor(Workdir(workdir), detector, classes, backbone)


@reject_urls("workdir", "inputs")
def predict_stream(
    workdir: PathLike,
    inputs: Paths,
    out: PathLike,
    *,
    videos: Paths | None = None,
    features: PathLike | None = None,
    fold: str | None = None,
    detector: PathLike | None = None,
    classes: Collection[str] = (),
    backbone: PathLike | None = None,
    overwrite: bool = False,
    overrides: Overrides | None = None,
) -> None:
    """Writes each segment as soon as it ends. If later input is invalid, the segments already written remain.

    Args:
        workdir: A directory written by `train`, with a config such as `boxes_video_causal`.
        inputs: Plain tracks files, or `-` for standard input, sorted by video and then by frame. With the `vision`
            extra, also videos, or one camera: `/dev/video0`, or an `rtsp://` or `http://` URL.
        out: A file for the segments, or `-` for standard output.
        videos: Files with the videos' lengths, frame rates and sizes.
        features: A directory of appearance features, if the model was trained with them.
        fold: The fold whose model to use, if there are several.
        detector: For video input, a hub `NAME`, `NAME@REVISION` or a directory. By default, the training data's.
        classes: For video input, the object classes to output or to prompt for. People are always included.
        backbone: For video input, the new location of the training data's backbone, if it has moved.
        overwrite: Whether `out` may replace an existing file.
        overrides: New values for the config's `predict` keys.
    """
    run, output_path = Workdir(workdir, overrides), Path(out)
    paths, video_paths = to_path_list(inputs), to_path_list(videos)
    # Conversion to `Path` would collapse the double slash of a URL.
    sources = [str(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(str, inputs))
    camera = next(filter(is_camera, sources), None)
    require_local_paths("inputs", [source for source in sources if not is_camera(source)])
    if camera and len(sources) > 1:
        raise InputError("A camera stream does not end, so it must be the only input.")
    if paths != [STANDARD_INPUT] and not camera:
        require_files(paths, "input")
    if output_path != STANDARD_INPUT:
        check_output_available(output_path, overwrite)
        if output_path.resolve() in {path.resolve() for path in (*paths, *video_paths)}:
            raise InputError(f"{output_path} is also an input. Set `out` to another file.")
        if overwrite and not camera:
            other_inputs = [*video_paths, *to_path_list(features), *run.list_protected_paths()]
            check_outputs_not_inputs([output_path], [*model_inputs.list_input_paths(run, paths), *other_inputs])
    if camera or model_inputs.is_media_input(run, paths):
        reject_unsupported_options("video or a camera", videos=videos, features=features)
        files = [] if camera else model_inputs.select_media_files(run, paths)
        # The extractor must be loaded first, because it starts JAX without GPU preallocation.
        extractor = model_inputs.build_run_extractor(run, detector, classes, backbone)
        segments = _predict_media(load_stream(workdir, fold=fold, overrides=overrides), extractor, camera, files)
    else:
        reject_unsupported_options("files of boxes", detector=detector, classes=classes, backbone=backbone)
        stream = load_stream(workdir, fold=fold, overrides=overrides)
        model_inputs.check_features(run, video_paths, features)
        rows = chain.from_iterable(map(stream_tracks, paths))
        segments = _predict_tracks(stream, rows, read_videos(video_paths, features=features))
    # The output file is not created if the input is invalid before the first segment.
    first_segments = list(islice(segments, 1))
    with _open_output(output_path) as file:
        write_segment = create_segment_writer(file)
        for segment in chain(first_segments, segments):
            write_segment(segment)


def _open_output(path: Path) -> AbstractContextManager:
    if path == STANDARD_INPUT:
        return nullcontext(sys.stdout)
    path.parent.mkdir(parents=True, exist_ok=True)
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "wt", encoding="utf-8", newline="")


def _predict_media(
    stream: VideoStream, extractor: "hoi_jax.vision.extractor.Extractor", camera: str | None, files: Sequence[MediaFile]
) -> Iterator[Segment]:
    from hoi_jax.vision.frames import Camera, Video, open_camera

    def predict_frames(name: str, source: Video | Camera) -> Iterator[Segment]:
        track_frame, state = extractor.follow(source.fps), None
        try:
            for frame in source.sample_frames(extractor.detection.fps):
                picture = frame.picture()
                width, height = picture.size
                state = state or stream.init_state(name, fps=source.fps, width=width, height=height, is_sampled=True)
                state, segments = stream.step(state, *track_frame(frame.number, picture))
                yield from segments
        except (KeyboardInterrupt, UnreadableMediaError):  # A live video normally ends with one of these.
            yield from stream.flush(state) if state else ()
            raise
        yield from stream.flush(state) if state else ()

    if camera:
        with open_camera(camera) as source:
            yield from predict_frames("camera", source)
    failures: dict[Path, str] = {}
    for file in files:
        with skip_unreadable_file(file.path, failures):
            yield from predict_frames(file.name, Video(file.path))
    require_no_failures(failures)


def _predict_tracks(stream: VideoStream, rows: Iterable[TrackRow], video_set: VideoSet) -> Iterator[Segment]:
    completed_videos = set()
    for video, video_rows in groupby(rows, attrgetter("video")):
        if video in completed_videos:
            raise InputError(f"The rows of {video} resume after another video's. Sort them by video, then by frame.")
        completed_videos.add(video)
        require_features(stream.schema, [] if video in video_set.features else [video])
        yield from _predict_video(stream, video, video_rows, video_set)
    if not completed_videos:
        raise InputError("The input has no tracks.")


def _predict_video(stream: VideoStream, video: str, rows: Iterable[TrackRow], video_set: VideoSet) -> Iterator[Segment]:
    info, features = video_set.videos.get(video, VideoInfo()), video_set.features.get(video, dict)()
    state = stream.init_state(video, fps=info.fps, width=info.width, height=info.height)
    feature_frame_count = max(map(len, features.values()), default=0)

    def iterate_frames() -> Iterator[tuple[int, list[BoxObservation]]]:
        """Yields the frames that have boxes or features."""
        for frame, frame_rows in groupby(rows, attrgetter("frame")):
            yield from ((number, []) for number in range(state.frame_count, min(frame, feature_frame_count)))
            yield frame, [BoxObservation(row.entity, row.kind, row.box, row.class_name, row.part) for row in frame_rows]
        yield from ((number, []) for number in range(state.frame_count, min(info.frames or 0, feature_frame_count)))

    try:
        for frame, boxes in iterate_frames():
            appearance = {entity: values[frame] for entity, values in features.items() if frame < len(values)}
            state, segments = stream.step(state, frame, boxes, appearance)
            yield from segments
    except KeyboardInterrupt:  # A live video normally ends with this.
        yield from stream.flush(state)
        raise
    yield from stream.flush(state, info.frames)
