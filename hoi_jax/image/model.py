"""The ACP network (Fig. 3)."""

import flax.linen as nn
from jaxtyping import Float

from hoi_jax.image.heads import VerbScores
from hoi_jax.image.inputs import AnyArray, PairInputs


class ACP(nn.Module):
    """Feature streams, optional context layers and an action prediction head."""

    streams: nn.Module
    head: nn.Module
    class_vector_shape: tuple[int, int]  # (objects, width) of the learned class vectors
    context: nn.Module | None = None  # not in the paper

    @nn.compact
    def __call__(self, pairs: PairInputs, class_vectors: Float[AnyArray, "objects width"] | None = None) -> VerbScores:
        """Scores the verbs of each pair.

        Args:
            pairs: The boxes and pairs.
            class_vectors: A fixed embedding of each object class. By default, it is a learned parameter.

        Returns:
            The output of `head`.
        """
        if class_vectors is None:
            class_vectors = self.param("class_vectors", nn.initializers.normal(1.0), self.class_vector_shape)
        features = self.streams(pairs, class_vectors)
        if self.context is not None:
            features = self.context(features, pairs, class_vectors)
        return self.head(features, pairs.object_class)
