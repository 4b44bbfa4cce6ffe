#!/usr/bin/env bash
# Fetches XGBoost, builds, and runs the federated benchmark. Arguments go to federated.py.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/need.sh

need python3
configure build
compile build tutti bench/driver_tutti bench/once bench/delay
tests/tools.sh
exec python3 bench/federated.py "$@"
