"""The recipe for a user's own photos: a linear correction of the model of `detect`. See docs/detect.md.

hoi-jax train --config finetune_image --data D --workdir W
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_boxes


def get_config() -> ConfigDict:
    config = acp_boxes.get_config()
    config.data.validation_fraction = 0.0  # The loss is convex, so there is no epoch to select.
    config.model.update(network="finetune", head="sum", pose=False)
    config.loss.function = "finetune"
    config.train.update(epochs=100, batch_size=32, min_batches=4, max_shapes=1, select="last")
    config.train.update(learning_rate=0.05, weight_decay=0.0)
    return config
