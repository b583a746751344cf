"""Scores a trained model on held-out data."""

from collections.abc import Collection
from typing import Any

from hoi_jax.api.arguments import reject_unsupported_options, reject_urls, to_name_tuple
from hoi_jax.config import Overrides
from hoi_jax.errors import InputError
from hoi_jax.io.files import PathLike
from hoi_jax.io.storage import parse_storage_path
from hoi_jax.metrics.seeds import summarize_seeds
from hoi_jax.tasks.registry import get_task
from hoi_jax.training.seeds import open_comparable_seeds
from hoi_jax.training.task import EvaluationOptions
from hoi_jax.training.workdir import Workdir


@reject_urls("workdir", "data")
def evaluate(
    workdir: PathLike,
    *,
    data: PathLike | None = None,
    split: str | None = None,
    protocol: str | None = None,
    image_labels: PathLike | None = None,
    fold: str | None = None,
    background: Collection[str] = (),
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """Scores a trained model on held-out data. The result equals that of `predict` followed by `score`.

    Several seeds give their mean, its confidence interval, and their standard deviation.

    Args:
        workdir: The work directory of a trained or imported model, or its `gs://` URL.
        data: Prepared data. By default, the run's training data. Training examples in it are never scored.
        split: `test`, or `val` for tuning settings. By default `test`, if the data has that split.
        protocol: The scoring protocol, as for `score`.
        image_labels: For images, HICO's `anno.mat`, which the `known-object` protocol requires.
        fold: For videos, the only fold to score. By default, the mean and standard deviation over all folds.
        background: For videos, labels to exclude from F1@k and the edit score, as for `score`.
        overrides: New values for the config's `predict` keys.

    Returns:
        `protocol` and the scores in percent, as `hoi-jax evaluate --json` prints them.
    """
    runs, missing_seeds = open_comparable_seeds(workdir, fold, overrides)
    options = build_evaluation_options(runs[0], data, split, protocol, image_labels, fold, background)
    scores = {run.config.seed: get_task(run.config).evaluate(run, options).scores for run in runs}
    if runs[0].path == parse_storage_path(workdir) and len(runs) == 1 and not missing_seeds:
        return scores[runs[0].config.seed]
    return summarize_seeds(scores) | ({"missing_seeds": missing_seeds} if missing_seeds else {})


def build_evaluation_options(
    run: Workdir,
    data: PathLike | None,
    split: str | None,
    protocol: str | None,
    image_labels: PathLike | None,
    fold: str | None,
    background: Collection[str],
) -> EvaluationOptions:
    """Validates the arguments of `evaluate` for a run's task.

    Args:
        run: The run to evaluate.
        data: As for `evaluate`.
        split: As for `evaluate`.
        protocol: As for `evaluate`.
        image_labels: As for `evaluate`.
        fold: As for `evaluate`.
        background: As for `evaluate`.

    Returns:
        The argument of `Task.evaluate`.
    """
    if split not in (None, "test", "val"):
        raise InputError(f"`split={split}` is invalid. Expected test or val.")
    task = get_task(run.config)
    options = EvaluationOptions(data, split, protocol, image_labels, fold, to_name_tuple(background or ()))
    reject_unsupported_options(task.name, task.unsupported_options, **options._asdict())
    return options
