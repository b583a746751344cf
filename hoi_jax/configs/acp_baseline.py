"""ACP, Table 1: the No-Frills Baseline (Eq. 4), with one-hot objects and summed logits.

`--config acp_baseline:BASE` varies another image config.
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_hierarchical


def get_config(base: str = "acp_hico") -> ConfigDict:
    config = acp_hierarchical.get_config(base)
    config.model.update(head="sum", one_hot=True)
    return config
