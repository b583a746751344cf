"""Turns photos into a round of pre-labeled tasks for Label Studio."""

import itertools
import logging
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hoi_jax.api.arguments import check_threshold, reject_urls, require_files, to_name_tuple
from hoi_jax.api.detect import load_detector
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.assemble import InteractionsBuilder
from hoi_jax.formats.images.label_studio_tasks import build_task, check_label_names, format_labeling_config
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.io.files import PathLike, Paths, compute_sha256, open_output, to_path_list, write_atomically
from hoi_jax.io.storage import parse_storage_path
from hoi_jax.names import canonicalize_name, match_images
from hoi_jax.records import Interactions
from hoi_jax.vision.class_names import get_coco_name
from hoi_jax.vision.failures import require_no_failures, skip_unreadable_file
from hoi_jax.vision.interactions.captions import NO_INTERACTION
from hoi_jax.vision.interactions.settings import DEFAULT_THRESHOLD
from hoi_jax.vision.labeling.ordering import compute_thumbnail_descriptor, compute_uncertainty, order_photos
from hoi_jax.vision.labeling.prelabels import select_prelabels
from hoi_jax.vision.media import MediaFile, find_media
from hoi_jax.vision.pictures import read_photo
from hoi_jax.vocabularies import load_vocabulary

logger = logging.getLogger(__name__)

_PREVIEW_DIRECTORY, _DETECT_DIRECTORY = "previews", "detected"
_TASKS_FILE, _CONFIG_FILE = "tasks.json", "config.xml"
_PREVIEW_SIDE, _THUMBNAIL_SOURCE_SIDE = 2048, 64  # pixels
_INSTRUCTIONS = """\
1. Install Label Studio in its own environment (uv tool install --python 3.13 label-studio), and start it:
     LOCAL_FILES_SERVING_ENABLED=true LOCAL_FILES_DOCUMENT_ROOT={root} label-studio start --internal-host 127.0.0.1
2. Create a project. Under Labeling Setup > Custom template > Code, paste the content of
     {config}
3. In Settings > Cloud Storage, add a Local Files source storage with this path. Click Save, not Save & Sync:
     {previews}
4. Import {tasks}
5. Click Label All Tasks. Correct each photo completely, and submit it. To add a relation, select the object, press
   Alt+R and click the person. Its verbs are in the Relations panel, under "...".
6. Export as JSON, and prepare the training data from the exports of all rounds:
     hoi-jax prepare images --out prepared --labels EXPORT.json --detections {detections}"""


class LabelingRound(NamedTuple):
    """The result of `create_labeling_tasks`."""

    directory: Path  # It contains `tasks.json` and `config.xml`.
    photos: list[str]  # in labeling order
    instructions: str  # the steps in Label Studio, with this round's paths


