"""The recipe for videos with boxes alone: ASSIGN on geometry, with label heads at both levels.

hoi-jax train --config boxes_video --data D --workdir W
"""

from ml_collections import ConfigDict

from hoi_jax.configs import assign_boxes


def get_config() -> ConfigDict:
    config = assign_boxes.get_config()
    config.data.validation_fraction = 0.0  # The last epoch is kept, so all videos can train.
    config.augment.update(aspect=0.2, size=0.3, rotation=0.15, shift=0.7)
    config.model.update(hidden=48, pooling=True)
    config.gate.update(noise="none", threshold=0.25, teacher_forcing=0.5)
    config.loss.update(frame=1.0, sigma=1.0)
    config.train.update(stages=("learned",), window=48, batch_size=6, epochs=45, max_shapes=2)
    config.train.update(learning_rate=1e-2, select="last")
    config.predict.update(noise="none", frame_weight=0.7, switch_cost=1.5, interpolate=True)
    return config
