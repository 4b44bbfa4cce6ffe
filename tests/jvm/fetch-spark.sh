#!/usr/bin/env bash
# usage: fetch-spark.sh FOLDER. Puts Spark there, from PyPI's pyspark, unless it is there already.
set -euo pipefail
version=3.5.3
[[ ! -d $1/jars ]] || exit 0
echo "Fetching Spark $version" >&2
mkdir -p "$(dirname "$1")"
work=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf "$work"' EXIT
/usr/bin/python3 -m venv "$work/venv"
"$work/venv/bin/pip" download --quiet --no-deps --no-cache-dir --dest "$work" "pyspark==$version"
tar --no-same-owner -xzf "$work"/pyspark-*.tar.gz -C "$work" --strip-components=1 "pyspark-$version/deps"
mv -T "$work/deps" "$1"