@reject_urls("model")
def create_labeling_tasks(
    inputs: Paths,
    out: PathLike,
    *,
    verbs: Collection[str] = (),
    model: PathLike | None = None,
    labels: Paths | None = None,
    count: int | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    max_boxes: int = 8,
    detect_out: PathLike | None = None,
    skip_unreadable: bool = False,
    **options: Any,
) -> LabelingRound:
    """Writes Label Studio's tasks and config for photos, pre-labeled by `detect`. It needs the `vision` extra.

    The photos are ordered by the model's uncertainty, with near-duplicates deferred.

    Args:
        inputs: Photos, or directories of them. Videos are ignored.
        out: The directory of all rounds. Each call adds `round-N/`, and upright JPEG copies in `previews/`.
        verbs: The verbs to offer and, without `model`, to score. By default, those of the model.
        model: The work directory of a trained image model, or its `gs://` URL, to use instead of the shipped model.
        labels: The exports of earlier rounds, or other annotations. Their photos get no task.
        count: The maximum number of tasks. By default, every unlabeled photo gets one.
        threshold: The minimum score of a pre-labeled triplet.
        max_boxes: The maximum number of pre-labeled boxes in a photo.
        detect_out: The output directory of `detect` to reuse or create. By default, a subdirectory of `out`.
        skip_unreadable: Whether to omit the photos that cannot be read. By default, such a photo is an error.
        **options: The other arguments of `load_detector`.

    Returns:
        The round's directory, its photos, and the steps to follow in Label Studio.
    """
    model_directory = parse_storage_path(model) if model else None
    require_files(inputs, "input")
    check_threshold(threshold)
    for name, value in (("count", count), ("max_boxes", max_boxes)):
        if value is not None and value < 1:
            raise InputError(f"`{name}` must be at least 1, not {value}.")
    verb_names = set(map(canonicalize_name, to_name_tuple(verbs)))
    check_label_names([*verb_names, *map(canonicalize_name, to_name_tuple(options.get("classes", ())))])
    root = Path(out).resolve()
    photos = _find_photos(to_path_list(inputs), root)
    truth = read_interactions(labels) if labels else InteractionsBuilder().build()
    unlabeled = _select_unlabeled_photos(photos, truth)

    detector = load_detector(model=model_directory, verbs=() if model else verbs, **options)
    from hoi_jax.vision.interactions.jobs import DETECTIONS_FILE, detect_files  # It requires the `vision` extra.

    suffix = f"-{detector.settings['model'][:8]}" if model else ""
    detect_directory = Path(detect_out or root / f"{_DETECT_DIRECTORY}{suffix}")
    # Training reads the shipped model's output, which must therefore include the labeled photos.
    predictions, failures = detect_files(unlabeled if model else photos, detect_directory, detector, None)
    descriptors = _compute_descriptors(photos, failures)
    if not skip_unreadable:
        require_no_failures(failures, can_skip=True)
    triplets = {image.images[0]: image for image in predictions.split_by_image()}
    candidates = [photo for photo in unlabeled if photo in descriptors]
    if not candidates:
        raise InputError(f"None of the unlabeled photos could be read: {format_truncated_list(failures)}.")
    candidate_descriptors = np.array([descriptors.pop(photo) for photo in candidates])
    order = order_photos(
        np.array([compute_uncertainty(triplets[photo.name]) for photo in candidates]),
        candidate_descriptors,
        np.reshape([*descriptors.values()], (-1, candidate_descriptors.shape[1])),
        count or len(candidates),
    )
    selected = [candidates[index] for index in order]

    detections = {image.image: image for image in read_detections(detect_directory / DETECTIONS_FILE)}
    if not (model or verb_names):
        verb_names = set(load_vocabulary(options.get("vocabulary", "hico-det")).verbs)
    verb_names = verb_names.union(truth.verb.tolist(), predictions.verb.tolist()) - {NO_INTERACTION}
    classes = {*(detector.extractor.detection.classes or map(get_coco_name, detector.extractor.detector.classes))}
    classes.update(truth.object_class.tolist(), *(image.class_name.tolist() for image in detections.values()))
    config = format_labeling_config(classes, verb_names)
    tasks = [
        build_task(
            _write_preview(photo.path, root),
            *select_prelabels(detections[photo.name], triplets[photo.name], threshold, max_boxes),
        )
        for photo in selected
    ]
    directory = _write_round(root, config, tasks)
    instructions = _INSTRUCTIONS.format(
        root=shlex.quote(str(root)),
        config=directory / _CONFIG_FILE,
        previews=root / _PREVIEW_DIRECTORY,
        tasks=directory / _TASKS_FILE,
        detections=shlex.quote(str(root / _DETECT_DIRECTORY if model else detect_directory)),
    )
    return LabelingRound(directory, [photo.name for photo in selected], instructions)


def _find_photos(inputs: Sequence[Path], root: Path) -> list[MediaFile]:
    for path in inputs:
        if (root / _PREVIEW_DIRECTORY).is_relative_to(path.resolve()):
            raise InputError(f"`out` must be outside {path}, or its copies of the photos would become input.")
    files = find_media(inputs)
    photos = [file for file in files if not file.is_video]
    if not photos:
        raise InputError(f"{format_truncated_list(inputs)}: no photo. To label videos, use `hoi-jax extract` and CVAT.")
    if video_count := len(files) - len(photos):
        logger.info("Videos are ignored (%d).", video_count)
    return photos


def _select_unlabeled_photos(photos: Sequence[MediaFile], truth: Interactions) -> list[MediaFile]:
    names = [photo.name for photo in photos]
    labeled_indices = set(match_images(truth.images, names).tolist()) - {-1}
    if len(labeled_indices) == len(photos):
        raise InputError(f"All {len(photos):,} photos are already in `labels`. Add photos to `inputs`.")
    if truth.images:
        level = logging.INFO if labeled_indices else logging.WARNING
        logger.log(level, "%d of the %d photos are already in `labels`.", len(labeled_indices), len(photos))
    return [photo for index, photo in enumerate(photos) if index not in labeled_indices]


def _compute_descriptors(photos: Sequence[MediaFile], failures: dict[Path, str]) -> dict[MediaFile, np.ndarray]:
    """Describes the readable photos, and adds the others to `failures`."""
    descriptors = {}
    for photo in photos:
        if photo.path not in failures:
            with skip_unreadable_file(photo.path, failures):
                thumbnail = read_photo(photo.path, longest=_THUMBNAIL_SOURCE_SIDE).image
                descriptors[photo] = compute_thumbnail_descriptor(thumbnail)
    return descriptors


def _write_preview(path: Path, root: Path) -> str:
    """Returns the URL of a copy that every browser shows upright. Its name is a digest, so rounds cannot collide."""
    name = f"{_PREVIEW_DIRECTORY}/{compute_sha256(path)[:16]}.jpg"
    if not (root / name).exists():
        with open_output(root / name) as file:
            read_photo(path, longest=_PREVIEW_SIDE).image.save(file, "JPEG", quality=90)
    return f"/data/local-files/?d={name}"


def _write_round(root: Path, config: str, tasks: Sequence[dict[str, Any]]) -> Path:
    directory = next(path for number in itertools.count(1) if not (path := root / f"round-{number}").exists())
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        (temporary_directory / _CONFIG_FILE).write_text(config, encoding="utf-8")
        (temporary_directory / _TASKS_FILE).write_bytes(msgspec.json.encode(tasks))
    return directory
