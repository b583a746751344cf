"""`export`: a trained model as a `jax.export` artifact, which runs without this package."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from hoi_jax.api.arguments import reject_unsupported_options, reject_urls, to_name_tuple
from hoi_jax.config import Overrides
from hoi_jax.errors import InputError
from hoi_jax.io.files import PathLike, check_output_available, write_atomically
from hoi_jax.io.manifest import write_json
from hoi_jax.tasks.registry import get_task
from hoi_jax.training.serving import describe_function, export_function
from hoi_jax.training.workdir import Workdir

MODEL_FILE, DESCRIPTION_FILE = "model.jaxexport", "description.json"
_FORMAT_VERSION = 1  # of the description and of the function's signature
_PLATFORMS = "cpu", "cuda", "rocm", "tpu"


@reject_urls("workdir")
def export(
    workdir: PathLike,
    out: PathLike,
    *,
    fold: str | None = None,
    platforms: Collection[str] = ("cpu", "cuda", "tpu"),
    overwrite: bool = False,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """Writes a trained model as a `jax.export` function of any number of pairs, or of steps and entities.

    Args:
        workdir: The work directory of a trained or imported model, or its `gs://` URL.
        out: A new directory for `model.jaxexport`, and for `description.json` with its inputs, outputs and labels.
        fold: For videos, the fold whose model to export, if there are several.
        platforms: The platforms to lower for: `cpu`, `cuda`, `rocm` or `tpu`. Their devices are not required.
        overwrite: Whether the two files may replace those of an existing directory.
        overrides: New values for the config's `predict` keys.

    Returns:
        The content of `description.json`.

    Raises:
        InputError: If an argument is invalid, `out` exists, or a component of the model cannot be exported.
    """
    run, platforms = Workdir(workdir, overrides), tuple(dict.fromkeys(to_name_tuple(platforms)))
    if not platforms or not set(platforms) <= set(_PLATFORMS):
        raise InputError(f"`platforms` must be one or more of {', '.join(_PLATFORMS)}, not {list(platforms)}.")
    task = get_task(run.config)
    reject_unsupported_options(task.name, task.unsupported_options, fold=fold)
    check_output_available(Path(out), overwrite)
    fold = run.select_fold(fold)
    function = task.build_serving_function(run, fold)
    exported = export_function(function, platforms)
    description = {"format_version": _FORMAT_VERSION, "task": task.name, "fold": fold}
    description |= describe_function(function, exported)
    with write_atomically(Path(out).resolve(), overwrite) as directory:
        directory.mkdir()
        (directory / MODEL_FILE).write_bytes(exported.serialize())
        write_json(directory / DESCRIPTION_FILE, description)
    return description
