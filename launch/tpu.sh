#!/usr/bin/env bash
# Trains on every host of a TPU pod. Run it again to resume.
#
#   TPU=NAME ZONE=ZONE [HOI_JAX=hoi-jax] [DRY_RUN=1] \
#     launch/tpu.sh --config NAME --data D --workdir W [more flags of hoi-jax train]
#
# Each host needs hoi_jax with the tpu extra, as the command HOI_JAX, and access to the prepared data D. In
# HOI_JAX='~/venv/bin/hoi-jax', each host expands the tilde. W should be a gs:// URL: process 0 writes it, and that
# process can be on another host after a restart.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
[[ $# -gt 0 && -n ${TPU:-} && -n ${ZONE:-} ]] || print_usage

executable=${HOI_JAX:-hoi-jax}
# The tilde prefix stays unquoted, for the remote shell to expand.
home_prefix=
if [[ $executable =~ ^~[[:alnum:]._-]*/ ]]; then home_prefix=${BASH_REMATCH[0]}; fi
command=$home_prefix$(quote_arguments "${executable#"$home_prefix"}" train --distributed "$@")

variables=$(quote_arguments "GLIBC_TUNABLES=$GLIBC_TUNABLES" ${HOI_JAX_PLUGINS:+"HOI_JAX_PLUGINS=$HOI_JAX_PLUGINS"})
command="env JAX_PLATFORMS=tpu,cpu $variables $command"
run_command gcloud compute tpus tpu-vm ssh "$TPU" --zone="$ZONE" --worker=all --command="$command"
