"""Selects anchor actions and computes their groups (ACP, Sec. 3.2)."""

import numpy as np
from jaxtyping import Bool, Float, Int


def select_anchors(present: Float[np.ndarray, "verbs verbs"], limit: int | None = None) -> Int[np.ndarray, " anchors"]:
    """Selects mutually exclusive verbs by non-exclusive suppression (Algorithm 1).

    Exclusiveness is computed once, and the lowest index wins a tie. A verb that never occurs is not selected.

    Args:
        present: The co-occurrence matrix C of Eq. 1.
        limit: The maximum number of anchors, or None for no limit.

    Returns:
        The verb index of each anchor, by descending exclusiveness.
    """
    exclusiveness = (present == 0).sum(axis=1)
    is_candidate = np.diag(present) > 0
    anchors: list[int] = []
    for verb in np.argsort(-exclusiveness, kind="stable"):
        if is_candidate[verb] and len(anchors) != limit:
            anchors.append(verb)
            is_candidate &= present[verb] == 0
    return np.array(anchors, np.int32)


def compute_action_groups(
    labels: Bool[np.ndarray, "samples verbs"], anchors: Int[np.ndarray, " anchors"]
) -> Bool[np.ndarray, "anchors+1 verbs"]:
    """Computes the action groups of Eq. 3.

    Args:
        labels: The verbs of each sample.
        anchors: The verb index of each anchor.

    Returns:
        The regular verbs that occur with each anchor and, in the last row ("other"), without any anchor.
    """
    has_anchor = labels[:, anchors]
    conditions = np.column_stack([has_anchor, ~has_anchor.any(axis=1)])
    groups = np.stack([labels[condition].any(axis=0) for condition in conditions.T])
    groups[:, anchors] = False
    return groups
