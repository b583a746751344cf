"""`boxes_video` for `predict --stream`: it emits each segment 0.5 s after the segment's end."""

from ml_collections import ConfigDict

from hoi_jax.configs import boxes_video


def get_config() -> ConfigDict:
    config = boxes_video.get_config()
    config.augment.update(swap_parts=True, speed=0.4, offset=0.1, jitter=0.03)
    config.model.update(causal=True, delay=2, hidden=64)
    # Only the gate can end a segment, so a missed boundary costs more than an extra one.
    config.gate.threshold = 0.06
    config.loss.boundary = 4.0
    return config
