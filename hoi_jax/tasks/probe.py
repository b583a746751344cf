"""Runs a model with user-defined components on fixed parameters and inputs, to check it and to record its results.

Stored runs are compared with these values, so a change to any of them invalidates those runs.
"""

import copy
import logging
import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree
from ml_collections import ConfigDict

from hoi_jax.components import LOSS_KIND, Selection, list_selections
from hoi_jax.errors import InputError
from hoi_jax.io.storage import StoragePath
from hoi_jax.tasks.patches import list_patches
from hoi_jax.training.compilation import jit_with_options
from hoi_jax.training.probe_record import (
    PROBE_FILE,
    ProbeRecord,
    Summaries,
    check_same_record,
    list_differences,
    load_probe_record,
)
from hoi_jax.training.problem import LossFunction, LossTerm, Params, StepContext

logger = logging.getLogger(__name__)

_BATCHING_TOLERANCE = 1e-4  # between two results of one executable
_PROJECTION_COUNT = 4  # per output
_OUTPUT_LIMIT = 1e4  # Larger values mark masked entries, and would dominate a summary.


class Probe(NamedTuple):
    """A model and three batches of one shape, which contain the same target example."""

    init_params: Callable[[PRNGKeyArray], Params]
    compute_outputs: Callable[[Params, Any], PyTree]  # of the target example only
    compute_loss: LossFunction
    constants: PyTree
    batch: Any
    other_examples_batch: Any  # with different inputs in all but the target example
    other_padding_batch: Any  # with different inputs in the padding
    extra_outputs: Mapping[str, np.ndarray] = {}  # further results to record


def list_user_components(config: ConfigDict, with_losses: bool) -> list[Selection]:
    """Lists the user-defined components of a config.

    Args:
        config: A loaded config.
        with_losses: Whether to include the losses.

    Returns:
        The components.
    """
    selections = list_selections(config.task, config)
    return [item for item in selections if item.is_user_defined and (with_losses or item.kind != LOSS_KIND)]


def run_probe(
    config: ConfigDict, create_probe: Callable[[ConfigDict], Probe], directory: StoragePath, is_training: bool
) -> ProbeRecord | None:
    """Compares a model with a run's record and, before training, checks that it does not depend on the batching.

    Args:
        config: The run's config.
        create_probe: Builds the task's probe from a config.
        directory: The work directory. For training, it need not exist.
        is_training: Whether to run the batching checks and the losses.

    Returns:
        The model's record, or None if neither it nor the run has user-defined code.

    Raises:
        InputError: If the model differs from the run's, an example's outputs depend on other examples, or a loss
            depends on padding.
    """
    stored, patches = load_probe_record(directory), [f"a patch of {name}" for name in list_patches()]
    names = [f"{item.config_key}={item.name}" for item in list_user_components(config, is_training)] + patches
    with_outputs = bool(patches or list_user_components(config, with_losses=False) or (stored and stored.outputs))
    if not names and not with_outputs:
        return None
    config = copy.deepcopy(config)
    config.seed, config.model.precision = 0, "float32"  # The rounding of other precisions depends on the device.
    probe, description = create_probe(config), ", ".join(names) or "the built-in components"
    shapes = jax.eval_shape(probe.init_params, jax.random.key(0))
    params = jax.tree.map_with_path(_create_param, shapes)
    record = ProbeRecord(
        names,
        {_format_path(path): list(leaf.shape) for path, leaf in jax.tree.leaves_with_path(shapes)},
        _probe_outputs(probe, params, description, is_training) if with_outputs else {},
        _probe_losses(probe, params, description) if is_training else {},
    )
    if stored:
        check_same_record(directory, stored, record)
    elif not is_training:
        logger.warning("%s has no %s, so a change of %s cannot be detected.", directory, PROBE_FILE, description)
    return record


def _probe_outputs(probe: Probe, params: Params, description: str, check_batching: bool) -> Summaries:
    compute_outputs = jit_with_options(probe.compute_outputs)
    outputs = _summarize_arrays(compute_outputs(params, probe.batch))
    if check_batching:
        changed = _summarize_arrays(compute_outputs(params, probe.other_examples_batch))
        if names := list_differences(outputs, changed, _BATCHING_TOLERANCE):
            raise InputError(
                f"With {description}, the output {names[0]} of one example depends on the other examples of its batch "
                "or on its position, so scores would depend on the batching. For videos, apply the masks of `Lanes` "
                "or `MessageInputs`. For images, combine only pairs with equal `PairInputs.image`."
            )
    return outputs | _summarize_arrays(probe.extra_outputs)


def _probe_losses(probe: Probe, params: Params, description: str) -> Summaries:
    @jit_with_options
    def compute_terms(params: Params, constants: PyTree, batch: Any) -> Mapping[str, LossTerm]:
        return probe.compute_loss(params, batch, StepContext(constants, jax.random.key(0), jnp.float32(0.4)))

    losses, changed = (
        {name: np.nan_to_num(np.array(term, float)).tolist() for name, term in terms.items()}
        for terms in (compute_terms(params, probe.constants, x) for x in (probe.batch, probe.other_padding_batch))
    )
    if names := list_differences(losses, changed, _BATCHING_TOLERANCE):
        raise InputError(
            f"With {description}, the loss {names[0]} depends on padding. Exclude it: for videos, the cells where "
            "`lanes.video` is -1; for images, the pairs where `batch.pair_mask` is False."
        )
    return losses


def create_fixed_values(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Creates pseudorandom values that are equal on every platform and in every NumPy release.

    Args:
        name: The seed.
        shape: The shape of the result.

    Returns:
        Uniform float32 values with mean 0 and variance 1.
    """
    bits = np.random.PCG64(zlib.crc32(name.encode())).random_raw(math.prod(shape)).reshape(shape)
    return np.asarray((bits / 2**63 - 1) * math.sqrt(3), np.float32)


def _create_param(path: tuple, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
    values = create_fixed_values(name := _format_path(path), leaf.shape)
    if leaf.ndim > 1:
        return values / math.sqrt(math.prod(leaf.shape[:-1]))
    return np.asarray(0.2 * values + (0 if name.endswith("bias") else 1))  # A scale may have to be positive.


def _summarize_arrays(tree: PyTree) -> Summaries:
    """Reduces each array to a few random projections, which change by about the RMS of the array's change."""
    summaries = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        values = np.where(np.abs(leaf) < _OUTPUT_LIMIT, leaf, 0).ravel().astype(float)
        projection = create_fixed_values("projection", (_PROJECTION_COUNT, values.size)) / math.sqrt(values.size)
        summaries[_format_path(path)] = (projection @ values).tolist()
    return summaries


def _format_path(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
