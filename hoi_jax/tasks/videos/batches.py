"""The training batch. The jitted step computes geometry features from its boxes, since that is slow on a host."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from hoi_jax.data.videos.examples import Batch, EntityBatch, ResampledVideo, add_geometry
from hoi_jax.data.videos.features import BoxSequence, NormalizationStats, compute_geometry_features
from hoi_jax.data.videos.schema import Schema
from hoi_jax.data.videos.standardization import FeatureStats
from hoi_jax.video.dropout import create_dropout
from hoi_jax.video.lanes import ByKind


class TrainingWindow(NamedTuple):
    """One kind's arrays over the steps and lanes of one training window, or of several packed windows."""

    cells: EntityBatch  # without geometry
    boxes: BoxSequence | None  # None if the model takes no geometry


class VideoBatch(NamedTuple):
    """The input of a training step."""

    windows: ByKind[TrainingWindow]
    normalization: NormalizationStats | None  # passed as an argument, so that all folds share a compilation
    label_weights: ByKind[Float[ArrayLike, " _labels"]] | None = None  # likewise; None if `loss.balance` is 0


def build_window(video: ResampledVideo, feature_stats: FeatureStats | None = None) -> ByKind[TrainingWindow]:
    """Converts a video to a training window.

    Args:
        video: The video.
        feature_stats: The statistics that standardize its features.

    Returns:
        One window over all of its steps.
    """
    batch = video.build_batch(None, video.load_features(feature_stats))
    boxes = video.boxes if video.schema.corners else {}
    return {kind: TrainingWindow(batch[kind], boxes.get(kind)) for kind in batch}


def widen_pair_slots(template: ByKind[TrainingWindow], slot_counts: Mapping[str, int]) -> ByKind[TrainingWindow]:
    """Sets the number of slots of a template's pair features, so that all batches have the same shape.

    Args:
        template: A window without lanes.
        slot_counts: Each sender kind's maximum number of lanes in one video.

    Returns:
        The template for `pack_videos`.
    """

    def widen_array(path: tuple, values: np.ndarray) -> np.ndarray:
        is_per_sender = len(path) > 3 and getattr(path[3], "name", None) == "pairs" and values.ndim > 2
        return values.repeat(slot_counts[path[-1].key], axis=2) if is_per_sender else values

    return jax.tree.map_with_path(widen_array, template)


def add_dropout(batch: Batch, key: PRNGKeyArray, rate: float) -> Batch:
    """Makes the encoder apply dropout.

    Args:
        batch: The inputs of a training step.
        key: The step's random key.
        rate: The config's `model.dropout`.

    Returns:
        The batch with `observations.dropout`.
    """
    key, new_batch = jax.random.key(jax.random.bits(key)), {}  # It is independent of the gate's noise.
    for kind, cells in batch.items():
        dropout = create_dropout(key, rate, cells.lanes.video, cells.entity, cells.step)
        new_batch[kind] = cells._replace(observations=cells.observations._replace(dropout=dropout))
    return new_batch


def build_entity_batches(batch: VideoBatch, schema: Schema) -> Batch:
    """Computes the geometry features of a training batch. It can be traced.

    Args:
        batch: One shard of a batch.
        schema: The model's schema.

    Returns:
        The network's inputs and targets.
    """
    cells = {kind: batch.windows[kind].cells for kind in schema.kinds}
    for kind, weights in (batch.label_weights or {}).items():
        cells[kind] = cells[kind]._replace(label_weights=weights)
    if batch.normalization is None:
        return cells
    leading_shape = next(iter(cells.values())).entity.shape[:-1]  # (steps,) or (steps, rows)
    inputs = {kind: batch.windows[kind].boxes for kind in cells}, {kind: cells[kind].lanes.video for kind in cells}
    boxes, video = jax.tree.map(lambda values: jax.lax.collapse(values, 0, len(leading_shape)), inputs)
    geometry = compute_geometry_features(boxes, schema.first_role, schema.neighbours, video)
    geometry = jax.tree.map(lambda values: values.reshape(*leading_shape, *values.shape[1:]), geometry)
    return add_geometry(cells, geometry, batch.normalization)
