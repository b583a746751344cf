"""The defaults of `detect`, in a separate module so that `--help` imports no model library."""

from hoi_jax.data.extractor_config import DetectorConfig

DEFAULT_SIGLIP = "google/siglip-base-patch16-224"
DEFAULT_DETECTOR_CONFIG = DetectorConfig(photo_size=600, fps=1.0)  # 800 pixels would take twice as long.
DEFAULT_MIN_SCORE = 0.1  # Small objects such as phones often score low, and the box models account for the score.
DEFAULT_REGION_COUNT = 64
DEFAULT_THRESHOLD = 0.5
