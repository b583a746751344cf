"""Which fold of a video run initializes each fold of another run, and which of its parameters are reused."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from ml_collections import ConfigDict

from hoi_jax.data.content_keys import ContentKeys
from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.dataset import PreparedVideos
from hoi_jax.data.videos.folds import ALL_DATA_FOLD, Fold
from hoi_jax.data.videos.schema import Schema
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.io.storage import StoragePath
from hoi_jax.records import format_pair_name
from hoi_jax.tasks.videos.evaluation import read_annotated_clips
from hoi_jax.tasks.videos.held_out import (
    compute_fold_keys,
    compute_subject_keys,
    compute_video_keys,
    get_key_set_name,
)
from hoi_jax.tasks.videos.metadata import VideoModelMetadata, load_video_metadata
from hoi_jax.tasks.videos.model import VideoModel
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

# Suffixes of a fold's key set name, for the keys of its training videos alone and of the subjects that it has seen.
_TRAIN_SUFFIX, _SUBJECTS_SUFFIX = "_train", "_subjects"
# What the extended model adds. The counts differ, so that an axis's growth identifies what it is indexed by.
_EXTRA_LABELS, _EXTRA_CLASSES = {"human": 3, "object": 5}, 7
# For the layers whose input includes messages: the number of hidden vectors before them, and their number by sender.
_MESSAGE_INPUTS = {
    r"frame_level/(\w+)_boundary/kernel": (2, 1),
    r"frame_head/(\w+)/kernel": (1, 1),
    r"segment_level/(\w+)_(?:forward|backward)_input/kernel": (1, 2),
}


def compute_run_keys(folds: Mapping[str, Fold], clips: Sequence[Clip]) -> KeySets:
    """Computes the content keys that a run stores.

    Args:
        folds: All folds of the run.
        clips: Its training data.

    Returns:
        The result of `compute_fold_keys`, and the key sets that the run needs to be the source of another.
    """
    key_sets = compute_fold_keys(folds, clips)
    video_keys = {clip.name: compute_video_keys(clip) for clip in clips}
    subject_keys = {clip.name: compute_subject_keys(clip) for clip in clips}
    for name, fold in folds.items():
        prefix = get_key_set_name(name)
        key_sets[prefix + _TRAIN_SUFFIX] = _merge_keys(video_keys[video] for video in fold.train)
        key_sets[prefix + _SUBJECTS_SUFFIX] = _merge_keys(subject_keys[video] for video in (*fold.train, *fold.val))
    return key_sets


def plan_video_transfer(
    model: VideoModel, folds: Mapping[str, Fold], clips: Sequence[Clip], source: Workdir
) -> TransferPlan:
    """Selects for each fold a trained fold of the source that has not seen its held-out videos or subjects.

    The preference is the source's fold of all videos, then the fold of the same name, then the others in order.

    Args:
        model: The new model.
        folds: All folds of the new run.
        clips: Its training data.
        source: The run of `train.init_from`.

    Returns:
        The plan.

    Raises:
        InputError: If the source is incompatible, or its training videos cannot be determined.
    """
    source_metadata, trained_folds = load_video_metadata(source.path), source.list_trained_folds()
    _check_compatible(source, source_metadata, model)
    source_keys = _load_source_keys(source, source_metadata.folds)
    clips_by_name = {clip.name: clip for clip in clips}
    video_keys = {clip.name: compute_video_keys(clip) for clip in clips}
    source_folds, fold_errors = {}, {}
    key_sets: dict[str, ContentKeys] = {}
    for name, fold in folds.items():
        seen_subjects = _merge_keys(compute_subject_keys(clips_by_name[video]) for video in (*fold.train, *fold.val))
        new_subjects = {
            video: np.setdiff1d(compute_subject_keys(clips_by_name[video]), seen_subjects) for video in fold.test
        }
        leaks = {
            candidate: _find_imported_leak(source_metadata.folds[candidate], fold, clips_by_name)
            if source_keys is None
            else _find_leak(source_keys, get_key_set_name(candidate), fold, video_keys, new_subjects)
            for candidate in (ALL_DATA_FOLD, name, *trained_folds)
            if candidate in trained_folds
        }
        if all(leaks.values()):
            candidate = name if name in leaks else trained_folds[0]
            fold_errors[name] = (
                f"Every trained fold of train.init_from={source.path} would inflate the scores of fold {name}. Its "
                f"fold {candidate} {leaks[candidate]}. Only `fold={ALL_DATA_FOLD}` accepts any source."
            )
            continue
        source_folds[name] = next(candidate for candidate, leak in leaks.items() if not leak)
        if source_keys is not None:
            prefix, source_prefix = get_key_set_name(name), get_key_set_name(source_folds[name])
            key_sets |= {
                prefix + suffix: source_keys[source_prefix + suffix] for suffix in ("", _TRAIN_SUFFIX, _SUBJECTS_SUFFIX)
            }
            if any(map(len, new_subjects.values())):
                key_sets[prefix] = _merge_keys([key_sets[prefix], key_sets[prefix + _SUBJECTS_SUFFIX]])
    match = partial(match_video_parameters, model, source.config, source_metadata.schema)
    return TransferPlan(source_folds, fold_errors, None if source_keys is None else key_sets, match)


def _check_compatible(source: Workdir, metadata: VideoModelMetadata, model: VideoModel) -> None:
    has_geometry = metadata.schema.corners and model.schema.corners
    check_equal_settings(source, model.config, ["model.hidden", *(["model.geometry_width"] if has_geometry else [])])
    has_features = metadata.schema.feature_groups and model.schema.feature_groups
    if has_features and (is_standardized := bool(metadata.feature_stats)) != model.config.data.standardize:
        feature_type = "standardized" if is_standardized else "raw"
        raise InputError(f"It takes {feature_type} features. Set data.standardize={is_standardized}.")


def _merge_keys(key_arrays: Iterable[ContentKeys]) -> ContentKeys:
    return np.unique(np.concatenate([np.zeros(0, np.uint64), *key_arrays]))


def _load_source_keys(source: Workdir, folds: Mapping[str, Fold]) -> KeySets | None:
    """Returns None for an imported model, which does not list its training videos."""

    def compute_keys(data_directory: StoragePath) -> KeySets:
        return compute_run_keys(folds, read_annotated_clips(PreparedVideos(data_directory)))

    if source.manifest["fingerprint"] is None:
        return None
    return source.load_example_keys(compute_keys, [get_key_set_name(name) + _TRAIN_SUFFIX for name in folds])


def _find_leak(
    source_keys: KeySets,
    prefix: str,
    fold: Fold,
    video_keys: Mapping[str, ContentKeys],
    new_subjects: Mapping[str, ContentKeys],
) -> str:
    """Describes what the source's fold with the key sets `prefix` has seen of `fold`'s held-out data, or returns ""."""

    def list_matches(videos: Sequence[str], keys: Mapping[str, ContentKeys], suffix: str) -> str:
        return format_truncated_list(
            [video for video in videos if np.isin(keys[video], source_keys[prefix + suffix]).any()]
        )

    if names := list_matches(fold.test, video_keys, ""):
        return f"was trained or validated on the test videos {names}. Use a source fold that holds them out"
    if names := list_matches(fold.test, new_subjects, _SUBJECTS_SUFFIX):
        return (
            f"was trained on the subjects of the test videos {names}. Use a source fold that holds them out or, if "
            "only their names are equal, rename them in the videos table"
        )
    if names := list_matches(fold.val, video_keys, _TRAIN_SUFFIX):
        return f"was trained on the validation videos {names}. Set data.validation_fraction=0"
    return ""


def _find_imported_leak(source_fold: Fold, fold: Fold, clips: Mapping[str, Clip]) -> str:
    if names := [video for video in (*fold.test, *fold.val) if not source_fold.is_test_subject(clips[video])]:
        return (
            f"was imported, so it may have been trained on {format_truncated_list(names)}. Hold out only its held-out "
            "subject, and set data.validation_fraction=0"
        )
    return ""


def match_video_parameters(
    model: VideoModel, source_config: ConfigDict, source: Schema, source_shapes: Shapes
) -> Mapping[str, ParameterMatch]:
    """Matches the parameters of a trained video model to those of a new one.

    Args:
        model: The new model.
        source_config: The trained model's config.
        source: Its schema.
        source_shapes: The shapes of its parameters.

    Returns:
        The match of each parameter of `model`.
    """
    config, schema, extended_schema = model.config, model.schema, model.schema
    if (source.labels, source.classes, source.parts) != (schema.labels, schema.classes, schema.parts):
        extended_schema = replace(
            schema,
            labels={kind: _extend_names(labels, _EXTRA_LABELS[kind]) for kind, labels in schema.labels.items()},
            classes=_extend_names(schema.classes, _EXTRA_CLASSES),
            parts={kind: _extend_names(parts, int(bool(parts))) for kind, parts in schema.parts.items()},
        )
    if _list_edges(source_config, source) != _list_edges(config, schema):
        extended_schema = replace(extended_schema, edges=[])
    shapes = compute_shapes(model.init_params)
    extended_shapes = (
        shapes if extended_schema is schema else compute_shapes(VideoModel(config, extended_schema).init_params)
    )
    namers = partial(_name_axis, source_config, source), partial(_name_axis, config, schema)
    return match_parameters(source_shapes, shapes, extended_shapes, *namers)


def _extend_names(names: Sequence[str], count: int) -> list[str]:
    return [*names, *(f"extra {index}" for index in range(count))]


def _list_edges(config: ConfigDict, schema: Schema) -> list[tuple[str, ...]]:
    return sorted(map(tuple, schema.edges)) if config.model.messages else []


def _name_axis(config: ConfigDict, schema: Schema, axis: Axis) -> AxisNames | None:
    if axis.number == 0 and (names := _name_inputs(config, schema, axis)):
        return names
    names_by_growth = {_EXTRA_LABELS[kind]: list_names("labels", labels) for kind, labels in schema.labels.items()}
    return (names_by_growth | {_EXTRA_CLASSES: list_names("classes", schema.classes)}).get(axis.growth)


def _name_inputs(config: ConfigDict, schema: Schema, axis: Axis) -> AxisNames | None:
    """Names the rows of the built-in layers whose input is a concatenation that depends on the data."""
    settings = config.model
    if re.fullmatch(r"encoder/geometry/(edge|node)/kernel", axis.path):
        roles = [f"{kind} {part}".strip() for kind, parts in schema.parts.items() for part in parts]
        return list_names(f"{schema.corners // 2}D features", range(axis.size - len(roles))) + list_names(
            "parts", roles
        )
    if (match := re.fullmatch(r"encoder/(\w+)/kernel", axis.path)) and match[1] in schema.parts:
        width = schema.feature_widths.get(match[1], 0)
        geometry = list_names("geometry", range(settings.geometry_width)) + list_names("classes", schema.classes)
        return list_names(f"features of width {width}", range(width)) + (geometry if schema.corners else [])
    if (match := re.fullmatch(r"encoder/pairs/(\w+)/kernel", axis.path)) and match[1] in schema.parts:
        senders = [kind for kind in sorted(schema.parts) if format_pair_name(kind, match[1]) in schema.pair_widths]
        return _name_message_inputs(settings.hidden, senders, state_count=1, level_count=1)
    for pattern, counts in _MESSAGE_INPUTS.items():
        if match := re.fullmatch(pattern, axis.path):
            senders = [sender for receiver, sender in _list_edges(config, schema) if receiver == match[1]]
            return _name_message_inputs(settings.hidden, senders, *counts)
    return None


def _name_message_inputs(hidden: int, senders: Sequence[str], state_count: int, level_count: int) -> AxisNames:
    names = list_names("states", range(state_count * hidden))
    for level, sender in product(range(level_count), senders):
        names += list_names(f"messages from {sender}s", range(level * hidden, (level + 1) * hidden))
    return names
