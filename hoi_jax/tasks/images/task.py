"""Trains, evaluates and runs ACP on images."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from hoi_jax.data.cache import Cache
from hoi_jax.data.content_keys import compute_image_keys
from hoi_jax.data.images.dataset import ImageSplit, PreparedImages
from hoi_jax.data.images.pairing import CandidatePairs
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.read import read_detections, read_image_labels
from hoi_jax.formats.images.write import write_interactions
from hoi_jax.io.storage import StoragePath
from hoi_jax.metrics.images import infer_vocabulary, score_interactions
from hoi_jax.metrics.notices import EmptySplitError
from hoi_jax.records import NO_OBJECT, PERSON, ImageDetections, Interactions
from hoi_jax.tasks.images.base_model import FINETUNE_NETWORK
from hoi_jax.tasks.images.candidates import build_inference_candidates
from hoi_jax.tasks.images.held_out import compute_split_keys, find_seen_images, load_image_keys
from hoi_jax.tasks.images.metadata import build_image_metadata, load_image_metadata
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.tasks.images.predictions import ImagePredictions, predict_pairs
from hoi_jax.tasks.images.probe import probe_image_model
from hoi_jax.tasks.images.serving import build_image_serving_function
from hoi_jax.tasks.images.training import IMAGE_FOLD, ImageTrainingProblem
from hoi_jax.tasks.images.transfer import plan_image_transfer
from hoi_jax.training.problem import Params
from hoi_jax.training.serving import ServingFunction
from hoi_jax.training.task import EvaluationOptions, InputRequirements, PredictionOptions, Task, TrainingPlan
from hoi_jax.training.workdir import Workdir

logger = logging.getLogger(__name__)


class ImageEvaluation(NamedTuple):
    """The result of `ImageTask.evaluate`."""

    scores: dict[str, Any]
    split: str
    truth: Interactions
    predictions: Interactions
    options: dict[str, Any]  # the keyword arguments of `score_interactions`


class ImageTask(Task):
    """Detects triplets in images. `Task` documents the methods."""

    name, is_video, box_type = "images", False, "detections"
    unsupported_options = frozenset({"fold", "background", "videos", "segments", "anticipation"})

    def plan_training(
        self, config: ConfigDict, data_directory: StoragePath, work_directory: StoragePath, fold: str | None
    ) -> TrainingPlan:
        if config.train.select == "loss":
            raise InputError("train.select=loss is invalid: images have no validation loss. Use score or last.")
        if config.train.init_from and config.model.network == FINETUNE_NETWORK:
            raise InputError("model.network=finetune starts from the model of `detect`. Unset train.init_from.")
        data = PreparedImages(data_directory, Cache(config.data.cache_gb))
        fingerprint = data.manifest["fingerprint"]
        train, validation = data.read_training_splits(config.data.validation_fraction)
        if Workdir.exists(work_directory):
            Workdir(work_directory).check_resumable(config, data_directory, fingerprint)
            metadata = load_image_metadata(work_directory)
        else:
            metadata = build_image_metadata(config, data, train.truth_chunks)
        problem = ImageTrainingProblem(ImageModel(config, metadata), train, validation)
        logger.info(f"Training on {len(problem.image_indices):,} images, validating on {len(validation.detections):,}.")
        folds, compute_key_sets = [IMAGE_FOLD], partial(compute_split_keys, train, validation)
        plan_transfer = partial(plan_image_transfer, problem.model, data, validation)
        probe_record = probe_image_model(config, metadata, work_directory, is_training=True)
        return TrainingPlan(
            problem,
            fingerprint,
            folds,
            folds,
            metadata.save,
            compute_key_sets,
            problem.copy_for_seed,
            plan_transfer,
            probe_record,
            {IMAGE_FOLD: len(validation.detections)},
        )

    def evaluate(self, workdir: Workdir, options: EvaluationOptions) -> ImageEvaluation:
        data = PreparedImages(workdir.get_data_directory(options.data))
        model, params = load_image_model(workdir)
        is_fallback = options.split is None and "test" not in data.manifest["splits"]
        split = options.split or ("val" if is_fallback else "test")
        if is_fallback:
            logger.warning(
                "%s has no test split. Scoring the validation images, which selected the model.", data.directory
            )
        truth, detections = _read_held_out_split(workdir, data, split)
        vocabulary = infer_vocabulary(truth) or model.metadata.class_table.vocabulary
        score_options: dict[str, Any] = {"protocol": options.protocol, "vocabulary": vocabulary, "image_labels": None}
        if path := options.image_labels:
            score_options["image_labels"] = read_image_labels(path, "test" if split == "test" else "train")
        if (options.protocol or vocabulary.name) != "v-coco":
            score_options["unseen"] = model.metadata.unseen_classes
        predictions = predict_pairs(model, params, _build_candidates(workdir, model, detections, f"The {split} split"))
        triplets = predictions.select_output(model.config)
        compute_scores = partial(score_interactions, truth, bootstrap=True, **score_options)
        scores = compute_scores(predictions=triplets)
        if model.config.predict.project:
            scores["before_projection"] = compute_scores(predictions=predictions.before_projection)
        if is_fallback:  # A script that reads only the scores must not mistake them for test scores.
            scores["split"] = split
        return ImageEvaluation(scores, split, truth, triplets, score_options)

    def check_prediction_options(self, workdir: Workdir, options: PredictionOptions) -> None:
        out, details = options.out, options.details
        if out and not isinstance(details, bool) and Path(out).resolve().is_relative_to(Path(details).resolve()):
            raise InputError(f"`details` requires a separate directory, but {out} is in {details}.")

    def predict(
        self, workdir: Workdir, paths: Sequence[Path], options: PredictionOptions
    ) -> Interactions | ImagePredictions:
        model, params = load_image_model(workdir)
        if options.features is not None and not model.metadata.feature_width:
            raise InputError(f"{workdir.path} was trained without appearance features. Omit `features`.")
        detections = read_detections(paths, features=options.features, split=options.split)
        candidates = _build_candidates(workdir, model, detections, "Detections")
        if not any(len(image.person) for image in candidates):
            logger.warning("No image has both a box of the class person and an object of one of the model's classes.")
        predictions = predict_pairs(model, params, candidates)
        triplets = predictions.select_output(model.config)
        if options.out:
            write_interactions(triplets, options.out, format=options.to_format)
        return predictions if options.details else triplets

    def build_serving_function(self, workdir: Workdir, fold: str) -> ServingFunction:
        if workdir.config.model.network == FINETUNE_NETWORK:
            raise InputError(
                f"{workdir.path} has model.network=finetune, whose base model cannot be exported. Use "
                "`hoi_jax.load_detector`, or train the config boxes_image."
            )
        return build_image_serving_function(*load_image_model(workdir))

    def get_input_requirements(self, workdir: Workdir) -> InputRequirements:
        metadata = load_image_metadata(workdir.path)
        classes = set(metadata.class_table.object_indices) - {NO_OBJECT, PERSON}
        if metadata.base_archive:  # Its other classes are optional.
            classes &= {name for _, name in compress(metadata.class_table.vocabulary.classes, metadata.training_pairs)}
        return InputRequirements(bool(metadata.feature_width), classes, "keypoints" if metadata.joints else "")


def load_image_model(workdir: Workdir) -> tuple[ImageModel, Params]:
    """Loads a trained image model.

    Args:
        workdir: The run.

    Returns:
        The model and its best parameters.
    """
    metadata = load_image_metadata(workdir.path)
    probe_image_model(workdir.config, metadata, workdir.path, is_training=False)
    return ImageModel(workdir.config, metadata), workdir.load_params(workdir.select_fold(None))


def _build_candidates(
    workdir: Workdir, model: ImageModel, detections: Iterable[ImageDetections], source_name: str
) -> Sequence[CandidatePairs]:
    candidates = build_inference_candidates(model, detections, source_name)
    if model.metadata.joints and all(image.detections.keypoints is None for image in candidates):
        raise InputError(f"{workdir.path} was trained with keypoints, but these detections have none.")
    return candidates


def _read_held_out_split(workdir: Workdir, data: PreparedImages, split: str) -> ImageSplit:
    """Reads a split, and raises `InputError` if it has no labels or overlaps the run's training data."""
    fraction = workdir.config.data.validation_fraction
    is_sampled = split == "val" and split not in data.manifest["splits"]  # from the training split
    images = data.read_training_splits(fraction)[1] if is_sampled else data.read_split(split)
    if not len(images.truth.image):
        raise EmptySplitError(f"The {split} split of {data.directory} has no labels to score against.")
    if data.manifest["fingerprint"] == workdir.manifest["fingerprint"]:
        return images
    run_keys = load_image_keys(workdir)
    if is_sampled and not np.array_equal(np.sort(compute_image_keys(images.truth).key), np.sort(run_keys["val"])):
        raise InputError(
            f"The training split of {data.directory} differs from the one that {workdir.path} was trained on, so its "
            "validation images cannot be sampled again. Pass the original data as `data`, or prepare a val split."
        )
    if overlap := find_seen_images(run_keys, images.truth, split):
        raise InputError(
            f"{workdir.path} was trained or validated on images with the same boxes as "
            f"{format_truncated_list(overlap)} in the {split} split of {data.directory}. Remove them from that split, "
            "or use `hoi-jax predict` and `hoi-jax score`."
        )
    return images
