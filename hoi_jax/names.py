"""Normalizes, sorts and matches the names of classes and images."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hoi_jax.errors import InputError, format_truncated_list

IMAGE_EXTENSIONS = {".jpg", ".jpeg", ".jpe", ".jfif", ".jxl", ".png", ".bmp", ".gif"}
IMAGE_EXTENSIONS |= {".tif", ".tiff", ".webp", ".ppm", ".pgm", ".heic", ".heif", ".avif"}
_WORD_SEPARATOR = re.compile(r"[\s_]+|(?<=\w)-(?=\w)")
_ZERO_WIDTH_CHARACTER = re.compile("[\\x00\\u200b\\ufeff]")
_COCO_SPELLINGS = {"hair_dryer": "hair_drier", "diningtable": "dining_table", "pottedplant": "potted_plant"}
_COCO_STEM = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d{12})", re.IGNORECASE | re.ASCII)


@lru_cache(maxsize=1 << 16)
def canonicalize_name(text: str) -> str:
    """Converts the name of a class or verb to its canonical spelling.

    Args:
        text: A name, such as "Dining table".

    Returns:
        The name in lower case with underscores, such as "dining_table".
    """
    # Normalization can produce upper case, and `lower` can undo the normal form, so normalize twice.
    lower_case = unicodedata.normalize("NFKC", _ZERO_WIDTH_CHARACTER.sub("", text)).lower()
    name = _WORD_SEPARATOR.sub("_", unicodedata.normalize("NFKC", lower_case).strip())
    return _COCO_SPELLINGS.get(name, name)


def normalize_unicode(text: str) -> str:
    """Composes accented characters, which macOS decomposes in file names.

    Args:
        text: Any text.

    Returns:
        The text in Unicode normal form NFC.
    """
    return unicodedata.normalize("NFC", text)


def natural_sort_key(name: object) -> list[str | int]:
    """Computes a sort key that orders `frame_2` before `frame_10`.

    Args:
        name: A string or a path.

    Returns:
        The alternating text and integer parts of `name`.
    """
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


class ImageName(NamedTuple):
    """The components of an image's path."""

    directories: tuple[str, ...]  # outermost first
    stem: str  # the file name without `extension`
    extension: str  # lower case, without the dot; "" if the name has none of `IMAGE_EXTENSIONS`


def split_image_name(image: str) -> ImageName:
    """Parses an image name.

    Args:
        image: An id, or a POSIX or Windows path.

    Returns:
        The directories, stem and extension.
    """
    *directories, file_name = normalize_unicode(image.strip()).replace("\\", "/").split("/")
    stem, _, extension = file_name.rpartition(".")
    if not stem or f".{extension.lower()}" not in IMAGE_EXTENSIONS:
        stem, extension = file_name, ""
    return ImageName(tuple(name for name in directories if name not in ("", ".")), stem, extension.lower())


def parse_coco_id(image: str) -> int | None:
    """Extracts the COCO id from an image name.

    Args:
        image: A name such as "165", "000000000165.jpg" or "COCO_train2014_000000000165.jpg".

    Returns:
        The id, or None if the name has another form.
    """
    digits = _normalize_stem(split_image_name(image).stem)
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) <= 18 else None


def get_image_key(image: str) -> str:
    """Computes a key that identifies an image. To join the images of two files, use `match_images`.

    Args:
        image: An image name.

    Returns:
        The id for a COCO file name, otherwise the name without its extension.
    """
    directories, stem, _ = split_image_name(image)
    return _normalize_stem(stem) if _COCO_STEM.fullmatch(stem) else "/".join((*directories, stem))


def _normalize_stem(stem: str) -> str:
    """Removes what other programs do not preserve: letter case, leading zeros and COCO's prefix."""
    if coco_match := _COCO_STEM.fullmatch(stem):
        stem = coco_match[1]
    return stem.lstrip("0") or "0" if stem.isdigit() else stem.lower()


def _list_path_suffixes(name: ImageName) -> list[tuple[str, ...]]:
    path = (*name.directories, _normalize_stem(name.stem))
    return [path[start:] for start in range(len(path))]


class ImageIndex:
    """An index of image names, for approximate lookup."""

    def __init__(self, images: Sequence[str]) -> None:
        self._names = [split_image_name(image) for image in images]
        self._by_path: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        self._by_path_suffix: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, name in enumerate(self._names):
            path, *suffixes = _list_path_suffixes(name)
            self._by_path[path].append(index)
            for suffix in suffixes:
                self._by_path_suffix[suffix].append(index)

    def find_nearest(self, image: str) -> tuple[tuple[bool, int], list[int]]:
        """Finds the indexed names that are most similar to `image`.

        Either name may omit the extension or leading directories, but those that both have must be equal.

        Args:
            image: The name to look up.

        Returns:
            The distance, as (whether the stems differ, difference in directory count), and the indices of the names
            at that distance. The list is empty if no name matches.
        """
        name = split_image_name(image)
        suffixes = _list_path_suffixes(name)
        candidates = [index for suffix in suffixes for index in self._by_path.get(suffix, ())]
        by_distance = defaultdict(list)
        for index in candidates + self._by_path_suffix.get(suffixes[0], []):
            other = self._names[index]
            if name.extension == other.extension or not (name.extension and other.extension):
                by_distance[name.stem != other.stem, abs(len(name.directories) - len(other.directories))].append(index)
        return min(by_distance.items(), default=((True, 0), []))


def match_images(left: Sequence[str], right: Sequence[str]) -> Int[np.ndarray, " left"]:
    """Joins two lists of image names.

    Equal names match first. Next come names that differ only by an omitted extension or omitted leading directories,
    and then those that also differ in letter case, leading zeros or COCO's prefix.

    Args:
        left: The names to look up.
        right: The names to search.

    Returns:
        For each name in `left`, its index in `right`, or -1. Different names never get the same index.

    Raises:
        InputError: A name has two equally good matches.
    """
    right_indices = {image: index for index, image in enumerate(right)}
    matches = {image: right_indices.pop(image, -1) for image in dict.fromkeys(left)}
    unmatched_left, unmatched_right = [image for image, index in matches.items() if index < 0], list(right_indices)
    image_index = ImageIndex(unmatched_right if unmatched_left else [])
    candidates_by_target = defaultdict(list)
    for image in unmatched_left:
        distance, indices = image_index.find_nearest(image)
        if indices:
            target = _get_unique_match(image, [unmatched_right[index] for index in indices])
            candidates_by_target[target].append((distance, image))
    for target, candidates in candidates_by_target.items():
        min_distance = min(candidates)[0]
        nearest = [image for distance, image in candidates if distance == min_distance]
        matches[_get_unique_match(target, nearest)] = right_indices[target]
    return np.array([matches[image] for image in left], dtype=int)


def _get_unique_match(image: str, candidates: Sequence[str]) -> str:
    if len(candidates) > 1:
        names = format_truncated_list(candidates)
        raise InputError(f"The image {image} could be any of {names}. Use the same image names in both files.")
    return candidates[0]
