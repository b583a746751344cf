"""The fixed inputs on which a video model with user-defined components is checked."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from hoi_jax.data.videos.examples import Batch, EntityBatch
from hoi_jax.data.videos.packing import LaneLayout, pack_videos
from hoi_jax.data.videos.schema import Schema
from hoi_jax.errors import InputError
from hoi_jax.io.storage import StoragePath
from hoi_jax.tasks.probe import Probe, create_fixed_values, list_user_components, run_probe
from hoi_jax.tasks.videos.model import VideoModel
from hoi_jax.training.probe_record import ProbeRecord
from hoi_jax.training.problem import Params
from hoi_jax.video.lanes import ByKind, Lanes

# The video of each step. The last lane has another video beside the target, and the batch ends with padding.
_TARGET_VIDEO, _TARGET_STEPS = 0, 8
_VIDEO_BY_STEP = np.repeat([1, _TARGET_VIDEO, 2, -1], [3, _TARGET_STEPS, 3, 2])
_GATE_LANES = 64  # The gate also runs alone on many cells, since a changed rule alters few decisions.


def probe_video_model(
    config: ConfigDict, schema: Schema, directory: StoragePath, is_training: bool
) -> ProbeRecord | None:
    """Applies `run_probe` to a video model.

    Args:
        config: The run's config.
        schema: The model's inputs and labels.
        directory: The work directory. For training, it need not exist.
        is_training: Whether to run the batching checks and the losses.

    Returns:
        The model's record, or None if neither it nor the run has user-defined code.
    """
    return run_probe(config, partial(_create_probe, schema), directory, is_training)


def _create_probe(schema: Schema, config: ConfigDict) -> Probe:
    model, stage = VideoModel(config, schema), config.train.stages[-1]

    def compute_outputs(params: Params, batch: Batch) -> dict[str, ByKind[Array]]:
        outputs = model.compute_outputs(params, batch, stage, {})
        start = jnp.argmax(next(iter(batch.values())).lanes.video[:, 0] == _TARGET_VIDEO)
        fields = {
            name: getattr(outputs, name)
            for name in ("recognition", "anticipation", "frame_recognition", "boundary_logit")
        }
        return jax.tree.map(lambda values: jax.lax.dynamic_slice_in_dim(values, start, _TARGET_STEPS)[:, :-1], fields)

    # Inputs are seeded by their shapes, so unequal lane counts give each kind its own.
    layout = LaneLayout(tuple(range(3, 3 + len(schema.kinds))))
    template = pack_videos([], [], model.padding_batch, len(_VIDEO_BY_STEP), layout)
    for kind, labels in schema.labels.items() if config.loss.balance else ():
        template[kind] = template[kind]._replace(label_weights=np.ones(len(labels), np.float32))
    batch, other_examples, other_padding = (
        {kind: _create_cells(cells, len(schema.labels.get(kind, ())), changed) for kind, cells in template.items()}
        for changed in ((), (-1, 1, 2, 3), (-1,))
    )
    other_examples = jax.tree.map(partial(np.roll, shift=1, axis=0), other_examples)
    has_user_gate = any(item.kind == "gate" for item in list_user_components(config, with_losses=False))
    gate_outputs = {"gate": _probe_gate(model)} if has_user_gate else {}
    loss = partial(model.compute_loss, stage)
    return Probe(model.init_params, compute_outputs, loss, None, batch, other_examples, other_padding, gate_outputs)


def _create_lanes(lane_count: int) -> Lanes:
    video = np.repeat(_VIDEO_BY_STEP[:, None], lane_count, axis=1).astype(np.int32)
    video[_VIDEO_BY_STEP == _TARGET_VIDEO, -1] = 3
    first, last = ((video >= 0) & (video != np.roll(video, shift, axis=0)) for shift in (1, -1))
    present = video >= 0
    present[5, 0] = False
    return Lanes(video, present, first, last)


def _create_values(shape: tuple[int, ...], is_changed: np.ndarray) -> np.ndarray:
    is_changed = np.expand_dims(is_changed, tuple(range(is_changed.ndim, len(shape))))
    return np.where(is_changed, create_fixed_values(f"changed {shape}", shape), create_fixed_values(str(shape), shape))


def _create_cells(padding: EntityBatch, label_count: int, changed_videos: tuple[int, ...]) -> EntityBatch:
    """Fills one kind's cells. The inputs of `changed_videos` have other values."""
    lanes = _create_lanes(padding.entity.shape[1])
    is_video, is_changed = lanes.video >= 0, np.isin(lanes.video, changed_videos)
    row, lane = np.indices(is_video.shape, np.int32)
    step = row - np.maximum.accumulate(np.where(lanes.first, row, 0))
    label, next_label = (
        np.where(is_video & (label_count > 0), (step // 3 + lane + offset) % max(label_count, 1), -1)
        for offset in (0, 1)
    )
    ends = lanes.last | (is_video & (step % 3 == 2))
    targets = padding.targets._replace(label=label, next_label=next_label, boundary=np.float32(ends), ends=ends)
    observations = jax.tree.map(
        lambda x: np.zeros_like(x) if x.dtype.kind in "ib" else _create_values(x.shape, is_changed).astype(x.dtype),
        padding.observations,
    )
    if pairs := observations.pairs:
        is_observed = jax.tree.map(np.ones_like, pairs.is_observed)
        observations = observations._replace(
            pairs=pairs._replace(video=lanes.video, slot=lane, is_observed=is_observed)
        )
    entity, step = np.where(is_video, lane, -1), np.where(is_video, step, -1)
    return padding._replace(lanes=lanes, entity=entity, step=step, targets=targets, observations=observations)


def _probe_gate(model: VideoModel) -> np.ndarray:
    """Returns the gate of fixed logits, and raises `InputError` if packing or streaming would change it."""
    apply_gate, (video, _, first, last) = jax.jit(model.apply_learned_gate), _create_lanes(_GATE_LANES)
    is_target, prefix = video == _TARGET_VIDEO, f"The gate {model.config.gate.function!r}"
    logits, changed = (2 * _create_values(video.shape, is_changed) for is_changed in (np.zeros_like(first), ~is_target))
    gate = np.asarray(apply_gate(logits, first, last))
    if gate.shape != logits.shape or not np.allclose(gate[last], 1):
        raise InputError(f"{prefix} must return the shape of `logits`, with 1 wherever `last` is True.")
    shifted_gate = np.roll(apply_gate(*(np.roll(x, 1, axis=0) for x in (changed, first, last))), -1, axis=0)
    if not np.allclose(shifted_gate[is_target], gate[is_target], atol=1e-5):
        raise InputError(
            f"{prefix} depends on the logits of other entities or on array indices, so scores would depend on the "
            "batching. An entity's steps extend from `first` to `last`."
        )
    if model.config.model.causal:
        windows = np.stack([np.roll(logits, shift, axis=0).ravel() for shift in (1, 0, -1)])
        streamed = np.reshape(apply_gate(windows, first.reshape(1, -1), last.reshape(1, -1))[1], gate.shape)
        if not np.allclose(streamed[is_target], gate[is_target], atol=1e-5):
            raise InputError(f"{prefix} reads more than the adjacent steps, which model.causal=True does not allow.")
    return gate[is_target]
