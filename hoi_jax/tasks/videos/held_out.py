"""Selects the videos that a fold is scored on, in the run's training data or in other data."""

import logging
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from hoi_jax.data.content_keys import ContentKeys, compute_key, encode_coordinates
from hoi_jax.data.sampler import compute_holdout_mask
from hoi_jax.data.videos.clips import Clip
from hoi_jax.data.videos.folds import ALL_DATA_FOLD, Fold
from hoi_jax.errors import format_count_warning
from hoi_jax.records import Track

logger = logging.getLogger(__name__)

# A track with fewer distinct boxes, such as a static object and a fixed camera, can occur in unrelated videos.
_MIN_DISTINCT_BOXES = 10


def compute_video_keys(clip: Clip) -> ContentKeys:
    """Computes the content keys of a video. Entity names, frame offsets and the order of rows do not affect them.

    Args:
        clip: A video with labels.

    Returns:
        One key of all tracks and one for each moving track, which identify a renamed or relabeled video, and one key
        of the name and the labels, which identifies a video that was tracked again. A track without boxes is
        identified by its features.
    """
    features = clip.features() if clip.features and not all(track.parts for track in clip.tracks) else {}
    contents = (t.boxes[:, np.argsort(t.parts)] if t.parts else features[t.entity][t.frames] for t in clip.tracks)
    track_keys = [compute_key(encode_coordinates(values).tobytes()) for values in contents]
    keys = list(compress(track_keys, map(_is_moving, clip.tracks)))
    if track_keys:
        keys.append(compute_key(*map(str, sorted(track_keys))))
    labels = sorted(f"{row.start},{row.end},{row.label}" for rows in clip.segments.values() for row in rows)
    return np.array([*keys, compute_key(clip.name, *labels)], np.uint64)


def compute_fold_keys(folds: Mapping[str, Fold], clips: Sequence[Clip]) -> dict[str, ContentKeys]:
    """Computes the keys that each fold must not be scored on.

    Args:
        folds: All folds of a run.
        clips: The run's training data.

    Returns:
        By `get_key_set_name`, the keys of the fold's training and validation videos and, if the fold holds out
        subjects, of those videos' subjects.
    """
    video_keys = {clip.name: compute_video_keys(clip) for clip in clips}
    all_keys = {clip.name: np.concatenate([video_keys[clip.name], compute_subject_keys(clip)]) for clip in clips}
    fold_keys = {}
    for name, fold in folds.items():
        keys = all_keys if fold.subjects else video_keys
        fold_keys[get_key_set_name(name)] = np.concatenate([keys[video] for video in (*fold.train, *fold.val)])
    return fold_keys


def get_key_set_name(fold_name: str) -> str:
    """Encodes a fold's name for storage.

    Args:
        fold_name: The name. It is that of a subject, so it may be any text.

    Returns:
        A name that is valid in a `.npz` file.
    """
    return f"fold_{fold_name.encode().hex()}"


def select_split_clips(name: str, fold: Fold, split: str, clips: Sequence[Clip], test_fraction: float) -> list[Clip]:
    """Selects one split of a fold from the run's training data.

    Folds list only videos that have a labeled track. The labels of the other videos count as missed in the test split.

    Args:
        name: The fold's name.
        fold: The fold.
        split: `"test"` or `"val"`.
        clips: Every video that has labels.
        test_fraction: The config's `data.test_fraction`.

    Returns:
        The videos to score, in the order of `clips`.
    """
    selected = set(getattr(fold, split))
    if split == "test" and fold.subjects:
        selected.update(clip.name for clip in clips if not clip.is_labeled and fold.is_test_subject(clip))
    elif split == "test" and any(name in clip.splits for clip in clips):
        selected.update(clip.name for clip in clips if clip.splits.get(name) == split)
    elif split == "test" and name != ALL_DATA_FOLD:
        untracked = sorted(clip.name for clip in clips if not clip.is_labeled)
        selected.update(compress(untracked, compute_holdout_mask(len(untracked), test_fraction)))
    return [clip for clip in clips if clip.name in selected]


def select_unseen_clips(name: str, training_keys: ContentKeys, clips: Sequence[Clip]) -> list[Clip]:
    """Selects the videos of other data that a fold can be scored on, and logs the excluded videos.

    Args:
        name: The fold's name.
        training_keys: The fold's entry in the result of `compute_fold_keys`.
        clips: Every video that has labels.

    Returns:
        The videos that share no key with `training_keys`.
    """
    key_set = set(training_keys.tolist())
    clip_keys = {clip.name: np.concatenate([compute_video_keys(clip), compute_subject_keys(clip)]) for clip in clips}
    excluded = dict.fromkeys(video for video, keys in clip_keys.items() if not key_set.isdisjoint(keys.tolist()))
    description = f"Fold {name}: not scored, because it trained on these videos or their subjects"
    for message in format_count_warning(description, excluded):
        logger.info(message)
    return [clip for clip in clips if clip.name not in excluded]


def compute_subject_keys(clip: Clip) -> ContentKeys:
    """Computes the keys of a video's subjects.

    Args:
        clip: Any video.

    Returns:
        One key for each subject's name.
    """
    return np.array([compute_key("subject", subject) for subject in clip.info.subjects], np.uint64)


def _is_moving(track: Track) -> bool:
    return len(np.unique(np.nansum(track.boxes, axis=(1, 2)))) >= _MIN_DISTINCT_BOXES
