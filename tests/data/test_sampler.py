"""Batch sampling, shape buckets and the holdout mask."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hoi_jax.data.bucketing import compute_shape_buckets, select_buckets
from hoi_jax.data.sampler import BatchSampler, Shards, compute_holdout_mask

SIZES = st.lists(st.integers(1, 500), min_size=1, max_size=60).map(np.array)


def get_epoch_batches(sampler, epoch):
    steps = range(epoch * sampler.steps_per_epoch, (epoch + 1) * sampler.steps_per_epoch)
    return [sorted(np.concatenate(sampler.get_shard_samples(step)).tolist()) for step in steps]


@given(SIZES, st.integers(1, 20), st.integers(1, 4))
def test_epoch_contains_each_sample_once_for_any_shard_count(sizes, batch_size, shard_count):
    samples = np.arange(len(sizes)) * 2
    batches = get_epoch_batches(BatchSampler(samples, sizes, batch_size, 2, 0, Shards(shard_count)), 1)
    assert sorted(sample for batch in batches for sample in batch) == samples.tolist()
    assert all(0 < len(batch) <= batch_size for batch in batches)
    assert batches == get_epoch_batches(BatchSampler(samples, sizes, batch_size, 5, 0, Shards()), 1)


def test_small_dataset_gets_smaller_batches():
    def get_batch_sizes(count):
        sampler = BatchSampler(np.arange(count), np.ones(count), 8, 1, 0, Shards(), min_batches=10)
        return set(map(len, get_epoch_batches(sampler, 0)))

    assert [get_batch_sizes(count) for count in (3, 20, 160)] == [{1}, {2}, {8}]


def test_batches_change_with_seed_and_epoch():
    first, second = (BatchSampler(np.arange(40), np.arange(40), 8, 2, seed, Shards()) for seed in (0, 1))
    assert get_epoch_batches(first, 0) != get_epoch_batches(first, 1)
    assert get_epoch_batches(first, 0) != get_epoch_batches(second, 0)


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 50)), min_size=1, max_size=80), st.integers(1, 8))
def test_buckets_fit_every_batch_within_max_buckets(shapes, max_buckets):
    buckets = compute_shape_buckets(np.array(shapes), max_buckets)
    assert len(buckets) <= max_buckets
    assert (np.array(select_buckets(buckets, np.array(shapes))) >= shapes).all()


def test_rare_large_batch_gets_separate_bucket():
    assert compute_shape_buckets(np.array([[96]] * 99 + [[4000]]), 8).tolist() == [[96], [4000]]


def test_holdout_mask_leaves_at_least_one_training_sample():
    assert compute_holdout_mask(93, 0.1).sum() == 9
    assert compute_holdout_mask(1, 0.9).sum() == 0
