"""Which parameters of an image run initialize another run, and which runs are rejected as a leak."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
from ml_collections import ConfigDict

from hoi_jax.data.content_keys import compute_key
from hoi_jax.data.images.class_table import ClassTable
from hoi_jax.data.images.dataset import ImageSplit, PreparedImages
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.image.heads import HierarchicalHead
from hoi_jax.image.priors import compute_cooccurrence_by_object, cooccurrence
from hoi_jax.metrics.triplets import format_class_name
from hoi_jax.records import Vocabulary
from hoi_jax.tasks.images.held_out import find_seen_images, load_image_keys
from hoi_jax.tasks.images.metadata import ActionPriors, ImageModelMetadata, load_image_metadata
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.tasks.images.networks import create_hierarchical_head
from hoi_jax.tasks.images.training import IMAGE_FOLD
from hoi_jax.training.initialization import TransferPlan, check_equal_settings
from hoi_jax.training.parameter_matching import (
    Axis,
    AxisNames,
    ParameterMatch,
    Shapes,
    compute_shapes,
    list_names,
    match_parameters,
)
from hoi_jax.training.workdir import KeySets, Workdir

# What the extended model adds. The counts differ, so that an axis's growth identifies what it is indexed by.
_EXTRA_ANCHORS, _EXTRA_VERBS, _EXTRA_OBJECTS = 1, 3, 5


def plan_image_transfer(
    model: ImageModel, data: PreparedImages, validation: ImageSplit, source: Workdir
) -> TransferPlan:
    """Checks that a source fits a new model, and has not seen its held-out images or classes.

    Args:
        model: The new model.
        data: Its prepared data.
        validation: Its validation images.
        source: The run of `train.init_from`.

    Returns:
        The plan.

    Raises:
        InputError: If the source is incompatible, or would inflate the new run's scores.
    """
    source_metadata = load_image_metadata(source.path)
    check_equal_settings(
        source, model.config, ["model.width", "model.class_width", "model.one_hot", "model.box_features"]
    )
    if not model.config.model.one_hot and not _has_same_word_vectors(source_metadata, model.metadata):
        raise InputError(
            "It has other class vectors than this model. Set model.word_vectors to the "
            f"source's value, {source.config.model.word_vectors!r}."
        )
    keys = load_image_keys(source)
    trained_classes = compress(source_metadata.class_table.vocabulary.classes, source_metadata.training_pairs)
    class_keys = np.array([compute_key(*triplet) for triplet in trained_classes], np.uint64)
    key_sets = {
        "train": keys["train"],
        "source_val": np.concatenate([keys["val"], keys.get("source_val", keys["val"][:0])]),
        "source_classes": np.concatenate([class_keys, keys.get("source_classes", class_keys[:0])]),
    }
    _check_held_out_data(model.metadata, data, validation, key_sets)
    match = partial(_match_parameters, model, source.config, source_metadata)
    return TransferPlan({IMAGE_FOLD: source.select_fold(None)}, {}, key_sets, match)


def _check_held_out_data(
    metadata: ImageModelMetadata, data: PreparedImages, validation: ImageSplit, key_sets: KeySets
) -> None:
    prefix = "It would inflate the scores, because it was"
    if images := find_seen_images(key_sets, validation.truth, "val"):
        raise InputError(
            f"{prefix} trained on the validation images {format_truncated_list(images)}. Prepare other images as "
            "`val`, or prepare none and set data.validation_fraction=0."
        )
    if "test" in data.manifest["splits"] and (
        images := find_seen_images(key_sets, data.read_split("test").truth, "test")
    ):
        raise InputError(
            f"{prefix} trained or validated on the test images {format_truncated_list(images)}. Remove them from the "
            "test split."
        )
    trained_keys = set(key_sets["source_classes"].tolist())
    if classes := sorted(triplet for triplet in metadata.unseen_classes if compute_key(*triplet) in trained_keys):
        raise InputError(
            f"{prefix} trained on {format_truncated_list(list(map(format_class_name, classes)))}, which data.unseen "
            "holds out. Use a source that holds them out too."
        )


def _has_same_word_vectors(source: ImageModelMetadata, target: ImageModelMetadata) -> bool:
    if source.word_vectors is None or target.word_vectors is None:
        return source.word_vectors is target.word_vectors
    source_indices, indices = source.class_table.object_indices, target.class_table.object_indices
    names = list(source_indices.keys() & indices.keys())
    source_vectors = source.word_vectors[[source_indices[name] for name in names]]
    return np.array_equal(source_vectors, target.word_vectors[[indices[name] for name in names]])


def _match_parameters(
    model: ImageModel, source_config: ConfigDict, source: ImageModelMetadata, source_shapes: Shapes
) -> Mapping[str, ParameterMatch]:
    config, metadata, shapes = model.config, model.metadata, compute_shapes(model.init_params)
    has_same_classes = source.class_table.vocabulary.classes == metadata.class_table.vocabulary.classes
    is_same = has_same_classes and np.array_equal(source.priors.anchors, metadata.priors.anchors)
    extended_shapes = shapes if is_same else compute_shapes(ImageModel(config, _extend_metadata(metadata)).init_params)
    namers = partial(_name_axis, source_config, source), partial(_name_axis, config, metadata)
    return match_parameters(source_shapes, shapes, extended_shapes, *namers)


def _extend_metadata(metadata: ImageModelMetadata) -> ImageModelMetadata:
    """Returns metadata with more anchors, verbs, slots and object classes. Only its shapes are meaningful."""
    vocabulary = metadata.class_table.vocabulary
    widest_object = vocabulary.objects[(metadata.class_table.slots >= 0).sum(axis=1).argmax()]
    new_verbs = [f"extra verb {index}" for index in range(_EXTRA_VERBS)]  # A canonical name has no space.
    new_classes = [(verb, widest_object) for verb in new_verbs]
    new_classes += [(new_verbs[0], f"extra object {index}") for index in range(_EXTRA_OBJECTS)]
    table = ClassTable(Vocabulary((*vocabulary.classes, *new_classes)))
    anchor_verbs = [vocabulary.verbs[index] for index in metadata.priors.anchors] + new_verbs[:_EXTRA_ANCHORS]
    anchors = np.array([table.vocabulary.verbs.index(verb) for verb in anchor_verbs])
    labels = np.ones((len(anchors) + 1, len(table.vocabulary.verbs)), bool)
    by_object = compute_cooccurrence_by_object(labels, np.zeros(len(labels), int), table.slots)
    vectors = metadata.word_vectors
    return replace(
        metadata,
        class_table=table,
        priors=ActionPriors(cooccurrence(labels), by_object, anchors, labels),
        is_unseen=np.pad(metadata.is_unseen, (0, len(new_classes))),
        training_pairs=np.pad(metadata.training_pairs, (0, len(new_classes))),
        word_vectors=None if vectors is None else np.pad(vectors, ((0, _EXTRA_OBJECTS), (0, 0))),
    )


def _name_axis(config: ConfigDict, metadata: ImageModelMetadata, axis: Axis) -> AxisNames | None:
    vocabulary, is_output = metadata.class_table.vocabulary, axis.number == int(axis.path.endswith("/kernel"))
    if (axis.path, axis.number) == ("streams/box/Dense_0/kernel", 0):
        score_count = int(config.model.detector_scores)
        return list_names("box features", range(axis.size - score_count)) + list_names(
            "detector scores", range(score_count)
        )
    anchors = [vocabulary.verbs[index] for index in metadata.priors.anchors]
    choices = [*anchors, "(other)"]
    if re.fullmatch(r"head/anchors/\w+", axis.path) and is_output:
        return list_names("anchors", choices)
    if re.fullmatch(r"head/groups/\w+", axis.path) and is_output and config.model.head == "hierarchical":
        return _name_group_columns(config, metadata, choices)
    return {
        _EXTRA_VERBS: list_names("verbs", vocabulary.verbs),
        _EXTRA_OBJECTS: list_names("objects", vocabulary.objects),
        _EXTRA_VERBS + _EXTRA_OBJECTS: list_names("classes", map(format_class_name, vocabulary.classes)),
    }.get(axis.growth)


def _name_group_columns(config: ConfigDict, metadata: ImageModelMetadata, choices: list[str]) -> AxisNames:
    head = create_hierarchical_head(metadata, config)
    assert isinstance(head, HierarchicalHead)
    columns, verbs = head.columns, metadata.class_table.vocabulary.verbs
    anchor, verb = np.broadcast_arrays(head.choices[:, :, None], head.slots[:, None, :])
    names = {
        column: f"{verbs[verb_index]} given {choices[anchor_index]}"
        for column, anchor_index, verb_index in zip(
            *(array[columns >= 0] for array in (columns, anchor, verb)), strict=True
        )
    }
    return list_names("verbs", [names[column] for column in sorted(names)])
