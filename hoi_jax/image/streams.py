"""F(X) of ACP's Fig. 3: the human, object, box and pose streams, fused into one vector per pair."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hoi_jax.image.geometry import append_logarithms, compute_no_frills_features, compute_pose_features
from hoi_jax.image.inputs import AnyArray, PairInputs
from hoi_jax.layers import Dense


class StreamMlp(nn.Module):
    """A stack of Dense, LayerNorm and ReLU layers."""

    widths: Sequence[int | None]  # of the hidden layers; None is the input width
    logit_count: int | None = None  # the width of an optional linear output layer

    @nn.compact
    def __call__(
        self,
        x: Float[AnyArray, "rows width"],
        class_vectors: Float[AnyArray, "objects embedding"] | None = None,
        object_class: Int[AnyArray, " rows"] | None = None,
    ) -> Float[AnyArray, "rows output"]:
        """Applies the layers.

        Args:
            x: The input features.
            class_vectors: The embedding of each object class, as a second input of the first layer.
            object_class: Each row's index into `class_vectors`.

        Returns:
            The output of the last layer.
        """
        input_width = x.shape[1] + (0 if class_vectors is None else class_vectors.shape[1])
        for layer_index, width in enumerate(self.widths):
            x = Dense(width or input_width)(x)
            if layer_index == 0 and class_vectors is not None:
                # Equivalent to concatenating the class vector to each row, with one product per class.
                x += Dense(x.shape[1], use_bias=False, name="classes")(class_vectors)[object_class]
            x = nn.relu(nn.LayerNorm()(x))
        return x if self.logit_count is None else Dense(self.logit_count)(x)


class FusedStreams(nn.Module):
    """The mean of the available streams (Eq. 7) or, with `logit_count`, the sum of their logits (Eq. 4)."""

    appearance_widths: Sequence[int | None]  # of the human and object streams
    pair_widths: Sequence[int | None]  # of the box and pose streams
    logit_count: int | None = None
    box_features: Callable[..., Array] = compute_no_frills_features  # of the human box, object box and image size
    box_noise: float = 0.0  # the standard deviation of noise on the box features, if `apply` gets a "noise" RNG
    use_detector_scores: bool = False  # whether the box stream also takes the pair's detector score

    @nn.compact
    def __call__(
        self, pairs: PairInputs, class_vectors: Float[AnyArray, "objects embedding"]
    ) -> Float[Array, "pairs width"]:
        """Applies and fuses the streams.

        Args:
            pairs: The network inputs. The streams whose input is None are omitted.
            class_vectors: The embedding of each object class.

        Returns:
            The features or logits of each pair.
        """
        human_box = pairs.person_box[pairs.person]
        geometry = pairs.box[human_box], pairs.box[pairs.object_box], pairs.image_size[human_box]
        box_features = self.box_features(*geometry)
        if self.box_noise and self.has_rng("noise"):
            noise = _sample_row_noise(self.make_rng("noise"), jnp.hstack(geometry), box_features.shape[1])
            box_features += self.box_noise * noise
        if self.use_detector_scores:  # The logarithm separates scores near 1, where most of a detector's are.
            box_features = jnp.column_stack([box_features, jnp.log(1e-3 - pairs.detector_log_prob) / 2 + 1])
        pair_inputs = {"box": box_features}
        if pairs.keypoints is not None:
            pair_inputs["pose"] = append_logarithms(compute_pose_features(pairs.keypoints[pairs.person], *geometry))
        outputs = [
            StreamMlp(self.pair_widths, self.logit_count, name=name)(features, class_vectors, pairs.object_class)
            for name, features in pair_inputs.items()
        ]
        if pairs.appearance is not None:  # These streams run once per box, not once per pair.
            appearance = pairs.appearance.astype(jnp.float32)
            human = StreamMlp(self.appearance_widths, self.logit_count, name="human")(appearance[pairs.person_box])
            target = StreamMlp(self.appearance_widths, self.logit_count, name="object")(appearance)
            outputs += [human[pairs.person], target[pairs.object_box]]
        return sum(outputs[1:], outputs[0]) / (len(outputs) if self.logit_count is None else 1)


def _sample_row_noise(key: PRNGKeyArray, rows: Float[Array, "rows columns"], width: int) -> Float[Array, "rows width"]:
    """Returns normal noise seeded by each row's values, not its index, so batching and sharding do not change it."""
    bits = jax.lax.bitcast_convert_type(rows.astype(jnp.float32), jnp.uint32)
    row_hashes = bits @ (2 * jnp.arange(rows.shape[1], dtype=jnp.uint32) + 1)
    return jax.vmap(lambda row_hash: jax.random.normal(jax.random.fold_in(key, row_hash), (width,)))(row_hashes)
