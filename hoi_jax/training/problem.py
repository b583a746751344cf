"""The losses, batches and validation that a task passes to the training loop."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import grain
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from hoi_jax.data.sampler import Shards

type Params = dict[str, Any]  # nested, with arrays as leaves


class LossTerm(NamedTuple):
    """One term of a loss, as a sum and a count, so that its mean does not depend on how a batch is sharded."""

    total: Float[Array, ""]  # the sum over the shard's elements
    element_count: Float[Array, ""]
    weight: float = 1.0  # of the term's mean in the loss


class StepContext(NamedTuple):
    """The inputs of a loss besides the parameters and the batch."""

    constants: PyTree[Array]  # arrays that are not trained, such as the priors
    key: PRNGKeyArray  # different at each step, and the same on every shard
    progress: Float[Array, ""]  # the completed fraction of the stage, from 0 to 1


type LossFunction = Callable[[Params, Any, StepContext], Mapping[str, LossTerm]]  # of one shard of a batch
type Validator = Callable[[Params], Mapping[str, float]]  # The result has the key `score`, and may have others.


class TrainingBatches(NamedTuple):
    """The batches of one fold."""

    dataset: grain.MapDataset  # a batch for every step of every epoch, with a leading axis of this process's shards
    steps_per_epoch: int
    example_batches: Sequence[Any] = ()  # one of each shape, so that all shapes compile in parallel


@runtime_checkable
class TrainingProblem(Protocol):
    """A model together with its training and validation data."""

    @property
    def losses(self) -> Mapping[str, LossFunction]:
        """The loss of each stage, in order. A stage starts from the best parameters of the previous stage."""

    @property
    def constants(self) -> PyTree[Array]:
        """The value of `StepContext.constants`."""

    def init_params(self, key: PRNGKeyArray) -> Params:
        """Initializes the model. It must be traceable.

        Args:
            key: The random key.

        Returns:
            The initial parameters.
        """

    def create_batches(self, fold: str, shards: Shards) -> TrainingBatches:
        """Creates the input pipeline of one fold.

        Args:
            fold: The fold's name.
            shards: The shard count of a batch, and the shards that this process reads.

        Returns:
            The batches, which all stages use.
        """

    def create_validator(self, fold: str, stage: str) -> Validator | None:
        """Creates the function that computes validation metrics after each epoch.

        Args:
            fold: The fold's name.
            stage: The stage's name.

        Returns:
            The function, or None if the fold has no validation data.
        """
