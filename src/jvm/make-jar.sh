#!/usr/bin/env bash
# usage: make-jar.sh JDK OUTPUT.jar [--carry FILE PATH_IN_JAR]... JAVAC_ARGUMENT...
set -euo pipefail
jdk=$1 output=$2
shift 2
contents=$(mktemp -d)
trap 'rm -rf "$contents"' EXIT
while [[ $1 == --carry ]]; do
    install -D -m 644 "$2" "$contents/$3"
    shift 3
done
"$jdk/bin/javac" -d "$contents" "$@"
"$jdk/bin/jar" --create --file "$output" -C "$contents" .
