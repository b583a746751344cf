"""Rebuilds the weights of `detect`. Run `python -m hoi_jax.vision.interactions.build_weights --help`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cyclopts
import numpy as np
from tqdm.auto import tqdm

from hoi_jax.config import load_config
from hoi_jax.data.images.annotations import convert_annotations_to_detections
from hoi_jax.data.images.dataset import ImageSplit, write_prepared_images
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.io.files import write_atomically
from hoi_jax.records import PERSON, ImageDetections, Interactions, Vocabulary, concatenate_truth, select_images
from hoi_jax.tasks.images.metadata import load_image_metadata
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.tasks.registry import get_task
from hoi_jax.training.loop import train_folds
from hoi_jax.training.workdir import Workdir
from hoi_jax.vision.interactions import model, settings, weights_io
from hoi_jax.vision.interactions.box_prior import load_box_priors
from hoi_jax.vision.interactions.evidence import EvidenceBuilder, PairEvidence
from hoi_jax.vision.interactions.fitting import fit_fusion_weights
from hoi_jax.vision.interactions.simulation import simulate_detections
from hoi_jax.vision.pictures import read_photo

_V_COCO_COPIES = 8  # Each has other simulated detections. Together they have about as many images as HICO-DET.


def build_weights(
    *,
    hico_labels: Path,
    v_coco_labels: Path,
    coco_boxes: Path,
    photos: Path,
    photo_labels: Path,
    workdir: Path,
    out: Path = weights_io.WEIGHTS_DIRECTORY,
    size: int = settings.DEFAULT_DETECTOR_CONFIG.photo_size,
) -> None:
    """Trains both box models on simulated detections, and fits the fusion heads on photos.

    Args:
        hico_labels: HICO-DET's training annotations, with image sizes.
        v_coco_labels: V-COCO's training roles that have an object. The images of `photo_labels` are excluded.
        coco_boxes: Every COCO box of those images, as detections with image sizes.
        photos: A directory with the images of `photo_labels`.
        photo_labels: V-COCO roles, for fitting the heads.
        workdir: A directory for the prepared data and the runs, which resume from it.
        out: The directory whose weights are replaced.
        size: The shorter side of the detector's input in pixels.
    """
    photo_truth, hico, v_coco = map(read_interactions, (photo_labels, hico_labels, v_coco_labels))
    boxes_by_image = {image.image: image for image in read_detections(coco_boxes)}
    donors = list(boxes_by_image.values())
    hico = select_images(hico, np.isin(np.arange(len(hico.images)), hico.image))
    v_coco = select_images(v_coco, ~np.isin(v_coco.images, photo_truth.images))
    splits = (
        (hico, list(convert_annotations_to_detections(hico)), 1),
        (v_coco, [boxes_by_image[name] for name in v_coco.images], _V_COCO_COPIES),
    )
    with write_atomically(out, overwrite=True) as directory:
        for name, (truth, boxes, copy_count) in zip(weights_io.BOX_MODEL_NAMES, splits, strict=True):
            data = workdir / f"{name}-data"
            if not data.exists():
                _prepare_simulated_data(data, truth, boxes, donors, copy_count)
            weights_io.save_box_model(_train_box_model(data, workdir / f"{name}-run"), directory / name)
        siglip = model.Siglip(settings.DEFAULT_SIGLIP)
        captions = weights_io.load_fusion_weights(out, siglip.digest).caption_embeddings if _has_weights(out) else {}
        builder = EvidenceBuilder(*load_box_priors(directory), siglip, captions)
        weights = fit_fusion_weights(builder, _compute_evidence(builder, photos, photo_truth.images, size), photo_truth)
        weights_io.save_fusion_weights(weights, directory, siglip.digest)


def _has_weights(directory: Path) -> bool:
    return (directory / "fusion.npz").exists()


def _prepare_simulated_data(
    directory: Path,
    truth: Interactions,
    boxes: Sequence[ImageDetections],
    donors: Sequence[ImageDetections],
    copy_count: int,
) -> None:
    rng = np.random.default_rng(0)
    copies = [replace(truth, images=tuple(f"{copy}/{name}" for name in truth.images)) for copy in range(copy_count)]
    truth = concatenate_truth(copies)
    detections = [
        simulate_detections(image._replace(image=name), donors[rng.integers(len(donors))], rng)
        for name, image in zip(tqdm(truth.images, "Simulating", unit="image"), [*boxes] * copy_count, strict=True)
    ]
    vocabulary = Vocabulary(tuple(sorted(set(zip(truth.verb.tolist(), truth.object_class.tolist(), strict=True)))))
    write_prepared_images(directory, vocabulary, {"train": ImageSplit(truth, detections)})


def _train_box_model(data: Path, work_directory: Path) -> weights_io.BoxModel:
    config = load_config("detect")
    train_folds(get_task(config).plan_training(config, data, work_directory, None), config, data, work_directory)
    run = Workdir(work_directory)
    return weights_io.BoxModel(
        ImageModel(config, load_image_metadata(run.path)), run.load_params(run.select_fold(None))
    )


def _compute_evidence(
    builder: EvidenceBuilder, photos: Path, names: Sequence[str], size: int
) -> Iterator[PairEvidence]:
    extractor = model.load_object_detector(settings.DEFAULT_DETECTOR_CONFIG.apply_options(photo_size=size))
    for name in tqdm(names, "Detecting", unit="photo"):
        picture = read_photo(photos / name, name)
        detections = model.detect_distinct_boxes(extractor, picture)
        if PERSON in detections.class_name and len(detections.box) > 1:
            yield builder(picture, detections, len(detections.box) ** 2)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hoi_jax").setLevel(logging.INFO)
    cyclopts.run(build_weights)
