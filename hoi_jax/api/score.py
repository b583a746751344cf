"""Scores prediction files against ground-truth files."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hoi_jax.api.arguments import reject_unsupported_options, reject_urls, require_files, to_name_tuple
from hoi_jax.errors import InputError, format_count_warning, format_truncated_list
from hoi_jax.formats.images.read import read_image_labels, read_image_list, read_interactions
from hoi_jax.formats.images.selection import check_split_available
from hoi_jax.formats.read_context import create_video_error
from hoi_jax.formats.registry import has_content
from hoi_jax.formats.videos.conventions import check_frame_origin, get_frame_ranges
from hoi_jax.formats.videos.names import check_name_collisions
from hoi_jax.formats.videos.read import read_labels
from hoi_jax.formats.videos.video_list import read_video_list
from hoi_jax.io.files import PathLike, Paths, to_path_list
from hoi_jax.metrics.images import infer_vocabulary, score_interactions
from hoi_jax.metrics.notices import interaction_notices, segment_notices
from hoi_jax.metrics.segments import check_background, score_segments
from hoi_jax.names import match_images
from hoi_jax.records import Interactions, Segment, VideoInfo, VideoSet, Vocabulary, factorize_classes, select_images
from hoi_jax.vocabularies import load_unseen_classes, load_vocabulary
from hoi_jax.vocabularies.verb_map import has_hico_verbs, translate_hico_triplets

logger = logging.getLogger(__name__)

type _InputNames = tuple[str, str]  # The paths of the ground truth and of the predictions, formatted for messages.


@reject_urls()
def score(
    truth: Paths,
    predictions: Paths,
    *,
    protocol: str | None = None,
    image_labels: PathLike | None = None,
    unseen: PathLike | None = None,
    images: PathLike | None = None,
    split: str | None = None,
    background: Collection[str] = (),
    vocabulary: PathLike | None = None,
    leave_out: Collection[str] = (),
    video_list: PathLike | None = None,
) -> dict[str, Any]:
    """Scores predicted triplets in images, or segments of videos, against the ground truth.

    Images, classes, entities and labels that occur on only one side are logged. Under the v-coco protocol,
    predictions of HICO-DET's verbs are mapped to V-COCO's roles and actions.

    Args:
        truth: Annotations in any supported format. For a format of several files, pass its directory or each file.
        predictions: Scored triplets, or segments, in any supported format. For a format of several files, pass its
            directory or each file.
        protocol: For images: official, known-object, qpic, no-frills, pocket or v-coco; by default v-coco for V-COCO,
            otherwise official. For videos: assign (the default) or ms-tcn.
        image_labels: For images, HICO's `anno.mat`, for the known-object protocol.
        unseen: For images, also score unseen and seen classes: a zero-shot split (rf-uc, nf-uc, uo, uv), or a CSV file
            of verb,object.
        images: For images, a file that lists the only images to score.
        split: For images, the split to use if a file or directory contains several; by default test.
        background: For videos, labels that ms-tcn excludes from F1@k and the edit score; by default background.
        vocabulary: For images, the source of the rare classes: hico-det, v-coco or a CSV file of verb,object,rare. The
            first two are detected by default.
        leave_out: For videos, the videos to skip in both the truth and the predictions.
        video_list: For videos, a file that lists the only videos to score, such as a split (MS-TCN's
            `test.split1.bundle`).

    Returns:
        `protocol` and the scores in percent, None where undefined. This is the command's JSON output.

    Raises:
        InputError: A file is invalid, the two inputs have nothing in common, or an option does not apply.
    """
    require_files(truth, "truth")
    require_files(predictions, "predictions")
    names = format_truncated_list(to_path_list(truth)), format_truncated_list(to_path_list(predictions))
    truth_name, predictions_name = names
    is_video = has_content(truth, "videos")
    if is_video != has_content(predictions, "videos"):
        video_name, other_name = names if is_video else names[::-1]
        raise InputError(f"{video_name} is in a video format, but {other_name} is not.")
    if is_video:
        reject_unsupported_options(
            "videos", image_labels=image_labels, unseen=unseen, images=images, split=split, vocabulary=vocabulary
        )
        background, leave_out = to_name_tuple(background), to_name_tuple(leave_out)
        true_set, predicted_set = (read_labels(paths, leave_out=leave_out) for paths in (truth, predictions))
        return _score_videos(true_set, predicted_set, names, protocol or "assign", background, leave_out, video_list)
    reject_unsupported_options("images", background=background, leave_out=leave_out, video_list=video_list)

    if split:
        check_split_available([*to_path_list(truth), *to_path_list(image_labels)], split)
    split = split or "test"
    true = read_interactions(truth, split=split)
    class_table = load_vocabulary(vocabulary) if vocabulary else infer_vocabulary(true)
    unseen_classes: Collection[tuple[str, str]] = ()
    if unseen:
        unseen_classes = load_unseen_classes(unseen, class_table or Vocabulary(tuple(factorize_classes(true)[0])))
    labels = read_image_labels(image_labels, split) if image_labels else None
    predicted = read_interactions(predictions, split=split, images=true.images)
    if predicted.score is None and len(predicted.image):
        raise InputError(f"{predictions_name} has no scores. Are `truth` and `predictions` swapped?")
    if images:
        true, predicted = _select_listed_images(true, predicted, images)
    if not len(true.image):
        raise InputError(f"{truth_name}: no interactions to score against{f' in {images}' if images else ''}.")
    if predicted.images and (match_images(predicted.images, true.images) < 0).all():
        raise _create_disjoint_error("images", names, true.images, predicted.images)
    if (protocol or (class_table and class_table.name)) == "v-coco" and has_hico_verbs(predicted):
        predicted = translate_hico_triplets(predicted)
        logger.info(
            "%s has HICO-DET's verbs. Mapped them to V-COCO's roles and actions, each with the maximum score of the "
            "verbs that imply it. Those that no verb implies score 0.",
            predictions_name,
        )

    result = score_interactions(
        true,
        predicted,
        protocol=protocol,
        vocabulary=class_table,
        image_labels=labels,
        unseen=unseen_classes,
        bootstrap=True,
    )
    if true.score is not None:
        logger.warning("%s has scores, as predictions do. All of its rows count as ground truth.", truth_name)
    for warning in interaction_notices(true, predicted, result["protocol"]):
        logger.warning(warning)
    if class_table is None and "rare" in result:
        logger.info("No rare classes are known for this ground truth. To score them, pass `vocabulary`.")
    return result


def _select_listed_images(true: Interactions, predicted: Interactions, path: PathLike) -> tuple[Interactions, ...]:
    """Drops the unlisted ground-truth images from both sides. Predictions for unknown images remain, to be reported."""
    listed = read_image_list(path)
    indices = match_images(listed, true.images)
    missing = [image for image, index in zip(listed, indices, strict=True) if index < 0]
    for warning in format_count_warning(f"{path} lists images that are not in the ground truth", missing):
        logger.warning(warning)
    is_listed = np.isin(np.arange(len(true.images)), indices)
    logger.info("Scoring %s of %s ground-truth images.", f"{is_listed.sum():,}", f"{len(is_listed):,}")
    true_indices = match_images(predicted.images, true.images)
    return select_images(true, is_listed), select_images(predicted, np.append(is_listed, True)[true_indices])


def _score_videos(
    true_set: VideoSet,
    predicted_set: VideoSet,
    names: _InputNames,
    protocol: str,
    background: Collection[str],
    leave_out: Collection[str],
    video_list: PathLike | None,
) -> dict[str, Any]:
    true, predicted = true_set.segments, predicted_set.segments
    _check_spellings(true, predicted, names)
    check_background(background, {segment.label for segment in (*true, *predicted)})
    true_videos, predicted_videos = ({segment.video for segment in side} for side in (true, predicted))
    if video_list:
        true_videos &= read_video_list(Path(video_list), {*true_videos, *leave_out})
        logger.info("Scoring the %d videos listed in %s.", len(true_videos), video_list)
        true, predicted = (tuple(row for row in side if row.video in true_videos) for side in (true, predicted))
    if true_videos.isdisjoint(predicted_videos):
        raise _create_disjoint_error("videos", names, sorted(true_videos), sorted(predicted_videos))
    _check_shared_names(true, predicted, names)
    true_ranges, predicted_ranges = (
        get_frame_ranges((row.video, row.start, row.end) for row in side) for side in (true, predicted)
    )
    truth_name, predictions_name = names
    check_frame_origin(truth_name, true_ranges, predictions_name, predicted_ranges)
    for video in sorted(true_videos & predicted_videos):
        if cause := _describe_timing_conflict(video, true_set, predicted_set, predicted_ranges[video][1]):
            raise create_video_error(predictions_name, video, f"video {video!r} {cause} in {truth_name}.")
    result = score_segments(true, predicted, protocol=protocol, background=background)
    for warning in segment_notices(true, predicted):
        logger.warning(warning)
    if not video_list and not true_videos <= predicted_videos:
        logger.warning("Some videos have no predictions. To score only one split, list its videos in `video_list`.")
    return result


def _describe_timing_conflict(video: str, truth: VideoSet, predictions: VideoSet, predicted_end: int) -> str:
    """Returns how the two sides disagree on the frame rate or the length of `video`, or an empty string."""
    true, predicted = (side.videos.get(video, VideoInfo()) for side in (truth, predictions))
    if true.fps and predicted.fps and not math.isclose(true.fps, predicted.fps, rel_tol=0.01):
        return f"has fps {predicted.fps:g}, but {true.fps:g}"
    # Results that were computed on every second frame, as MS-TCN's are for 50Salads, can be one frame longer.
    frame_count = predicted.frames or max(predicted_end, true.frames or 0)
    if true.frames and abs(frame_count - true.frames) > 1:
        return f"has {frame_count} frames, as at another frame rate, but {true.frames}"
    return ""


def _check_shared_names(true: Sequence[Segment], predicted: Sequence[Segment], names: _InputNames) -> None:
    """Rejects disjoint entity ids, and class indices against class names. Either would score 0."""
    true_entities, predicted_entities = ({f"{row.kind} {row.entity}" for row in side} for side in (true, predicted))
    if true_entities.isdisjoint(predicted_entities):
        raise _create_disjoint_error("entities", names, sorted(true_entities), sorted(predicted_entities))
    true_labels, predicted_labels = ({row.label for row in side} for side in (true, predicted))
    is_numeric = [all(map(str.isdecimal, labels)) for labels in (true_labels, predicted_labels)]
    if true_labels.isdisjoint(predicted_labels) and is_numeric[0] != is_numeric[1]:
        raise _create_disjoint_error("labels", names, sorted(true_labels), sorted(predicted_labels))


def _check_spellings(true: Sequence[Segment], predicted: Sequence[Segment], names: _InputNames) -> None:
    """Rejects a name that a spreadsheet changed on one side, which would silently lower the score."""
    rows = [(segment, file) for file, side in zip(names, (true, predicted), strict=True) for segment in side]
    check_name_collisions("video", ((segment.video, file) for segment, file in rows))
    check_name_collisions("label", ((segment.label, file) for segment, file in rows))
    entities_by_video = defaultdict(list)
    for segment, file in rows:
        entities_by_video[segment.video].append((segment.entity, file))
    for video, entities in entities_by_video.items():
        check_name_collisions(f"video {video}'s entity", entities)


def _create_disjoint_error(noun: str, names: _InputNames, true: Sequence[str], predicted: Sequence[str]) -> InputError:
    truth_name, predictions_name = names
    return InputError(
        f"The predictions and the ground truth have no {noun} in common: {predictions_name} has "
        f"{format_truncated_list(predicted)}, but {truth_name} has {format_truncated_list(true)}."
    )
