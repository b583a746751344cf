"""The launch scripts against real Slurm daemons. Run it as root with `pytest -m cluster`."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import hoi_jax
from hoi_jax.formats.images.write import write_interactions
from hoi_jax.scenes.images import generate_images
from tests.cluster.slurm_cluster import start_slurm_cluster, wait_until

pytestmark = pytest.mark.cluster

LAUNCH = Path(__file__).parents[2] / "launch"
# The run cannot finish during the test.
OVERRIDES = {"train.epochs": 5000, "train.max_shapes": 1, "train.min_batches": 1, "model.width": 8}
TRAIN_FLAGS = ["--config", "boxes_image", "--data", "data", "--workdir", "run"]
TRAIN_FLAGS += [f"--config.{key}={value}" for key, value in OVERRIDES.items()]


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    # The path of a Unix socket has at most 107 characters, which `tmp_path` can exceed.
    with TemporaryDirectory(prefix="slurm-") as directory, start_slurm_cluster(Path(directory)) as cluster:
        write_interactions(generate_images(40, seed=0)[0], cluster.directory / "labels.jsonl")
        hoi_jax.prepare_images(cluster.directory / "data", cluster.directory / "labels.jsonl")
        yield cluster


def read_epochs(cluster):
    """Returns the epoch of each complete line of metrics.jsonl."""
    path = cluster.directory / "run/metrics.jsonl"
    return [json.loads(line)["epoch"] for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def wait_for_training(cluster, job_id):
    """Waits for a new epoch. The log must never become shorter, as it does if a run resumes from before its end."""
    initial_count = len(read_epochs(cluster))

    def has_new_epoch():
        assert cluster.get_job_field(job_id, "State") in ("PENDING", "RUNNING")
        epoch_count = len(read_epochs(cluster))
        assert epoch_count >= initial_count
        return epoch_count > initial_count

    wait_until(has_new_epoch, "a new epoch")


def test_a_job_resumes_after_preemption_and_its_time_limit_until_it_is_canceled(cluster):
    submission = cluster.run_command(LAUNCH / "slurm.sh", *TRAIN_FLAGS, GPUS_PER_NODE="0", CPUS_PER_GPU="1")
    job_id = submission.split()[-1]
    wait_for_training(cluster, job_id)

    def preempt_job(grace_time):
        cluster.run_command("scontrol", "update", "PartitionName=low", f"GraceTime={grace_time}")
        cluster.run_command("sbatch", "--partition=high", "--wrap=true")

    interruptions = [
        lambda: preempt_job(grace_time=0),
        lambda: preempt_job(grace_time=600),
        lambda: cluster.run_command("scancel", "--batch", "--signal=USR1", job_id),  # as --signal=B:USR1@180 does
    ]
    for restart_count, interrupt_job in enumerate(interruptions, 1):
        interrupt_job()
        cluster.wait_for_state(job_id, "PENDING")
        assert cluster.get_job_field(job_id, "RestartCnt") == str(restart_count)
        wait_for_training(cluster, job_id)

    cluster.run_command("scancel", job_id)
    cluster.wait_for_state(job_id, "CANCELLED")
    assert cluster.get_job_field(job_id, "RestartCnt") == "3"
    epochs = read_epochs(cluster)
    assert epochs == list(range(1, len(epochs) + 1))
    assert (cluster.directory / f"slurm-{job_id}.out").read_text().count("hoi-jax train: interrupted") == 4


def test_a_job_without_a_gpu_fails_and_is_not_requeued(cluster, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    job_id = cluster.run_command("sbatch", "--parsable", LAUNCH / "slurm_job.sh", *TRAIN_FLAGS, CUDA_VISIBLE_DEVICES="")
    cluster.wait_for_state(job_id, "FAILED")
    assert "ExitCode=2:0" in cluster.run_command("scontrol", "show", "job", job_id)
    assert "cuda" in (cluster.directory / f"slurm-{job_id}.out").read_text().lower()
    assert read_epochs(cluster) == []
