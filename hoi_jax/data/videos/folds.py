"""Leave-one-subject-out folds or those that the data defines, and the validation videos of each fold."""

import logging
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from ml_collections import ConfigDict

from hoi_jax.data.sampler import compute_holdout_mask
from hoi_jax.data.videos.clips import Clip
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.names import natural_sort_key

logger = logging.getLogger(__name__)

ALL_DATA_FOLD = "none"  # the fold that holds out no video
RANDOM_SPLIT_FOLD = "split"  # the fold of data without subjects


class Fold(NamedTuple):
    """The video names of each split. The field names are keys of `model.json`."""

    train: Sequence[str] = ()
    val: Sequence[str] = ()
    test: Sequence[str] = ()
    subjects: Sequence[str] = ()  # the held-out subjects

    def is_test_subject(self, clip: Clip) -> bool:
        """Tests a video's subjects.

        Args:
            clip: Any video.

        Returns:
            Whether this fold holds out subjects, and `clip` has all of them.
        """
        return bool(self.subjects) and set(self.subjects) <= set(clip.info.subjects)


def create_folds(clips: Sequence[Clip], data_config: ConfigDict) -> dict[str, Fold]:
    """Creates the folds. Each tests on the videos with all of its subjects, and trains on those with none of them.

    If the data defines folds, they are used instead, unless `data.folds` names only subjects. The splits do not depend
    on the run's seed, so that runs are comparable.

    Args:
        clips: The videos that have labels.
        data_config: The config's `data` section.

    Returns:
        The data's or the subjects' folds or, if there are none, RANDOM_SPLIT_FOLD; followed by ALL_DATA_FOLD.

    Raises:
        InputError: If a fold has a reserved name or no test video.
    """
    labeled_clips = sorted((clip for clip in clips if clip.is_labeled), key=lambda clip: clip.name)
    video_subjects = {clip.name: set(clip.info.subjects) for clip in labeled_clips}
    all_subjects = sorted({subject for clip in clips if clip.segments for subject in clip.info.subjects})
    names = [str(name) for name in data_config.folds]

    def create_fold(remaining: list[str], test: list[str], subjects: Sequence[str] = ()) -> Fold:
        return Fold(*_split_videos(remaining, data_config.validation_fraction, seed=42), test, subjects)

    data_folds = sorted({name for clip in labeled_clips for name in clip.splits}, key=natural_sort_key)
    selects_subjects = names and set("+".join(names).split("+")) <= set(all_subjects) - set(data_folds)
    if data_folds and not selects_subjects:
        _check_fold_names(names, data_folds)
        folds = {name: create_fold(*_list_split_videos(labeled_clips, name)) for name in names or data_folds}
        return folds | {ALL_DATA_FOLD: Fold(list(video_subjects))}
    names = names or (all_subjects if len(all_subjects) > 1 else [])
    if ALL_DATA_FOLD in names:
        raise InputError(f"The subject name {ALL_DATA_FOLD} is reserved. Leave the cell empty for an unknown subject.")
    if names and (excluded := [video for video, subjects in video_subjects.items() if not subjects]):
        logger.warning("Cross-validation excludes videos without a subject: %s.", format_truncated_list(excluded))
    folds = {}
    for name in names:
        held_out = set(name.split("+"))
        test = [video for video, subjects in video_subjects.items() if held_out <= subjects]
        if not test:
            raise InputError(
                f"Fold {name} has no labeled video, or none of its labeled entities has a track. The subjects are: "
                f"{format_truncated_list(all_subjects, 20) or 'none'}. Set data.folds to select the folds."
            )
        if remaining := [video for video, subjects in video_subjects.items() if subjects and not held_out & subjects]:
            folds[name] = create_fold(remaining, test, sorted(held_out))
        else:
            logger.warning("Skipped fold %s: it would hold out every video.", name)
    if not folds:
        folds[RANDOM_SPLIT_FOLD] = create_fold(*_split_videos(list(video_subjects), data_config.test_fraction, seed=7))
    return folds | {ALL_DATA_FOLD: Fold(list(video_subjects))}


def _check_fold_names(names: Sequence[str], data_folds: Sequence[str]) -> None:
    if ALL_DATA_FOLD in data_folds:
        raise InputError(f"The fold name {ALL_DATA_FOLD} is reserved. Rename that fold, and prepare the data again.")
    if unknown := [name for name in names if name not in data_folds]:
        raise InputError(f"data.folds has {unknown[0]}, but the data's folds are {', '.join(data_folds)}.")


def _list_split_videos(clips: Sequence[Clip], fold: str) -> tuple[list[str], list[str]]:
    train, test = ([clip.name for clip in clips if clip.splits.get(fold) == split] for split in ("train", "test"))
    return train, test


def _split_videos(videos: list[str], fraction: float, seed: int) -> tuple[list[str], list[str]]:
    is_held_out = compute_holdout_mask(len(videos), fraction, seed)
    return list(compress(videos, ~is_held_out)), list(compress(videos, is_held_out))
