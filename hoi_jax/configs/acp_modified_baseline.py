"""ACP, Table 1: the Modified Baseline (Eq. 7), which is Table 2 (A).

`--config acp_modified_baseline:BASE` varies another image config.
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_hierarchical


def get_config(base: str = "acp_hico") -> ConfigDict:
    config = acp_hierarchical.get_config(base)
    config.model.head = "flat"
    return config
