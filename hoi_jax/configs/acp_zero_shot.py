"""ACP, Table 5: some classes get no labels, in the loss or in the priors.

`--config acp_zero_shot:BASE` varies another image config.
"""

from ml_collections import ConfigDict

from hoi_jax.config import load_config


def get_config(base: str = "acp_hico") -> ConfigDict:
    config = load_config(base, task="images")
    config.data.unseen = "rf-uc"  # or nf-uc, uo, uv, or a CSV file of classes
    return config
