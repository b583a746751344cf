"""ACP on V-COCO, with priors from its own labels (Table 4)."""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_hico


def get_config() -> ConfigDict:
    config = acp_hico.get_config()
    config.train.epochs = 20  # It has a seventh of the images.
    return config
