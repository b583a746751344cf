"""Extracts boxes, tracks and appearance features from photos and videos."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from hoi_jax.api.arguments import reject_urls, require_files
from hoi_jax.data import extractor_config
from hoi_jax.data.extractor_config import BackboneConfig, DetectorConfig, Recipe, infer_recipe, resolve_model_name
from hoi_jax.errors import InputError
from hoi_jax.io.files import PathLike, Paths, to_path_list
from hoi_jax.io.manifest import EXTRACT_CACHE_FILE
from hoi_jax.vision import require_vision_extra
from hoi_jax.vision.failures import require_no_failures
from hoi_jax.vision.input_boxes import read_input_boxes
from hoi_jax.vision.media import find_media
from hoi_jax.vision.result_cache import check_output_directory


@reject_urls()
def extract(
    inputs: Paths,
    out: PathLike,
    *,
    boxes: Paths | None = None,
    detector: PathLike | None = None,
    classes: Collection[str] = (),
    backbone: PathLike | None = extractor_config.DEFAULT_BACKBONE,
    overlay: bool = False,
    min_score: float | None = None,
    size: int | None = None,
    fps: float | None = None,
    batch_size: int = extractor_config.DEFAULT_BATCH_SIZE,
    skip_unreadable: bool = False,
) -> dict[str, Any]:
    """Extracts boxes, tracks and appearance features from photos and videos. It needs the `vision` extra.

    It writes the inputs of `prepare`: `detections.jsonl` for photos, `tracks.csv` and `videos.csv` for videos, and
    `features/`. A rerun processes only new, changed and incomplete files.

    Args:
        inputs: Photos, videos, or directories of them.
        out: A new directory, or an earlier output to resume.
        boxes: Your own detections, annotations or tracks, to use instead of the detector's.
        detector: A hub `NAME`, `NAME@REVISION` or a directory. By default, facebook/detr-resnet-50.
        classes: The object classes to output or, for OWL-ViT, to prompt for. People are always included.
        backbone: The model that computes the features, or None for boxes only.
        overlay: Whether to also draw the boxes and the entity ids, in `overlays/`.
        min_score: The minimum score to output a box of a photo (by default 0.3) or to start a track (by default 0.8).
            The defaults are lower for OWL-ViT.
        size: The shorter side of the detector's input in pixels. By default, 800 for photos and 480 for video.
        fps: The number of video frames to sample per second. The others are interpolated. By default, 5.
        batch_size: The number of pictures in a forward pass.
        skip_unreadable: Whether to succeed (exit status 0) even if some files cannot be used. By default, such a file
            is an error, which is raised after the other files' results are written.

    Returns:
        Counts of the directory's content under `photos` and `videos`, and each skipped file's error under `failed`.
    """
    require_vision_extra()
    require_files(inputs, "input")
    if batch_size < 1:
        raise InputError(f"`batch_size` must be at least 1, not {batch_size}.")
    files = find_media(to_path_list(inputs))
    check_output_directory(Path(out, EXTRACT_CACHE_FILE))
    if boxes:
        require_files(boxes, "boxes")
    input_boxes: dict = read_input_boxes(to_path_list(boxes), files) if boxes else dict.fromkeys(files)
    config = infer_recipe(to_path_list(boxes), None).detection or DetectorConfig(has_external_boxes=bool(boxes))
    config = config.apply_options(detector, classes, min_score=min_score, photo_size=size, frame_size=size, fps=fps)
    if existing := extractor_config.read_recipe(out).detection:  # Another tracker would change ids that have labels.
        config = config.apply_options(tracker=existing.tracker)
    from hoi_jax.vision.extraction import extract_files  # PyTorch is slow to import.
    from hoi_jax.vision.extractor import Extractor
    from hoi_jax.vision.pretrained import pin_detector

    appearance = BackboneConfig(resolve_model_name(backbone)) if backbone else None
    extractor = Extractor(Recipe(config if boxes else pin_detector(config), appearance))
    summary = extract_files(input_boxes, Path(out), extractor, overlay, batch_size)
    if not skip_unreadable:
        require_no_failures(summary["failed"], can_skip=True, out=out)
    return summary
