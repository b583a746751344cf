"""Merges the duplicates of a box, which datasets annotate once per verb, into one box per instance."""

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.boxes import box_iou, cluster_boxes

SAME_INSTANCE_IOU = 0.5  # the minimum IoU of two boxes of one instance
_MAX_SPLIT_PASSES = 8
_ROLE_TIE_BREAK = 1e-9


def find_instances(
    boxes: Float[np.ndarray, "boxes 4"],
    class_index: Int[np.ndarray, " boxes"],
    pair_boxes: Int[np.ndarray, "pairs 2"],
    pair_verb: Int[np.ndarray, " pairs"],
) -> Int[np.ndarray, " boxes"]:
    """Clusters overlapping boxes of one class, except where the labels show that they are different instances.

    Args:
        boxes: The annotated boxes of one image.
        class_index: The class of each box.
        pair_boxes: The human's and the object's index into `boxes`, or -1 for no object.
        pair_verb: The verb of each pair.

    Returns:
        For each box, the index of the box that represents its instance.
    """
    cluster_index = cluster_boxes(boxes[None], class_index, SAME_INSTANCE_IOU)
    is_object = np.zeros(len(boxes), bool)
    is_object[pair_boxes[pair_boxes[:, 1] >= 0, 1]] = True
    for _ in range(_MAX_SPLIT_PASSES):
        conflicts = _find_conflicts(boxes, cluster_index, pair_boxes, pair_verb)
        if not conflicts:
            break
        for cluster, seeds in conflicts.items():
            _split_cluster(boxes, is_object, cluster_index, np.flatnonzero(cluster_index == cluster), seeds)
    return cluster_index


def _find_conflicts(
    boxes: Float[np.ndarray, "boxes 4"],
    cluster_index: Int[np.ndarray, " boxes"],
    pair_boxes: Int[np.ndarray, "pairs 2"],
    pair_verb: Int[np.ndarray, " pairs"],
) -> dict[int, list[int]]:
    """Maps each cluster to its boxes that the labels show to be different instances.

    These are the human and the object of one pair, and the boxes of two pairs with one verb that would be merged.
    """
    clusters = [*cluster_index.tolist(), -1]
    conflicts: dict[int, list[int]] = {}
    merged_pairs: dict[tuple[int, int, int], list[tuple[int, int]]] = {}
    for (human, target), verb in zip(pair_boxes.tolist(), pair_verb.tolist(), strict=True):
        if clusters[human] == clusters[target]:
            conflicts.setdefault(clusters[human], [human, target])
        merged_pairs.setdefault((clusters[human], clusters[target], verb), []).append((human, target))
    for (_, object_cluster, _), pairs in merged_pairs.items():
        if len(pairs) > 1:
            roles = np.array(pairs).T[: 1 if object_cluster < 0 else 2]
            members = roles[box_iou(boxes[roles[:, :1]], boxes[roles]).min(axis=1).argmin()]
            seeds = members[np.unique(boxes[members], axis=0, return_index=True)[1]].tolist()
            if len(seeds) > 1:
                conflicts.setdefault(clusters[seeds[0]], seeds)
    return conflicts


def _split_cluster(
    boxes: Float[np.ndarray, "boxes 4"],
    is_object: Bool[np.ndarray, " boxes"],
    cluster_index: Int[np.ndarray, " boxes"],
    members: Int[np.ndarray, " members"],
    seeds: list[int],
) -> None:
    """Assigns each member to the seed with the highest IoU. On a tie, the seed with the member's role wins."""
    member_boxes, best_iou = boxes[members], np.full(len(members), -1.0)
    for seed in seeds:
        iou = box_iou(member_boxes, boxes[seed]) + _ROLE_TIE_BREAK * (is_object[members] == is_object[seed])
        cluster_index[members[iou > best_iou]] = seed
        best_iou = np.maximum(best_iou, iou)
