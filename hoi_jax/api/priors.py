"""`priors`: tables and heat maps of a dataset's co-occurrence priors."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from hoi_jax.api.arguments import reject_urls, to_name_tuple
from hoi_jax.data.images.class_table import ClassTable
from hoi_jax.data.images.dataset import PreparedImages
from hoi_jax.errors import InputError, format_suggestion
from hoi_jax.image.priors import Cooccurrence, classify_relations
from hoi_jax.io.files import PathLike, check_output_available, write_atomically
from hoi_jax.io.storage import parse_storage_path
from hoi_jax.names import canonicalize_name
from hoi_jax.report.cooccurrence import plot_cooccurrence
from hoi_jax.report.figures import make_file_stem, save_figure
from hoi_jax.report.prior_tables import OTHER_ANCHOR, NamedPriors, VerbPriors, write_prior_tables
from hoi_jax.tasks.images.metadata import compute_priors

logger = logging.getLogger(__name__)

_DEFAULT_PLOT_COUNT = 6


@reject_urls("data")
def priors(
    data: PathLike,
    out: PathLike | None = None,
    *,
    level: str = "image",
    max_anchors: int = 0,
    prerequisite: float = 0.8,
    exclusive: float = 0.01,
    objects: Collection[str] = (),
) -> NamedPriors:
    """Counts verb co-occurrences in the training labels, and selects ACP's anchors and groups.

    Args:
        data: A directory of prepared images.
        out: A new directory for the tables and heat maps.
        level: The unit in which verbs co-occur: `image`, as in the paper, or `pair`.
        max_anchors: The maximum number of anchors, or 0 for no limit.
        prerequisite: The minimum p(j | i) at which verb j is a prerequisite of verb i.
        exclusive: The maximum p(j | i) at which verb j is exclusive of verb i. Between the two, they overlap.
        objects: The object classes to plot, or `all`. By default, the 6 with the most labels. The tables include all.

    Returns:
        The pooled and per-object priors, the anchors and the groups, by name.

    Raises:
        InputError: If an argument is invalid, or `out` exists.
    """
    if not 0 <= exclusive < prerequisite <= 1:
        raise InputError(
            f"`exclusive={exclusive:g}` must be less than `prerequisite={prerequisite:g}`, both in [0, 1]."
        )
    if max_anchors < 0:
        raise InputError(f"`max_anchors` must be at least 0, not {max_anchors}.")
    if out is not None:
        check_output_available(Path(out))
    dataset = PreparedImages(parse_storage_path(data))
    class_table, verbs = ClassTable(dataset.vocabulary), np.array(dataset.vocabulary.verbs, dtype=object)
    action_priors = compute_priors([dataset.read_truth("train")], class_table, level, max_anchors)

    def build_verb_priors(names: np.ndarray, matrices: Cooccurrence) -> VerbPriors:
        return VerbPriors(tuple(names), matrices, classify_relations(matrices.present, prerequisite, exclusive))

    by_object = {}
    for name, index in class_table.object_indices.items():
        present, absent, occurrences = (values[index] for values in action_priors.by_object)
        count = np.count_nonzero(class_table.slots[index] >= 0)
        matrices = Cooccurrence(present[:count, :count], absent[:count, :count], occurrences[:count])
        by_object[name] = build_verb_priors(verbs[class_table.slots[index, :count]], matrices)
    anchors = tuple(verbs[action_priors.anchors])
    groups = dict(zip((*anchors, OTHER_ANCHOR), (tuple(verbs[group]) for group in action_priors.groups), strict=True))
    result = NamedPriors(build_verb_priors(verbs, action_priors.pooled), by_object, anchors, groups)
    plotted_objects = _select_plotted_objects(by_object, to_name_tuple(objects))
    if out is not None:
        _write_outputs(result, plotted_objects, Path(out))
    return result


def _select_plotted_objects(by_object: Mapping[str, VerbPriors], objects: tuple[str, ...]) -> Collection[str]:
    if not objects:
        return sorted(by_object, key=lambda name: -by_object[name].cooccurrence.occurrences.sum())[:_DEFAULT_PLOT_COUNT]
    if objects == ("all",):
        return by_object
    names = set(map(canonicalize_name, objects))
    if unknown := sorted(names - set(by_object)):
        raise InputError(f"`objects`: {unknown[0]} is not in the vocabulary.{format_suggestion(unknown[0], by_object)}")
    return names


def _write_outputs(result: NamedPriors, objects: Collection[str], out: Path) -> None:
    with write_atomically(out.resolve()) as directory:
        write_prior_tables(result, directory)
        figure = plot_cooccurrence(result.pooled.cooccurrence, result.pooled.verbs, "all objects")
        save_figure(figure, directory / "pooled.png")
        for index, (name, object_priors) in enumerate(result.by_object.items()):
            if name in objects:
                title = name or "no object"
                figure = plot_cooccurrence(object_priors.cooccurrence, object_priors.verbs, title)
                save_figure(figure, directory / "objects" / f"{make_file_stem(index, title)}.png")
    if len(objects) < (object_count := len(result.by_object)):
        logger.info(
            "Plotted %d of %d objects. Pass `objects=NAME` or `objects=all` for more.", len(objects), object_count
        )
