"""The built-in image networks and heads."""

import flax.linen as nn
from ml_collections import ConfigDict

from hoi_jax.errors import InputError
from hoi_jax.image import geometry
from hoi_jax.image.context import PairContext
from hoi_jax.image.correction import LinearCorrection
from hoi_jax.image.heads import FlatHead, HierarchicalHead, LogitHead, MultiTaskHead, TwoStreamHead
from hoi_jax.image.model import ACP
from hoi_jax.image.streams import FusedStreams
from hoi_jax.tasks.images.metadata import ImageModelMetadata

_BOX_FEATURES = {
    "no_frills": geometry.compute_no_frills_features,
    "symmetric": geometry.compute_symmetric_features,
    "mirror_invariant": geometry.compute_mirror_invariant_features,
}


def create_acp_network(head: nn.Module, metadata: ImageModelMetadata, config: ConfigDict) -> nn.Module:
    """Creates ACP's streams and optional context layers, followed by `head`.

    Args:
        head: The head that `model.head` names.
        metadata: The classes, priors and input widths.
        config: The run's config.

    Returns:
        The network.
    """
    settings, class_table = config.model, metadata.class_table
    width, logit_count = settings.width, None
    if settings.head == "sum":  # In No-Frills, each stream has the width of its input and outputs a logit per verb.
        if settings.context_layers:
            raise InputError(
                f"model.head=sum adds logits, so model.context_layers must be 0, not {settings.context_layers}."
            )
        width, logit_count = None, len(class_table.vocabulary.verbs)
    box_features = _BOX_FEATURES[settings.box_features]
    streams = FusedStreams(
        (width,), (width,) * settings.depth, logit_count, box_features, settings.box_noise, settings.detector_scores
    )
    context = PairContext(settings.context_layers) if settings.context_layers else None
    return ACP(streams, head, (len(class_table.slots), settings.class_width), context)


def create_finetune_network(
    head: nn.Module, metadata: ImageModelMetadata, config: ConfigDict, weights: str
) -> nn.Module:
    """Creates a correction of the base model's logits, followed by `head`.

    Args:
        head: The head that `model.head` names.
        metadata: The classes and the base model.
        config: The run's config.
        weights: A directory that replaces the shipped weights. `build_image_metadata` has already copied them.

    Returns:
        The network.
    """
    if config.model.head != "sum":
        raise InputError(f"model.network=finetune outputs logits, so model.head must be sum, not {config.model.head}.")
    base = metadata.base_model
    assert base
    return LinearCorrection(head, base.is_known, base.class_vectors, base.appearance_mean, base.appearance_scale)


def create_sum_head(metadata: ImageModelMetadata, config: ConfigDict) -> nn.Module:
    """Creates the head of the No-Frills baseline.

    Args:
        metadata: The classes, priors and input widths.
        config: The run's config.

    Returns:
        The head.
    """
    return LogitHead(metadata.class_table.slots)


def create_flat_head(metadata: ImageModelMetadata, config: ConfigDict) -> nn.Module:
    """Creates the head of the modified baseline.

    Args:
        metadata: The classes, priors and input widths.
        config: The run's config.

    Returns:
        The head.
    """
    return FlatHead(metadata.class_table.slots)


def create_multitask_head(metadata: ImageModelMetadata, config: ConfigDict) -> nn.Module:
    """Creates the head of Table 2 (B).

    Args:
        metadata: The classes, priors and input widths.
        config: The run's config.

    Returns:
        The head.
    """
    return MultiTaskHead(metadata.class_table.slots, metadata.priors.anchors, config.model.all_anchors)


def create_two_stream_head(metadata: ImageModelMetadata, config: ConfigDict) -> nn.Module:
    """Creates the head of Table 2 (C).

    Args:
        metadata: The classes, priors and input widths.
        config: The run's config.

    Returns:
        The head.
    """
    return TwoStreamHead(metadata.class_table.slots, metadata.priors.anchors, config.model.all_anchors)


def create_hierarchical_head(metadata: ImageModelMetadata, config: ConfigDict) -> nn.Module:
    """Creates the head of Eq. 8-11.

    Args:
        metadata: The classes, priors and input widths.
        config: The run's config.

    Returns:
        The head.
    """
    groups = metadata.priors.groups if config.model.group_mask else None
    return HierarchicalHead(metadata.class_table.slots, metadata.priors.anchors, config.model.all_anchors, groups)
