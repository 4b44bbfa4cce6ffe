#!/usr/bin/env bash
# usage: [CHAOS_ROUNDS=200] [CHAOS_SEED=0] chaos.sh TEST_TUTTI
# Most of a round is spent waiting for a clock, so four run side by side.
set -euo pipefail
lanes=4
each=$(((${CHAOS_ROUNDS:-200} + lanes - 1) / lanes))
pids=()
for ((lane = 0; lane < lanes; lane++)); do
    CHAOS_ROUNDS=$each CHAOS_SEED=$((${CHAOS_SEED:-0} + lane * each)) \
        "${MESON_EXE_WRAPPER:-env}" "$1" chaos &
    pids+=($!)
done
status=0
for pid in "${pids[@]}"; do
    wait "$pid" || status=1
done
exit $status
