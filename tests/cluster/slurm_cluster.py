"""A one-node Slurm cluster from Debian's packages, in a network namespace that has only the loopback interface."""

import os
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CONFIG = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
# A requeued job waits until its credential has expired.
AuthInfo=socket={directory}/munge.socket,cred_expire=5
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SelectType=select/linear
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost CPUs=1
PartitionName=low Nodes=localhost PriorityTier=1 Default=YES
PartitionName=high Nodes=localhost PriorityTier=2
"""
# Slurm resolves names with AI_ADDRCONFIG, which requires an IPv4 address other than 127.0.0.1.
START_SCRIPT = """
set -e
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mungekey --create --keyfile=munge.key
munged --force --key-file=munge.key --socket=munge.socket --pid-file=munge.pid --log-file=munge.log --seed-file=seed
slurmctld -D &
slurmd -D &
touch started
wait
"""


def wait_until(condition, description, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"Timed out after {timeout} s waiting for {description}."
        time.sleep(0.2)


@dataclass
class SlurmCluster:
    directory: Path
    namespace_pid: int

    def run_command(self, *arguments, **variables):
        """Runs a Slurm client in the cluster's namespaces, and returns its standard output."""
        command = ["nsenter", f"--target={self.namespace_pid}", "--net", "--uts", *map(str, arguments)]
        environment = os.environ | {"SLURM_CONF": str(self.directory / "slurm.conf")} | variables
        return subprocess.check_output(command, cwd=self.directory, env=environment, text=True, timeout=30).strip()

    def get_job_field(self, job_id, field):
        return self.run_command("squeue", "--noheader", "--states=all", f"--jobs={job_id}", f"--Format={field}")

    def wait_for_state(self, job_id, state):
        wait_until(lambda: self.get_job_field(job_id, "State") == state, f"job {job_id} to be {state}")


@contextmanager
def start_slurm_cluster(directory):
    """Requires root. The daemons and jobs share a PID namespace, so killing its first process ends them all."""
    (directory / "slurm.conf").write_text(CONFIG.format(directory=directory))
    for name in ("state", "spool"):
        (directory / name).mkdir()
    unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
    environment = os.environ | {"SLURM_CONF": str(directory / "slurm.conf"), "PATH": f"{os.defpath}:/usr/sbin:/sbin"}
    with subprocess.Popen([*unshare, "bash", "-c", START_SCRIPT], cwd=directory, env=environment) as process:
        try:
            wait_until(lambda: (directory / "started").exists() or process.poll() is not None, "the daemons to start")
            assert process.poll() is None, "Cannot start Slurm. It requires root, iproute2, munge and slurm-wlm."
            yield SlurmCluster(directory, process.pid)
        finally:
            process.kill()
            for log in directory.glob("slurm-*.out"):
                print(log.name, log.read_text()[-5000:])
