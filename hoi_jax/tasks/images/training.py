"""The batches, loss and validation with which ACP is trained."""

import copy
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
from jaxtyping import Bool
from ml_collections import ConfigDict

from hoi_jax.data.bucketing import Shape, compute_shape_buckets, select_buckets
from hoi_jax.data.images.annotations import get_class_indices
from hoi_jax.data.images.collation import BOXES, PAIRS, PairBatch, PairTable
from hoi_jax.data.images.dataset import ImageSplit, TrainingSplit
from hoi_jax.data.images.labels import IgnoredPeople, TruePairs, assign_pair_labels, compute_sample_counts, sample_pairs
from hoi_jax.data.ranges import compute_offsets
from hoi_jax.data.sampler import SampleIndices, Shards, create_batch_sampler
from hoi_jax.data.spill import concatenate_on_disk
from hoi_jax.errors import InputError
from hoi_jax.metrics.images import infer_vocabulary, score_interactions
from hoi_jax.records import NO_OBJECT
from hoi_jax.tasks.images.candidates import CandidateBuilder, build_inference_candidates
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.tasks.images.predictions import PairPredictor
from hoi_jax.training.problem import LossFunction, Params, TrainingBatches, Validator

IMAGE_FOLD, IMAGE_STAGE = "all", "acp"  # An image run has one fold and one stage.


class ImageTrainingProblem:
    """The `TrainingProblem` of images. That protocol documents its other members.

    Attributes:
        model: The model to train.
        image_indices: The training images that have candidate pairs. A sample is an index into this array.
    """

    def __init__(self, model: ImageModel, train: TrainingSplit, validation: ImageSplit) -> None:
        self._validation, self._detections = validation, train.detections
        self._set_model(model)
        table, sample_counts = concatenate_on_disk(_label_chunks(model, train))
        if not table.pairs.label.any():
            raise InputError(
                "No pair of detections overlaps a labeled pair, so there is nothing to learn. Check that both files "
                "use the same coordinates and class names, and that people have the class person."
            )
        self._table: PairTable = table._replace(offsets=compute_offsets(table.counts))
        self._sizes = np.column_stack([sample_counts, table.counts[:, BOXES:]])  # of each image in a batch
        self.image_indices = np.flatnonzero(sample_counts)

    def _set_model(self, model: ImageModel) -> None:
        self.model, self.constants, self.init_params = model, model.constants, model.init_params
        self.losses: Mapping[str, LossFunction] = {IMAGE_STAGE: model.compute_losses}

    def copy_for_seed(self, config: ConfigDict) -> "ImageTrainingProblem":
        """Creates the problem of another seed, which shares this one's labeled candidates.

        Args:
            config: A config that differs only in `seed`.

        Returns:
            The copy.
        """
        problem = copy.copy(self)
        problem._set_model(ImageModel(config, self.model.metadata))
        return problem

    def create_batches(self, fold: str, shards: Shards) -> TrainingBatches:
        config, sizes = self.model.config, self._sizes[self.image_indices]
        sampler = create_batch_sampler(np.arange(len(sizes)), sizes[:, PAIRS], config, shards)
        required_shapes = sampler.compute_required_shapes(lambda _, samples: sizes[samples].sum(axis=0))
        shapes = select_buckets(compute_shape_buckets(required_shapes, config.train.max_shapes), required_shapes)
        example_batches = sampler.create_padding_batches(shapes, self.collate)
        return TrainingBatches(sampler.create_dataset(shapes, self.collate), sampler.steps_per_epoch, example_batches)

    def collate(self, epoch: int, samples: SampleIndices, shape: Shape) -> PairBatch:
        """Builds one shard of a batch.

        Args:
            epoch: The epoch, which determines the sampled negative pairs.
            samples: Indices into `image_indices`.
            shape: The padded sizes.

        Returns:
            The boxes and pairs of the samples.
        """
        images, pair_mask = self.image_indices[samples], self._sample_pairs(epoch, samples)
        return self.model.gather_batch(self._table, self._detections, images, shape, pair_mask)

    def _sample_pairs(self, epoch: int, samples: SampleIndices) -> Bool[np.ndarray, " pairs"]:
        table, images = self._table, self.image_indices[samples]
        pair_counts, sample_counts = table.counts[images, PAIRS], self._sizes[images, PAIRS]
        mask, offsets = np.repeat(sample_counts == pair_counts, pair_counts), compute_offsets(pair_counts)
        for index in np.flatnonzero(sample_counts < pair_counts):
            rng = np.random.default_rng([self.model.config.seed, epoch, samples[index]])
            label = table.pairs.label[table.offsets[images[index], PAIRS] :][: pair_counts[index]]
            mask[offsets[index] + sample_pairs(label, sample_counts[index], rng)] = True
        return mask

    def create_validator(self, fold: str, stage: str) -> Validator | None:
        truth = self.model.metadata.drop_unseen_classes(self._validation.truth)
        if not len(truth.image):
            return None
        vocabulary = infer_vocabulary(truth) or self.model.metadata.class_table.vocabulary
        candidates = build_inference_candidates(self.model, self._validation.detections, "Validation")
        predictor = PairPredictor(self.model, candidates)

        def compute_metrics(params: Params) -> dict[str, float]:
            predictions = predictor(params).select_output(self.model.config)
            scores = score_interactions(truth, predictions, vocabulary=vocabulary)
            return {"score": scores["role_scenario_1" if scores["protocol"] == "v-coco" else "full"] or 0.0}

        return compute_metrics


def _label_chunks(model: ImageModel, train: TrainingSplit) -> Iterator[tuple[PairTable, np.ndarray]]:
    """Yields the labeled candidates of each chunk of images, and each image's number of pairs to sample."""
    metadata, build_candidates, detections = model.metadata, CandidateBuilder(model), iter(train.detections)
    classes, verb_counts = metadata.class_table, metadata.seen_slot_mask.sum(axis=1).clip(1)
    for truth in map(metadata.drop_unseen_classes, train.truth_chunks):
        row_class = get_class_indices(truth, classes.vocabulary)
        target = np.where((truth.object_class == NO_OBJECT)[:, None], truth.human, truth.object)
        true_pairs = TruePairs(
            truth.image, truth.human, target, classes.class_object[row_class], classes.class_slot[row_class]
        )
        table = model.build_table([build_candidates(image) for image in islice(detections, len(truth.images))])
        table = assign_pair_labels(table, true_pairs, IgnoredPeople(truth.ignore_image, truth.ignore_box))
        yield table, compute_sample_counts(table, verb_counts, model.config.data.negatives_per_positive)
    build_candidates.log_dropped_boxes("Training")
