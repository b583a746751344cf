"""Reads and writes the weights that are distributed with the package. No file is pickled."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float

from hoi_jax.config import load_config
from hoi_jax.io.files import compute_sha256
from hoi_jax.io.manifest import write_json
from hoi_jax.tasks.images.metadata import load_image_metadata
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.training.problem import Params
from hoi_jax.vision.interactions.fusion import Head

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
BOX_MODEL_NAMES = ("hico-det", "v-coco")  # subdirectories of the weights


class BoxModel(NamedTuple):
    """A trained image model whose only inputs are boxes, their classes and their scores."""

    model: ImageModel
    params: Params


class FusionWeights(NamedTuple):
    """The fitted heads, and the SigLIP outputs that they depend on."""

    heads: dict[str, Head]  # "role", "hico" and "analogy"; and each with "_boxes", for pairs without embeddings
    embedding_mean: Float[np.ndarray, " width"]  # of the training people
    embedding_scale: float
    caption_embeddings: dict[str, np.ndarray]  # of the box models' classes, which take minutes to compute

    def standardize_embeddings(
        self, embeddings: Float[np.ndarray, "people width"]
    ) -> Float[np.ndarray, "people width"]:
        """Computes the input of the probe.

        Args:
            embeddings: SigLIP's embeddings of people.

        Returns:
            Centered and scaled vectors.
        """
        return (embeddings - self.embedding_mean) * self.embedding_scale


def load_box_model(directory: Path) -> BoxModel:
    """Loads a box model.

    Args:
        directory: An output of `save_box_model`.

    Returns:
        The model, with float32 parameters.
    """
    with np.load(directory / "params.npz") as arrays:
        params = unflatten_dict({name: values.astype(np.float32) for name, values in arrays.items()}, sep="/")
    return BoxModel(ImageModel(load_config(directory / "config.json"), load_image_metadata(directory)), params)


def save_box_model(box_model: BoxModel, directory: Path) -> None:
    """Writes a model's config, classes, priors and parameters. The parameters are stored in float16.

    Args:
        box_model: The model.
        directory: A new directory.
    """
    directory.mkdir(parents=True)
    box_model.model.metadata.save(directory)
    write_json(directory / "config.json", box_model.model.config.to_dict())
    params = flatten_dict(box_model.params, sep="/")
    np.savez_compressed(directory / "params.npz", **{name: np.asarray(params[name], np.float16) for name in params})


def load_fusion_weights(directory: Path, siglip_digest: str | None = None) -> FusionWeights:
    """Loads the heads.

    Args:
        directory: An output of `save_fusion_weights`.
        siglip_digest: The SHA-256 of the SigLIP weights in use. By default, those that the file was saved with.

    Returns:
        The weights. If they were fitted with another SigLIP, they have no probe and no caption embeddings.
    """
    with np.load(directory / "fusion.npz") as file:
        arrays = unflatten_dict(dict(file), sep="/")
    heads = {name: Head(**fields) for name, fields in arrays["heads"].items()}
    captions = dict(zip(arrays["captions"].tolist(), arrays["caption_embeddings"], strict=True))
    if siglip_digest and arrays["siglip_digest"] != siglip_digest:
        heads, captions = {name: head._replace(probe=head.probe[:0]) for name, head in heads.items()}, {}
    return FusionWeights(heads, arrays["embedding_mean"], float(arrays["embedding_scale"]), captions)


def save_fusion_weights(weights: FusionWeights, directory: Path, siglip_digest: str) -> None:
    """Writes the heads.

    Args:
        weights: The fitted weights.
        directory: An existing directory.
        siglip_digest: The SHA-256 of the SigLIP weights that they were fitted with.
    """
    arrays = weights._asdict() | {
        "heads": {name: head._asdict() for name, head in weights.heads.items()},
        "captions": list(weights.caption_embeddings),
        "caption_embeddings": np.array(list(weights.caption_embeddings.values()), np.float16),
        "siglip_digest": siglip_digest,
    }
    np.savez_compressed(directory / "fusion.npz", **flatten_dict(arrays, sep="/"))


def compute_weights_digest(directory: Path) -> str:
    """Identifies a set of weights.

    Args:
        directory: An output of `build_weights`.

    Returns:
        The SHA-256 of its arrays.
    """
    return compute_sha256(*sorted(directory.rglob("*.npz")))
