"""Classifies predicted triplets as true positives or as types of false positive, with the matcher that scores them."""

from collections.abc import Collection
from itertools import compress
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hoi_jax.metrics.matching import GroupedPairs, Ranking, assign_matches, find_best_matches
from hoi_jax.metrics.triplets import format_class_name
from hoi_jax.records import Interactions, factorize_strings

OUTCOMES = ("right", "wrong person", "wrong object", "wrong verb", "duplicate")
TRUE_POSITIVE, WRONG_PERSON, WRONG_OBJECT, WRONG_VERB, DUPLICATE = range(len(OUTCOMES))


class MatchResults(NamedTuple):
    """The outcomes of the predictions that a protocol counts, sorted by class and then by descending score."""

    truth: Interactions
    predictions: Interactions
    classes: tuple[str, ...]
    true_label: Int[np.ndarray, " truths"]  # index into `classes`; -1 for a row that is not analyzed
    row: Int[np.ndarray, " ranked"]  # index into `predictions`
    image: Int[np.ndarray, " ranked"]  # index into `truth.images`
    label: Int[np.ndarray, " ranked"]  # index into `classes`
    outcome: Int[np.ndarray, " ranked"]  # index into OUTCOMES
    true_row: Int[np.ndarray, " ranked"]  # the row of `truth` that determined the outcome, or -1

    def count_positives(self) -> Int[np.ndarray, " classes"]:
        """Counts the true triplets.

        Returns:
            The count for each class.
        """
        return np.bincount(self.true_label[self.true_label >= 0], minlength=len(self.classes))

    def compute_relative_ranks(self) -> Float[np.ndarray, " ranked"]:
        """Ranks the predictions within their classes.

        Returns:
            Each prediction's 0-based rank divided by its class's true triplet count, or infinity if that is 0.
        """
        rank, true_counts = np.arange(len(self.label)) - np.searchsorted(self.label, self.label), self.count_positives()
        return np.where(true_counts[self.label] > 0, rank / true_counts.clip(1)[self.label], np.inf)

    def counts(self, top_ranked: bool = False) -> Int[np.ndarray, "classes outcomes"]:
        """Counts the predictions by class and outcome.

        Args:
            top_ranked: Whether to count only the top N predictions of a class with N true triplets. For a perfect
                model, these are all true positives.

        Returns:
            The counts, with columns in the order of `OUTCOMES`.
        """
        flat_index = self.label * len(OUTCOMES) + self.outcome
        flat_index = flat_index[self.compute_relative_ranks() < 1] if top_ranked else flat_index
        return np.bincount(flat_index, minlength=len(self.classes) * len(OUTCOMES)).reshape(-1, len(OUTCOMES))


def classify_predictions(
    truth: Interactions, predictions: Interactions, ranking: Ranking, verbs: Collection[str] | None = None
) -> MatchResults:
    """Assigns each ranked prediction the first outcome that applies.

    1. right: it is assigned to a true triplet.
    2. duplicate: it overlaps a true triplet that is assigned to a higher-scoring prediction.
    3. wrong verb: its human and object are a true pair.
    4. wrong object: its human is a labeled person.
    5. wrong person: all other cases.

    Args:
        truth: The ground truth.
        predictions: Scored triplets.
        ranking: Their ranking under a protocol.
        verbs: The verbs to analyze, or None for all.

    Returns:
        The outcomes.
    """
    rules, (true_pairs, pairs) = ranking.rules, ranking.split_groups()

    def match_humans(true_group: np.ndarray, true_human: np.ndarray, group: np.ndarray) -> np.ndarray:
        true_humans = GroupedPairs(true_group, true_human, np.broadcast_to(np.nan, true_human.shape))
        humans = GroupedPairs(group, pairs.human, np.broadcast_to(np.nan, pairs.human.shape))
        return find_best_matches(true_humans, humans, rules)

    object_index = factorize_strings(np.array([name for _, name in ranking.classes], object))[1]
    assignment, same_triplet = assign_matches(true_pairs, pairs, rules), find_best_matches(true_pairs, pairs, rules)
    same_pair = find_best_matches(*ranking.split_groups(object_index), rules)
    same_agent = match_humans(true_pairs.group, true_pairs.human, pairs.group)
    person_image, person_box = np.append(truth.image, truth.idle_image), np.vstack([truth.human, truth.idle_box])
    same_person = match_humans(person_image, person_box, ranking.image)

    # A prediction without an object has the wrong verb, unless the person performs that verb on some object.
    is_wrong_verb = np.where(np.isnan(pairs.object[:, 0]), (same_person >= 0) & (same_agent < 0), same_pair >= 0)
    conditions = [assignment >= 0, same_triplet >= 0, is_wrong_verb, same_person >= 0]
    outcome = np.select(conditions, [TRUE_POSITIVE, DUPLICATE, WRONG_VERB, WRONG_OBJECT], WRONG_PERSON)
    candidates = [assignment, same_triplet, np.where(is_wrong_verb, same_pair, -1), same_agent, same_person]
    true_row = np.select([(rows >= 0) & (rows < len(truth.image)) for rows in candidates], candidates, -1)

    is_analyzed = np.array([verbs is None or verb in verbs for verb, _ in ranking.classes], bool)
    new_label = np.where(is_analyzed, np.cumsum(is_analyzed) - 1, -1)
    names, mask = tuple(map(format_class_name, compress(ranking.classes, is_analyzed))), is_analyzed[ranking.label]
    columns = [column[mask] for column in (ranking.row, ranking.image, new_label[ranking.label], outcome, true_row)]
    return MatchResults(truth, predictions, names, new_label[ranking.true_label], *columns)
