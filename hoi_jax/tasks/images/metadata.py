"""The data-dependent constants of an image model: its classes, priors, anchors and word vectors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int
from ml_collections import ConfigDict

from hoi_jax.boxes import has_size
from hoi_jax.data.extractor_config import read_recipe
from hoi_jax.data.images.annotations import build_label_samples, get_class_indices
from hoi_jax.data.images.class_table import ClassTable
from hoi_jax.data.images.dataset import PreparedImages
from hoi_jax.data.spill import concatenate_on_disk
from hoi_jax.errors import InputError
from hoi_jax.formats.images.glove import read_word_vectors
from hoi_jax.formats.images.read import read_interactions
from hoi_jax.image.anchors import compute_action_groups, select_anchors
from hoi_jax.image.priors import Cooccurrence, compute_cooccurrence_by_object, cooccurrence
from hoi_jax.io.storage import StoragePath, open_local_copy
from hoi_jax.metrics.images import infer_vocabulary
from hoi_jax.records import NO_OBJECT, Interactions, TripletClass, Vocabulary, factorize_classes
from hoi_jax.tasks.images.base_model import FINETUNE_NETWORK, BaseModel, build_base_archive, load_base_model
from hoi_jax.training.workdir import BASE_MODEL_FILE
from hoi_jax.vocabularies import (
    COCO_CLASSES,
    load_unseen_classes,
    load_vocabulary,
    match_built_in_vocabulary,
    translate_hico_class,
    write_vocabulary,
)

# Field names that are keys, or key prefixes, of priors.npz.
_STORED_FIELDS = ("is_unseen", "training_pairs", "word_vectors", "feature_width", "joints", "uses_image_sizes")
_COOCCURRENCE_FIELDS = ("pooled", "by_object")


@dataclass(frozen=True)
class ActionPriors:
    """The co-occurrence matrices, anchors and groups of a set of annotations."""

    pooled: Cooccurrence  # indexed by verb, over the samples of all object classes
    by_object: Cooccurrence  # indexed by object class and slot
    anchors: Int[np.ndarray, " anchors"]
    groups: Bool[np.ndarray, "anchors+1 verbs"]


def compute_priors(
    truth_chunks: Iterable[Interactions], class_table: ClassTable, level: str = "image", max_anchors: int = 0
) -> ActionPriors:
    """Computes the priors of Sec. 3.1 and 3.2.

    Args:
        truth_chunks: The annotations of disjoint sets of images.
        class_table: The classes to count.
        level: The unit in which verbs co-occur: "image" or "pair".
        max_anchors: The maximum number of anchors, or 0 for no limit.

    Returns:
        The priors.
    """
    sample_chunks = (build_label_samples(truth, class_table.vocabulary, level) for truth in truth_chunks)
    labels, object_class = concatenate_on_disk(sample_chunks)
    pooled = cooccurrence(labels)
    anchors = select_anchors(pooled.present, max_anchors or None)
    by_object = compute_cooccurrence_by_object(labels, object_class, class_table.slots)
    return ActionPriors(pooled, by_object, anchors, compute_action_groups(labels, anchors))


@dataclass(frozen=True)
class ImageModelMetadata:
    """Everything besides the config and the parameters that defines an image model."""

    class_table: ClassTable
    priors: ActionPriors
    is_unseen: Bool[np.ndarray, " classes"]  # whether a zero-shot run excludes the class from training
    training_pairs: Int[np.ndarray, " classes"]  # the number of annotated training pairs
    word_vectors: Float[np.ndarray, "objects width"] | None
    feature_width: int  # 0 without appearance features
    joints: int  # the number of keypoints per person; 0 without pose
    # False if training used the extent of the boxes as the image size. None if the run did not record it.
    uses_image_sizes: bool | None = None
    base_archive: bytes | None = None  # of the network `finetune`

    @cached_property
    def base_model(self) -> BaseModel | None:
        """The frozen model of the network `finetune`."""
        if self.base_archive is None:
            return None
        return load_base_model(self.base_archive, self.class_table.vocabulary, self.feature_width)

    @property
    def unseen_classes(self) -> frozenset[TripletClass]:
        return frozenset(compress(self.class_table.vocabulary.classes, self.is_unseen))

    @cached_property
    def seen_slot_mask(self) -> Bool[np.ndarray, "objects slots"]:
        """Whether training may use each slot's labels."""
        return self.class_table.scatter_to_slots(~self.is_unseen)

    def drop_unseen_classes(self, truth: Interactions) -> Interactions:
        """Removes the rows whose class is unseen or outside the vocabulary.

        Args:
            truth: The annotations.

        Returns:
            The remaining annotations, with the same images.
        """
        return _select_seen_rows(truth, self.class_table.vocabulary, self.is_unseen)

    def save(self, directory: Path) -> None:
        """Writes `vocabulary.csv`, `priors.npz` and any base model.

        Args:
            directory: An existing local directory.
        """
        write_vocabulary(self.class_table.vocabulary, directory / "vocabulary.csv")
        arrays = {name: value for name in _STORED_FIELDS if (value := getattr(self, name)) is not None}
        arrays |= {"anchors": self.priors.anchors, "groups": self.priors.groups}
        for prefix in _COOCCURRENCE_FIELDS:
            arrays |= {f"{prefix}_{name}": values for name, values in getattr(self.priors, prefix)._asdict().items()}
        np.savez_compressed(directory / "priors.npz", **arrays)
        if self.base_archive:
            (directory / BASE_MODEL_FILE).write_bytes(self.base_archive)


