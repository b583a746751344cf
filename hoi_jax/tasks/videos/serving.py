"""The exported function of a video model: from one video at the model's step rate to label distributions.

Each entity has a lane of its own. The segment level runs at every step, since shapes cannot depend on the gate.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hoi_jax.data.videos import features
from hoi_jax.data.videos.examples import Batch, EntityBatch, Targets, add_geometry, mask_missing_appearance
from hoi_jax.data.videos.resampling import compute_active_steps
from hoi_jax.data.videos.standardization import standardize_features
from hoi_jax.records import PAIR_SEPARATOR, format_pair_name
from hoi_jax.tasks.videos.model import GIVEN_STAGE, LEARNED_STAGE, TrainedVideoModel
from hoi_jax.tasks.videos.predictions import select_log_probs
from hoi_jax.training.serving import InputSpec, NamedArrays, ServingFunction
from hoi_jax.video.encoder import Observations
from hoi_jax.video.lanes import Lanes
from hoi_jax.video.pairs import PairInputs

_KIND_OUTPUTS = {
    "active": "Whether the entity is within the track timeout of an observation. Other outputs are 0 elsewhere.",
    "recognition": "The log-probability of each label.",
    "anticipation": "The log-probability of each label for the entity's next segment.",
    "boundary": "Whether the gate ends a segment at this step.",
    "boundary_probability": "The boundary detector's probability, without noise.",
}


def build_video_serving_function(trained: TrainedVideoModel) -> ServingFunction:
    """Builds the function to export.

    Args:
        trained: The model.

    Returns:
        The function, with only the inputs that the model uses. Each kind's inputs and outputs have it as a prefix.
    """
    schema, config = trained.model.schema, trained.model.config
    inputs = {"step_count": InputSpec((), "int32", "The video's length in steps. Later steps are padding.")}
    if schema.requires_frame_size:
        inputs["frame_size"] = InputSpec((2,), "float32", "The video's width and height, in pixels.")
    inputs |= {f"{kind}_{name}": spec for kind in schema.kinds for name, spec in _list_inputs(trained, kind).items()}
    for group, width in schema.pair_widths.items():
        sender, receiver = group.split(PAIR_SEPARATOR)
        description = "The raw features of each sender and receiver; NaN where there are none."
        shape = "steps", f"{sender}s", f"{receiver}s", width
        inputs[f"{sender}_to_{receiver}_features"] = InputSpec(shape, "float32", description)
    outputs = {f"{kind}_{name}": text for kind in schema.kinds for name, text in _KIND_OUTPUTS.items()}
    metadata = {
        "labels": {kind: list(labels) for kind, labels in schema.labels.items()},
        "parts": {kind: list(parts) for kind, parts in schema.parts.items()},
        "classes": list(schema.classes),
        "steps_per_second": config.data.fps,
        "training_fps": schema.fps,
        "causal": config.model.causal,
        "delay": config.model.delay,
        "stage": trained.stage,
        "switch_cost": config.predict.switch_cost,
        "interpolate": config.predict.interpolate,
        "absent_labeled_kinds": list(schema.list_absent_labeled_kinds(config.predict.label_absent)),
        "max_gap_seconds": config.predict.max_gap_seconds,
    }
    return ServingFunction(partial(_label_video, trained), inputs, outputs, metadata)


def _list_inputs(trained: TrainedVideoModel, kind: str) -> dict[str, InputSpec]:
    schema, entities = trained.model.schema, f"{kind}s"
    inputs = {"present": InputSpec(("steps", entities), "bool", "Whether the entity is observed at this step.")}
    if schema.corners:
        coordinates = "x1, y1, x2, y2 in pixels" if schema.corners == 4 else "x1, y1, x2, y2, z1, z2"
        shape = "steps", entities, len(schema.parts[kind]), schema.corners
        inputs["boxes"] = InputSpec(shape, "float32", f"Each part's {coordinates}; NaN for an unobserved part.")
        inputs["classes"] = InputSpec((entities,), "int32", "Each entity's index in classes, or -1 if unknown.")
    if width := schema.feature_widths.get(kind):
        description = "The raw features; NaN where there are none."
        inputs["features"] = InputSpec(("steps", entities, width), "float32", description)
    if trained.stage == GIVEN_STAGE:
        inputs["ends"] = InputSpec(("steps", entities), "bool", "The last step of each known segment and of each gap.")
    if trained.stage == LEARNED_STAGE and trained.model.config.predict.noise == "random":
        description = "Each entity's index among all tracks of the video. It seeds the gate's noise."
        inputs["ids"] = InputSpec((entities,), "int32", description)
    return inputs


def _label_video(trained: TrainedVideoModel, inputs: NamedArrays) -> NamedArrays:
    model, schema = trained.model, trained.model.schema
    batch = {kind: _build_entity_batch(trained, kind, inputs) for kind in schema.kinds}
    if schema.pair_widths:
        batch = {kind: _add_pair_inputs(trained, kind, inputs, batch) for kind in batch}
    if trained.normalization:
        scale = schema.diagonal / jnp.hypot(*inputs["frame_size"]) if schema.requires_frame_size else 1.0
        boxes = {kind: _build_box_sequence(kind, inputs, batch[kind], scale) for kind in batch}
        geometry = features.compute_geometry_features(boxes, schema.first_role, schema.neighbours)
        batch = add_geometry(batch, geometry, trained.normalization)
    outputs = model.compute_outputs(trained.params, batch, trained.stage, model.compute_inference_noise(batch))
    fields = {
        "active": {kind: cells.lanes.video >= 0 for kind, cells in batch.items()},
        "recognition": jax.tree.map(jax.nn.log_softmax, select_log_probs(trained, outputs, "recognition")),
        "anticipation": select_log_probs(trained, outputs, "anticipation"),
        "boundary": jax.tree.map(lambda gate: gate > 0.5, outputs.boundary),
        "boundary_probability": jax.tree.map(jax.nn.sigmoid, outputs.boundary_logit),
    }
    if trained.stage != LEARNED_STAGE:  # The other stages do not train the boundary detector.
        del fields["boundary_probability"]
    return {  # Transposing aligns the mask with the leading axes.
        f"{kind}_{name}": jnp.where(fields["active"][kind].T, values.T, jnp.zeros((), values.dtype)).T
        for name, field in fields.items()
        for kind, values in field.items()
    }


def _build_entity_batch(trained: TrainedVideoModel, kind: str, inputs: NamedArrays) -> EntityBatch:
    """Returns one kind's cells without geometry, and without targets other than `ends`."""
    config, present = trained.model.config, inputs[f"{kind}_present"]
    step = jax.lax.broadcasted_iota(jnp.int32, present.shape, 0)
    is_inside, timeout = step < inputs["step_count"], config.data.track_timeout_seconds * config.data.fps
    present &= is_inside
    is_active = compute_active_steps(present, timeout, config.model.causal) & is_inside
    padded = jnp.pad(is_active, ((1, 1), (0, 0)))
    first, last = is_active & ~padded[:-2], is_active & ~padded[2:]
    if (appearance := inputs.get(f"{kind}_features")) is not None:
        appearance = jnp.where(jnp.isnan(appearance).any(axis=-1, keepdims=True), jnp.nan, appearance)
        appearance = standardize_features(appearance, (trained.feature_stats or {}).get(kind))
        present, appearance = mask_missing_appearance(present, appearance, bool(trained.model.schema.corners))
    lanes = Lanes(jnp.where(is_active, 0, -1), present & is_active, first, last)
    entity, no_label = jnp.where(is_active, inputs.get(f"{kind}_ids", 0), -1), jnp.full(step.shape, -1)
    targets = Targets(no_label, no_label, jnp.zeros(step.shape), last | inputs.get(f"{kind}_ends", False))
    return EntityBatch(lanes, entity, step, targets, Observations(appearance))


