"""ASSIGN, ablation 4: no first stage.

`--config assign_no_pretraining:BASE` varies another video config.
"""

from ml_collections import ConfigDict

from hoi_jax.config import load_config


def get_config(base: str = "assign_cad120") -> ConfigDict:
    config = load_config(base, task="videos")
    config.train.epochs *= len(config.train.stages)  # Keep the total epoch count.
    config.train.stages = ("learned",)
    return config
