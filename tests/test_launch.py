"""The launch scripts, as dry runs or with stubs for the cluster's commands."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parent.parent / "launch"
FLAGS = ["--config", "boxes_video", "--data", "my data; it's $HOME", "--workdir", "W", "--config.seed=1"]


def get_dry_run_command(script, **variables):
    environment = {"PATH": os.environ["PATH"], "DRY_RUN": "1"} | variables
    return shlex.split(subprocess.check_output([LAUNCH / script, *FLAGS], env=environment, text=True))


def test_gpu_script_selects_platform_and_devices():
    assert get_dry_run_command("gpu.sh", GPUS="0,2")[1:] == [
        "JAX_PLATFORMS=cuda,cpu",
        "CUDA_VISIBLE_DEVICES=0,2",
        "hoi-jax",
        "train",
        *FLAGS,
    ]
    assert not any(word.startswith("CUDA") for word in get_dry_run_command("gpu.sh"))


def test_slurm_script_requests_one_task_per_gpu():
    command = get_dry_run_command("slurm.sh", NODES="2", GPUS_PER_NODE="4")
    assert {"sbatch", "--nodes=2", "--ntasks-per-node=4", "--gpus-per-node=4", "--requeue"} <= set(command)
    assert command[-len(FLAGS) - 1 :] == [str(LAUNCH / "slurm_job.sh"), *FLAGS]
    assert "JAX_PLATFORMS=cuda,cpu" in get_dry_run_command("slurm.sh", JAX_PLATFORMS="cpu")


def test_slurm_script_requests_no_gpus_for_cpu_jobs():
    command = get_dry_run_command("slurm.sh", GPUS_PER_NODE="0")
    assert {"JAX_PLATFORMS=cpu", "--ntasks-per-node=1"} <= set(command)
    assert not any(word.startswith("--gpus") for word in command)


def test_tpu_script_quotes_flags_for_remote_shell():
    *gcloud, remote = get_dry_run_command("tpu.sh", TPU="pod", ZONE="somewhere")
    assert gcloud[-3:] == ["pod", "--zone=somewhere", "--worker=all"]
    assert shlex.split(remote.removeprefix("--command="))[2:] == [
        "GLIBC_TUNABLES=glibc.malloc.hugetlb=1",
        "hoi-jax",
        "train",
        "--distributed",
        *FLAGS,
    ]


def test_tpu_script_passes_plugins_to_remote_hosts():
    command = get_dry_run_command("tpu.sh", TPU="pod", ZONE="somewhere", HOI_JAX_PLUGINS="my cell.py,losses")[-1]
    assert "HOI_JAX_PLUGINS=my cell.py,losses" in shlex.split(command)


def test_tpu_script_expands_home_directory_on_remote_host(tmp_path):
    (executable := tmp_path / "my venv").write_text('#!/bin/sh\nprintf "%s\\n" "$JAX_PLATFORMS" "$@"\n')
    executable.chmod(0o755)
    remote_command = get_dry_run_command("tpu.sh", TPU="pod", ZONE="somewhere", HOI_JAX="~/my venv")[-1].removeprefix(
        "--command="
    )
    output = subprocess.check_output(
        ["bash", "-c", remote_command], env=os.environ | {"HOME": str(tmp_path)}, text=True
    )
    assert output.splitlines() == ["tpu,cpu", "train", "--distributed", *FLAGS]


@pytest.mark.parametrize("script", ["gpu.sh", "slurm.sh", "tpu.sh"])
def test_script_prints_usage_without_arguments(script):
    result = subprocess.run([LAUNCH / script], capture_output=True, text=True)
    assert result.returncode == 2
    assert f"launch/{script} --config" in result.stderr


@pytest.mark.parametrize(
    ("signal_number", "job_state", "expected_output"),
    [(signal.SIGUSR1, "RUNNING", ["saved", "requeue 7"]), (signal.SIGTERM, "COMPLETING", ["saved"])],
    ids=["time limit", "scancel"],
)
def test_slurm_job_waits_for_checkpoint(tmp_path, signal_number, job_state, expected_output):
    stubs = {
        "srun": "echo $$ > pid; trap 'sleep 0.2; echo saved; exit 130' TERM; echo up; while :; do sleep 0.05; done",
        "scancel": 'kill "$(cat pid)"',
        "squeue": f"echo {job_state}",
        "scontrol": 'echo "$@"',
    }
    for name, code in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{code}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "1"}
    with subprocess.Popen(
        LAUNCH / "slurm_job.sh", cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True
    ) as job:
        assert job.stdout.readline() == "up\n"
        job.send_signal(signal_number)
        if signal_number == signal.SIGTERM:  # Slurm signals every process.
            os.kill(int((tmp_path / "pid").read_text()), signal_number)
        assert job.stdout.read().splitlines() == expected_output
        assert job.wait() == 130
