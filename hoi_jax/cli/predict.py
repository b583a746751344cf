"""The `hoi-jax predict` command."""

import sys
from typing import Any

import hoi_jax
from hoi_jax.api.arguments import reject_unsupported_options
from hoi_jax.cli.parameters import create_command
from hoi_jax.cli.triplets import print_top_pairs
from hoi_jax.errors import InputError
from hoi_jax.formats.videos.write import create_segment_writer
from hoi_jax.records import Interactions
from hoi_jax.vision.interactions.settings import DEFAULT_THRESHOLD
from hoi_jax.vision.media import is_camera, redact_url

_OFFLINE_PARAMETERS = ("to_format", "split", "segments", "anticipation", "details", "extract_to", "overlays")


@create_command(hoi_jax.predict, positional=("workdir", "inputs"))
def run_predict(out: str | None = None, stream: bool = False, **options: Any) -> None:
    """Runs a model, and writes or prints its predictions.

    Args:
        out: The file for the interactions or segments. By default, the segments or each image's top pairs are
            printed.
        stream: With a causal video model, write each segment when it ends. `inputs` may then be a camera, or - for
            standard input.
        **options: The other arguments of `hoi_jax.predict`.
        threshold: For images, the minimum score of a triplet that is printed and drawn. By default, 0.5.
        details: A directory for the boundary probabilities and attention weights of videos, or for the scores of
            images before and after the projection.
    """
    if stream:
        reject_unsupported_options("--stream", threshold="threshold" in options)
        reject_unsupported_options("--stream", **{name: options.pop(name, None) for name in _OFFLINE_PARAMETERS})
        hoi_jax.predict_stream(out=out or "-", **options)
    elif "-" in (out, *options["inputs"]):
        raise InputError("Standard input and output (-) need --stream.")
    elif camera := next(filter(is_camera, options["inputs"]), None):
        raise InputError(f"{redact_url(camera)} is live, and needs --stream.")
    elif out:
        hoi_jax.predict(out=out, **options)
    else:
        file_options = {name: options.get(name) for name in ("to_format", "details")}
        reject_unsupported_options("printed results: add --out", **file_options)
        predictions = hoi_jax.predict(**options)
        if isinstance(predictions, Interactions):
            print_top_pairs(predictions, options.get("threshold", DEFAULT_THRESHOLD))
        else:
            write_segment = create_segment_writer(sys.stdout)
            for segment in predictions.segments:
                write_segment(segment)
