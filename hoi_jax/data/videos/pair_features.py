"""Resamples the features on pairs of entities to the model's steps and lanes."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Int

from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.resampling import FrameRanges, resample_features
from hoi_jax.data.videos.schema import Schema
from hoi_jax.errors import InputError
from hoi_jax.records import PAIR_SEPARATOR, format_pair_name, get_feature_groups
from hoi_jax.video.lanes import ByKind
from hoi_jax.video.pairs import PairInputs


def check_pair_features(schema: Schema, clip: Clip, groups: Mapping[str, str]) -> None:
    """Raises InputError if a video has pairs of kinds whose features the model takes, but no such features.

    Args:
        schema: The model's schema.
        clip: The video.
        groups: The result of `get_feature_groups` for the video.
    """
    for group in sorted(schema.pair_widths.keys() - set(groups.values())):
        senders, receivers = ([t.entity for t in clip.tracks if t.kind == kind] for kind in group.split(PAIR_SEPARATOR))
        if example := next((format_pair_name(s, r) for s in senders for r in receivers if s != r), None):
            raise InputError(
                f"The model takes {group} features, but {clip.name} has none. Add arrays such as {example!r} to its "
                "features, with NaN if the pair is unobserved."
            )


def build_pair_inputs(
    schema: Schema,
    clip: Clip,
    features: Mapping[str, np.ndarray],
    ranges: FrameRanges,
    entity: ByKind[Int[np.ndarray, "steps _lanes"]],
    video: ByKind[Int[np.ndarray, "steps _lanes"]],
) -> ByKind[PairInputs]:
    """Builds the pair features of a range of steps.

    Args:
        schema: The model's schema.
        clip: The video.
        features: Its features by entity and by pair.
        ranges: The frames of each step.
        entity: Each cell's index in `clip.tracks`, or -1.
        video: Each cell's video id, or -1.

    Returns:
        The inputs of each receiver kind, with one slot for each lane of a sender kind.
    """
    inputs = {
        kind: PairInputs(video[kind], np.indices(cells.shape, np.int32)[1], {}, {}) for kind, cells in entity.items()
    }
    track_indices = {track.entity: index for index, track in enumerate(clip.tracks)}
    groups = get_feature_groups(features, clip.tracks)
    for group, width in schema.pair_widths.items():
        sender_kind, receiver_kind = group.split(PAIR_SEPARATOR)
        shape = *entity[receiver_kind].shape, max(entity[sender_kind].shape[1], 1)
        values, is_observed = np.zeros((*shape, width), np.float32), np.zeros(shape, bool)
        for name in (name for name in groups if groups[name] == group):
            sender, receiver = map(track_indices.get, name.split(PAIR_SEPARATOR, 1))
            is_sender, is_receiver = entity[sender_kind] == sender, entity[receiver_kind] == receiver
            rows = resample_features(features[name], ranges)
            steps = np.flatnonzero(is_sender.any(axis=1) & is_receiver.any(axis=1) & ~np.isnan(rows[:, 0]))
            if len(steps):
                cells = steps, is_receiver[steps].argmax(axis=1), is_sender[steps].argmax(axis=1)
                values[cells], is_observed[cells] = rows[steps], True
        inputs[receiver_kind].values[sender_kind] = values
        inputs[receiver_kind].is_observed[sender_kind] = is_observed
    return inputs
