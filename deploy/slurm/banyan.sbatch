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
export MASTER_ADDR=${MASTER_ADDR:-$(hostname)} MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

# The topology has Slurm's names for the nodes, which need not be their host names. The other
# variables are PyTorch's.
# shellcheck disable=SC2016
as_task=(bash -c 'BANYAN_NODE=$SLURMD_NODENAME RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS \
  LOCAL_RANK=$SLURM_LOCALID exec "$@"' bash)
# scancel and a requeue send SIGTERM to every task, and to this script with its process group. The
# script must stay until the shards have saved, and an srun that got the signal would kill its tasks.
trap : TERM
setsid srun --export=ALL --overlap --ntasks="$BANYAN_SHARDS" --ntasks-per-node=1 "${as_task[@]}" banyan server &
shards=$!
status=0
setsid srun --export=ALL --overlap --kill-on-bad-exit "${as_task[@]}" "$@" || status=$?

# Shards would wait for workers that have failed, or never came. This signals steps, not the script.
while { sleep 1 || true; } && kill -0 "$shards" 2>/dev/null; do scancel --quiet --signal=TERM "$SLURM_JOB_ID" || true; done
wait "$shards" || [[ -z ${BANYAN_CHECKPOINT_DIR:-} || $status != 0 ]] || status=1
exit "$status"
