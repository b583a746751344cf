"""The `hoi-jax demo` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command


@create_command(hoi_jax.demo)
def run_demo(**options: Any) -> None:
    """Calls `hoi_jax.demo` with `options`, and prints the scores and the reports' URLs."""
    results = hoi_jax.demo(**options)
    images, videos = results["images"], results["videos"]
    rows = {
        "ACP, triplet mAP": [images[name]["full"] for name in ("model", "baseline")],
        "ASSIGN, human F1@10": [videos[name]["human"]["f1@10"] for name in ("model", "baseline")],
        "ASSIGN, object F1@10": [videos[name]["object"]["f1@10"] for name in ("model", "baseline")],
    }
    print(f"{'Held-out generated scenes':26}{'model':>7}{'majority class':>16}")
    for name, (model_score, baseline_score) in rows.items():
        print(f"{name:26}{model_score:7.1f}{baseline_score:16.1f}")
    print(f"The input files, prepared data and runs are in {images['report'].parents[2]}. Open the reports:")
    for result in (images, videos):
        print(result["report"].resolve().as_uri())
