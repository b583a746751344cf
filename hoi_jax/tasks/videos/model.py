"""Builds a video network from a config, and defines each training stage's gate and loss."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from ml_collections import ConfigDict

from hoi_jax.components import LOSS_KIND, list_selections, resolve_component, resolve_components
from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.examples import Batch, EntityBatch, ResampledVideo
from hoi_jax.data.videos.features import NormalizationStats
from hoi_jax.data.videos.packing import LaneLayout, pack_videos
from hoi_jax.data.videos.schema import Schema
from hoi_jax.data.videos.standardization import FeatureStats
from hoi_jax.errors import InputError
from hoi_jax.layers import PRECISIONS, apply_in_precision
from hoi_jax.records import VideoInfo
from hoi_jax.tasks.losses import LossContext, compute_loss_terms
from hoi_jax.tasks.videos.networks import create_network, create_network_spec
from hoi_jax.training.compilation import jit_with_options
from hoi_jax.training.problem import LossTerm, Params, StepContext
from hoi_jax.video.encoder import Inputs
from hoi_jax.video.gate import boundary_gate, compute_dither, sample_gumbel_noise, sample_teacher_forcing
from hoi_jax.video.lanes import ByKind, CellMask, CellValues, Lanes, Scalars
from hoi_jax.video.losses import boundary_loss, label_loss
from hoi_jax.video.model import GateFunction, Outputs
from hoi_jax.video.recurrence import Carry

EMPTY_CLIP = Clip("", VideoInfo(), 1, (), {}, None)  # for the dtypes and widths of a video's arrays
DENSE_STAGE, LEARNED_STAGE, GIVEN_STAGE = "dense", "learned", "given"  # named after the source of their boundaries
# By `gate.noise`, the scale of the Gumbel noise as a function of the progress through the stage.
_NOISE_SCHEDULES: dict[str, Callable[[ArrayLike], Array]] = {
    "constant": jnp.ones_like,
    "annealed": lambda progress: jnp.maximum(1 - 2 * progress, 0),
}
# By `predict.noise`, the noise as a function of a batch and the run's seed.
_INFERENCE_NOISES: dict[str, Callable[[EntityBatch, int], Array]] = {
    "dither": lambda batch, _: compute_dither(batch.step),
    "none": lambda batch, _: jnp.zeros(batch.step.shape),
    "random": lambda batch, seed: sample_gumbel_noise(jax.random.key(seed), batch.entity, batch.step),
}


class SegmentInputs(NamedTuple):
    """One kind's input to the segment level."""

    lanes: Lanes
    context: Float[ArrayLike, "steps lanes width"]
    boundary: CellValues


