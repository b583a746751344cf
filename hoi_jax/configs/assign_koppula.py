"""ASSIGN on Koppula's CAD-120 features, which have one row per known segment. See docs/koppula.md.

hoi-jax prepare videos --out D --features features.tar.xz --videos videos.csv
hoi-jax train --config assign_koppula --data D --workdir W --seeds 0 1 2
"""

from ml_collections import ConfigDict

from hoi_jax.configs import assign_cad120


def get_config() -> ConfigDict:
    config = assign_cad120.get_config()
    config.data.fps = 1.0  # one step per segment
    config.data.validation_fraction = 0.0  # The last epoch is kept, so all videos can train.
    config.model.update(hidden=96, dropout=0.8)  # The features are redundant: ten thresholds per quantity.
    config.loss.update(frame=1.0, balance=0.75)
    config.train.update(stages=("given",), epochs=70, max_shapes=1, select="last")
    config.train.update(learning_rate=5e-3, schedule="cosine", weight_decay=1.0, clip_norm=1.0)
    config.predict.combine_levels = True
    return config
