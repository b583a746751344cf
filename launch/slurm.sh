#!/usr/bin/env bash
# Submits a Slurm job with a process for each GPU. It saves and is requeued on preemption or at its time limit.
#
#   [NODES=1] [GPUS_PER_NODE=1] [CPUS_PER_GPU=4] [TIME=24:00:00] [DRY_RUN=1] \
#     launch/slurm.sh --config NAME --data D --workdir W [more flags of hoi-jax train]
#
# Run it where hoi-jax is on the PATH. Slurm's own variables, such as SBATCH_PARTITION and SBATCH_ACCOUNT, apply.
# GPUS_PER_NODE=0 trains on CPUs, with one process of CPUS_PER_GPU cores on each node.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
(($#)) || print_usage

gpu_count=${GPUS_PER_NODE:-1}
if [[ $gpu_count == 0 ]]; then
  platforms=cpu resources=(--ntasks-per-node=1)
else
  platforms=cuda,cpu resources=(--ntasks-per-node="$gpu_count" --gpus-per-node="$gpu_count")
fi
run_command env JAX_PLATFORMS="$platforms" sbatch --job-name=hoi-jax --nodes="${NODES:-1}" "${resources[@]}" \
  --cpus-per-task="${CPUS_PER_GPU:-4}" --time="${TIME:-24:00:00}" \
  --requeue --open-mode=append --signal=B:USR1@180 \
  "$(dirname "$0")/slurm_job.sh" "$@"