class VideoModel:
    """A network with its config and schema. It holds no parameters.

    Attributes:
        config: The run's config.
        schema: The model's inputs and labels.
        spec: The network's sizes, cell, message function and heads.
        network: The Flax module.
        is_chunkable: Whether inference may run the network by level and in chunks. With a user-defined network
            or gate, which may read any step, it runs in one call.
        run_frame_level: The jitted `label_frames` of the network, with the inference noise.
        run_segment_level: The jitted `label_segments` of the network.
    """

    def __init__(self, config: ConfigDict, schema: Schema) -> None:
        self.config, self.schema, self.spec = config, schema, create_network_spec(config, schema)
        self.network, self._gate = create_network(config, schema, self.spec), resolve_component(config, "gate")
        selections = list_selections(config.task, config)
        self.is_chunkable = not any(item.kind in ("network", "gate") and item.is_user_defined for item in selections)
        stages = config.train.stages
        if not stages or len(set(stages)) < len(stages):
            raise InputError(f"Invalid config value train.stages={stages}. List one or more stages, each once.")
        self.run_frame_level = jit_with_options(self._run_frame_level, static_argnames=("stage", "with_attention"))
        self.run_segment_level = jit_with_options(self._run_segment_level, static_argnames="with_attention")

    def apply(self, params: Params, *inputs: Any, method: Any = None) -> Any:
        """Applies the network in the precision `model.precision`.

        Args:
            params: The parameters.
            *inputs: The arguments of `method`.
            method: As for `nn.Module.apply`.

        Returns:
            The result of `method`.
        """
        return apply_in_precision(PRECISIONS[self.config.model.precision], self.network, params, *inputs, method=method)

    def compute_outputs(
        self, params: Params, batch: Batch, stage: str, noise: Scalars, is_forced: ByKind[CellMask] | None = None
    ) -> Outputs:
        """Runs the full network, with the segment level at every step, as its gradient requires.

        Args:
            params: The parameters.
            batch: The inputs.
            stage: The stage whose gate to use.
            noise: The noise to add to each kind's boundary logits; may be empty.
            is_forced: The cells at which the annotated boundaries replace the gate.

        Returns:
            The network's outputs.
        """
        stage_gate = self.create_gate(stage, batch, noise)

        def apply_gate(kind: str, logits: CellValues) -> CellValues:
            gate = stage_gate(kind, logits)
            return jnp.where(is_forced[kind], batch[kind].targets.ends, gate) if is_forced else gate

        return self.apply(params, *_get_inputs(batch), apply_gate)

    def resample_clip(self, clip: Clip, index: int = 0, speed: float = 1.0) -> ResampledVideo:
        """Resamples a video to this model's step rate.

        Args:
            clip: The video.
            index: Its id within a batch.
            speed: The playback speed.

        Returns:
            The resampled video.
        """
        return ResampledVideo(clip, self.schema, self.config, index, speed)

    @cached_property
    def padding_batch(self) -> Batch:
        """One cell of padding per kind, as a template of dtypes and widths."""
        stats = NormalizationStats(*np.ones((4, 1), np.float32)) if self.schema.corners else None
        template = self.resample_clip(EMPTY_CLIP).build_batch(stats, {})
        return pack_videos([], [], template, 1, LaneLayout((1,) * len(template)))

    def init_params(self, key: PRNGKeyArray) -> Params:
        """Initializes the network.

        Args:
            key: The random key.

        Returns:
            The parameters.
        """
        init_variables = jax.jit(lambda *args: self.network.init(*args, lambda _, logits: jnp.ones_like(logits)))
        return init_variables(key, *_get_inputs(self.padding_batch))["params"]

    def add_gate_noise(self, logits: CellValues, noise: ArrayLike) -> CellValues:
        """Computes the input of the learned gate.

        Args:
            logits: The boundary detector's logits. They are ignored unless `gate.use_logits` is set.
            noise: The noise; broadcast against `logits`.

        Returns:
            Their sum.
        """
        return (logits if self.config.gate.use_logits else jnp.zeros_like(logits)) + noise

    def apply_learned_gate(self, logits: CellValues, first: ArrayLike, last: ArrayLike) -> CellValues:
        """Applies the gate that `gate.function` names.

        Args:
            logits: The boundary logits, including any noise.
            first: Each entity's first step; broadcast against `logits`.
            last: Each entity's last step; broadcast against `logits`.

        Returns:
            The gate u.
        """
        first, last = (jnp.broadcast_to(mask, logits.shape) for mask in (first, last))
        return self._gate(logits, first, last, self.config)

    def create_gate(self, stage: str, batch: Batch, noise: Scalars) -> GateFunction:
        """Creates a stage's gate.

        Args:
            stage: DENSE_STAGE ends a segment at every step, GIVEN_STAGE where the annotations do, and LEARNED_STAGE
                where the logits do.
            batch: The inputs and targets.
            noise: The noise to add to each kind's boundary logits; may be empty.

        Returns:
            The `gate` argument of the network.
        """

        def apply_gate(kind: str, logits: CellValues) -> CellValues:
            lanes, logits = batch[kind].lanes, self.add_gate_noise(logits, noise.get(kind, 0))
            if stage == LEARNED_STAGE:
                return self.apply_learned_gate(logits, lanes.first, lanes.last)
            return batch[kind].targets.ends.astype(logits.dtype) if stage == GIVEN_STAGE else jnp.ones_like(logits)

        return apply_gate

    def compute_inference_noise(self, batch: Batch) -> Scalars:
        """Computes the replacement for the training noise that `predict.noise` selects.

        Args:
            batch: The inputs.

        Returns:
            Each cell's noise. It does not depend on the other videos of the batch.
        """
        return {kind: _INFERENCE_NOISES[self.config.predict.noise](batch[kind], self.config.seed) for kind in batch}

    def compute_loss(self, stage: str, params: Params, batch: Batch, context: StepContext) -> dict[str, LossTerm]:
        """Computes the losses that `loss.function` and `loss.extra` name.

        Args:
            stage: The training stage.
            params: The parameters.
            batch: The inputs and targets.
            context: The step's random key and progress.

        Returns:
            The terms by name. Each is averaged over its labeled cells.
        """
        noise = {}
        if stage == LEARNED_STAGE and self.config.gate.noise != "none":
            scale = _NOISE_SCHEDULES[self.config.gate.noise](context.progress)
            for kind, cells in batch.items():
                noise[kind] = scale * sample_gumbel_noise(context.key, cells.lanes.video, cells.entity, cells.step)
        is_forced = {}
        if stage == LEARNED_STAGE and (probability := self.config.gate.teacher_forcing):
            for kind, cells in batch.items():
                is_selected = sample_teacher_forcing(context.key, probability, cells.lanes.video, cells.entity)
                is_forced[kind] = is_selected & (cells.targets.label >= 0)
        outputs = self.compute_outputs(params, batch, stage, noise, is_forced)
        loss_context = LossContext(self.config, params, context.key, context.progress, stage=stage, noise=noise)
        return compute_loss_terms(resolve_components(self.config, LOSS_KIND), outputs, batch, loss_context)

    def _run_frame_level(
        self, params: Params, batch: Batch, carry: Carry = None, *, stage: str, with_attention: bool
    ) -> Outputs:
        gate = self.create_gate(stage, batch, self.compute_inference_noise(batch))
        if self.is_chunkable:
            outputs = self.apply(params, *_get_inputs(batch), gate, carry, method="label_frames")
        else:
            outputs = self.apply(params, *_get_inputs(batch), gate)._replace(context={})
        return outputs if with_attention else outputs._replace(attention={})

    def _run_segment_level(
        self, params: Params, events: ByKind[SegmentInputs], carry: Carry = None, *, with_attention: bool
    ) -> Outputs:
        context, lanes, boundary = (get_field(events, name) for name in ("context", "lanes", "boundary"))
        outputs = self.apply(params, context, lanes, boundary, carry, method="label_segments")
        return outputs if with_attention else outputs._replace(attention={})


