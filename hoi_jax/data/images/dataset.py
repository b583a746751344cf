"""Writes and reads prepared images: for each split, the annotations and one detection record per image."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from jaxtyping import Float

from hoi_jax.data import storage
from hoi_jax.data.cache import Cache, LazySequence
from hoi_jax.data.manifest import open_dataset, write_dataset_manifest
from hoi_jax.data.sampler import compute_holdout_mask
from hoi_jax.data.spill import store_on_disk
from hoi_jax.errors import InputError
from hoi_jax.formats.images.plain import read_interaction_chunks
from hoi_jax.formats.images.read import read_interactions
from hoi_jax.formats.images.write import write_interactions
from hoi_jax.io.storage import StoragePath
from hoi_jax.records import ImageDetections, Interactions, Vocabulary, concatenate_truth, find_indices, select_images
from hoi_jax.vocabularies import load_vocabulary, write_vocabulary

_CHUNK_IMAGES = 512


class ImageSplit(NamedTuple):
    """The annotations and detections of a set of images."""

    truth: Interactions
    detections: Sequence[ImageDetections]  # one for each of `truth.images`


class TrainingSplit(NamedTuple):
    """Training images, whose annotations are loaded one chunk at a time."""

    truth_chunks: Sequence[Interactions]
    detections: Sequence[ImageDetections]  # one for each image of the chunks, in order


def write_prepared_images(directory: Path, vocabulary: Vocabulary, splits: Mapping[str, ImageSplit]) -> None:
    """Writes a prepared image dataset.

    Args:
        directory: An empty local directory.
        vocabulary: The triplet classes.
        splits: The images of each split, by split name.

    Raises:
        InputError: If the images differ in their number of keypoints or their feature width.
    """
    images = [image for split in splits.values() for image in split.detections]
    classes = sorted({name for image in images for name in image.class_name.tolist()})
    joint_counts = {image.keypoints.shape[1] for image in images if image.keypoints is not None} - {0}
    if len(joint_counts) > 1:
        raise InputError(f"All people must have the same number of keypoints, but got {sorted(joint_counts)}.")
    joint_count = min(joint_counts, default=0)
    width = next((image.features().shape[1] for image in images if len(image.box) and image.features), 0)

    def encode_detections(image: ImageDetections) -> storage.Record:
        record = {"image": image.image, "size": image.size, "box": image.box, "score": image.score}
        record["class_index"] = find_indices(classes, image.class_name.tolist())
        if joint_count:
            has_pose = image.keypoints is not None and image.keypoints.size
            keypoints = image.keypoints if has_pose else np.zeros((len(image.box), joint_count, 3))
            record["keypoints"] = np.asarray(keypoints, np.float32)
        return record

    spec = {
        "image": tfds.features.Text(),
        "size": storage.create_tensor_feature(np.float64, 2),
        "box": storage.create_tensor_feature(np.float64, None, 4),
        "score": storage.create_tensor_feature(np.float64, None),
        "class_index": storage.create_tensor_feature(np.int64, None),
        **({"keypoints": storage.create_tensor_feature(np.float32, None, joint_count, 3)} if joint_count else {}),
    }
    records = {name: map(encode_detections, split.detections) for name, split in splits.items()}
    storage.write_records(directory, "detections", spec, records)
    if width:
        features = {
            name: ({"appearance": load_appearance(image, width)} for image in split.detections)
            for name, split in splits.items()
        }
        storage.write_records(directory, "features", storage.create_appearance_spec(width), features)
    for name, split in splits.items():
        write_interactions(split.truth, directory / f"{name}.jsonl.gz")
    write_vocabulary(vocabulary, directory / "vocabulary.csv")
    description = {"splits": list(splits), "classes": classes, "joints": joint_count, "feature_width": width}
    write_dataset_manifest(directory, "images", description)


def load_appearance(image: ImageDetections, width: int) -> Float[np.ndarray, "boxes width"]:
    """Loads the appearance features of one image.

    Args:
        image: The detections.
        width: The expected number of features per box.

    Returns:
        A float32 row for each detection.

    Raises:
        InputError: If the features are missing or have another width.
    """
    if not len(image.box):
        return np.zeros((0, width), np.float32)
    if image.features is None:
        raise InputError(f"{image.image} has no appearance features; expected {width} per box. Pass `features`.")
    features = np.asarray(image.features(), np.float32)
    if features.shape[1] != width:
        raise InputError(f"The features of {image.image} have width {features.shape[1]}; expected {width}.")
    return features


class PreparedImages:
    """A verified prepared image dataset. Detections and features are decoded on access.

    Attributes:
        directory: The path or URL of the data.
        local_directory: `directory`, or its local copy if it is remote.
        manifest: The content of `dataset.json`.
        vocabulary: The triplet classes.
    """

    def __init__(self, directory: StoragePath, cache: Cache | None = None) -> None:
        self.directory, self._cache = directory, cache or Cache()
        self.manifest, self.local_directory = open_dataset(directory, "images")
        self.vocabulary = load_vocabulary(self.local_directory / "vocabulary.csv")

    def read_truth(self, split: str) -> Interactions:
        """Reads the annotations of a split.

        Args:
            split: The name of the split.

        Returns:
            The annotated triplets.

        Raises:
            InputError: If the split does not exist.
        """
        if split not in self.manifest["splits"]:
            raise InputError(f"{self.directory} has no {split} split, only {', '.join(self.manifest['splits'])}.")
        return read_interactions(self.local_directory / f"{split}.jsonl.gz")

    def read_detections(self, split: str) -> Sequence[ImageDetections]:
        """Opens the detections of a split.

        Args:
            split: The name of an existing split.

        Returns:
            A lazy sequence with one entry per image.
        """
        classes, directory = np.array(self.manifest["classes"], dtype=object), self.local_directory
        has_features = self.manifest["feature_width"] > 0
        load_features = storage.create_appearance_loader(directory, split, self._cache) if has_features else None
        records = storage.read_tensor_records(directory, "detections", split)

        def decode_detections(index: int) -> ImageDetections:
            record, features = records[index], load_features and partial(load_features, index)
            columns = record["size"], record["box"], classes[record["class_index"]], record["score"]
            return ImageDetections(record["image"].decode(), *columns, record.get("keypoints"), features)

        return LazySequence(decode_detections, range(len(records)))

    def read_split(self, split: str) -> ImageSplit:
        """Reads a split.

        Args:
            split: The name of the split.

        Returns:
            Its annotations and detections.
        """
        return ImageSplit(self.read_truth(split), self.read_detections(split))

    def read_training_splits(self, validation_fraction: float) -> tuple[TrainingSplit, ImageSplit]:
        """Reads the training and validation images.

        Args:
            validation_fraction: The fraction of training images to hold out if there is no `val` split. The selection
                does not depend on the run's seed.

        Returns:
            The training images and the validation images.
        """
        detections = self.read_detections("train")
        chunks = read_interaction_chunks(self.local_directory / "train.jsonl.gz", _CHUNK_IMAGES)
        if "val" in self.manifest["splits"]:
            return TrainingSplit(store_on_disk(chunks), detections), self.read_split("val")
        is_held_out, validation_chunks = compute_holdout_mask(len(detections), validation_fraction), []

        def split_chunk(index: int, chunk: Interactions) -> Interactions:
            mask = is_held_out[index * _CHUNK_IMAGES :][:_CHUNK_IMAGES]
            validation_chunks.append(select_images(chunk, mask))
            return select_images(chunk, ~mask)

        training_chunks = store_on_disk(starmap(split_chunk, enumerate(chunks)))
        validation = ImageSplit(concatenate_truth(validation_chunks), _select_detections(detections, is_held_out))
        return TrainingSplit(training_chunks, _select_detections(detections, ~is_held_out)), validation


def _select_detections(detections: Sequence[ImageDetections], mask: np.ndarray) -> Sequence[ImageDetections]:
    return LazySequence(detections.__getitem__, np.flatnonzero(mask))
