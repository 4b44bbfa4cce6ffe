#!/usr/bin/env bash
# Builds tutti and runs all tests. Arguments go to `meson test`, such as the name of a suite.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/need.sh

need check python3 openssl iproute2 openmpi-bin default-jdk-headless junit4 python3-venv procps
tests/jvm/fetch-spark.sh build/spark
configure build -Dtests=enabled -Djvm=enabled -Dspark="$PWD/build/spark"
meson test -C build --print-errorlogs "$@"
