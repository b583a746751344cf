"""`compare`: the gain of one model over another, with its confidence interval over seeds."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hoi_jax.api.arguments import reject_unsupported_options, reject_urls
from hoi_jax.api.evaluate import build_evaluation_options
from hoi_jax.data.manifest import list_splits
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.io.files import PathLike, Paths, check_output_available
from hoi_jax.metrics.gains import compute_gains_by_kind, compute_gains_by_sample_count
from hoi_jax.metrics.seeds import IntervalMethod, select_interval_method
from hoi_jax.metrics.triplets import format_class_name
from hoi_jax.report.figures import get_figure_format, save_figure
from hoi_jax.report.gains import plot_gains
from hoi_jax.tasks.images.metadata import ImageModelMetadata, load_image_metadata
from hoi_jax.tasks.registry import get_task
from hoi_jax.tasks.videos.evaluation import evaluate_folds
from hoi_jax.training.seeds import open_comparable_seeds
from hoi_jax.training.task import EvaluationOptions
from hoi_jax.training.workdir import Workdir

logger = logging.getLogger(__name__)

_DEFAULT_BINS = 1, 10, 50, 100, 500


@reject_urls("run", "baseline", "data")
def compare(
    run: Paths,
    baseline: Paths,
    *,
    data: PathLike | None = None,
    split: str | None = None,
    protocol: str | None = None,
    image_labels: PathLike | None = None,
    fold: str | None = None,
    background: Collection[str] = (),
    bins: Sequence[int] = _DEFAULT_BINS,
    plot: PathLike | None = None,
) -> dict[str, Any]:
    """Compares two models on the same held-out data. Image classes are binned by their training pairs (ACP, Fig. 5).

    With several seeds on both sides, each gain has a confidence interval, which is paired if the seeds are the same.

    Args:
        run: A work directory with one or several seeds, or a work directory for each seed.
        baseline: The work directory or directories to compare with.
        data: The prepared data. By default, that of the first run.
        split: `test` (the default) or `val`.
        protocol: The evaluation protocol, as in scoring. V-COCO is compared by role, in scenario 1.
        image_labels: For images, HICO's `anno.mat`, which the `known-object` protocol requires.
        fold: For videos, the only fold to score. By default, the mean over all folds.
        background: For videos, labels to exclude from F1@k and the edit score, as for `score`.
        bins: For images, the number of training pairs at which each bin starts.
        plot: For images, a new `.png`, `.svg` or `.pdf` file in which to plot the gains.

    Returns:
        What `hoi-jax compare --json` prints: `protocol`, and the scores in percent. For images, they are those of
        `all` classes and of the `bins`. For videos, they are by entity kind and metric.

    Raises:
        InputError: If an argument is invalid, or the models are not comparable.
    """
    runs, baselines = _open_runs("run", run, fold), _open_runs("baseline", baseline, fold)
    run_seeds = [workdir.config.seed for workdir in runs]
    method = select_interval_method(run_seeds, [workdir.config.seed for workdir in baselines])
    if method == "paired":
        baselines.sort(key=lambda workdir: run_seeds.index(workdir.config.seed))
    task = get_task(runs[0].config)
    for workdir in (*runs, *baselines):
        workdir.check_task(task.name, f"a comparison with {runs[0].path}")
    data_directory = runs[0].get_data_directory(data)
    options = build_evaluation_options(runs[0], data_directory, split, protocol, image_labels, fold, background)
    comparison: dict[str, Any] = {"runs": len(runs), "baselines": len(baselines), "interval_method": method}
    if task.is_video:
        reject_unsupported_options(task.name, plot=plot, bins=tuple(bins) != _DEFAULT_BINS)
        return comparison | _compare_videos(runs, baselines, options, method)
    if min(bins, default=0) < 0:
        raise InputError(f"`bins` are numbers of training pairs and must be at least 0, not {min(bins)}.")
    if plot is not None:
        get_figure_format(Path(plot))
        check_output_available(Path(plot))
    comparison |= _compare_images(runs, baselines, options, method, sorted(bins))
    if plot is not None:
        save_figure(plot_gains(comparison), Path(plot))
    return comparison


def _open_runs(parameter: str, paths: Paths, fold: str | None) -> list[Workdir]:
    """Opens every seed of the work directories."""
    path_list = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not path_list:
        raise InputError(f"`{parameter}` must name at least one work directory.")
    return [run for path in path_list for run in open_comparable_seeds(path, fold).runs]


def _compare_videos(
    runs: Sequence[Workdir], baselines: Sequence[Workdir], options: EvaluationOptions, method: IntervalMethod
) -> dict[str, Any]:
    results, expected_videos = [], None
    for workdir in (*runs, *baselines):
        scores, folds = evaluate_folds(workdir, options)
        videos = {name: {clip.name for clip in clips} for name, (clips, _) in folds.items()}
        if videos != (expected_videos := expected_videos or videos):
            first, second = (
                ", ".join(f"{len(names)} in {name}" for name, names in side.items())
                for side in (expected_videos, videos)
            )
            raise InputError(
                f"{runs[0].path} and {workdir.path} are scored on different videos: {first}, against {second}. Select "
                "a common `fold`, or pass videos that neither was trained on as `data`."
            )
        results.append(scores)
    summary = {key: results[0][key] for key in ("protocol", "missing_folds") if key in results[0]}
    gains = compute_gains_by_kind(results[: len(runs)], results[len(runs) :], method)
    return summary | {"folds": list(results[0]["folds"])} | gains


def _compare_images(
    runs: Sequence[Workdir],
    baselines: Sequence[Workdir],
    options: EvaluationOptions,
    method: IntervalMethod,
    bins: Sequence[int],
) -> dict[str, Any]:
    workdirs = [*runs, *baselines]
    metadata = _load_common_metadata(workdirs)
    fractions = sorted({workdir.config.data.validation_fraction for workdir in workdirs})
    splits = list_splits(runs[0].get_data_directory(options.data))
    if len(fractions) > 1 and "val" not in splits and (options.split == "val" or "test" not in splits):
        raise InputError(
            f"The runs differ in data.validation_fraction ({format_truncated_list(fractions)}), so they have "
            "different validation images. Compare them on a test split."
        )
    results = [get_task(workdir.config).evaluate(workdir, options).scores for workdir in workdirs]

    is_v_coco = results[0]["protocol"] == "v-coco"
    scores = [result["per_class"]["role_scenario_1"] if is_v_coco else result["per_class"] for result in results]
    if not any(all(class_scores.get(name) is not None for class_scores in scores) for name in scores[0]):
        raise InputError("No class has a score in all runs, so there is nothing to compare.")
    pair_counts = Counter[str]()
    for triplet, count in zip(metadata.class_table.vocabulary.classes, metadata.training_pairs.tolist(), strict=True):
        pair_counts[triplet[0] if is_v_coco else format_class_name(triplet)] += count
    gains = compute_gains_by_sample_count(scores[: len(runs)], scores[len(runs) :], pair_counts, bins, method)
    return {key: results[0][key] for key in ("protocol", "split") if key in results[0]} | gains


def _load_common_metadata(workdirs: Sequence[Workdir]) -> ImageModelMetadata:
    """Returns the metadata of the first run, after checking that the others are comparable with it."""
    first_path, reference = workdirs[0].path, load_image_metadata(workdirs[0].path)
    for workdir in workdirs[1:]:
        metadata = load_image_metadata(workdir.path)
        if metadata.class_table.vocabulary.classes != reference.class_table.vocabulary.classes:
            raise InputError(f"{first_path} and {workdir.path} were trained with different vocabularies.")
        if not np.array_equal(metadata.training_pairs, reference.training_pairs):
            logger.warning(
                "The training labels of %s differ from those of %s, which set the bins.", workdir.path, first_path
            )
    return reference
