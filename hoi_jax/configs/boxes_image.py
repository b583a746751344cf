"""The recipe for images with boxes alone: each pair is scored in the context of the image's other pairs.

hoi-jax train --config boxes_image --data D --workdir W
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_modified_baseline


def get_config() -> ConfigDict:
    config = acp_modified_baseline.get_config("acp_boxes")  # ACP's priors did not raise validation mAP.
    config.model.update(width=128, depth=1, class_width=32, context_layers=3, box_noise=0.15)
    config.loss.rarity = 0.3
    config.train.update(epochs=12, learning_rate=8e-3)
    return config