def _add_pair_inputs(trained: TrainedVideoModel, receiver: str, inputs: NamedArrays, batch: Batch) -> EntityBatch:
    """Returns the cells of `receiver` with their pair features. A sender's slot is its lane."""
    cells, video = batch[receiver], batch[receiver].lanes.video
    pairs = PairInputs(video, jax.lax.broadcasted_iota(jnp.int32, video.shape, 1), {}, {})
    for sender in batch:
        if (values := inputs.get(f"{sender}_to_{receiver}_features")) is not None:
            moments = (trained.feature_stats or {}).get(format_pair_name(sender, receiver))
            values = standardize_features(values.swapaxes(1, 2), moments)
            is_observed = (video[:, :, None] >= 0) & (batch[sender].lanes.video[:, None] >= 0)
            is_observed &= ~jnp.isnan(values).any(axis=-1)
            if sender == receiver:
                is_observed &= ~jnp.eye(video.shape[1], dtype=bool)[None]
            pairs.values[sender], pairs.is_observed[sender] = jnp.where(is_observed[..., None], values, 0), is_observed
    return cells._replace(observations=cells.observations._replace(pairs=pairs))


def _build_box_sequence(
    kind: str, inputs: NamedArrays, cells: EntityBatch, scale: Float[Array, ""] | float
) -> features.BoxSequence:
    corners, has_box = inputs[f"{kind}_boxes"], inputs[f"{kind}_present"] & cells.lanes.present
    is_observed = has_box[..., None, None] & ~jnp.isnan(corners).any(axis=-1, keepdims=True)
    center_size = jnp.where(is_observed, features.corners_to_center_size(corners) * scale, jnp.nan)
    # An entity that returns after its timeout starts without motion.
    first_step = jax.lax.cummax(jnp.where(cells.lanes.first, cells.step, 0)).repeat(corners.shape[2], axis=1)
    motion = features.compute_backward_motion(jax.lax.collapse(center_size, 1, 3), first_step)
    entity_class = jnp.broadcast_to(inputs[f"{kind}_classes"], has_box.shape)
    return features.BoxSequence(center_size, motion.reshape(corners.shape), entity_class)
