"""The paper's model, stages and decoding, made small for boxes alone. `boxes_video` improves on it."""

from ml_collections import ConfigDict

from hoi_jax.configs import assign_cad120


def get_config() -> ConfigDict:
    config = assign_cad120.get_config()
    config.data.update(fps=5.0, track_timeout_seconds=30.0)
    config.loss.sigma = 2.0  # the paper's 0.4 s, at half its rate
    config.augment.update(mirror=True, scale=0.2, speed=0.2)
    config.model.update(hidden=64, geometry=True)
    config.train.update(epochs=30, batch_size=8, min_batches=10, max_shapes=1)
    config.train.update(learning_rate=5e-3, schedule="cosine", weight_decay=0.05, clip_norm=1.0)
    config.predict.label_absent = "auto"
    return config
