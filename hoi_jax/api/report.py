"""Writes a run's results as one HTML page, and exposes the analysis behind it."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from hoi_jax.api.arguments import reject_unsupported_options, reject_urls
from hoi_jax.api.evaluate import build_evaluation_options
from hoi_jax.config import Overrides
from hoi_jax.errors import InputError
from hoi_jax.io.files import PathLike
from hoi_jax.io.storage import StoragePath, parse_storage_path, write_file
from hoi_jax.report.analysis import ANALYZERS, ImageRunAnalysis, RunAnalysis
from hoi_jax.report.html import check_report_path, render_report
from hoi_jax.report.photos import find_photos
from hoi_jax.tasks.registry import get_task
from hoi_jax.training.workdir import Workdir

REPORT_FILENAME = "report.html"


@reject_urls("workdir", "out")
def write_report(
    workdir: PathLike, out: PathLike | None = None, *, photos: PathLike | None = None, **options: Any
) -> StoragePath:
    """Evaluates a run, and writes one HTML page that requires no other file and no network.

    Args:
        workdir: The work directory of a trained or imported model, or its `gs://` URL.
        out: The page; by default `report.html` in the work directory. It may replace only an earlier report.
        photos: For images, a directory with the photos, at any depth. By default only the boxes are drawn.
        **options: The keyword arguments of `examine`.

    Returns:
        The path of the page.
    """
    path = parse_storage_path(workdir) / REPORT_FILENAME if out is None else parse_storage_path(out)
    task = get_task(Workdir(workdir).config)
    reject_unsupported_options(task.name, task.unsupported_options, photos=photos)
    if photos is not None and not Path(photos).is_dir():
        raise InputError(f"`photos={photos}` is not a directory.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"`out={path}` must end in .html.")
    check_report_path(path)
    return write_analysis_report(examine(workdir, **options), path, photos)


@reject_urls("workdir", "data")
def examine(
    workdir: PathLike,
    *,
    data: PathLike | None = None,
    split: str | None = None,
    protocol: str | None = None,
    image_labels: PathLike | None = None,
    fold: str | None = None,
    background: Collection[str] = (),
    overrides: Overrides | None = None,
) -> RunAnalysis:
    """Evaluates a run as `evaluate` does, and retains the results that the plots of `hoi_jax.report` take.

    Args:
        workdir: The work directory of a trained or imported model, or its `gs://` URL.
        data: Prepared data. By default, the run's training data.
        split: `test` or `val`. By default `test`, if the data has that split.
        protocol: The scoring protocol, as for `score`.
        image_labels: For images, HICO's `anno.mat`, which the `known-object` protocol requires.
        fold: For videos, the only fold to score. By default, all folds.
        background: For videos, labels to exclude from F1@k and the edit score, as for `score`.
        overrides: New values for the config's `predict` keys.

    Returns:
        An `ImageRunAnalysis` or a `VideoRunAnalysis`.
    """
    run = Workdir(workdir, overrides)
    options = build_evaluation_options(run, data, split, protocol, image_labels, fold, background)
    return ANALYZERS[get_task(run.config).name](run, options)


def write_analysis_report(analysis: RunAnalysis, out: PathLike, photos: PathLike | None = None) -> StoragePath:
    """Writes the page of an existing analysis.

    Args:
        analysis: The result of `examine`.
        out: The page. It may replace only an earlier report.
        photos: For images, a directory with the photos.

    Returns:
        The path of the page.
    """
    photo_paths = {}
    if photos is not None and isinstance(analysis, ImageRunAnalysis) and analysis.verdicts:
        photo_paths = find_photos(Path(photos), analysis.verdicts.truth.images)
    page = render_report(analysis, photo_paths)
    check_report_path(path := parse_storage_path(out))
    write_file(path, page.encode(errors="replace"))
    return path
