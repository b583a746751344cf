"""Computes V-COCO's agent AP and role AP."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.metrics import matching
from hoi_jax.metrics.bootstrap import ImageCounts, compute_bootstrap_interval, resample_average_precision
from hoi_jax.metrics.matching import GroupedPairs, MatchRules, Ranking, RowIndices
from hoi_jax.metrics.precision import argsort_within_groups, average_defined_scores, average_precision
from hoi_jax.records import NO_OBJECT, Interactions, factorize_strings, find_indices
from hoi_jax.vocabularies import ACTION_OF_ROLE, VCOCO_ROLES, format_role_verb

_ACTIONS = tuple(VCOCO_ROLES)
_ROLES = tuple(ACTION_OF_ROLE)
_VERBS = (*_ACTIONS, *_ROLES)
_METRICS = {
    "agent": (_ACTIONS, MatchRules()),
    "role_scenario_1": (_ROLES, MatchRules()),
    "role_scenario_2": (_ROLES, MatchRules(any_object_if_none=True)),
}
# Papers exclude these verbs from their means, because they have very few examples.
_POINT_VERBS = ("point", format_role_verb("point", "instr"))
_TEMPLATE_ROLE_BOX = (0, 0, 1.1, 1.1)  # the box that a `CacheTemplate` returns for an absent role, in continuous pixels


def score_v_coco(
    truth: Interactions, predictions: Interactions, image_counts: ImageCounts | None = None
) -> dict[str, Any]:
    """Computes the AP of V-COCO's actions and roles. Object classes are ignored.

    Args:
        truth: The ground truth.
        predictions: Scored triplets.
        image_counts: Resamples of the images. They add `interval`, with the confidence interval of each mean.

    Returns:
        The mean APs `agent`, `role_scenario_1` and `role_scenario_2` without the action `point`, the same keys with
        the suffix `_with_point`, and `per_class`, in percent.
    """
    per_class: dict[str, dict[str, float | None]] = {key: dict.fromkeys(verbs) for key, (verbs, _) in _METRICS.items()}
    resampled: dict[str, dict[str, np.ndarray]] = {key: {} for key in _METRICS}
    for verb, true_pairs, pairs, image in _iterate_verbs(rank_v_coco(truth, predictions), predictions):
        for key in (key for key in _METRICS if verb in per_class[key]):
            is_match = matching.assign_matches(true_pairs, pairs, _METRICS[key][1]) >= 0
            per_class[key][verb] = average_precision(is_match, len(true_pairs.group), None)
            if image_counts is not None:
                true_image = truth.image[truth.verb == verb]
                resampled[key][verb] = resample_average_precision(is_match, image, true_image, image_counts, None)
    result: dict[str, Any] = {}
    intervals = {}
    for suffix, excluded_verbs in (("", _POINT_VERBS), ("_with_point", ())):
        for key, ap in per_class.items():
            result[key + suffix] = average_defined_scores(ap[verb] for verb in ap if verb not in excluded_verbs)
            if image_counts is not None:
                scores = (scores for verb, scores in resampled[key].items() if verb not in excluded_verbs)
                intervals[key + suffix] = compute_bootstrap_interval(result[key + suffix], scores)
    return result | ({"interval": intervals} if intervals else {}) | {"per_class": per_class}


def _iterate_verbs(
    ranking: Ranking, predictions: Interactions
) -> Iterator[tuple[str, GroupedPairs, GroupedPairs, RowIndices]]:
    """Yields each verb that has ground truth, with its true pairs, its ranked predictions and their images.

    The default predictions of `CacheTemplate`s are added here, for one verb at a time: as rows of `predictions` they
    would need about 25 times its memory.
    """
    assert predictions.score is not None
    score, template_index = predictions.score[ranking.row], predictions.template_index
    template = np.full(len(score), -1) if template_index is None else template_index[ranking.row]
    templates, template_rows = np.unique(template, return_index=True)
    template_rows = template_rows[templates >= 0]
    template_rows = template_rows[np.argsort(ranking.image[template_rows], kind="stable")]
    for label in np.unique(ranking.true_label).tolist():
        verb_rows = np.flatnonzero(ranking.label == label)
        default_rows = template_rows[~np.isin(template[template_rows], template[verb_rows])]
        position = np.count_nonzero(score[verb_rows] >= 0)
        rows = np.concatenate([verb_rows[:position], default_rows, verb_rows[position:]])
        pairs = GroupedPairs(*(column[rows] for column in ranking.pairs))
        pairs.object[position : position + len(default_rows)] = np.nan if label < len(_ACTIONS) else _TEMPLATE_ROLE_BOX
        true_pairs = GroupedPairs(*(column[ranking.true_label == label] for column in ranking.true_pairs))
        yield _VERBS[label], true_pairs, pairs, ranking.image[rows]


def rank_v_coco(truth: Interactions, predictions: Interactions) -> Ranking:
    """Selects and sorts the predicted actions and roles that V-COCO counts.

    Args:
        truth: The ground truth.
        predictions: Scored triplets.

    Returns:
        The true and the ranked predicted pairs, grouped by person, with the rules of scenario 1.
    """
    assert predictions.score is not None
    true_label, label = _encode_verbs(truth), _encode_verbs(predictions)
    if unknown_verbs := sorted(set(truth.verb[true_label < 0].tolist())):
        names = format_truncated_list(unknown_verbs)
        raise InputError(f"The v-coco protocol is for V-COCO's actions and roles, but the truth has {names}.")
    rows, image = matching.align_prediction_rows(truth, predictions)
    rows = rows[label[rows] >= 0]
    rows = rows[argsort_within_groups(label[rows], predictions.score[rows])]

    person_image, person_box, is_labeled = _list_people(truth)
    person = matching.find_nearest_boxes(person_image, person_box, image[rows], predictions.human[rows])
    is_counted = (person < 0) | is_labeled[person]
    rows, person = rows[is_counted], person[is_counted]
    labeled_image = np.where(is_labeled, person_image, -1)
    true_person = matching.find_nearest_boxes(labeled_image, person_box, truth.image, truth.human)

    # A prediction is matched only against its nearest person, even if another person would make it a true positive.
    true_pairs = _build_pairs(true_person, true_label, truth.human, truth.object)
    pairs = _build_pairs(person, label[rows], predictions.human[rows], predictions.object[rows])
    classes = [(verb, NO_OBJECT) for verb in _VERBS]
    return Ranking(classes, true_label, true_pairs, rows, image[rows], label[rows], pairs, MatchRules())


def _encode_verbs(triplets: Interactions) -> RowIndices:
    verbs, verb_index = factorize_strings(triplets.verb)
    return find_indices(_VERBS, verbs)[verb_index]


def _list_people(
    truth: Interactions,
) -> tuple[Int[np.ndarray, " people"], Float[np.ndarray, "people 4"], Bool[np.ndarray, " people"]]:
    """Returns each person's image index, box and labeled flag, ordered so that an image's first person wins ties."""
    agents = np.column_stack([truth.image, truth.human])
    agents = agents[np.sort(np.unique(agents, axis=0, return_index=True)[1])]
    image = np.concatenate([agents[:, 0].astype(int), truth.idle_image, truth.ignore_image])
    is_labeled = np.arange(len(image)) < len(image) - len(truth.ignore_image)
    order = np.argsort(is_labeled == np.isin(image, truth.ignore_first), kind="stable")
    return image[order], np.concatenate([agents[:, 1:], truth.idle_box, truth.ignore_box])[order], is_labeled[order]


def _build_pairs(
    person: RowIndices, label: RowIndices, human: Float[np.ndarray, "rows 4"], role_box: Float[np.ndarray, "rows 4"]
) -> GroupedPairs:
    """Drops the role box of actions, which match on the person alone, and all-zero boxes, which mean no object."""
    is_absent = (label < len(_ACTIONS)) | ~role_box.any(1)
    return GroupedPairs(person, human, np.where(is_absent[:, None], np.nan, role_box))
