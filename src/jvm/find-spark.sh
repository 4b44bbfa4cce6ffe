#!/usr/bin/env bash
# usage: find-spark.sh [FOLDER]
# Prints Spark's folder, which is FOLDER, or else SPARK_HOME or Python's pyspark, and then the class
# path to compile against. Fails if there is no Spark.
set -euo pipefail
pyspark() {
    python3 -c 'import importlib.util as u; print(*u.find_spec("pyspark").submodule_search_locations)' 2>/dev/null
}
home=${1:-${SPARK_HOME:-$(pyspark)}}
compgen -G "$home/jars/spark-core_*.jar" >/dev/null
home=$(realpath "$home")
echo "$home"
# Not all of the jars: javac warns of those whose manifests name files that are not there.
shopt -s nullglob
jars=("$home"/jars/{spark-core_,spark-common-utils_,spark-tags_,scala-library-}*.jar)
IFS=:
echo "${jars[*]}"
