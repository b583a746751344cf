"""Conversion of tracks and labeled segments to a prepared dataset for training."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product

from hoi_jax.api.arguments import reject_urls, to_name_tuple
from hoi_jax.data.extractor_config import infer_recipe
from hoi_jax.data.manifest import MANIFEST_NAME
from hoi_jax.data.videos.clips import Clip, build_tracked_clips
from hoi_jax.data.videos.dataset import write_prepared_videos
from hoi_jax.errors import InputError, format_count_warning, format_truncated_list
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.io.files import PathLike, Paths, to_path_list
from hoi_jax.io.storage import check_directory_available, parse_storage_path, stage_directory
from hoi_jax.records import VideoSet

logger = logging.getLogger(__name__)


@reject_urls("out")
def prepare_videos(
    out: PathLike,
    tracks: Paths | None = None,
    segments: Paths | None = None,
    *,
    videos: Paths | None = None,
    features: PathLike | None = None,
    leave_out: Collection[str] = (),
) -> dict[str, dict[str, int]]:
    """Prepares tracks or features, and labeled segments, for training.

    Logs a warning for each kind of input that has no counterpart, such as labels without a track.

    Args:
        out: A new directory, or a `gs://` URL.
        tracks: Boxes in any supported format, or a dataset's directory or archive. Optional with `features`.
        segments: Labels, unless another input has them. Unlabeled videos and entities are accepted.
        videos: Tables of subjects, lengths, frame rates and frame sizes.
        features: A directory or archive of `<video>.npz` files, or of features in Koppula's or MS-TCN's layout.
        leave_out: Ids of videos to skip.

    Returns:
        Under the key `all`, the counts of videos, subjects, frames, entities and segments, and of any folds.

    Raises:
        InputError: `out` is not empty, or the input is invalid or has no labeled track.
    """
    output_directory = parse_storage_path(out)
    if not tracks and features is None:
        raise InputError("There is no input. Pass `tracks`, `features` or both.")
    check_directory_available(output_directory)
    paths = [*to_path_list(tracks), *to_path_list(segments), *to_path_list(videos)]
    video_set = read_videos(paths, features=features, leave_out=to_name_tuple(leave_out), needs_subjects=True)
    recipe = infer_recipe(paths, features)
    clips = {clip.name: clip for clip in build_tracked_clips(video_set)}
    _check_joins(video_set, clips)
    _check_splits(video_set, clips)
    _log_unmatched_input(video_set, clips)
    with stage_directory(output_directory, MANIFEST_NAME) as staging_directory:
        loaders = {video: load for video, load in video_set.features.items() if video in clips}
        write_prepared_videos(staging_directory, replace(video_set, features=loaders))
        recipe.save(staging_directory)
    counts = {
        "videos": len(clips),
        "subjects": len({subject for clip in clips.values() for subject in clip.info.subjects}),
        "frames": sum(clip.frames for clip in clips.values()),
        "entities": sum(len(clip.tracks) for clip in clips.values()),
        "segments": len(video_set.segments),
    }
    fold_count = len({fold for split_by_fold in video_set.splits.values() for fold in split_by_fold})
    return {"all": counts | ({"folds": fold_count} if fold_count else {})}


def _check_joins(video_set: VideoSet, clips: Mapping[str, Clip]) -> None:
    """Checks that the tracks join with the segments, the features and the videos table."""
    if not any(clip.is_labeled for clip in clips.values()):
        entities = dict.fromkeys(f"{segment.entity} of {segment.video}" for segment in video_set.segments)
        detail = f"The segments are of {format_truncated_list(entities)}." if entities else "Pass `segments`."
        raise InputError(f"No track has labels. {detail}")
    if video_set.features and (missing := sorted(clips.keys() - video_set.features.keys())):
        raise InputError(
            f"There are features of {format_truncated_list(video_set.features)}, but none of "
            f"{format_truncated_list(missing)}. Add a <video>.npz file for each, or skip those videos with `leave_out`."
        )
    used_videos = {*clips, *(segment.video for segment in video_set.segments)}
    unused_rows = [video for video, info in video_set.videos.items() if any(info) and video not in used_videos]
    unlisted_videos = [video for video, clip in clips.items() if clip.is_labeled and not any(clip.info)]
    if unused_rows and unlisted_videos:
        raise InputError(
            f"The videos table lists {format_truncated_list(unused_rows)}, which have no tracks, but not "
            f"{format_truncated_list(unlisted_videos)}, whose subject, frame rate and size would be unknown. "
            "Use the same video ids in all files."
        )


def _check_splits(video_set: VideoSet, clips: Mapping[str, Clip]) -> None:
    """Checks that every video of the splits is labeled, and that every fold can be trained and tested."""
    if unlabeled := sorted(video_set.splits.keys() - {segment.video for segment in video_set.segments}):
        names = format_truncated_list(unlabeled)
        raise InputError(f"The splits list {names}, which have no labels. Add them, or skip them with `leave_out`.")
    available = {row for clip in clips.values() if clip.is_labeled for row in clip.splits.items()}
    folds = sorted({fold for split_by_fold in video_set.splits.values() for fold in split_by_fold})
    for fold, split in product(folds, ("train", "test")):
        if (fold, split) not in available:
            raise InputError(
                f"Fold {fold} has no {split} video with boxes or features. List the videos of both splits."
            )


def _log_unmatched_input(video_set: VideoSet, clips: Mapping[str, Clip]) -> None:
    """Logs the videos and entities that have only some of tracks, labels and features."""
    segments = [segment for segment in video_set.segments if segment.video in clips]
    labeled_videos = {segment.video for segment in video_set.segments}
    training_videos = {video for video, clip in clips.items() if clip.is_labeled}
    truncated_videos = {segment.video for segment in segments if segment.end > clips[segment.video].frames}
    labeled = {(segment.video, segment.entity) for segment in segments}
    tracked = {(video, track.entity) for video, clip in clips.items() for track in clip.tracks}
    untracked_entities = {f"{entity} of {video}" for video, entity in labeled - tracked}
    context_entities = {f"{entity} of {video}" for video, entity in tracked - labeled if video in training_videos}
    for description, names in {
        "Counted as missed: videos with labels but no tracks": labeled_videos - clips.keys(),
        "Ignored: features of videos without tracks": video_set.features.keys() - clips.keys(),
        "Counted as missed: entities with labels but no track": untracked_entities,
        "Counted as missed: labels past the end of their video": truncated_videos,
        "Not trained on: videos without labels": clips.keys() - training_videos,
        "In no fold: videos that no split lists": training_videos - video_set.splits.keys() if video_set.splits else (),
        "Context only: entities without labels": context_entities,
    }.items():
        for warning in format_count_warning(description, sorted(names)):
            logger.warning(warning)
