"""Scores labeled video segments: F1@k, edit score, and F1 over frames or annotated segments."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from hoi_jax.errors import InputError, format_suggestion, format_truncated_list
from hoi_jax.records import KINDS, Segment

SEGMENT_PROTOCOLS = ("assign", "ms-tcn")
F1_IOU_THRESHOLDS = {"f1@10": 0.1, "f1@25": 0.25, "f1@50": 0.5}
# The edit distance takes time proportional to the product of one entity's true and predicted segment counts.
MAX_SEGMENT_PAIRS = 10**11
_NO_LABEL = -1

type ConfusionCounts = Counter[tuple[str, str | None]]  # frame counts by true and predicted label; None if unpredicted
_Ranges = Int[np.ndarray, "_ 3"]  # rows of start, end and label id, in time order


class _Timeline(NamedTuple):
    """One entity's labeled frames, split into intervals at every true or predicted segment boundary."""

    frame_count: Int[np.ndarray, " intervals"]
    true: Int[np.ndarray, " intervals"]
    predicted: Int[np.ndarray, " intervals"]  # _NO_LABEL where there is no prediction
    is_segment_start: Int[np.ndarray, " intervals"]  # 1 where an annotated segment starts, otherwise 0


class _Runs(NamedTuple):
    """The run-length encoding of a timeline's true or predicted labels."""

    run_index: Int[np.ndarray, " intervals"]
    frame_count: Int[np.ndarray, " runs"]
    label: Int[np.ndarray, " runs"]


def score_segments(
    truth: Sequence[Segment],
    predictions: Sequence[Segment],
    *,
    protocol: str = "assign",
    background: Collection[str] = (),
) -> dict[str, Any]:
    """Computes F1@k, the edit score and frame F1.

    Unlabeled frames are removed first, and then adjacent segments with the same label are merged. A labeled frame
    without a prediction counts as an error.

    Args:
        truth: The true segments.
        predictions: The predicted segments.
        protocol: `assign` averages F1@k over entities. `ms-tcn` pools their counts.
        background: For `ms-tcn`, labels to exclude from F1@k and the edit score. The default is `background`.

    Returns:
        `protocol`, and the scores in percent for each entity kind that has ground truth.
    """
    if protocol not in SEGMENT_PROTOCOLS:
        choices, suggestion = " or ".join(SEGMENT_PROTOCOLS), format_suggestion(protocol, SEGMENT_PROTOCOLS)
        raise InputError(f"{protocol} is not a protocol for segments. Set `protocol` to {choices}.{suggestion}")
    if background and protocol != "ms-tcn":
        raise InputError(f"The {protocol} protocol scores every label. `background` requires `protocol=ms-tcn`.")
    label_ids, timelines_by_kind = _build_timelines(truth, predictions)
    background = get_background_labels(protocol, background)
    excluded_ids = [_NO_LABEL, *(label_ids[label] for label in background if label in label_ids)]
    result: dict[str, Any] = {"protocol": protocol}
    for kind, timelines in timelines_by_kind.items():
        result[kind] = _score_runs(timelines, excluded_ids, protocol == "ms-tcn") | _compute_label_f1(timelines)
    return result


def frame_f1(truth: Sequence[Segment], predictions: Sequence[Segment]) -> dict[str, dict[str, float]]:
    """Computes F1 over labeled frames.

    Args:
        truth: The true segments.
        predictions: The predicted segments.

    Returns:
        `micro_f1` and `macro_f1` in percent, by entity kind.
    """
    _, timelines_by_kind = _build_timelines(truth, predictions)
    return {kind: _compute_label_f1(timelines) for kind, timelines in timelines_by_kind.items()}


def segment_f1(truth: Sequence[Segment], predictions: Sequence[Segment]) -> dict[str, dict[str, float]]:
    """Computes F1 over the annotated segments, without merging, from the prediction at each one's first frame.

    Args:
        truth: The true segments.
        predictions: The predicted segments.

    Returns:
        `micro_f1` and `macro_f1` in percent, by entity kind.
    """
    _, timelines_by_kind = _build_timelines(truth, predictions)
    return {kind: _compute_label_f1(timelines, "is_segment_start") for kind, timelines in timelines_by_kind.items()}


def compute_frame_confusion(truth: Sequence[Segment], predictions: Sequence[Segment]) -> dict[str, ConfusionCounts]:
    """Computes the confusion matrix of the labeled frames.

    Args:
        truth: The true segments.
        predictions: The predicted segments.

    Returns:
        The frame count of each (true label, predicted label), by entity kind.
    """
    label_ids, timelines_by_kind = _build_timelines(truth, predictions)
    labels = dict(enumerate(label_ids))
    confusion: dict[str, ConfusionCounts] = {kind: Counter() for kind in timelines_by_kind}
    for kind, timelines in timelines_by_kind.items():
        for frame_count, true, predicted, _ in np.concatenate(timelines, axis=1).T.tolist():
            confusion[kind][labels[true], labels.get(predicted)] += frame_count
    return confusion


