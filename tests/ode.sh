#!/usr/bin/env bash
# examples/ode.c must find all four rates of its system, through its adaptive solver.
set -euo pipefail
build=$(dirname "${WEFT:-$(dirname "$0")/../build/weft}")
make -s -C "$build" examples/ode >/dev/null
"$build/examples/ode" | awk '
    /^rate/ { print; found += ($4 - $6) ^ 2 < 0.01 ^ 2 }
    END { exit found != 4 }'
