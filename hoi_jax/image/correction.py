"""A linear correction of a frozen model's logits, for training on few images."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hoi_jax.image.heads import VerbScores
from hoi_jax.image.inputs import AnyArray, PairInputs

# Chosen on validation photos, for parameters with a standard normal prior and inputs of about unit norm.
_INPUT_SCALE = 2.0
_KNOWN_VERB_SCALE = 0.3


class LinearCorrection(nn.Module):
    """Adds a linear function, initially 0, to each verb's logit. All object classes share a verb's parameters.

    A pair's `base_features` are the base model's logit of each verb, followed by its probabilities of other verbs.
    """

    head: nn.Module  # takes a logit per verb
    is_known: Bool[np.ndarray, "objects verbs"]  # True where the base model was trained, and is corrected less
    class_vectors: Float[np.ndarray, "objects width"]  # unit vectors, similar for similar classes
    appearance_mean: Float[np.ndarray, " appearance"]
    appearance_scale: float

    @nn.compact
    def __call__(self, pairs: PairInputs, _: Float[AnyArray, "objects embedding"] | None = None) -> VerbScores:
        """Scores the verbs of each pair.

        Args:
            pairs: The boxes and pairs, with `base_features`.
            _: The class vectors of other networks.

        Returns:
            The output of `head`, divided by the detector scores: the base model includes them, and Eq. 6 multiplies.
        """
        assert pairs.base_features is not None
        verb_count = self.is_known.shape[1]

        def apply_linear(name: str, inputs: Float[AnyArray, "rows width"]) -> Float[Array, "rows verbs"]:
            return _INPUT_SCALE * nn.Dense(verb_count, False, kernel_init=nn.initializers.zeros, name=name)(inputs)

        base_logits, probabilities = jnp.split(pairs.base_features, [verb_count], axis=1)
        correction = apply_linear("known_verbs", jnp.sqrt(probabilities))
        correction += apply_linear("classes", self.class_vectors)[pairs.object_class]
        # The shared bias lets a verb with few labels follow the others.
        correction += self.param("bias", nn.initializers.zeros, (1, verb_count))
        correction += self.param("shared_bias", nn.initializers.zeros, (1, 1))
        if pairs.appearance is not None:
            appearance = (pairs.appearance - self.appearance_mean[None]) * self.appearance_scale
            correction += apply_linear("human", appearance[pairs.person_box])[pairs.person]
            correction += apply_linear("object", appearance)[pairs.object_box]
        scale = jnp.where(self.is_known, _KNOWN_VERB_SCALE, 1)[pairs.object_class]
        scores = self.head(base_logits + scale * correction, pairs.object_class)
        return scores._replace(log_prob=scores.log_prob - pairs.detector_log_prob[:, None])
