"""Runs a trained model on detections or tracks, or on photos or videos."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from hoi_jax.api.arguments import check_threshold, reject_unsupported_options, reject_urls, require_files
from hoi_jax.config import Overrides
from hoi_jax.errors import InputError
from hoi_jax.formats.registry import has_content
from hoi_jax.formats.videos.features import get_feature_file_name
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.io.files import (
    PathLike,
    Paths,
    check_output_available,
    check_outputs_not_inputs,
    to_path_list,
    write_atomically,
)
from hoi_jax.records import Interactions
from hoi_jax.tasks.images.predictions import ImagePredictions
from hoi_jax.tasks.registry import get_task
from hoi_jax.tasks.videos.predictions import VideoPredictions
from hoi_jax.training.task import PredictionOptions
from hoi_jax.training.workdir import Workdir
from hoi_jax.vision import model_inputs
from hoi_jax.vision.drawing import write_overlay_photo
from hoi_jax.vision.interactions.settings import DEFAULT_THRESHOLD
from hoi_jax.vision.interactions.summary import build_pair_marks
from hoi_jax.vision.media import MediaFile


@reject_urls("workdir")
def predict(
    workdir: PathLike,
    inputs: Paths,
    out: PathLike | None = None,
    *,
    features: PathLike | None = None,
    split: str | None = None,
    to_format: str | None = None,
    videos: Paths | None = None,
    segments: Paths | None = None,
    fold: str | None = None,
    anticipation: PathLike | None = None,
    details: PathLike | bool = False,
    detector: PathLike | None = None,
    classes: Collection[str] = (),
    backbone: PathLike | None = None,
    extract_to: PathLike | None = None,
    overlays: PathLike | None = None,
    threshold: float | None = None,
    overwrite: bool = False,
    overrides: Overrides | None = None,
) -> Interactions | ImagePredictions | VideoPredictions:
    """Scores every candidate triplet of images, or segments and labels each entity of videos.

    Args:
        workdir: The work directory of a trained or imported model, or its `gs://` URL.
        inputs: Detections or tracks in any supported format. With the `vision` extra, also photos or videos.
        out: The output file for the interactions or segments.
        features: The directory of appearance features, if the model was trained with them.
        split: For images, the split to read from a file that has several.
        to_format: For images, the format of `out`, as for `convert`: `csv`, `v-coco-results` or `hico-det-results`.
        videos: For videos, files with their lengths, frame rates and sizes.
        segments: For a video model of known segmentation, the segments to label.
        fold: For videos, the fold whose model to use, if there are several.
        anticipation: For videos, an output file for the predicted next label of each range of frames.
        details: A new directory for boundary probabilities and attention (Fig. 6) as `VIDEO.npz` or, for images, for
            the scores before and after the projection (Fig. 4) as `scores.csv` and `projection.png`. In Python, the
            result then includes them, and True includes them without writing files.
        detector: For photos and videos, the object detector, as for `extract`. By default, that of the training data.
        classes: For photos and videos, the object classes to detect. By default, those of the training data.
        backbone: For photos and videos, the new location of the training data's backbone, if its directory has moved.
        extract_to: For photos and videos, a directory in which to store the extracted boxes, with overlays that show
            their IDs.
        overlays: A new directory for copies of the photos with the top pairs drawn, as `detect` draws them, or of the
            videos with each entity's current label.
        threshold: For images, the minimum score of a triplet that is drawn. By default, 0.5. `out` and the result
            always have all triplets.
        overwrite: Whether `out`, `anticipation` and `overlays` may replace existing files.
        overrides: New values for the config's `predict` keys.

    Returns:
        For images, the scored triplets or, with `details`, those before and after the projection. For videos, a record
        with `segments`, `anticipated` and `details`.
    """
    run = Workdir(workdir, overrides)
    require_files(inputs, "input")
    task, input_paths = get_task(run.config), to_path_list(inputs)
    options = PredictionOptions(out, features, split, to_format, videos, segments, fold, anticipation, details)
    table_paths = to_path_list(videos) + to_path_list(segments)
    _check_outputs(run, input_paths, table_paths, options, overwrite)
    if task.is_video:
        reject_unsupported_options(task.name, threshold=threshold is not None)
    if threshold is not None:
        check_threshold(threshold)
        if out and not overlays:
            raise InputError(
                "`threshold` does not apply to `out`, which has all triplets. Omit it, or pass `overlays`."
            )
    if is_media := model_inputs.is_media_input(run, input_paths):
        reject_unsupported_options("photos or video", features=features, split=split, videos=videos)
    else:
        reject_unsupported_options(
            "files of boxes",
            detector=detector,
            classes=classes,
            backbone=backbone,
            extract_to=extract_to,
            overlays=overlays,
        )
        if has_content(inputs, "videos") != task.is_video:
            raise InputError(f"{workdir} is a model of {task.name}, but {input_paths[0]} has no {task.box_type}.")
        model_inputs.check_features(run, input_paths + table_paths if task.is_video else [], features)
    reject_unsupported_options(task.name, task.unsupported_options, **options._asdict())
    task.check_prediction_options(run, options)

    if is_media:
        run.select_fold(fold)  # Extraction is slow, so every check precedes it.
        files = model_inputs.select_media_files(run, input_paths)
        if overlays:
            _check_overlay_directory(Path(overlays), files, extract_to, overwrite)
        extractor = model_inputs.build_run_extractor(run, detector, classes, backbone)
        with model_inputs.extract_model_inputs(files, extractor, extract_to) as (box_paths, feature_directory):
            predictions = task.predict(run, box_paths + table_paths, options._replace(features=feature_directory))
            if overlays and task.is_video:
                from hoi_jax.vision.segment_overlay import write_segment_overlays  # It needs the `vision` extra.

                write_segment_overlays(files, read_videos(box_paths), predictions.segments, Path(overlays))
        if overlays and not task.is_video:
            triplets = predictions.select_output(run.config) if details else predictions
            _write_overlays(triplets, files, Path(overlays), DEFAULT_THRESHOLD if threshold is None else threshold)
    else:
        predictions = task.predict(run, input_paths + table_paths, options)
    if not isinstance(details, bool):
        _write_details(predictions, Path(details))
    return predictions


def _check_outputs(
    run: Workdir, input_paths: Sequence[Path], table_paths: Sequence[Path], options: PredictionOptions, overwrite: bool
) -> None:
    """Raises `InputError` if an output would replace an input, another output or, without `overwrite`, any file."""
    outputs = [Path(path) for path in (options.out, options.anticipation) if path]
    for path in outputs:
        check_output_available(path, overwrite)
    resolved_inputs = {path.resolve() for path in (*input_paths, *table_paths)}
    if len({path.resolve() for path in outputs} - resolved_inputs) < len(outputs):
        raise InputError("Each output requires a separate file that is not an input.")
    if not isinstance(options.details, bool):
        check_output_available(Path(options.details))
    if overwrite:
        other_inputs = [*table_paths, *to_path_list(options.features), *run.list_protected_paths()]
        check_outputs_not_inputs(outputs, [*model_inputs.list_input_paths(run, input_paths), *other_inputs])


def _check_overlay_directory(
    directory: Path, files: Sequence[MediaFile], extract_to: PathLike | None, overwrite: bool
) -> None:
    """Raises `InputError` if an overlay would replace an input, an extraction's overlay or, by default, any file."""
    check_output_available(directory, overwrite)
    if directory.is_file():
        raise InputError(f"`overlays` must be a directory, but {directory} is a file.")
    if extract_to and directory.resolve().is_relative_to(Path(extract_to).resolve()):
        raise InputError(f"`overlays` requires a directory outside `extract_to`, but {directory} is in {extract_to}.")
    check_outputs_not_inputs([directory / file.overlay_name for file in files], [file.path for file in files])


def _write_overlays(triplets: Interactions, files: Sequence[MediaFile], directory: Path, threshold: float) -> None:
    for file, photo_triplets in zip(files, triplets.split_by_image(), strict=True):
        with write_atomically(directory / file.overlay_name) as temporary_path:
            write_overlay_photo(file.path, build_pair_marks(photo_triplets, threshold), temporary_path)


def _write_details(predictions: ImagePredictions | VideoPredictions, directory: Path) -> None:
    with write_atomically(directory.resolve()) as temporary_directory:
        if isinstance(predictions, ImagePredictions):
            from hoi_jax.report.projection import write_projection  # Matplotlib is slow to import.

            write_projection(predictions.before_projection, predictions.after_projection, temporary_directory)
        else:
            temporary_directory.mkdir()
            for video, arrays in predictions.details.items():
                np.savez_compressed(temporary_directory / get_feature_file_name(video), **arrays._asdict())
