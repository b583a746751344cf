"""Builds a video network from the components that a config names, and defines the built-in networks."""

import flax.linen as nn
from ml_collections import ConfigDict

from hoi_jax.components import resolve_component
from hoi_jax.data.videos.schema import Schema
from hoi_jax.errors import InputError
from hoi_jax.layers import check_module
from hoi_jax.video.baselines import BiRNN, FrameLevelBaseline
from hoi_jax.video.cells import GruCell, ModuleCell
from hoi_jax.video.encoder import Encoder, GeometryEncoder
from hoi_jax.video.heads import LinearHead, ModuleHead
from hoi_jax.video.lanes import BACKWARD, FORWARD
from hoi_jax.video.messages import AttentionMessages, ModuleMessages
from hoi_jax.video.model import Assign
from hoi_jax.video.spec import NetworkSpec

BASELINE_NETWORKS = "frame_level", "independent", "relational"  # the built-in networks without segments


def create_network_spec(config: ConfigDict, schema: Schema) -> NetworkSpec:
    """Creates the cell, the message function and the heads.

    Args:
        config: The run's config.
        schema: The model's inputs and labels.

    Returns:
        The settings of the network's levels.
    """

    def create_layer[T](kind: str, width: int, built_in_type: type[T], adapter_type: type) -> T:
        layer = resolve_component(config, kind)(width)
        return layer if isinstance(layer, built_in_type) else adapter_type(check_module(layer, kind), width)

    settings = config.model
    return NetworkSpec(
        settings.hidden,
        tuple((receiver, sender) for receiver, sender in schema.edges if settings.messages),
        (FORWARD,) if settings.causal else (FORWARD, BACKWARD),
        create_layer("cell", settings.hidden, GruCell, ModuleCell),
        create_layer("message", settings.hidden, AttentionMessages, ModuleMessages),
        {kind: create_layer("head", len(labels), LinearHead, ModuleHead) for kind, labels in schema.labels.items()},
    )


def create_network(config: ConfigDict, schema: Schema, spec: NetworkSpec) -> nn.Module:
    """Creates the network that `model.network` names.

    Args:
        config: The run's config.
        schema: The model's inputs and labels.
        spec: The result of `create_network_spec`.

    Returns:
        The network.
    """
    settings, role_count = config.model, sum(map(len, schema.parts.values()))
    if settings.causal and settings.network != "assign":
        raise InputError(f"model.causal=True requires model.network='assign', not {settings.network!r}.")
    if settings.delay and (not settings.causal or "given" in config.train.stages):
        raise InputError(
            f"model.delay={settings.delay} requires model.causal=True, and no given stage in train.stages."
        )
    if settings.message_function != "attention" and (
        not settings.messages or settings.network in ("independent", "relational")
    ):
        raise InputError(
            f"model.message_function={settings.message_function!r} has no effect with "
            f"model.network={settings.network!r} and model.messages={settings.messages}."
        )
    geometry = GeometryEncoder(settings.geometry_width, role_count, len(schema.classes)) if schema.corners else None
    encoder = Encoder(settings.hidden, geometry)
    return check_module(resolve_component(config, "network")(encoder, spec, config), "network")


def create_assign_network(encoder: nn.Module, spec: NetworkSpec, config: ConfigDict) -> nn.Module:
    """Creates ASSIGN.

    Args:
        encoder: Maps the observations to one vector per cell.
        spec: The settings of the levels.
        config: The run's config.

    Returns:
        The network.
    """
    return Assign(encoder, spec, has_frame_head=config.loss.frame > 0, has_pooling=config.model.pooling)


def create_frame_level_network(encoder: nn.Module, spec: NetworkSpec, config: ConfigDict) -> nn.Module:
    """Creates ASSIGN without its gate and segment level.

    Args:
        encoder: Maps the observations to one vector per cell.
        spec: The settings of the levels.
        config: The run's config.

    Returns:
        The network.
    """
    return FrameLevelBaseline(encoder, spec)


def create_independent_network(encoder: nn.Module, spec: NetworkSpec, config: ConfigDict) -> nn.Module:
    """Creates the Independent BiRNN.

    Args:
        encoder: Maps the observations to one vector per cell.
        spec: The settings of the levels.
        config: The run's config.

    Returns:
        The network.
    """
    return BiRNN(encoder, spec)


def create_relational_network(encoder: nn.Module, spec: NetworkSpec, config: ConfigDict) -> nn.Module:
    """Creates the Relational BiRNN.

    Args:
        encoder: Maps the observations to one vector per cell.
        spec: The settings of the levels.
        config: The run's config.

    Returns:
        The network.
    """
    return BiRNN(encoder, spec, is_relational=True)
