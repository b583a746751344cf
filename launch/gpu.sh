#!/usr/bin/env bash
# Trains on every GPU of this host. Run it again to resume.
#
#   [GPUS=0,1] [DRY_RUN=1] launch/gpu.sh --config NAME --data D --workdir W [more flags of hoi-jax train]
#
# It needs JAX with CUDA: pip install '.[cuda]'. Without a usable GPU, it exits with status 2.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
(($#)) || print_usage

# JAX skips CUDA if the host has no GPU, so `hoi-jax train` checks that it runs on the first platform named here.
run_command env JAX_PLATFORMS=cuda,cpu ${GPUS:+"CUDA_VISIBLE_DEVICES=$GPUS"} hoi-jax train "$@"
