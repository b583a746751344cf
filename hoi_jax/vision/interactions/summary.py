"""Selects the highest-scoring pairs of a picture, and formats them as text or as overlay marks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hoi_jax.records import Interactions
from hoi_jax.vision.drawing import Mark, get_color
from hoi_jax.vision.interactions.captions import NO_INTERACTION

_MAX_PAIRS = 10


class PairSummary(NamedTuple):
    """A person's box, an object's box and class, and their verbs."""

    human: tuple[float, ...]
    object: tuple[float, ...]  # empty for the verbs without an object
    object_class: str
    verbs: list[tuple[str, float]]  # with their scores, in descending order


def summarize_top_pairs(triplets: Interactions, threshold: float) -> list[PairSummary]:
    """Selects the pairs to display. `no_interaction` is ignored.

    Args:
        triplets: The scored triplets of one picture.
        threshold: The minimum score of a verb.

    Returns:
        At most ten pairs, in descending order of their highest score.
    """
    assert triplets.score is not None
    pairs: dict[tuple, PairSummary] = {}
    rows = np.flatnonzero((triplets.score >= threshold) & (triplets.verb != NO_INTERACTION))
    for row in rows[np.argsort(-triplets.score[rows], kind="stable")]:
        object_box = () if np.isnan(triplets.object[row, 0]) else tuple(triplets.object[row].tolist())
        key = tuple(triplets.human[row].tolist()), object_box, triplets.object_class[row]
        pairs.setdefault(key, PairSummary(*key, [])).verbs.append((triplets.verb[row], triplets.score[row]))
    return list(pairs.values())[:_MAX_PAIRS]


def format_top_pairs(triplets: Interactions, threshold: float) -> str:
    """Formats the pairs of `summarize_top_pairs` for printing.

    Args:
        triplets: The scored triplets of one picture.
        threshold: The minimum score of a verb.

    Returns:
        A line with the picture's name, and a numbered line for each pair.
    """
    assert triplets.score is not None
    lines = [f"{triplets.images[0]}:"]
    for number, pair in enumerate(summarize_top_pairs(triplets, threshold), 1):
        object_text = f" and {pair.object_class} {list(map(round, pair.object))}" if pair.object else ""
        verbs = ", ".join(f"{verb} {score:.2f}" for verb, score in pair.verbs)
        lines.append(f"{number:4}. person {list(map(round, pair.human))}{object_text}: {verbs}")
    if not len(triplets.score):
        lines[0] += " no person with an object"
    elif len(lines) == 1:
        max_score = triplets.score[triplets.verb != NO_INTERACTION].max(initial=0)
        lines[0] += f" no interaction scores {threshold:g} (the highest score is {max_score:.3f})"
    return "\n".join(lines)


def build_pair_marks(triplets: Interactions, threshold: float) -> Iterator[Mark]:
    """Labels the pairs of `summarize_top_pairs` with their printed number and their top verb.

    Args:
        triplets: The scored triplets of one picture.
        threshold: The minimum score of a verb.

    Yields:
        The marks of each pair, colored by person.
    """
    pairs = summarize_top_pairs(triplets, threshold)
    people = list(dict.fromkeys(pair.human for pair in pairs))
    for number, pair in enumerate(pairs, 1):
        color, (verb, score) = get_color(people.index(pair.human)), pair.verbs[0]
        label = " ".join(filter(None, (f"{number}.", verb, pair.object_class, f"{score:.2f}"))).replace("_", " ")
        if pair.object:
            yield from (Mark(pair.human, "", color), Mark(pair.object, label, color, pair.human))
        else:
            yield Mark(pair.human, label, color)
