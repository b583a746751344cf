"""ACP, Table 1: + Distillation only.

`--config acp_distillation:BASE` varies another image config.
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_hierarchical_distillation


def get_config(base: str = "acp_hico") -> ConfigDict:
    config = acp_hierarchical_distillation.get_config(base)
    config.model.head = "flat"
    return config
