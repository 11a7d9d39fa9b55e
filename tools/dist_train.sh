#!/usr/bin/env bash
# N ranks on this node: one a GPU over NCCL or, without GPUs, on the CPU over gloo.
# For several nodes, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
if (($# < 2)); then
    echo "Usage: $0 CONFIG N [options of 'mmcil train']" >&2
    exit 2
fi
exec bash "$(dirname "$0")/dist.sh" "$2" train "$1" "${@:3}"
