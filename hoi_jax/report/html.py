"""Rendering of a run's analysis as one self-contained HTML page, from the Jinja2 templates in `templates/`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import numpy as np

from hoi_jax.data.videos.folds import RANDOM_SPLIT_FOLD
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.image.priors import Cooccurrence
from hoi_jax.io.storage import StoragePath
from hoi_jax.metrics.error_analysis import OUTCOMES, MatchResults
from hoi_jax.report.analysis import ImageRunAnalysis, RunAnalysis, VideoRunAnalysis
from hoi_jax.report.cases import Case, best_cases, overlooked_cases, worst_cases
from hoi_jax.report.classes import OUTCOME_COLORS, plot_ap_by_count, plot_false_positives
from hoi_jax.report.confusion import plot_confusion
from hoi_jax.report.cooccurrence import plot_cooccurrence
from hoi_jax.report.curves import list_metrics, plot_curves
from hoi_jax.report.figures import Plot, render_svg, truncate_label
from hoi_jax.report.formatting import format_score
from hoi_jax.report.overlays import plot_case
from hoi_jax.report.timelines import Timeline, find_attention_pairs, plot_attention, plot_timeline
from hoi_jax.tasks.images.metadata import ImageModelMetadata

# The first bytes of every report, by which `check_report_path` recognizes the reports of all releases.
_SIGNATURE = '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="hoi-jax">'
_IMAGE_SCORE_NAMES = {
    "full": "Full",
    "rare": "Rare",
    "non_rare": "Non-rare",
    "unseen": "Unseen",
    "seen": "Seen",
    "agent": "Agent",
    "role_scenario_1": "Role, scenario 1",
    "role_scenario_2": "Role, scenario 2",
}
_EXTREME_CLASS_COUNT, _MAX_PRIOR_VERBS, _MAX_PRIOR_OBJECTS = 5, 30, 4


def check_report_path(path: StoragePath) -> None:
    """Checks that writing a report would replace no other kind of file.

    Args:
        path: The path of the new report.

    Raises:
        InputError: `path` exists and is not a report.
    """
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_SIGNATURE)) == _SIGNATURE.encode():
                return
    if path.exists():
        raise InputError(f"{path} exists, and is not a report of hoi-jax. Pass another file as `out`, or remove it.")


def render_report(analysis: RunAnalysis, photos: Mapping[str, Path]) -> str:
    """Renders the report. Autoescaping ensures that the names of classes, images and videos remain text.

    Args:
        analysis: The analysis of an image run or a video run.
        photos: The photo of each image that has one.

    Returns:
        The HTML page.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hoi_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"thousands": "{:,}".format, "truncate_label": truncate_label}
    functions: list[Any] = [
        plot_ap_by_count,
        plot_attention,
        plot_case,
        plot_confusion,
        plot_curves,
        plot_false_positives,
    ]
    functions += [plot_timeline, _plot_priors, render_svg, format_score, _format_scores, format_truncated_list, zip]
    functions += [list_metrics, find_attention_pairs, _select_score_names, _build_class_rows, _abbreviate_class_rows]
    functions += [_select_galleries, _select_timelines, _sort_labels_by_duration]
    environment.globals |= {function.__name__.lstrip("_"): function for function in functions}
    environment.globals.update(OUTCOMES=OUTCOMES, OUTCOME_COLORS=OUTCOME_COLORS, RANDOM_SPLIT_FOLD=RANDOM_SPLIT_FOLD)
    template = environment.get_template("videos.html" if isinstance(analysis, VideoRunAnalysis) else "images.html")
    with matplotlib.style.context("default"):  # The page must not depend on the user's Matplotlib settings.
        return template.render(analysis=analysis, photos=photos, SIGNATURE=_SIGNATURE).lstrip()


