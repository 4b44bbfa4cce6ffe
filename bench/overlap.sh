#!/usr/bin/env bash
# How well a request hides behind the caller's own time, on each medium.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/need.sh

need gcc
configure build
compile build tutti bench/overlap
echo '| 2 ranks | 64 MiB alone, ms | beside a sleep, ms | ratio | 8 B blocking, µs | 8 B request, µs |'
echo '| --- | ---: | ---: | ---: | ---: | ---: |'
build/tutti run -n 2 -- build/bench/overlap 'shared memory'
build/tutti run -n 2 shm=off -- build/bench/overlap TCP
build/tutti run -n 2 backend=federated -- build/bench/overlap federated
