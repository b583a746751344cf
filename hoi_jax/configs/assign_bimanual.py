"""ASSIGN on KIT Bimanual Actions, with the released settings."""

from ml_collections import ConfigDict

from hoi_jax.configs import assign_cad120


def get_config() -> ConfigDict:
    config = assign_cad120.get_config()
    config.model.hidden = 64
    config.train.update(epochs=30, batch_size=32)
    return config
