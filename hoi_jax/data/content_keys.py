"""Computes 64-bit keys that identify an image or a video by content. Two examples that share a key are duplicates."""

import hashlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from hoi_jax.names import get_image_key
from hoi_jax.records import Interactions

type ContentKeys = UInt64[np.ndarray, " _"]


class ImageKeys(NamedTuple):
    """The keys of a set of images, each with the index of its image."""

    key: ContentKeys
    image: Int[np.ndarray, " keys"]

    def match_images(self, known_keys: ContentKeys, image_count: int) -> Bool[np.ndarray, " images"]:
        """Finds the images that have a known key.

        Args:
            known_keys: The keys to search for.
            image_count: The number of images.

        Returns:
            Whether each image has at least one of `known_keys`.
        """
        return np.bincount(self.image[np.isin(self.key, known_keys)], minlength=image_count) > 0


def compute_key(*parts: str | bytes) -> int:
    """Hashes strings and bytes. Work directories store the result, so the algorithm must not change.

    Args:
        *parts: The values to hash.

    Returns:
        An unsigned 64-bit integer.
    """
    content = b"\0".join(part if isinstance(part, bytes) else part.encode(errors="surrogatepass") for part in parts)
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def encode_coordinates(coordinates: Float[np.ndarray, "*shape"]) -> np.ndarray:
    """Converts coordinates to a canonical form for hashing.

    Args:
        coordinates: The values, which may include NaN.

    Returns:
        Their float32 bit patterns, with one pattern for every NaN and one for both signed zeros.
    """
    return (np.nan_to_num(coordinates, nan=-1.0) + 0.0).astype("<f4").view("<u4")


def compute_image_keys(truth: Interactions) -> ImageKeys:
    """Computes the keys of annotated images. Verbs, classes, detections and the order of rows do not affect them.

    Args:
        truth: The annotations. An image without an annotated pair has no key.

    Returns:
        For each image, one key of all its box pairs, which identifies a renamed image, and one key for each box pair
        combined with the image name, which identifies an image whose annotations were extended.
    """
    pair_key = np.zeros(len(truth.image), np.uint64)
    for column in encode_coordinates(np.concatenate([truth.human, truth.object], axis=1)).T:
        pair_key = _mix_bits(pair_key + column)
    name_key = np.array([compute_key(get_image_key(name)) for name in truth.images], np.uint64)
    named_pair_key = _mix_bits(pair_key + name_key[truth.image])
    # A pair has one row per verb, so deduplicate the rows.
    rows = np.unique(_mix_bits(pair_key + truth.image.astype(np.uint64)), return_index=True)[1]
    pair_set_key = np.zeros(len(truth.images), np.uint64)
    np.add.at(pair_set_key, truth.image[rows], pair_key[rows])
    annotated = np.unique(truth.image)
    return ImageKeys(
        np.concatenate([pair_set_key[annotated], named_pair_key[rows]]), np.concatenate([annotated, truth.image[rows]])
    )


def _mix_bits(values: ContentKeys) -> ContentKeys:
    """Applies one SplitMix64 step. Unlike `hashlib`, it is vectorized."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)
