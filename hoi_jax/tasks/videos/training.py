"""The batches, losses and validation with which ASSIGN is trained."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from statistics import fmean

import numpy as np

from hoi_jax.data.bucketing import Shape, compute_shape_buckets, select_buckets
from hoi_jax.data.cache import Cache
from hoi_jax.data.sampler import BatchSampler, SampleIndices, Shards, create_batch_sampler
from hoi_jax.data.videos import packing
from hoi_jax.data.videos.augmentation import AugmentationLimits, augment_boxes, find_counterparts, swap_parts
from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.examples import ResampledVideo, mark_window_boundaries, select_steps
from hoi_jax.data.videos.features import NormalizationStats
from hoi_jax.data.videos.folds import Fold
from hoi_jax.data.videos.standardization import FeatureStats
from hoi_jax.metrics.segments import score_segments
from hoi_jax.records import Segment
from hoi_jax.tasks.videos.batches import (
    TrainingWindow,
    VideoBatch,
    add_dropout,
    build_entity_batches,
    build_window,
    widen_pair_slots,
)
from hoi_jax.tasks.videos.inference import compute_video_outputs
from hoi_jax.tasks.videos.model import EMPTY_CLIP, TrainedVideoModel, VideoModel
from hoi_jax.tasks.videos.predictions import decode_segments
from hoi_jax.training.problem import LossTerm, Params, StepContext, TrainingBatches, Validator
from hoi_jax.video.lanes import ByKind

_SPEED_EXPONENTS = np.linspace(-1, 1, 5)  # Each video is resampled once for each, so there are only a few.
_LAYOUT_TRIAL_BATCHES = 32  # the number of batches on which lane layouts are compared

type VideoKey = tuple[int, float]  # a video's index and speed
type WindowLoader = Callable[[VideoKey], ByKind[TrainingWindow]]  # returns a window over all steps


class VideoTrainingProblem:
    """The `TrainingProblem` of videos. That protocol documents its other members.

    A sample is a video's index or, for the video's further windows, that index plus a multiple of the video count.

    Attributes:
        model: The model to train.
        folds: The folds that can be trained. They use the same shape buckets, so that they share compilations.
        normalization: The statistics of the geometry features, by fold.
        feature_stats: The statistics of the features of entities and pairs, by fold.
    """

    def __init__(
        self,
        model: VideoModel,
        clips: Sequence[Clip],
        folds: Mapping[str, Fold],
        normalization: Mapping[str, NormalizationStats],
        feature_stats: Mapping[str, FeatureStats] | None = None,
    ) -> None:
        config = model.config
        self.model, self.folds, self.normalization = model, folds, normalization
        self.feature_stats = feature_stats or {}
        self.losses = {name: partial(self._compute_loss, name) for name in config.train.stages}
        self.constants, self.init_params = None, model.init_params
        self._clips, self._clip_indices = clips, {clip.name: index for index, clip in enumerate(clips)}
        self._window_steps = config.train.window or sys.maxsize
        self._speeds: list[float] = ((1 + config.augment.speed) ** _SPEED_EXPONENTS).tolist()
        self._counterparts = {kind: find_counterparts(parts) for kind, parts in model.schema.parts.items()}
        self._augmentation_limits = AugmentationLimits(*(config.augment[name] for name in AugmentationLimits._fields))
        self._get_extent, self._get_shapes = cache(self._compute_extent), cache(self._compute_shapes)
        self._get_loader = lru_cache(maxsize=1)(self._create_loader)

    def create_batches(self, fold: str, shards: Shards) -> TrainingBatches:
        (layout, shapes), sampler = self._get_shapes(shards), self._create_sampler(fold, shards)
        slot_counts = dict(zip(self.model.schema.kinds, self._max_lane_counts.tolist(), strict=True))
        template = widen_pair_slots(build_window(self.model.resample_clip(EMPTY_CLIP)), slot_counts)
        label_weights = self._compute_label_weights(fold) if self.model.config.loss.balance else None
        # The folds share cached windows unless each standardizes the features.
        load_video = self._get_loader(fold if self.feature_stats else None)

        def collate_windows(epoch: int, samples: SampleIndices, shape: Shape) -> VideoBatch:
            windows = [self._sample_window(load_video, epoch, sample) for sample in samples.tolist()]
            extents = [packing.get_extent({kind: window[kind].cells for kind in template}) for window in windows]
            packed = packing.pack_videos(windows, packing.assign_positions(extents, layout), template, shape[0], layout)
            return VideoBatch(packed, self.normalization.get(fold), label_weights)

        dataset, step_count = sampler.create_dataset(shapes[fold], collate_windows), sampler.steps_per_epoch
        return TrainingBatches(dataset, step_count, sampler.create_padding_batches(shapes[fold], collate_windows))

    def create_validator(self, fold: str, stage: str) -> Validator | None:
        videos = [self._resample_video(self._clip_indices[name]) for name in self.folds[fold].val]
        return partial(self._compute_validation_metrics, videos, fold, stage) if videos else None

    def _compute_validation_metrics(
        self, videos: Sequence[ResampledVideo], fold: str, stage: str, params: Params
    ) -> dict[str, float]:
        """The loss omits the boundary term, as in the released code. The score is the mean of all F1@k."""
        normalization, feature_stats = self.normalization.get(fold), self.feature_stats.get(fold)
        trained = TrainedVideoModel(self.model, params, normalization, stage, feature_stats)
        predicted: list[Segment] = []
        term_losses = defaultdict(list)
        for video, outputs in zip(videos, compute_video_outputs(trained, videos), strict=True):
            predicted += decode_segments(trained, video, outputs, "recognition")
            for target_name, head in (("label", outputs.recognition), ("next_label", outputs.anticipation)):
                for kind, log_prob in head.items():
                    label = getattr(video.annotations[kind].targets, target_name)
                    term_losses[target_name, kind].append(-log_prob[label >= 0, label[label >= 0]])
        weights = {"label": 1.0, "next_label": self.model.config.loss.anticipation}
        terms = [(weights[target_name], np.concatenate(losses)) for (target_name, _), losses in term_losses.items()]
        loss = sum(weight * losses.sum() / max(len(losses), 1) for weight, losses in terms)
        truth = [segment for video in videos for timeline in video.clip.segments.values() for segment in timeline]
        scores = score_segments(truth, predicted)
        kinds = [kind for kind in outputs.recognition if kind in scores]
        f1_scores = {f"{kind}_f1@{k}": scores[kind][f"f1@{k}"] for kind in kinds for k in (10, 25, 50)}
        return {"loss": float(loss), "score": fmean(f1_scores.values()), **f1_scores}

    def _compute_loss(self, stage: str, params: Params, batch: VideoBatch, context: StepContext) -> dict[str, LossTerm]:
        cells, rate = build_entity_batches(batch, self.model.schema), self.model.config.model.dropout
        return self.model.compute_loss(stage, params, add_dropout(cells, context.key, rate) if rate else cells, context)

    def _compute_label_weights(self, fold: str) -> ByKind[np.ndarray]:
        """Returns each label's frequency to the power of `-loss.balance`, scaled to a mean of 1 over training steps."""
        counts = {kind: np.zeros(len(labels)) for kind, labels in self.model.schema.labels.items()}
        for name in self.folds[fold].train:
            annotations = self._resample_video(self._clip_indices[name]).annotations
            for kind, count in counts.items():
                label = annotations[kind].targets.label
                count += np.bincount(label[label >= 0], minlength=len(count))
        weights = {kind: count.clip(1) ** -self.model.config.loss.balance for kind, count in counts.items()}
        return {kind: np.float32(w / np.average(w, weights=counts[kind].clip(1))) for kind, w in weights.items()}

    def _create_sampler(self, fold: str, shards: Shards) -> BatchSampler:
        """Each epoch samples as many windows of a video as fit into it."""
        indices = [self._clip_indices[name] for name in self.folds[fold].train]
        extents = {index: self._get_extent(index, 1.0) for index in indices}
        sample_sizes = [
            (index + window_index * len(self._clips), min(step_count, self._window_steps) * sum(lane_counts))
            for index, (step_count, lane_counts) in extents.items()
            for window_index in range(max(round(step_count / self._window_steps), 1))
        ]
        samples, sizes = np.transpose(sample_sizes)
        return create_batch_sampler(samples, sizes, self.model.config, shards)

    @cached_property
    def _max_lane_counts(self) -> np.ndarray:
        """Each kind's maximum number of lanes in a training video, and at least 1."""
        indices = {self._clip_indices[name] for fold in self.folds.values() for name in fold.train}
        lane_counts = [self._get_extent(index, speed)[1] for index in indices for speed in self._speeds]
        return np.max(lane_counts, axis=0).clip(1)

    def _compute_shapes(self, shards: Shards) -> tuple[packing.LaneLayout, dict[str, list[Shape]]]:
        """Returns the lane layout of all folds, and the padded shape of each batch of each fold."""
        samplers = {fold: self._create_sampler(fold, shards) for fold in self.folds}
        trial_batches = [
            self._sample_extents(0, sampler.get_shard_samples(step)[0])
            for sampler in samplers.values()
            for step in range(min(sampler.steps_per_epoch, math.ceil(_LAYOUT_TRIAL_BATCHES / len(samplers))))
        ]
        max_shapes = self.model.config.train.max_shapes
        layout = packing.select_layout(trial_batches, self._max_lane_counts, max_shapes)

        def compute_shape(epoch: int, samples: SampleIndices) -> Shape:
            return (packing.count_packed_steps(self._sample_extents(epoch, samples), layout),)

        required = {fold: sampler.compute_required_shapes(compute_shape) for fold, sampler in samplers.items()}
        buckets = compute_shape_buckets(np.concatenate(list(required.values())), max_shapes)
        return layout, {fold: select_buckets(buckets, shapes) for fold, shapes in required.items()}

    def _resample_video(self, index: int, speed: float = 1.0) -> ResampledVideo:
        return self.model.resample_clip(self._clips[index], index, speed)

    def _create_loader(self, fold: str | None) -> WindowLoader:
        stats, window_cache = self.feature_stats.get(fold) if fold else None, Cache(self.model.config.data.cache_gb)
        return window_cache.memoize_loader(lambda key: build_window(self._resample_video(*key), stats))

    def _compute_extent(self, index: int, speed: float) -> packing.Extent:
        video = self._resample_video(index, speed)
        return video.step_count, video.lane_counts

    def _sample_extents(self, epoch: int, samples: SampleIndices) -> list[packing.Extent]:
        """Returns the extents of the windows that `_sample_window` would return, without building them."""
        extents = (self._get_extent(*self._sample_video_key(epoch, sample)[0]) for sample in samples.tolist())
        return [(min(step_count, self._window_steps), lane_counts) for step_count, lane_counts in extents]

    def _sample_video_key(self, epoch: int, sample: int) -> tuple[VideoKey, np.random.Generator]:
        """Returns the sample's video and speed in this epoch, and the generator for its other augmentations."""
        rng = np.random.default_rng([self.model.config.seed, epoch, sample])
        return (sample % len(self._clips), self._speeds[rng.integers(len(self._speeds))]), rng

    def _sample_window(self, load_video: WindowLoader, epoch: int, sample: int) -> ByKind[TrainingWindow]:
        (key, rng), start, length = self._sample_video_key(epoch, sample), 0, self._window_steps
        if (max_start := self._get_extent(*key)[0] - length) > 0:
            # Few uniformly sampled windows would reach a video's ends, so the range is widened and the start clipped.
            start = min(max(int(rng.integers(-length // 4, max_start + length // 4 + 1)), 0), max_start)
        window, kinds = select_steps(load_video(key), slice(start, start + length)), self.model.schema.kinds
        boxes = {kind: kind_boxes for kind in kinds if (kind_boxes := window[kind].boxes)}
        boxes = augment_boxes(boxes, self._augmentation_limits, rng) if boxes else {}
        if self.model.config.augment.swap_parts and rng.random() < 0.5:
            boxes = {kind: swap_parts(boxes[kind], self._counterparts[kind]) for kind in boxes}
        return {
            kind: TrainingWindow(mark_window_boundaries(window[kind].cells, sample), boxes.get(kind)) for kind in kinds
        }
