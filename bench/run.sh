#!/usr/bin/env bash
# Installs the peers, builds, and runs the side-by-side benchmark. Arguments go to compare.py.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/need.sh

need python3 g++ openmpi-bin libopenmpi-dev mpich libmpich-dev libgloo-dev
configure build
compile build tutti bench/driver_tutti bench/limits

if [[ ! -x build/openmpi5/bin/mpirun ]]; then
    if command -v micromamba >/dev/null; then
        micromamba create -y -q -p "$PWD/build/openmpi5" -c conda-forge 'openmpi=5' >&2
    else
        echo "Open MPI 5 is left out: it comes from conda-forge, and micromamba is missing." >&2
    fi
fi
exec python3 bench/compare.py "$@"
