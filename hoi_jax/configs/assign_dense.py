"""ASSIGN, ablation 3: the segment level updates at every step.

`--config assign_dense:BASE` varies another video config.
"""

from ml_collections import ConfigDict

from hoi_jax.config import load_config


def get_config(base: str = "assign_cad120") -> ConfigDict:
    config = load_config(base, task="videos")
    config.train.epochs *= len(config.train.stages)  # Keep the total epoch count.
    config.train.stages = ("dense",)
    return config
