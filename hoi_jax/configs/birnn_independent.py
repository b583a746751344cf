"""The Independent BiRNN baseline: each entity alone.

`--config birnn_independent:BASE` varies another video config.
"""

from ml_collections import ConfigDict

from hoi_jax.configs import assign_dense


def get_config(base: str = "assign_cad120") -> ConfigDict:
    config = assign_dense.get_config(base)  # one stage, with the epochs of all stages
    config.model.network = "independent"
    return config
