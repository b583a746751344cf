"""Encodes appearance, geometry or both as one vector per entity and step: x in ASSIGN's Eq. 1."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from hoi_jax.layers import Dense, apply_dense
from hoi_jax.video.dropout import Dropout
from hoi_jax.video.lanes import ByKind, Features
from hoi_jax.video.pairs import PairInputs, PairMessages


class Geometry(NamedTuple):
    """One kind's boxes as a graph of parts. A role indexes the (kind, part) pairs; -1 marks a missing part."""

    node: Float[ArrayLike, "*cells parts node_width"]
    role: Int[ArrayLike, "*cells parts"]
    edge: Float[ArrayLike, "*cells parts neighbors edge_width"]
    neighbor_role: Int[ArrayLike, "*cells parts neighbors"]
    entity_class: Int[ArrayLike, "*cells"]  # -1 if unknown


class Observations(NamedTuple):
    """One kind's network inputs. A field is None if the model does not use it."""

    appearance: Float[ArrayLike, "*cells width"] | None = None  # zeros where unobserved
    geometry: Geometry | None = None
    pairs: PairInputs | None = None
    dropout: Dropout | None = None  # only in training


type Inputs = ByKind[Observations]


class GeometryEncoder(nn.Module):
    """Max-pools each part's edges, and then each entity's parts."""

    width: int  # of the pooled features; the one-hot class is appended to them
    role_count: int
    class_count: int

    @nn.compact
    def __call__(self, geometry: Geometry) -> Float[Array, "*cells width"]:
        def embed_and_pool(name: str, inputs: list[ArrayLike], role: ArrayLike, width: int) -> Array:
            x = jnp.concatenate([*inputs, nn.one_hot(role, self.role_count)], axis=-1)
            x = Dense(width, kernel_init=nn.initializers.he_normal(), name=name)(x)
            return nn.relu(jnp.where(role[..., None] >= 0, x, -1).max(axis=-2, initial=-1))

        edges = embed_and_pool("edge", [geometry.edge], geometry.neighbor_role, self.width // 2)
        parts = embed_and_pool("node", [geometry.node, edges], geometry.role, self.width)
        return jnp.concatenate([nn.LayerNorm()(parts), nn.one_hot(geometry.entity_class, self.class_count)], axis=-1)


class Encoder(nn.Module):
    """Projects each kind's appearance and encoded geometry with one layer, and adds the messages of any pairs."""

    hidden: int  # the output width
    geometry: nn.Module | None = None  # a `GeometryEncoder`, shared by all kinds

    @nn.compact
    def __call__(self, inputs: Inputs) -> Features:
        encoded, pairs = {}, {}
        for kind, (appearance, geometry, pair_inputs, dropout) in inputs.items():
            features = [] if appearance is None else [appearance.astype(jnp.float32)]
            features += [] if self.geometry is None else [self.geometry(geometry)]
            x, pair_values = jnp.concatenate(features, axis=-1), pair_inputs.values if pair_inputs else {}
            if dropout:
                x, pair_values = dropout((x, pair_values))
            encoded[kind] = nn.relu(apply_dense(self, kind, x, self.hidden))
            if pair_inputs:
                pairs[kind] = pair_inputs._replace(values=pair_values)
        return PairMessages(self.hidden, name="pairs")(encoded, pairs) if pairs else encoded
