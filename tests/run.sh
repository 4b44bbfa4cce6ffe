#!/usr/bin/env bash
# Builds tutti and runs all tests, or the suites that the arguments name.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/need.sh

need check python3 openssl iproute2 openmpi-bin default-jdk-headless junit4 python3-venv procps \
    cmake make clang g++ git xz-utils
tests/tools.sh &
tools=$!
tests/jvm/fetch-spark.sh build/spark
configure build -Dtests=enabled -Djvm=enabled -Dspark="$PWD/build/spark"
compile build
wait $tools
if (($# > 0)); then
    meson test -C build --print-errorlogs --num-processes 1 "$@"
else
    run_tests build
fi
