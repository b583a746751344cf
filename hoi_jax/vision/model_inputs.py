"""Converts photos and videos to the inputs of a trained model, with the extractor settings of its training data."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from hoi_jax.data import extractor_config
from hoi_jax.data.extractor_config import DEFAULT_BATCH_SIZE, DetectorConfig, Recipe, read_recipe, resolve_model_name
from hoi_jax.errors import InputError, format_count_warning, format_truncated_list
from hoi_jax.formats.registry import Content, has_content
from hoi_jax.formats.videos.read import stream_tracks
from hoi_jax.io.files import PathLike
from hoi_jax.tasks.registry import get_task
from hoi_jax.training.workdir import Workdir
from hoi_jax.vision import require_vision_extra
from hoi_jax.vision.class_names import get_coco_name
from hoi_jax.vision.failures import require_no_failures
from hoi_jax.vision.gpu_memory import start_jax_without_preallocation
from hoi_jax.vision.media import MediaFile, find_media, is_media, walk_media
from hoi_jax.vocabularies import COCO_CLASSES

if TYPE_CHECKING:
    import hoi_jax.vision.extractor

logger = logging.getLogger(__name__)


def is_media_input(run: Workdir, paths: Sequence[Path]) -> bool:
    """Distinguishes photos and videos from files of boxes. A directory that has both counts as boxes.

    Args:
        run: The trained model.
        paths: The inputs of `predict`.

    Returns:
        Whether the inputs are photos or videos.

    Raises:
        InputError: Some inputs are photos or videos, and others are not.
    """

    def is_media_directory(path: Path) -> bool:
        box_content: Content = "videos" if get_task(run.config).is_video else "detections"
        return path.is_dir() and any(walk_media(path)) and not has_content([path], box_content)

    media_paths = [path for path in paths if is_media(path) or is_media_directory(path)]
    if media_paths and (box_paths := [path for path in paths if path not in media_paths]):
        media, boxes = format_truncated_list(media_paths), format_truncated_list(box_paths)
        raise InputError(f"Pass photos or videos ({media}) or files of boxes ({boxes}), but not both.")
    return bool(media_paths)


def list_input_paths(run: Workdir, paths: Sequence[Path]) -> Sequence[Path]:
    """Lists the paths that a prediction reads.

    Args:
        run: The trained model.
        paths: The inputs of `predict`.

    Returns:
        The photos and videos below `paths` or, for files of boxes, `paths`.
    """
    return [file.path for file in find_media(paths)] if is_media_input(run, paths) else paths


def select_media_files(run: Workdir, paths: Sequence[Path]) -> list[MediaFile]:
    """Finds the media files of the model's task, and logs the others.

    Args:
        run: The trained model.
        paths: Photos, videos, or directories of them.

    Returns:
        The photos for an image model, or the videos for a video model.
    """
    files, task = find_media(paths), get_task(run.config)
    skipped = [file.path for file in files if file.is_video != task.is_video]
    if len(skipped) == len(files):
        raise InputError(f"{run.path} is a model of {task.name}, and cannot take {format_truncated_list(skipped)}.")
    for warning in format_count_warning(f"Skipped files that a model of {task.name} cannot take", skipped):
        logger.warning(warning)
    return [file for file in files if file.is_video == task.is_video]


def check_features(run: Workdir, box_paths: Sequence[Path], features: PathLike | None) -> None:
    """Raises `InputError` if the input features come from another backbone than the model's training features.

    Args:
        run: The trained model.
        box_paths: Files or directories of tracks, which may include features.
        features: The feature directory that the user specified, if any.
    """
    directories = extractor_config.find_feature_directories(box_paths, features)
    if directories and directories[0].exists() and get_task(run.config).get_input_requirements(run).has_features:
        input_recipe = extractor_config.infer_recipe(box_paths, features)
        extractor_config.check_same_backbone(read_recipe(run.path), run.path, input_recipe, directories[0])


def build_run_extractor(
    run: Workdir, detector: PathLike | None, classes: Collection[str], backbone: PathLike | None, **fields: Any
) -> "hoi_jax.vision.extractor.Extractor":
    """Loads the extractor of a model's training data, or the default one if that data has no `extractor.json`.

    Args:
        run: The trained model.
        detector: Overrides the detector.
        classes: Overrides the object classes.
        backbone: The current location of the backbone, if it has moved.
        **fields: Overrides other fields of `DetectorConfig`, unless None.

    Returns:
        The extractor.

    Raises:
        InputError: The model needs inputs or classes that the extractor cannot produce.
    """
    require_vision_extra()
    start_jax_without_preallocation()
    recipe, task = read_recipe(run.path), get_task(run.config)
    required = task.get_input_requirements(run)
    if required.extra_inputs or (required.has_features and not recipe.appearance):
        raise InputError(
            f"{run.path} was trained with {required.extra_inputs or 'features of unknown origin'}, which `extract` "
            "cannot produce. Pass files like its training data, or train on the output of `hoi-jax extract`."
        )
    if backbone and not required.has_features:
        raise InputError(f"{run.path} was trained without appearance features. Omit `backbone`.")
    appearance = recipe.appearance if required.has_features else None
    if appearance and backbone:
        appearance = replace(appearance, backbone=resolve_model_name(backbone), backbone_revision="")
    from hoi_jax.vision.extractor import Extractor  # PyTorch is slow to import.
    from hoi_jax.vision.interactions.model import DistinctBoxExtractor
    from hoi_jax.vision.pretrained import pin_detector

    config, run_classes = recipe.detection or DetectorConfig(has_external_boxes=True), required.object_classes
    fps = max(config.fps, run.config.data.fps) if task.is_video else None
    config = config.apply_options(detector, classes, **{"fps": fps} | fields)
    # A missing class is expected if the user selected the classes, or if this detector produced the training data.
    allows_missing_classes = bool(config.classes) or not (detector or config.has_external_boxes)
    if config.has_external_boxes and not config.classes and not detector:
        # The model was not trained on the detector's other classes.
        coco_classes = [name for name in run_classes if get_coco_name(name) in COCO_CLASSES.values()]
        config = config.apply_options(classes=coco_classes)
    voc_names = {name for name in run_classes if get_coco_name(name) not in run_classes}.difference(config.classes)
    config = replace(pin_detector(config), spellings=tuple(sorted(voc_names)), has_external_boxes=False)
    extractor = (DistinctBoxExtractor if config.has_distinct_boxes else Extractor)(Recipe(config, appearance))
    if (missing := sorted(run_classes - extractor.detector.classes)) and not allows_missing_classes:
        raise InputError(
            f"{run.path} was trained on classes that {config.detector} does not detect: "
            f"{format_truncated_list(missing)}. Pass `detector=google/owlvit-base-patch32` and "
            f"`classes={','.join(sorted(run_classes))}` or, to predict without them, list the others in `classes`."
        )
    for warning in format_count_warning("Classes of the model that are not detected; see `detector`", missing):
        logger.warning(warning)
    return extractor


@contextmanager
def extract_model_inputs(
    files: Sequence[MediaFile], extractor: "hoi_jax.vision.extractor.Extractor", extract_to: PathLike | None
) -> Iterator[tuple[list[Path], Path | None]]:
    """Extracts the boxes and features for a prediction.

    Args:
        files: Photos or videos, but not both.
        extractor: The models.
        extract_to: A directory in which to keep the extraction, with overlays. None for a temporary one.

    Yields:
        Temporary tables of the boxes of `files`, and the feature directory or None.
    """
    from hoi_jax.vision.extraction import DETECTIONS_FILE, TRACKS_FILE, VIDEOS_FILE, extract_files

    with TemporaryDirectory(prefix="hoi-jax-") as temporary_directory:
        table_directory, jobs = Path(temporary_directory), dict.fromkeys(files)
        directory = Path(extract_to or table_directory / "extraction")
        summary = extract_files(jobs, directory, extractor, bool(extract_to), DEFAULT_BATCH_SIZE, table_directory)
        require_no_failures(summary["failed"])
        table_names = [TRACKS_FILE, VIDEOS_FILE] if files[0].is_video else [DETECTIONS_FILE]
        if files[0].is_video and not any(stream_tracks(table_directory / TRACKS_FILE)):
            raise InputError(f"No entity was tracked in {format_truncated_list([file.path for file in files])}.")
        yield [table_directory / name for name in table_names], directory / "features" if extractor.backbone else None