def _format_scores(scores: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    return [format_score(scores.get(key)) for key in keys]


def _select_score_names(scores: Mapping[str, Any]) -> dict[str, str]:
    """Returns the display name of each defined score. Without rare classes, "non_rare" would repeat "full"."""
    names = {key: name for key, name in _IMAGE_SCORE_NAMES.items() if scores.get(key) is not None}
    return {key: name for key, name in names.items() if key != "non_rare" or "rare" in names}


def _build_class_rows(analysis: ImageRunAnalysis) -> list[list[str]]:
    """Returns each class's name, AP, training pairs, true triplets and top-ranked outcomes, by descending AP."""
    matches = analysis.verdicts
    assert matches is not None
    counts = dict(zip(matches.classes, np.c_[matches.count_positives(), matches.counts(True)].tolist(), strict=True))
    ap = {name: score for name, score in analysis.ap.items() if score is not None}
    return [
        [
            f"{name} (unseen)" if name in analysis.unseen else name,
            format_score(ap[name]),
            *(f"{count:,}" for count in (analysis.training_pairs.get(name, 0), *counts[name])),
        ]
        for name in sorted(ap, key=lambda name: -ap[name])
    ]


def _abbreviate_class_rows(rows: Sequence[list[str]]) -> list[list[str]]:
    """Returns the first four columns of the best and worst classes."""
    short_rows = [[truncate_label(name), *cells[:3]] for name, *cells in rows]
    if (omitted_count := len(rows) - 2 * _EXTREME_CLASS_COUNT) > 1:
        short_rows[_EXTREME_CLASS_COUNT:-_EXTREME_CLASS_COUNT] = [[f"… {omitted_count:,} more", "", "", ""]]
    return short_rows


def _select_galleries(matches: MatchResults, photos: Mapping[str, Path]) -> dict[str, list[Case]]:
    false_positives = [case for outcome in OUTCOMES[1:] for case in worst_cases(matches, outcome)]
    galleries = {
        "Best: true positives with the highest scores": best_cases(matches),
        "Worst: false positives with the highest scores": false_positives,
        "Overlooked: true triplets that are missed or have the lowest scores": overlooked_cases(matches),
    }
    if photos and not all(case.image in photos for cases in galleries.values() for case in cases):
        galleries["Best among the images that have a photo"] = best_cases(matches, images=photos)
    return galleries


def _plot_priors(metadata: ImageModelMetadata) -> Iterator[Plot]:
    """Yields C and C' over all objects, then C of the most frequent objects that have several verbs."""
    table, priors = metadata.class_table, metadata.priors
    verbs, objects = table.vocabulary.verbs, table.vocabulary.objects
    for matrix in ("present", "absent"):
        yield plot_cooccurrence(priors.pooled, verbs, "all objects", matrices=[matrix], most_verbs=_MAX_PRIOR_VERBS)
    verb_counts = (table.slots >= 0).sum(axis=1)
    by_frequency = np.argsort(-priors.by_object.occurrences.sum(axis=1), kind="stable")
    for index in by_frequency[verb_counts[by_frequency] > 1][:_MAX_PRIOR_OBJECTS] if len(objects) > 1 else ():
        slots = slice(verb_counts[index])
        present, absent, occurrences = (values[index] for values in priors.by_object)
        object_priors = Cooccurrence(present[slots, slots], absent[slots, slots], occurrences[slots])
        names, title = [verbs[verb] for verb in table.slots[index, slots]], objects[index] or "no object"
        yield plot_cooccurrence(object_priors, names, title, matrices=["present"], most_verbs=_MAX_PRIOR_VERBS)


def _select_timelines(timelines: Sequence[Timeline]) -> list[tuple[str, Timeline]]:
    """Returns the best, median and two worst timelines. Where indices coincide, the extremes' names apply."""
    count = len(timelines)
    rank_names = {count // 2: "Median", count - 2: "Second worst", count - 1: "Worst"} | {0: "Best"}
    return [(name, timelines[index]) for index, name in sorted(rank_names.items()) if index >= 0]


def _sort_labels_by_duration(timelines: Sequence[Timeline]) -> list[str]:
    frame_counts = Counter[str]()
    for segment in (segment for timeline in timelines for segment in timeline.truth):
        frame_counts[segment.label] += segment.end - segment.start
    return [label for label, _ in frame_counts.most_common()]
