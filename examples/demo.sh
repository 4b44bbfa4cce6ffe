#!/usr/bin/env bash
# usage: demo.sh ['DATA/site-{rank}.csv']
# Builds tutti, fits one model over several sites on both backends, and compares the results.
# Without a path it makes up data for four sites.
set -euo pipefail

pattern=${1:-}
if [[ $# -gt 1 || $pattern == -* ]]; then
    echo "usage: $0 ['DATA/site-{rank}.csv']" >&2
    exit 2
fi
[[ -z $pattern || $pattern == /* ]] || pattern=$PWD/$pattern
[[ ! -d $pattern ]] || pattern=${pattern%/}/'site-{rank}.csv'
cd "$(dirname "$0")/.."
source packaging/need.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [[ -z $pattern ]]; then
    pattern=$work/'site-{rank}.csv'
    for rank in 0 1 2 3; do
        LC_ALL=C awk -v seed="$rank" 'BEGIN {
            srand(seed + 1)
            print "age,dose,ill"
            for (row = 0; row < 200; row++) {
                age = 30 + int(50 * rand())
                dose = 4 * rand()
                printf "%d,%.2f,%d\n", age, dose, rand() < 1 / (1 + exp(2 - 0.06 * age + 0.7 * dose))
            }
        }' >"$work/site-$rank.csv"
    done
fi

sites=0
while [[ -f ${pattern//'{rank}'/$sites} && ($sites -eq 0 || $pattern == *'{rank}'*) ]]; do
    sites=$((sites + 1))
done
if ((sites == 0)); then
    echo "$0: there is no file ${pattern//'{rank}'/0}" >&2
    exit 2
fi

need gcc
configure build
echo "Building" >&2
compile build tutti examples/logistic_regression

for backend in socket federated; do
    echo "== $sites sites, backend=$backend"
    build/tutti run -n "$sites" "backend=$backend" -- \
        build/examples/logistic_regression "$pattern" | tee "$work/$backend"
done
cmp "$work/socket" "$work/federated"
echo "The results are identical."
