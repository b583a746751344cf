"""Action co-occurrence priors, computed from a multi-hot label matrix (ACP, Sec. 3.1)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

RELATIONS = ("prerequisite", "exclusive", "overlapping")
_CHUNK_SAMPLES = 8192  # the number of samples converted to float64 at a time


class Cooccurrence(NamedTuple):
    """Conditional verb frequencies. The field names are part of the keys of `priors.npz`."""

    present: Float[np.ndarray, "*objects verbs verbs"]  # C[i, j] = p(j | i), Eq. 1
    absent: Float[np.ndarray, "*objects verbs verbs"]  # C'[i, j] = p(j | not i), Eq. 2
    occurrences: Int[np.ndarray, "*objects verbs"]  # the number of samples with each verb


def cooccurrence(labels: Shaped[np.ndarray, "samples verbs"]) -> Cooccurrence:
    """Computes the co-occurrence matrices of Eq. 1 and 2.

    Args:
        labels: The verbs of each sample, as booleans or as 0 and 1.

    Returns:
        The matrices. A row whose condition no sample meets is zero.
    """
    joint_counts = np.zeros((np.shape(labels)[1],) * 2)
    for start in range(0, len(labels), _CHUNK_SAMPLES):
        chunk = np.asarray(labels[start : start + _CHUNK_SAMPLES], np.float64)
        joint_counts += chunk.T @ chunk
    counts = np.diag(joint_counts)
    present = joint_counts / np.maximum(counts, 1)[:, None]
    absent = (counts - joint_counts) / np.maximum(len(labels) - counts, 1)[:, None]
    return Cooccurrence(present.astype(np.float32), absent.astype(np.float32), counts.astype(np.int32))


def compute_cooccurrence_by_object(
    labels: Bool[np.ndarray, "samples verbs"],
    object_class: Int[np.ndarray, " samples"],
    slots: Int[np.ndarray, "objects slots"],
) -> Cooccurrence:
    """Computes C_o and C'_o of Eq. 15 from the samples of each object class.

    Args:
        labels: The verbs of each sample.
        object_class: The object class of each sample.
        slots: The verbs of each object class, padded with -1.

    Returns:
        Matrices indexed by slot, with a leading axis of object classes.
    """
    tables = [cooccurrence(labels[object_class == index][:, verbs] & (verbs >= 0)) for index, verbs in enumerate(slots)]
    return Cooccurrence(*map(np.stack, zip(*tables, strict=True)))


def classify_relations(present: Float[np.ndarray, "verbs verbs"], prerequisite: float, exclusive: float) -> np.ndarray:
    """Classifies the relation of each verb j to each verb i.

    Args:
        present: p(j | i) at [i, j].
        prerequisite: The minimum p(j | i) of a prerequisite.
        exclusive: The maximum p(j | i) of an exclusive verb.

    Returns:
        One of `RELATIONS` at each [i, j], or "" on the diagonal and where either verb never occurs.
    """
    occurs = np.diag(present) > 0
    is_defined = np.outer(occurs, occurs) & ~np.eye(len(present), dtype=bool)
    relations = np.select([present >= prerequisite, present <= exclusive], RELATIONS[:2], RELATIONS[2])
    return np.where(is_defined, relations, "")
