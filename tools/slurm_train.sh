#!/usr/bin/env bash
# Runs dist_train.sh once on each node of a Slurm job.
# Reads GPUS (8), GPUS_PER_NODE (up to 8), CPUS_PER_TASK (5 a GPU), PORT and SRUN_ARGS.
set -euo pipefail
if (($# < 3)); then
    echo "Usage: $0 PARTITION JOB_NAME CONFIG [options of 'mmcil train']" >&2
    exit 2
fi
GPUS=${GPUS:-8}
GPUS_PER_NODE=${GPUS_PER_NODE:-$((GPUS < 8 ? GPUS : 8))}
if ((GPUS % GPUS_PER_NODE)); then
    echo "Error: GPUS=$GPUS is not a multiple of GPUS_PER_NODE=$GPUS_PER_NODE." >&2
    exit 2
fi
export NNODES=$((GPUS / GPUS_PER_NODE))
read -ra EXTRA <<< "${SRUN_ARGS:-}"

# In single quotes, so that each node fills in its own values.
ON_EACH_NODE='
    export NODE_RANK=$SLURM_NODEID PORT=${PORT:-$((20000 + SLURM_JOB_ID % 10000))}
    export MASTER_ADDR=$(scontrol show hostnames "$SLURM_STEP_NODELIST" | head -n 1)
    exec bash "$@"'
exec srun --partition="$1" --job-name="$2" --nodes="$NNODES" --ntasks="$NNODES" \
    --ntasks-per-node=1 --gres=gpu:"$GPUS_PER_NODE" --kill-on-bad-exit=1 \
    --cpus-per-task=$((${CPUS_PER_TASK:-5} * GPUS_PER_NODE)) ${EXTRA[@]+"${EXTRA[@]}"} \
    bash -c "$ON_EACH_NODE" node "$(cd "$(dirname "$0")" && pwd)/dist_train.sh" \
    "$3" "$GPUS_PER_NODE" "${@:4}"
