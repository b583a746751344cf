"""ACP, Table 2 (C): anchors and regular verbs predicted apart.

`--config acp_two_stream:BASE` varies another image config.
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_hierarchical


def get_config(base: str = "acp_hico") -> ConfigDict:
    config = acp_hierarchical.get_config(base)
    config.model.head = "two_stream"
    return config
