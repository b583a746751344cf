"""Assigns samples to batches and shards, as a function of only the seed and the epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
from jaxtyping import Bool, Int, Real
from ml_collections import ConfigDict

from hoi_jax.data.bucketing import Shape

type SampleIndices = Int[np.ndarray, " _"]
type CollateFunction = Callable[[int, SampleIndices, Shape], Any]  # (epoch, one shard's samples, shape) -> arrays


class Shards(NamedTuple):
    """The partition of each batch's samples across devices."""

    total: int = 1  # the number of shards across all processes
    local_indices: tuple[int, ...] = (0,)  # the shards that this process loads


def compute_holdout_mask(count: int, fraction: float, seed: int = 42) -> Bool[np.ndarray, " count"]:
    """Randomly selects samples to hold out.

    Args:
        count: The number of samples.
        fraction: The fraction to select.
        seed: The random seed.

    Returns:
        A mask of `round(fraction * count)` samples, and at most `count - 1`.
    """
    return np.random.default_rng(seed).permutation(count) < min(round(fraction * count), count - 1)


@dataclass(frozen=True, eq=False)
class BatchSampler:
    """Stratifies samples by size. Each batch has one sample per stratum, so batches need similar, small padding."""

    samples: SampleIndices
    sizes: Real[np.ndarray, " samples"]  # of each sample
    batch_size: int
    epochs: int
    seed: int
    shards: Shards
    min_batches: int = 1  # per epoch; a small dataset gets smaller batches

    @property
    def steps_per_epoch(self) -> int:
        return max(-(-len(self.samples) // self.batch_size), min(self.min_batches, len(self.samples)))

    def get_shard_samples(self, step: int) -> list[SampleIndices]:
        """Returns the samples of one step.

        Args:
            step: The step, counted from the first epoch.

        Returns:
            The samples of each shard, including those of other processes.
        """
        epoch, index = divmod(step, self.steps_per_epoch)
        batch = _sample_epoch_batches(self, epoch)[index]
        return [batch[batch >= 0][shard :: self.shards.total] for shard in range(self.shards.total)]

    def compute_required_shapes(self, get_shape: Callable[[int, SampleIndices], Any]) -> Int[np.ndarray, "steps axes"]:
        """Computes the unpadded shape of every step.

        Args:
            get_shape: Maps an epoch and one shard's samples to the size of each axis.

        Returns:
            For each step, the smallest shape that fits all of its shards.
        """

        def compute_step_shape(step: int) -> np.ndarray:
            epoch = step // self.steps_per_epoch
            return np.max([get_shape(epoch, samples) for samples in self.get_shard_samples(step)], axis=0)

        return np.array([compute_step_shape(step) for step in range(self.epochs * self.steps_per_epoch)])

    def create_dataset(self, shapes: Sequence[Shape], collate: CollateFunction) -> grain.MapDataset:
        """Creates the dataset of training batches.

        Args:
            shapes: The padded shape of each step.
            collate: Builds the arrays of one shard.

        Returns:
            One batch per step, with a leading axis of this process's shards.
        """

        def build_batch(step: int) -> Any:
            return self._stack_shards(collate, step // self.steps_per_epoch, self.get_shard_samples(step), shapes[step])

        return grain.MapDataset.range(self.epochs * self.steps_per_epoch).map(build_batch)

    def create_padding_batches(self, shapes: Sequence[Shape], collate: CollateFunction) -> list[Any]:
        """Creates batches without samples, for ahead-of-time compilation.

        Args:
            shapes: The padded shape of each step.
            collate: Builds the arrays of one shard.

        Returns:
            One batch per distinct shape, in order of first use.
        """
        no_samples = [np.zeros(0, int)] * self.shards.total
        return [self._stack_shards(collate, 0, no_samples, shape) for shape in dict.fromkeys(shapes)]

    def _stack_shards(self, collate: CollateFunction, epoch: int, samples: list[SampleIndices], shape: Shape) -> Any:
        shards = [collate(epoch, samples[shard], shape) for shard in self.shards.local_indices]
        return jax.tree.map(lambda *leaves: np.stack(leaves) if len(shards) > 1 else leaves[0][None], *shards)


def create_batch_sampler(
    samples: SampleIndices, sizes: Real[np.ndarray, " samples"], config: ConfigDict, shards: Shards
) -> BatchSampler:
    """Creates the sampler of a training run.

    Args:
        samples: The indices of the training samples.
        sizes: The size of each sample.
        config: Provides `seed`, `train.batch_size`, `train.epochs` and `train.min_batches`.
        shards: The partition of each batch across devices.

    Returns:
        The sampler.
    """
    train = config.train
    return BatchSampler(samples, sizes, train.batch_size, train.epochs, config.seed, shards, train.min_batches)


@lru_cache(maxsize=4)
def _sample_epoch_batches(sampler: BatchSampler, epoch: int) -> Int[np.ndarray, "steps batch"]:
    """Returns the samples of each batch of `epoch`, padded with -1."""
    rng = np.random.default_rng([sampler.seed, epoch])
    order = np.lexsort((rng.random(len(sampler.sizes)), -sampler.sizes))
    strata = np.pad(sampler.samples[order], (0, -len(order) % sampler.steps_per_epoch), constant_values=-1)
    return rng.permuted(strata.reshape(-1, sampler.steps_per_epoch), axis=1).T
