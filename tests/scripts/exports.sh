#!/usr/bin/env bash
# Fails when the shared library's names are not those of exports.txt. Taking a name out breaks
# the programs that use it, and calls for a new LIBRARY_VERSION in configure.ac.
#
#   tests/scripts/exports.sh [--update]
set -euo pipefail
build=$(dirname "${WEFT:-$(dirname "$0")/../../build/weft}")
list=$(dirname "$0")/exports.txt

current=$(nm -D --defined-only --format=just-symbols "$build/.libs/libweft.so" | LC_ALL=C sort)
if [ "$*" = --update ]; then
    echo "$current" >"$list"
elif ! diff "$list" - <<<"$current"; then
    echo "FAIL: the exported names have changed; if that is meant, $0 --update lists them"
    exit 1
fi
