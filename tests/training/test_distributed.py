"""Training on several devices or processes matches training on one device."""

import shutil
import signal
import time
from unittest.mock import Mock

import chex
import numpy as np
import pytest

from hoi_jax.data.sampler import BatchSampler, Shards
from hoi_jax.training import distributed
from tests.training.helpers import (
    build_train_arguments,
    find_free_port,
    load_fold_params,
    read_metrics,
    start_process,
    train_tiny_model,
    wait_for_exit,
)


def assert_same_losses(actual_run, expected_run):
    for actual, expected in zip(read_metrics(actual_run), read_metrics(expected_run), strict=False):
        assert actual.keys() == expected.keys()
        for key, value in actual.items():
            assert value == (pytest.approx(expected[key], rel=1e-3) if "/" in key else expected[key])


def start_two_hosts(scenes, task, directory, *flags, second_flags=()):
    """Each process gets a separate work directory."""
    cluster = [f"--coordinator=127.0.0.1:{find_free_port()}", "--processes=2"]
    return [
        start_process(
            build_train_arguments(
                task, scenes / task, directory / f"host-{host}", *cluster, f"--process-id={host}", *flags, *host_flags
            )
        )
        for host, host_flags in enumerate(((), second_flags))
    ]


@pytest.mark.slow
def test_four_devices_match_one_with_uneven_shards_and_exchange_checkpoints(scenes, get_reference_run, tmp_path):
    """36 images in batches of 9 give one device more images than the others."""
    wait_for_exit(start_process(build_train_arguments("images", scenes / "images", tmp_path / "four"), device_count=4))
    assert len(read_metrics(tmp_path / "four")) == 2
    assert_same_losses(tmp_path / "four", get_reference_run("images"))

    shutil.copytree(get_reference_run("images"), tmp_path / "one")
    wait_for_exit(
        start_process(
            build_train_arguments("images", scenes / "images", tmp_path / "one", "--config.train.epochs=3"),
            device_count=4,
        )
    )
    train_tiny_model(scenes, "images", tmp_path / "four", {"train.epochs": 3})
    assert len(read_metrics(tmp_path / "one")) == 3
    assert_same_losses(tmp_path / "four", tmp_path / "one")


@pytest.mark.cluster
def test_two_hosts_match_one_in_both_video_stages(scenes, get_reference_run, tmp_path):
    for host in start_two_hosts(scenes, "videos", tmp_path, "--fold=a"):
        wait_for_exit(host)
    assert [path.name for path in tmp_path.iterdir()] == ["host-0"]
    assert len(read_metrics(tmp_path / "host-0")) == len(read_metrics(get_reference_run("videos"))) // 2
    assert_same_losses(tmp_path / "host-0", get_reference_run("videos"))
    actual, expected = (load_fold_params(run)["a"] for run in (tmp_path / "host-0", get_reference_run("videos")))
    chex.assert_trees_all_close(actual, expected, rtol=1e-7, atol=2e-3)


@pytest.mark.cluster
def test_signal_to_one_host_stops_both_and_training_resumes(scenes, tmp_path):
    epochs_flag, log_path = "--config.train.epochs=40", tmp_path / "host-0" / "metrics.jsonl"
    hosts = start_two_hosts(scenes, "images", tmp_path, epochs_flag)
    while not log_path.exists() and hosts[0].poll() is None:
        time.sleep(0.01)
    hosts[1].send_signal(signal.SIGTERM)
    for host in hosts:
        wait_for_exit(host, 130)
    assert 0 < len(read_metrics(log_path.parent)) < 40
    for host in start_two_hosts(scenes, "images", tmp_path, epochs_flag):
        wait_for_exit(host)
    train_tiny_model(scenes, "images", tmp_path / "single", {"train.epochs": 40})
    assert [line["train/loss"] for line in read_metrics(log_path.parent)] == pytest.approx(
        [line["train/loss"] for line in read_metrics(tmp_path / "single")], rel=1e-3
    )


@pytest.mark.cluster
def test_hosts_with_different_configs_are_rejected(scenes, tmp_path):
    for host in start_two_hosts(scenes, "images", tmp_path, second_flags=["--config.seed=1"]):
        assert "The config of process 1 differs from that of process 0" in wait_for_exit(host, 2)


def test_each_host_reads_only_its_local_samples():
    def read_samples(local_indices):
        sampler, indices = BatchSampler(np.arange(10), np.ones(10), 4, 1, 0, Shards(4, local_indices)), []
        list(sampler.create_dataset([(1,)] * sampler.steps_per_epoch, lambda _, samples, __: indices.extend(samples)))
        return indices

    first, second = read_samples((0, 1)), read_samples((2, 3))
    assert second
    assert sorted(first + second) == list(range(10))


@pytest.mark.parametrize(
    ("coordinator", "bind_address"),
    [("127.0.0.1:1", "127.0.0.1:1"), ("[::1]:1", "[::1]:1"), ("node-0:1", None), (None, None)],
)
def test_coordinator_binds_an_ip_address_but_not_a_host_name(monkeypatch, coordinator, bind_address):
    monkeypatch.setattr(distributed, "jax", jax_mock := Mock())
    distributed.initialize_distributed(coordinator, 2, 0)
    assert jax_mock.distributed.initialize.call_args.kwargs["coordinator_bind_address"] == bind_address
