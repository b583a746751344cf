"""ACP, Table 2 (B): anchors as an extra task only.

`--config acp_multitask:BASE` varies another image config.
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_hierarchical


def get_config(base: str = "acp_hico") -> ConfigDict:
    config = acp_hierarchical.get_config(base)
    config.model.head = "multitask"
    return config
