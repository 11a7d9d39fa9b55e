#!/usr/bin/env bash
# Starts N ranks of an mmcil command on this node. dist_train.sh has the variables that it reads.
set -euo pipefail
if (($# < 2)); then
    echo "Usage: $0 N COMMAND [arguments of 'mmcil COMMAND']" >&2
    exit 2
fi
ROOT=$(cd "$(dirname "$0")/.." && pwd)
RANKS=$1
shift
if ! [[ $RANKS =~ ^[1-9][0-9]*$ ]]; then
    echo "Error: N is the number of ranks on this node, not '$RANKS'." >&2
    exit 2
fi

# The active virtual environment, else the one that `make` built, else whatever is on PATH.
if [[ -z ${PYTHON:-} && -z ${VIRTUAL_ENV:-} && -x $ROOT/.venv/bin/python ]]; then
    PYTHON=$ROOT/.venv/bin/python
fi
export PYTHONPATH=$ROOT${PYTHONPATH:+:$PYTHONPATH}
# Ranks on the CPU share its cores. torchrun would give each just one.
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$(($(nproc) > RANKS ? $(nproc) / RANKS : 1))}
export MKL_NUM_THREADS=${MKL_NUM_THREADS:-$OMP_NUM_THREADS}

PORT=${PORT:-${MASTER_PORT:-}}
if [[ ${NNODES:-1} == 1 && -z $PORT ]]; then
    # Any free port, so that runs on one machine do not collide.
    MEETING=(--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1)
else
    MEETING=(--node-rank="${NODE_RANK:-0}" --master-addr="${MASTER_ADDR:-127.0.0.1}"
             --master-port="${PORT:-29500}")
fi
if [[ ${NNODES:-1} == 1 ]]; then
    export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-lo}
fi

exec "${PYTHON:-python3}" "$ROOT/tools/torchrun.py" --nnodes="${NNODES:-1}" \
    --nproc-per-node="$RANKS" "${MEETING[@]}" --module -- mmcil "$@"