def count_unpredicted_frames(truth: Sequence[Segment], predictions: Sequence[Segment]) -> int:
    """Counts the labeled frames that no prediction covers.

    Args:
        truth: The true segments.
        predictions: The predicted segments.

    Returns:
        The sum over all entities.
    """
    timelines = chain.from_iterable(_build_timelines(truth, predictions)[1].values())
    return sum(int(timeline.frame_count[timeline.predicted == _NO_LABEL].sum()) for timeline in timelines)


def get_background_labels(protocol: str, background: Collection[str]) -> Collection[str]:
    """Applies a protocol's default background label.

    Args:
        protocol: One of `SEGMENT_PROTOCOLS`.
        background: The user's background labels.

    Returns:
        `background` if it is not empty. Otherwise the label `background` for `ms-tcn`, as in its evaluator.
    """
    return background or (("background",) if protocol == "ms-tcn" else ())


def check_background(background: Collection[str], labels: Collection[str]) -> None:
    """Checks that the background labels exist. With a misspelled label, the background would be scored.

    Args:
        background: The user's background labels.
        labels: All labels in the data.

    Raises:
        InputError: A background label is not in `labels`.
    """
    if unknown := [label for label in background if label not in labels]:
        suggestion = format_suggestion(unknown[0], labels)
        raise InputError(f"No segment has the background label {format_truncated_list(unknown)}.{suggestion}")


def _build_timelines(
    truth: Sequence[Segment], predictions: Sequence[Segment]
) -> tuple[dict[str, int], dict[str, list[_Timeline]]]:
    """Returns the label ids, and the timelines of the entities in `truth` by kind."""
    label_ids = {label: index for index, label in enumerate(sorted({row.label for row in (*truth, *predictions)}))}
    true, predicted = _group_ranges(truth, label_ids, "true"), _group_ranges(predictions, label_ids, "predicted")
    empty = np.zeros((0, 3), int)
    timelines = {
        kind: [_build_timeline(true[key], predicted.get(key, empty)) for key in true if key[0] == kind]
        for kind in KINDS
    }
    return label_ids, {kind: timelines[kind] for kind in KINDS if timelines[kind]}


def _group_ranges(segments: Sequence[Segment], label_ids: dict[str, int], source: str) -> dict[tuple, _Ranges]:
    """Groups segments by (kind, video, entity), and checks that they are disjoint."""
    rows = defaultdict(list)
    for segment in segments:
        rows[segment.kind, segment.video, segment.entity].append((segment.start, segment.end, label_ids[segment.label]))
    ranges = {key: np.array(sorted(entity_rows), int) for key, entity_rows in rows.items()}
    for (_, video, entity), entity_ranges in ranges.items():
        start, end, _ = entity_ranges.T
        invalid_starts = start[(end <= start) | (start < np.append(start[0], end[:-1]))]
        if len(invalid_starts):
            cause = f"the {source} segment at frame {invalid_starts[0]} is empty or overlaps another"
            raise InputError(f"Video {video}, entity {entity}: {cause}.")
    return ranges


def _build_timeline(true: _Ranges, predicted: _Ranges) -> _Timeline:
    boundaries = np.union1d(true[:, :2], predicted[:, :2])
    true_label = _get_labels_at(true, boundaries[:-1])
    is_labeled = true_label != _NO_LABEL
    start, frame_count = boundaries[:-1][is_labeled], np.diff(boundaries)[is_labeled]
    is_segment_start = np.isin(start, true[:, 0]).astype(int)
    return _Timeline(frame_count, true_label[is_labeled], _get_labels_at(predicted, start), is_segment_start)


def _get_labels_at(ranges: _Ranges, frame: Int[np.ndarray, " frames"]) -> Int[np.ndarray, " frames"]:
    # A frame before the first segment gets index -1, which selects this empty sentinel row.
    start, end, label = np.append(ranges, [[0, 0, _NO_LABEL]], axis=0).T
    index = np.searchsorted(start[:-1], frame, "right") - 1
    return np.where(frame < end[index], label[index], _NO_LABEL)


