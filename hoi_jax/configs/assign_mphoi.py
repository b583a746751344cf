"""ASSIGN on MPHOI-72, with the settings released with 2G-GCN. A fold holds out two people."""

from ml_collections import ConfigDict

from hoi_jax.configs import assign_cad120


def get_config() -> ConfigDict:
    config = assign_cad120.get_config()
    config.data.folds = ("1+4", "2+5", "4+5")
    config.train.update(batch_size=8, learning_rate=1e-4)
    config.train.min_validation_count = 0  # The released code selects an epoch, however few videos validate it.
    return config
