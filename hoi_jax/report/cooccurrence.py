"""Heat maps of the co-occurrence priors (ACP, Fig. 2)."""

from collections.abc import Sequence

import numpy as np

from hoi_jax.image.priors import Cooccurrence
from hoi_jax.report.figures import Plot, truncate_label
from hoi_jax.report.heat_maps import plot_heat_maps

_HEADINGS = {"present": "C: p(verb | given verb)", "absent": "C': p(verb | not the given verb)"}


def plot_cooccurrence(
    priors: Cooccurrence,
    verbs: Sequence[str],
    title: str = "",
    *,
    matrices: Sequence[str] = ("present", "absent"),
    most_verbs: int = 120,
) -> Plot:
    """Plots co-occurrence matrices side by side. A verb that never occurs has a gray row.

    Args:
        priors: The co-occurrences of one object, or of all objects.
        verbs: The name of each verb in `priors`.
        title: The figure's title.
        matrices: The matrices to plot: "present" is C, and "absent" is C'.
        most_verbs: The maximum number of verbs. The most frequent are plotted.

    Returns:
        The figure.
    """
    indices = np.sort(np.argsort(-priors.occurrences, kind="stable")[:most_verbs])
    title = truncate_label(title)
    if len(indices) < len(verbs):
        title += f" (the {len(indices)} most frequent of {len(verbs):,} verbs)"
    occurs, submatrix = priors.occurrences[indices, None] > 0, np.ix_(indices, indices)
    panels = {_HEADINGS[name]: np.where(occurs, getattr(priors, name)[submatrix], np.nan) for name in matrices}
    names = [verbs[index] for index in indices]
    return plot_heat_maps(panels, names, names, ("verb", "given verb"), title)
