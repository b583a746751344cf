"""A control for ASSIGN's gate, not in the paper: it fires on its Gumbel noise alone, in training and in prediction.

`--config assign_noise_gate:BASE` varies another video config.
"""

from ml_collections import ConfigDict

from hoi_jax.config import load_config


def get_config(base: str = "assign_cad120") -> ConfigDict:
    config = load_config(base, task="videos")
    config.gate.update(use_logits=False, noise="constant", threshold=0.1, teacher_forcing=0.0)
    config.loss.noisy_boundary = False
    config.predict.noise = "dither"
    return config
