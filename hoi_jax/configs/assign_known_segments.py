"""ASSIGN for label recognition with known segmentation.

`--config assign_known_segments:BASE` varies another video config.
"""

from ml_collections import ConfigDict

from hoi_jax.config import load_config


def get_config(base: str = "assign_cad120") -> ConfigDict:
    config = load_config(base, task="videos")
    config.train.stages = ("dense", "given")
    config.model.delay = 0
    return config
