"""ACP, Table 1: + Hierarchical only, which is Table 2 (D).

`--config acp_hierarchical:BASE` varies another image config.
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_hierarchical_distillation


def get_config(base: str = "acp_hico") -> ConfigDict:
    config = acp_hierarchical_distillation.get_config(base)
    config.loss.update(truth=1.0, projected_prediction=0.0, projected_truth=0.0)
    return config
