#!/usr/bin/env bash
# The job that slurm.sh submits.
set -euo pipefail

# Training saves on SIGTERM. This shell must outlive that signal, or the job would end before the save.
trap : TERM
# slurm.sh requests SIGUSR1 shortly before the time limit.
trap 'scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# `hoi-jax train` exits with status 2 unless it runs on the first of these platforms.
export JAX_PLATFORMS=${JAX_PLATFORMS:-cuda,cpu}
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" hoi-jax train --distributed "$@" &
training=$!
# A trap interrupts `wait`, so wait until the process is gone, and then once more for its status.
while kill -0 "$training" 2>/dev/null; do wait "$training" || true; done
status=0
wait "$training" || status=$?

# After SIGTERM the status is 130, or 143 if training had not started. The job's state tells the causes apart:
# - RUNNING: only the step was signaled, at the time limit or by preemption with GraceTime above 0. Requeue the job.
# - Any other: scancel has canceled the job, or Slurm is requeuing it itself after preemption with GraceTime=0.
if ((status == 130 || status == 143)) && [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
