"""The fixed inputs on which an image model with user-defined components is checked."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from hoi_jax.data.images.collation import PairBatch
from hoi_jax.image.inputs import PairInputs
from hoi_jax.io.storage import StoragePath
from hoi_jax.tasks.images.metadata import ImageModelMetadata
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.tasks.probe import Probe, create_fixed_values, run_probe
from hoi_jax.training.probe_record import ProbeRecord
from hoi_jax.training.problem import Params

# The batch has the target image, another image, and padding. Each has two people and two objects, in four pairs.
_PAIR_COUNT = _BOX_COUNT = 4
_GROUP_COUNT = 3


def probe_image_model(
    config: ConfigDict, metadata: ImageModelMetadata, directory: StoragePath, is_training: bool
) -> ProbeRecord | None:
    """Applies `run_probe` to an image model.

    Args:
        config: The run's config.
        metadata: The classes, priors and input widths.
        directory: The work directory. For training, it need not exist.
        is_training: Whether to run the batching checks and the losses.

    Returns:
        The model's record, or None if neither it nor the run has user-defined code.
    """
    return run_probe(config, partial(_create_probe, metadata), directory, is_training)


def _create_probe(metadata: ImageModelMetadata, config: ConfigDict) -> Probe:
    model = ImageModel(config, metadata)

    def compute_outputs(params: Params, batch: PairBatch) -> dict[str, Array | None]:
        scores = model.apply_network(params, model.constants, batch.pairs)
        return jax.tree.map(lambda values: values[:_PAIR_COUNT], scores._asdict())

    seeds = ("target", "other", "padding"), ("target", "changed", "changed"), ("target", "other", "changed")
    batch, other_examples, other_padding = (_create_batch(metadata, group_seeds) for group_seeds in seeds)
    return Probe(
        model.init_params, compute_outputs, model.compute_losses, model.constants, batch, other_examples, other_padding
    )


def _create_batch(metadata: ImageModelMetadata, seeds: tuple[str, ...]) -> PairBatch:
    def create_values(name: str, *shape: int) -> np.ndarray:
        """Returns values in (0, 1), with `shape[0]` rows for each group."""
        return np.concatenate([0.5 + create_fixed_values(f"{seed} {name}", shape) / 4 for seed in seeds])

    corners = 200 * create_values("box", _BOX_COUNT, 2), 200 + 200 * create_values("corner", _BOX_COUNT, 2)
    box, pair = (
        np.arange(_GROUP_COUNT * _BOX_COUNT, dtype=np.int32),
        np.arange(_GROUP_COUNT * _PAIR_COUNT, dtype=np.int32),
    )
    first_box, is_pair = pair // _PAIR_COUNT * _BOX_COUNT, pair < 2 * _PAIR_COUNT
    object_class = (create_values("class", _PAIR_COUNT) * len(metadata.class_table.slots)).astype(np.int32)
    keypoints = create_values("keypoints", 2, metadata.joints, 3) * np.float32([[[400, 400, 1]]])
    pairs = PairInputs(
        box=np.hstack(corners),
        image_size=np.full((len(box), 2), 400, np.float32),
        appearance=create_values("appearance", _BOX_COUNT, metadata.feature_width) if metadata.feature_width else None,
        person_box=box[box % _BOX_COUNT < 2],
        keypoints=keypoints if metadata.joints else None,
        image=np.where(is_pair, first_box, -1),
        person=pair // 2,
        object_box=first_box + 2 + pair % 2,
        object_class=object_class,
        detector_log_prob=-create_values("score", _PAIR_COUNT),
        base_features=create_values("base", _PAIR_COUNT, base.feature_count) if (base := metadata.base_model) else None,
    )
    is_seen = metadata.seen_slot_mask[object_class]
    return PairBatch(
        pairs, is_pair, (create_values("label", _PAIR_COUNT, is_seen.shape[1]) > 0.6) & is_seen & is_pair[:, None]
    )
