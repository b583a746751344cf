"""`assign_koppula` restricted to the current and past segments, as in the Structural-RNN benchmark."""

from ml_collections import ConfigDict

from hoi_jax.configs import assign_koppula


def get_config() -> ConfigDict:
    config = assign_koppula.get_config()
    config.model.causal = True
    return config
