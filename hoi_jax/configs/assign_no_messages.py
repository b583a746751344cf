"""ASSIGN, ablation 1: no spatial messages.

`--config assign_no_messages:BASE` varies another video config.
"""

from ml_collections import ConfigDict

from hoi_jax.config import load_config


def get_config(base: str = "assign_cad120") -> ConfigDict:
    config = load_config(base, task="videos")
    config.model.messages = False
    return config
