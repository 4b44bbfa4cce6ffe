#!/usr/bin/env bash
# Builds tutti and runs all tests. Arguments go to `meson test`, such as the name of a suite.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/need.sh

need check python3 openssl iproute2 openmpi-bin
configure build -Dtests=enabled
meson test -C build --print-errorlogs "$@"
