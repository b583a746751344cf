"""The co-occurrence priors, anchors and groups as CSV tables."""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoi_jax.image.priors import RELATIONS, Cooccurrence
from hoi_jax.io.csv import write_table

OTHER_ANCHOR = "(other)"  # the anchor of the samples that have no anchor verb
_MATRIX_HEADER = ("given", "verb", "given_samples", "c", "c_prime", "relation")


class VerbPriors(NamedTuple):
    """The co-occurrences of a set of verbs, with their names."""

    verbs: tuple[str, ...]
    cooccurrence: Cooccurrence
    relations: np.ndarray  # strings, [verbs, verbs]: the relation of each column's verb to each row's verb


class NamedPriors(NamedTuple):
    """The result of `hoi_jax.priors`."""

    pooled: VerbPriors  # over all objects
    by_object: Mapping[str, VerbPriors]  # NO_OBJECT has the verbs without an object
    anchors: tuple[str, ...]  # in selection order
    groups: Mapping[str, tuple[str, ...]]  # the regular verbs of each anchor, and of OTHER_ANCHOR


def write_prior_tables(priors: NamedPriors, directory: Path) -> None:
    """Writes `pooled.csv`, `by_object.csv`, `relations.csv`, `anchors.csv` and `groups.csv`.

    Args:
        priors: The priors.
        directory: The output directory.
    """
    objects = priors.by_object.items()
    write_table(directory / "pooled.csv", _MATRIX_HEADER, _generate_matrix_rows(priors.pooled))
    matrix_rows = ((name, *row) for name, verb_priors in objects for row in _generate_matrix_rows(verb_priors))
    write_table(directory / "by_object.csv", ("object", *_MATRIX_HEADER), matrix_rows)
    relation_rows = ((name, *row) for name, verb_priors in objects for row in _generate_relation_rows(verb_priors))
    write_table(directory / "relations.csv", ("object", "verb", "samples", *RELATIONS), relation_rows)
    sample_counts = dict(zip(priors.pooled.verbs, priors.pooled.cooccurrence.occurrences.tolist(), strict=True))
    anchor_rows = ((rank, verb, sample_counts[verb]) for rank, verb in enumerate(priors.anchors, 1))
    write_table(directory / "anchors.csv", ("rank", "verb", "samples"), anchor_rows)
    group_rows = ((anchor, verb) for anchor, verbs in priors.groups.items() for verb in verbs)
    write_table(directory / "groups.csv", ("anchor", "verb"), group_rows)


def _generate_matrix_rows(priors: VerbPriors) -> Iterator[tuple[object, ...]]:
    matrices = priors.cooccurrence.present, priors.cooccurrence.absent
    present, absent = (matrix.astype(float).round(6).tolist() for matrix in matrices)
    counts, relations = priors.cooccurrence.occurrences.tolist(), priors.relations.tolist()
    for (i, row_verb), (j, column_verb) in product(enumerate(priors.verbs), repeat=2):
        yield row_verb, column_verb, counts[i], present[i][j] if counts[i] else None, absent[i][j], relations[i][j]


def _generate_relation_rows(priors: VerbPriors) -> Iterator[tuple[object, ...]]:
    verbs = np.array(priors.verbs, dtype=object)
    for verb, count, row in zip(verbs, priors.cooccurrence.occurrences.tolist(), priors.relations, strict=True):
        yield verb, count, *(" ".join(verbs[row == relation]) for relation in RELATIONS)