def load_image_metadata(work_directory: StoragePath) -> ImageModelMetadata:
    """Reads the files that `ImageModelMetadata.save` wrote.

    Args:
        work_directory: The work directory of an image model.

    Returns:
        The model's metadata.
    """
    base_path = work_directory / BASE_MODEL_FILE
    with (
        open_local_copy(work_directory, ("priors.npz", "vocabulary.csv")) as directory,
        np.load(directory / "priors.npz") as arrays,
    ):
        pooled, by_object = (
            Cooccurrence(*(arrays[f"{prefix}_{name}"] for name in Cooccurrence._fields))
            for prefix in _COOCCURRENCE_FIELDS
        )
        return ImageModelMetadata(
            ClassTable(load_vocabulary(directory / "vocabulary.csv")),
            ActionPriors(pooled, by_object, arrays["anchors"], arrays["groups"]),
            arrays["is_unseen"],
            arrays["training_pairs"],
            arrays.get("word_vectors"),
            int(arrays["feature_width"]),
            int(arrays["joints"]),
            bool(arrays["uses_image_sizes"]) if "uses_image_sizes" in arrays else None,
            base_path.read_bytes() if base_path.exists() else None,
        )


def build_image_metadata(config: ConfigDict, data: PreparedImages, train: Sequence[Interactions]) -> ImageModelMetadata:
    """Computes the metadata of a new run.

    Args:
        config: The run's config.
        data: The prepared dataset.
        train: Chunks of training annotations. They must exclude the validation images, because the priors affect
            checkpoint selection.

    Returns:
        The metadata.

    Raises:
        InputError: If no seen class has a training label.
    """
    is_finetuned = config.model.network == FINETUNE_NETWORK
    vocabulary = _extend_vocabulary(data.vocabulary, data.manifest["classes"]) if is_finetuned else data.vocabulary
    class_table = ClassTable(vocabulary)
    unseen = load_unseen_classes(config.data.unseen, vocabulary) if config.data.unseen else frozenset()
    is_unseen = np.array([triplet in unseen for triplet in vocabulary.classes])
    prior_chunks = [_read_external_labels(Path(config.priors.source), vocabulary)] if config.priors.source else train
    seen_chunks = (_select_seen_rows(truth, vocabulary, is_unseen) for truth in prior_chunks)
    priors = compute_priors(seen_chunks, class_table, config.priors.level, config.priors.max_anchors)
    row_classes = (get_class_indices(truth, vocabulary) for truth in train)
    training_pairs = ~is_unseen * sum(np.bincount(rows[rows >= 0], minlength=len(is_unseen)) for rows in row_classes)
    if not training_pairs.any():
        raise InputError(f"{data.directory} has no training labels{' outside data.unseen' if unseen else ''}.")
    return ImageModelMetadata(
        class_table,
        priors,
        is_unseen,
        training_pairs,
        read_word_vectors(config.model.word_vectors, vocabulary.objects) if config.model.word_vectors else None,
        data.manifest["feature_width"] * config.model.appearance,
        data.manifest["joints"] * config.model.pose,
        # `prepare_images` requires sizes for all training images with boxes or for none, so one image is enough.
        next((has_size(image) for image in data.read_detections("train") if len(image.box)), True),
        _build_base_archive(config, data, vocabulary) if is_finetuned else None,
    )


def _extend_vocabulary(vocabulary: Vocabulary, detected_classes: Iterable[str]) -> Vocabulary:
    """Allows each verb that takes an object with every labeled, detected or COCO class. The new classes are rare."""
    verbs = sorted({verb for verb, name in vocabulary.classes if name != NO_OBJECT})
    objects = sorted({*vocabulary.objects, *detected_classes, *COCO_CLASSES.values()} - {NO_OBJECT})
    new_classes = frozenset(product(verbs, objects)).difference(vocabulary.classes)
    return Vocabulary((*vocabulary.classes, *sorted(new_classes)), vocabulary.rare | new_classes)


def _build_base_archive(config: ConfigDict, data: PreparedImages, vocabulary: Vocabulary) -> bytes:
    weights, has_features = config.network.finetune.weights, data.manifest["feature_width"] and config.model.appearance
    recipe = read_recipe(data.directory) if has_features else None
    return build_base_archive(Path(weights) if weights else None, vocabulary, recipe)


def _select_seen_rows(truth: Interactions, vocabulary: Vocabulary, is_unseen: np.ndarray) -> Interactions:
    return _select_rows(truth, np.append(~is_unseen, False)[get_class_indices(truth, vocabulary)])


def _select_rows(truth: Interactions, rows: np.ndarray) -> Interactions:
    columns = {name: getattr(truth, name)[rows] for name in ("image", "human", "object", "object_class", "verb")}
    return replace(truth, score=None, **columns)


def _read_external_labels(source: Path, vocabulary: Vocabulary) -> Interactions:
    """Reads another dataset's training labels. HICO-DET's are translated if `vocabulary` is V-COCO's."""
    truth = read_interactions(source, split="train")
    source_vocabulary, target_vocabulary = infer_vocabulary(truth), match_built_in_vocabulary(vocabulary.classes)
    if [built_in and built_in.name for built_in in (source_vocabulary, target_vocabulary)] == ["hico-det", "v-coco"]:
        classes, row_class = factorize_classes(truth)
        translations = [translate_hico_class(classes[index]) for index in row_class.tolist()]
        verb, object_class = np.array([triplet for row in translations for triplet in row], object).reshape(-1, 2).T
        truth = _select_rows(truth, np.repeat(np.arange(len(translations)), [len(row) for row in translations]))
        object_box = np.where((object_class == truth.object_class)[:, None], truth.object, np.nan)
        truth = replace(truth, verb=verb, object_class=object_class, object=object_box)
    if (get_class_indices(truth, vocabulary) < 0).all():
        raise InputError(f"priors.source={source} has none of the classes of the training vocabulary.")
    return truth
