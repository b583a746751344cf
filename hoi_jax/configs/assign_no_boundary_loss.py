"""ASSIGN, ablation 2: no segmentation loss.

`--config assign_no_boundary_loss:BASE` varies another video config.
"""

from ml_collections import ConfigDict

from hoi_jax.config import load_config


def get_config(base: str = "assign_cad120") -> ConfigDict:
    config = load_config(base, task="videos")
    config.loss.boundary = 0.0
    return config
