#!/usr/bin/env bash
# Runs COMMAND as every task of an allocation, with a shard on each node:
#   sbatch --nodes=16 --ntasks-per-node=8 --gpus-per-node=8 deploy/slurm/banyan.sbatch COMMAND...
# `banyan` is on PATH, and flags are given as BANYAN_ variables. Unless BANYAN_SCHEDULER names the
# cluster's scheduler, the job gets one of its own, and a token.
#SBATCH --job-name=banyan
# Two minutes before the time limit, shards finish the round and write a checkpoint.
#SBATCH --signal=TERM@120
set -euo pipefail
(($# > 0)) || { echo "usage: sbatch [OPTION...] banyan.sbatch COMMAND..." >&2 && exit 2; }

if [[ -z ${BANYAN_SCHEDULER:-} ]]; then
  export BANYAN_TOKEN=${BANYAN_TOKEN:-$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')}
  exec {address}< <(BANYAN_INTERFACE='' BANYAN_ADVERTISE='' \
    exec banyan scheduler --listen=0.0.0.0:0 --address-file=/dev/stdout)
  scheduler=$!
  trap 'kill "$scheduler" 2>/dev/null || true' EXIT
  read -rt 60 -u "$address" BANYAN_SCHEDULER
  export BANYAN_SCHEDULER
  # Those ports are the scheduler's, which exports its members' metrics too.
  unset BANYAN_HTTP BANYAN_HEALTH
fi
export BANYAN_SHARDS=$SLURM_JOB_NUM_NODES

# The topology has Slurm's names for the nodes, which need not be their host names.
# shellcheck disable=SC2016
on_node=(bash -c 'BANYAN_NODE=$SLURMD_NODENAME exec "$@"' bash)
srun --overlap --ntasks="$BANYAN_SHARDS" --ntasks-per-node=1 "${on_node[@]}" banyan server &
shards=$!
status=0
srun --overlap --kill-on-bad-exit "${on_node[@]}" "$@" || status=$?

# Shards would wait for the return of workers that have failed. This signals steps, not the script.
scancel --quiet --signal=TERM "$SLURM_JOB_ID" || true
wait "$shards" || [[ -z ${BANYAN_CHECKPOINT_DIR:-} || $status != 0 ]] || status=1
exit "$status"