def _compute_label_f1(timelines: Sequence[_Timeline], weight_field: str = "frame_count") -> dict[str, float]:
    """Computes accuracy and the mean F1 of all true or predicted labels, weighting intervals by `weight_field`."""
    intervals = _Timeline(*map(np.concatenate, zip(*timelines, strict=True)))
    true, predicted, weights = intervals.true, intervals.predicted, getattr(intervals, weight_field)
    is_predicted = predicted != _NO_LABEL
    occurrences = np.bincount(np.append(true, predicted[is_predicted]), np.append(weights, weights[is_predicted]))
    true_positives = np.bincount(true, weights * (true == predicted), len(occurrences))
    is_present = occurrences > 0
    return {
        "micro_f1": float(100 * true_positives.sum() / weights.sum()),
        "macro_f1": float(100 * np.mean(2 * true_positives[is_present] / occurrences[is_present])),
    }


def _score_runs(timelines: Sequence[_Timeline], excluded_ids: list[int], is_pooled: bool) -> dict[str, float | None]:
    """Computes F1@k and the edit score. They are None if there is no true or predicted segment to score."""
    match_counts, run_counts, edit_scores = [], [], []
    for timeline in timelines:
        true, predicted = (_encode_runs(label, timeline.frame_count) for label in (timeline.true, timeline.predicted))
        labels = (runs.label[~np.isin(runs.label, excluded_ids)] for runs in (true, predicted))
        shorter, longer = sorted(labels, key=len)
        if len(longer):
            match_counts.append(_count_matches(timeline, true, predicted, excluded_ids))
            run_counts.append([len(shorter) + len(longer)])
            edit_scores.append(100 * (1 - _compute_edit_distance(shorter, longer) / len(longer)))
    if not edit_scores:
        return dict.fromkeys([*F1_IOU_THRESHOLDS, "edit"])
    # F1 is 2 TP / (2 TP + FP + FN), and the denominator is the total count of true and predicted runs.
    ratio = np.sum(match_counts, 0) / np.sum(run_counts) if is_pooled else np.divide(match_counts, run_counts).mean(0)
    return dict(zip(F1_IOU_THRESHOLDS, (200 * ratio).tolist(), strict=True)) | {"edit": float(np.mean(edit_scores))}


def _encode_runs(label: Int[np.ndarray, " intervals"], frame_count: Int[np.ndarray, " intervals"]) -> _Runs:
    is_start = np.append(True, label[1:] != label[:-1])
    return _Runs(np.cumsum(is_start) - 1, np.add.reduceat(frame_count, np.flatnonzero(is_start)), label[is_start])


def _count_matches(timeline: _Timeline, true: _Runs, predicted: _Runs, excluded_ids: list[int]) -> list[int]:
    """For each IoU threshold, counts the true runs that are the best match of a predicted run and reach it."""
    is_correct = (timeline.true == timeline.predicted) & ~np.isin(timeline.true, excluded_ids)
    true_run, predicted_run = true.run_index[is_correct], predicted.run_index[is_correct]
    # Both run indices are non-decreasing, so their sum identifies a pair of runs.
    _, first_index, pair_index = np.unique(true_run + predicted_run, return_index=True, return_inverse=True)
    true_run, predicted_run = true_run[first_index], predicted_run[first_index]
    intersection = np.bincount(pair_index, timeline.frame_count[is_correct])
    iou = intersection / (true.frame_count[true_run] + predicted.frame_count[predicted_run] - intersection)
    order = np.argsort(-iou, kind="stable")
    best = order[np.unique(predicted_run[order], return_index=True)[1]]
    return [len(np.unique(true_run[best][iou[best] >= threshold])) for threshold in F1_IOU_THRESHOLDS.values()]


def _compute_edit_distance(shorter: Int[np.ndarray, " shorter"], longer: Int[np.ndarray, " longer"]) -> int:
    """Computes the Levenshtein distance by Myers' bit-parallel algorithm, with one integer per column of the table."""
    if len(shorter) * len(longer) > MAX_SEGMENT_PAIRS:
        raise InputError(
            f"An entity's true and predicted segment counts are {len(shorter):,} and {len(longer):,}, in either order. "
            f"Their product is over the edit score's limit of {MAX_SEGMENT_PAIRS:,}. Split the video."
        )

    @lru_cache(maxsize=1024)
    def get_match_bits(label: int) -> int:
        return int.from_bytes(np.packbits(shorter == label, bitorder="little").tobytes(), "little")

    # Bit i is set if the distance increases, or decreases, from row i to row i + 1.
    mask = (1 << len(shorter)) - 1
    increases, decreases = mask, 0
    for label in longer.tolist():
        matches = get_match_bits(label) | decreases
        diagonal = (((matches & increases) + increases) ^ increases) | matches
        horizontal_increases = (decreases | (mask ^ (diagonal | increases))) << 1 | 1
        horizontal_decreases = (increases & diagonal) << 1
        increases = (horizontal_decreases | (mask ^ (diagonal | horizontal_increases))) & mask
        decreases = horizontal_increases & diagonal & mask
    return len(longer) + increases.bit_count() - decreases.bit_count()
