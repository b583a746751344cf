"""The training state, and one data-parallel update of it."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, UInt32
from ml_collections import ConfigDict

from hoi_jax.data.sampler import Shards
from hoi_jax.training.compilation import COMPILER_POOL, jit_with_options
from hoi_jax.training.flat_params import ParameterLayout
from hoi_jax.training.problem import LossFunction, Params, StepContext

# Smaller arrays are transferred by the compiled call itself, which is several times faster than `jax.device_put`.
_MIN_PREFETCH_BYTES = 2**20
_SHARD_AXIS = "shards"


class TrainState(NamedTuple):
    """The arrays that a training step updates. Checkpoints store the fields by position."""

    params: Params
    optimizer_state: optax.OptState
    key_data: UInt32[Array | np.ndarray, "2"]  # Each step folds its number into this key.
    ema_params: Params | None = None  # the exponential moving average over the stage, if `train.average` is set

    @property
    def eval_params(self) -> Params:
        """The parameters used for validation and prediction."""
        return self.params if self.ema_params is None else self.ema_params


class StepSchedule(NamedTuple):
    """The scalars that depend on the step. They are arguments, so that stages of any length share a compilation."""

    step: np.int32  # from 0
    progress: np.float32  # the completed fraction of the stage
    learning_rate: np.float32


def create_optimizer(train_config: ConfigDict) -> optax.GradientTransformation:
    """Creates Adam with decoupled weight decay of matrices.

    Args:
        train_config: The config's `train` section.

    Returns:
        The transformation. Its updates are not yet scaled by the learning rate.
    """
    return optax.chain(
        optax.clip_by_global_norm(train_config.clip_norm) if train_config.clip_norm else optax.identity(),
        optax.scale_by_adam(),
        optax.add_decayed_weights(train_config.weight_decay, partial(jax.tree.map, lambda param: param.ndim > 1)),
    )


def compute_warmup_cosine_factor(progress: float, warmup_fraction: float = 0.05) -> float:
    """Computes a cosine learning rate schedule with linear warmup.

    Args:
        progress: The completed fraction of the stage.
        warmup_fraction: The value of `progress` at which the warmup ends.

    Returns:
        The factor of `train.learning_rate`.
    """
    return min(progress / warmup_fraction, 1) * (1 + np.cos(np.pi * progress)) / 2


SCHEDULES: dict[str, Callable[[float], float]] = {"constant": lambda _: 1.0, "cosine": compute_warmup_cosine_factor}


def get_local_shards() -> Shards:
    """Returns the shards of a batch, one for each device, with the indices of this process's devices."""
    indices = [index for index, device in enumerate(jax.devices()) if device.process_index == jax.process_index()]
    return Shards(jax.device_count(), tuple(indices))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StepMetrics:
    """A step's metrics in one array, so that reading them is one transfer."""

    values: Float[Array, " metrics"]
    names: tuple[str, ...] = field(metadata={"static": True})

    def to_dict(self) -> dict[str, float]:
        """Returns the values by name. It blocks until the step completes."""
        return dict(zip(self.names, np.asarray(self.values).tolist(), strict=True))


