"""Detects interactions in photos and videos with pretrained models."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from hoi_jax.api.arguments import check_threshold, reject_unsupported_options, reject_urls, require_files, to_name_tuple
from hoi_jax.data.extractor_config import resolve_model_name
from hoi_jax.errors import InputError
from hoi_jax.io.files import PathLike, Paths, to_path_list
from hoi_jax.io.manifest import DETECT_CACHE_FILE
from hoi_jax.names import canonicalize_name
from hoi_jax.records import Interactions
from hoi_jax.vision import require_vision_extra
from hoi_jax.vision.failures import require_no_failures
from hoi_jax.vision.gpu_memory import start_jax_without_preallocation
from hoi_jax.vision.interactions import settings
from hoi_jax.vision.media import find_media
from hoi_jax.vision.result_cache import check_output_directory

if TYPE_CHECKING:
    import hoi_jax.vision.interactions.jobs

_VOCABULARIES = ("hico-det", "v-coco")


@reject_urls()
def detect(
    inputs: Paths,
    out: PathLike | None = None,
    *,
    threshold: float = settings.DEFAULT_THRESHOLD,
    to_format: str | None = None,
    skip_unreadable: bool = False,
    on_result: Callable[[Interactions], object] | None = None,
    **options: Any,
) -> Interactions:
    """Detects interactions in photos and videos, without training. It needs the `vision` extra.

    Args:
        inputs: Photos, videos, or directories of them.
        out: A directory for `interactions.jsonl`, `detections.jsonl`, `features/` and `overlays/`: a new one, or an
            earlier output to resume. Until the call ends, the tables are named `*.partial.jsonl` and grow.
        threshold: The minimum score of a triplet that is drawn.
        to_format: With csv, the triplets are also written to `interactions.csv`, one per row.
        skip_unreadable: Whether to succeed (exit status 0) even if some files cannot be used. By default, such a file
            is an error, which is raised after the other files' results are written.
        on_result: Called with the triplets of each photo or sampled frame, as soon as its file is complete.
        **options: The arguments of `load_detector`.

    Returns:
        The highest-scoring triplets of each photo and each sampled frame. Frames have names such as `clip.mp4@120`.
    """
    require_files(inputs, "input")
    check_threshold(threshold)
    if to_format not in (None, "csv"):
        raise InputError(f"`to_format` must be csv, not {to_format}. For other formats, use `hoi-jax convert`.")
    if to_format and not out:
        raise InputError("`to_format` requires `out`.")
    files = find_media(to_path_list(inputs))
    if out:
        check_output_directory(Path(out, DETECT_CACHE_FILE))
    detector = load_detector(**options)
    from hoi_jax.vision.interactions.jobs import detect_files

    with nullcontext(out) if out else TemporaryDirectory(prefix="hoi-jax-") as directory:
        triplets, failures = detect_files(
            files, Path(directory), detector, threshold if out else None, to_format == "csv", on_result
        )
    if not skip_unreadable:
        require_no_failures(failures, can_skip=True, out=out)
    return triplets


@reject_urls("model")
def load_detector(
    *,
    model: PathLike | None = None,
    vocabulary: str = "hico-det",
    verbs: Collection[str] = (),
    detector: PathLike | None = None,
    classes: Collection[str] = (),
    min_score: float | None = None,
    size: int | None = None,
    fps: float | None = None,
    regions: int = settings.DEFAULT_REGION_COUNT,
    siglip: PathLike = settings.DEFAULT_SIGLIP,
    backbone: PathLike | None = None,
) -> "hoi_jax.vision.interactions.jobs.TripletDetector":
    """Loads the models of `detect` for repeated use. It needs the `vision` extra.

    Args:
        model: The work directory of a trained image model, or its `gs://` URL, to use instead of the shipped model.
            The defaults of `detector`, `classes`, `min_score` and `size` are then those of its training data.
        vocabulary: The verbs to score: hico-det, or v-coco for roles such as hold_obj and sit_instr.
        verbs: The English verbs to score with every object. By default, HICO-DET's verbs for each object.
        detector: A hub `NAME`, `NAME@REVISION` or a directory. By default, facebook/detr-resnet-50.
        classes: The object classes to output or, for OWL-ViT, to prompt for. People are always included.
        min_score: The minimum score of a box. By default, 0.1.
        size: The shorter side of the detector's input in pixels. By default, 600 for photos and 480 for video.
        fps: The number of video frames to sample per second. By default, 1.
        regions: The number of most probable pairs of a picture whose appearance SigLIP scores. 0 skips SigLIP.
        siglip: A SigLIP model: a hub `NAME`, `NAME@REVISION` or a directory.
        backbone: With `model`, the new location of its training data's backbone, if that directory has moved.

    Returns:
        A function from a `Picture`, as `read_photo` returns it, to its triplets.
    """
    fields = {"min_score": min_score, "photo_size": size, "frame_size": size, "fps": fps}
    if model:
        reject_unsupported_options(
            "`model`",
            vocabulary=vocabulary != "hico-det",
            verbs=verbs,
            regions=regions != settings.DEFAULT_REGION_COUNT,
            siglip=siglip != settings.DEFAULT_SIGLIP,
        )
        fields["fps"] = settings.DEFAULT_DETECTOR_CONFIG.fps if fps is None else fps
        return _load_trained_detector(model, detector, classes, backbone, fields)
    require_vision_extra()
    reject_unsupported_options("the shipped model", backbone=backbone)
    if vocabulary not in _VOCABULARIES:
        raise InputError(f"`vocabulary` must be {' or '.join(_VOCABULARIES)}, not {vocabulary}.")
    if vocabulary != "hico-det":
        reject_unsupported_options(f"`vocabulary={vocabulary}`", verbs=verbs)
    if regions < 0:
        raise InputError(f"`regions` must be at least 0, not {regions}.")
    verb_names = list(dict.fromkeys(map(canonicalize_name, to_name_tuple(verbs))))
    for name in verb_names:
        if not name[:1].isalpha() or not set(name).isdisjoint("./;"):
            raise InputError(f"{name!r} is not a verb. Pass `verbs` as a list (comma-separated on the command line).")
    config = settings.DEFAULT_DETECTOR_CONFIG.apply_options(detector, classes, **fields)
    start_jax_without_preallocation()
    from hoi_jax.vision.interactions.model import InteractionDetector  # PyTorch and JAX are slow to import.

    return InteractionDetector(config, verb_names, regions, resolve_model_name(siglip), vocabulary)


def _load_trained_detector(
    workdir: PathLike, detector: PathLike | None, classes: Collection[str], backbone: PathLike | None, fields: dict
) -> "hoi_jax.vision.interactions.jobs.TripletDetector":
    from hoi_jax.training.workdir import Workdir  # JAX is slow to import.
    from hoi_jax.vision.model_inputs import build_run_extractor

    run = Workdir(workdir)
    run.check_task("images", "detect")
    extractor = build_run_extractor(run, detector, classes, backbone, **fields)
    from hoi_jax.vision.trained_detector import TrainedDetector  # It requires the `vision` extra.

    return TrainedDetector(run, extractor)
