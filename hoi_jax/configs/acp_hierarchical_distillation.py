"""ACP, Table 1: + Hierarchical + Distillation, without post-processing.

`--config acp_hierarchical_distillation:BASE` varies another image config.
"""

from ml_collections import ConfigDict

from hoi_jax.config import load_config


def get_config(base: str = "acp_hico") -> ConfigDict:
    config = load_config(base, task="images")
    config.predict.project = False
    return config