class TrainStep:
    """The compiled update for one loss. Parameters are replicated, and each device takes one shard of the batch.

    On the devices the state is flat (see `ParameterLayout`). On the host, and so in checkpoints, it is nested.
    """

    def __init__(
        self, loss: LossFunction, params: Params, constants: PyTree[Array | np.ndarray], train_config: ConfigDict
    ) -> None:
        """Builds the update without compiling it.

        Args:
            loss: The stage's loss.
            params: The parameters, or `jax.ShapeDtypeStruct`s of them.
            constants: Arrays that the loss reads and that are not trained.
            train_config: The config's `train` section.
        """
        self._loss, self._optimizer, self._ema_decay = loss, create_optimizer(train_config), train_config.average
        self._param_shapes, self._layout = params, ParameterLayout(params)
        mesh = Mesh(np.array(jax.devices()), (_SHARD_AXIS,))
        self._replicated = NamedSharding(mesh, PartitionSpec())
        self._sharded = NamedSharding(mesh, PartitionSpec(_SHARD_AXIS))
        shardings = self._replicated, self._sharded, self._replicated, self._replicated
        specs = tuple(sharding.spec for sharding in shardings)
        update = jax.shard_map(
            self._update_state, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(), check_vma=False
        )
        self._jitted_update = jit_with_options(update, in_shardings=shardings, donate_argnums=0)
        self._constants = self._replicate_arrays(constants)
        self._executables: dict[tuple[tuple[int, ...], ...], Future[jax.stages.Compiled]] = {}

    def __call__(self, state: TrainState, batch: Any, schedule: StepSchedule) -> tuple[TrainState, StepMetrics]:
        """Dispatches one update.

        Args:
            state: The state on the devices. It is donated.
            batch: The result of `shard_batch`.
            schedule: The step number and learning rate.

        Returns:
            The new state, and the step's metrics.
        """
        return self._start_compilation(batch).result()(state, batch, self._constants, schedule)

    def precompile(self, batches: Iterable[Any]) -> None:
        """Starts compiling for several batch shapes, in parallel and in the background.

        Args:
            batches: This process's shards of a batch of each shape.
        """
        for batch in batches:
            self._start_compilation(self.shard_batch(batch))

    def create_state(self, params: Params, key: PRNGKeyArray) -> TrainState:
        """Creates a stage's initial state.

        Args:
            params: The initial parameters.
            key: The stage's random key.

        Returns:
            The nested state, on the host.
        """
        optimizer_state = _create_zeros(jax.eval_shape(self._optimizer.init, params))
        ema_params = params if self._ema_decay else None
        return jax.device_get(TrainState(params, optimizer_state, jax.random.key_data(key), ema_params))

    def copy_to_devices(self, state: TrainState) -> TrainState:
        """Flattens and replicates a state.

        Args:
            state: A nested state on the host.

        Returns:
            The flat state on the devices.
        """
        return self._replicate_arrays(self._layout.flatten(state))

    def copy_to_host[T](self, arrays: T) -> T:
        """Copies arrays from the devices, whose memory the next update reuses.

        Args:
            arrays: The flat state, or a field of it.

        Returns:
            The nested equivalent, as NumPy arrays.
        """
        return self._layout.unflatten(jax.tree.map(np.array, arrays))

    def shard_batch(self, batch: Any) -> Any:
        """Starts transferring a batch to the devices.

        Args:
            batch: NumPy arrays with a leading axis of this process's shards.

        Returns:
            The global batch. In a single process, small arrays remain on the host.
        """
        min_bytes = _MIN_PREFETCH_BYTES if jax.process_count() == 1 else 0
        shard_array = partial(jax.make_array_from_process_local_data, self._sharded)
        return jax.tree.map(lambda array: shard_array(array) if array.nbytes >= min_bytes else array, batch)

    def _replicate_arrays(self, arrays: Any) -> Any:
        return jax.tree.map(partial(jax.make_array_from_process_local_data, self._replicated), arrays)

    def _start_compilation(self, batch: Any) -> Future[jax.stages.Compiled]:
        shapes = tuple(array.shape for array in jax.tree.leaves(batch))
        if shapes not in self._executables:
            state = self._layout.flatten(self.create_state(_create_zeros(self._param_shapes), jax.random.key(0)))
            schedule = StepSchedule(np.int32(0), np.float32(0), np.float32(0))
            lowered = self._jitted_update.lower(state, batch, self._constants, schedule)
            self._executables[shapes] = COMPILER_POOL.submit(lowered.compile)
        return self._executables[shapes]

    def _update_state(
        self, state: TrainState, batch: Any, constants: PyTree[Array], schedule: StepSchedule
    ) -> tuple[TrainState, StepMetrics]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key_data), schedule.step)
        context = StepContext(constants, key, jnp.asarray(schedule.progress))
        shard = jax.tree.map(lambda array: array[0], batch)

        def compute_loss(params: Params) -> tuple[Array, dict[str, Array]]:
            """Returns this shard's contribution to the loss, and to each term's mean over the batch."""
            terms = self._loss(self._layout.unflatten(params), shard, context)
            counts = jax.lax.psum({name: term.element_count for name, term in terms.items()}, _SHARD_AXIS)
            means = {name: term.total / jnp.maximum(counts[name], 1) for name, term in terms.items()}
            return sum((term.weight * means[name] for name, term in terms.items()), jnp.zeros(())), means

        (loss, means), grads = jax.lax.psum(jax.value_and_grad(compute_loss, has_aux=True)(state.params), _SHARD_AXIS)
        updates, optimizer_state = self._optimizer.update(grads, state.optimizer_state, state.params)
        params = jax.tree.map(lambda param, update: param - schedule.learning_rate * update, state.params, updates)
        metrics = dict(sorted((means | {"loss": loss, "gradient_norm": optax.tree.norm(grads)}).items()))
        ema_params: Any = state.ema_params
        if ema_params is not None:
            # Bias correction: the weights of the steps so far sum to 1, so the initial parameters have weight 0.
            weight = (1 - self._ema_decay) / -jnp.expm1((schedule.step + 1) * float(np.log(self._ema_decay)))
            ema_params = optax.incremental_update(params, ema_params, weight)
        state = TrainState(params, optimizer_state, state.key_data, ema_params)
        return state, StepMetrics(jnp.stack(list(metrics.values())), tuple(metrics))


def _create_zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
