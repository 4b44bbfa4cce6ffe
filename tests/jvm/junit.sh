#!/usr/bin/env bash
# Runs a java command. -Xcheck:jni only warns of most mistakes, so this fails if it does.
set -euo pipefail
log=$(mktemp)
trap 'rm -f "$log"' EXIT
"$@" 2>&1 | tee "$log"
! grep -E 'WARNING( in native method|: JNI)|Warning: (Calling other JNI|SIG)' "$log"