class TrainedVideoModel(NamedTuple):
    """A model with one fold's parameters."""

    model: VideoModel
    params: Params
    normalization: NormalizationStats | None  # None if the model takes no geometry
    stage: str  # the stage whose gate it predicts with
    feature_stats: FeatureStats | None = None  # None if the model takes raw features, or none


def apply_threshold_gate(logits: CellValues, first: ArrayLike, last: ArrayLike, config: ConfigDict) -> CellValues:
    """Applies the built-in gate: `boundary_gate` with the config's `gate` settings.

    Args:
        logits: The boundary logits, including any noise.
        first: Each entity's first step; broadcast against `logits`.
        last: Each entity's last step; broadcast against `logits`.
        config: The run's config.

    Returns:
        The gate u.
    """
    return boundary_gate(logits, first, last, threshold=config.gate.threshold, peaks_only=config.gate.peaks)


def compute_assign_loss(outputs: Outputs, batch: Batch, context: LossContext) -> dict[str, LossTerm]:
    """Computes the built-in loss: Eq. 13, with the anticipation terms of the released code.

    Args:
        outputs: The network's outputs.
        batch: The inputs and targets.
        context: The config, the stage and the gate's noise.

    Returns:
        The terms by name. Each is averaged over its labeled cells.
    """
    terms, weights = {}, context.config.loss
    for kind in outputs.recognition:
        label, next_label, boundary, _ = batch[kind].targets
        for name, head, truth, weight in (
            ("recognition", outputs.recognition, label, 1.0),
            ("frame", outputs.frame_recognition, label, weights.frame),
            ("anticipation", outputs.anticipation, next_label, weights.anticipation),
        ):
            if head:
                total = label_loss(head[kind], truth, batch[kind].label_weights).sum()
                terms[f"{kind}_{name}"] = LossTerm(total, (truth >= 0).sum(), weight)
        if context.stage == LEARNED_STAGE and outputs.boundary:
            logits = outputs.boundary_logit[kind] + (context.noise.get(kind, 0) if weights.noisy_boundary else 0)
            total = jnp.where(label >= 0, boundary_loss(logits, boundary), 0).sum()
            terms[f"{kind}_boundary"] = LossTerm(total, (label >= 0).sum(), weights.boundary)
    return terms


def get_field(records: ByKind[Any], name: str) -> ByKind[Any]:
    """Reads one field of each kind's record.

    Args:
        records: One record per kind.
        name: The field's name.

    Returns:
        The field's value by kind.
    """
    return {kind: getattr(record, name) for kind, record in records.items()}


def _get_inputs(batch: Batch) -> tuple[Inputs, ByKind[Lanes]]:
    return get_field(batch, "observations"), get_field(batch, "lanes")
