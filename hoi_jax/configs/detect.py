"""The box models of `hoi-jax detect`, which train on simulated detections. See docs/detect.md."""

from ml_collections import ConfigDict

from hoi_jax.configs import boxes_image


def get_config() -> ConfigDict:
    config = boxes_image.get_config()
    config.data.validation_fraction = 0.0  # Simulated detections would not predict the accuracy on real ones.
    config.model.detector_scores = True
    config.train.update(epochs=4, select="last", max_shapes=1)
    return config
