"""ACP's head and distillation on bounded box features, sized for boxes alone: the base of our ablations of the paper.

hoi-jax train --config acp_boxes --data D --workdir W
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_hico


def get_config() -> ConfigDict:
    config = acp_hico.get_config()
    config.data.max_per_class = 10_000  # every box
    config.model.update(width=256, depth=3, class_width=64, box_features="mirror_invariant")
    config.train.update(epochs=8, batch_size=128, min_batches=100, max_shapes=3)
    config.train.update(learning_rate=3e-3, schedule="cosine", weight_decay=0.2)
    config.predict.project = False  # It lowered validation mAP.
    return config
