#!/usr/bin/env bash
# Scores a checkpoint on N ranks. It reads the same variables as dist_train.sh.
if (($# < 3)); then
    echo "Usage: $0 CONFIG CHECKPOINT N [options of 'mmcil test']" >&2
    exit 2
fi
exec bash "$(dirname "$0")/dist.sh" "$3" test "$2" --config "$1" "${@:4}"
