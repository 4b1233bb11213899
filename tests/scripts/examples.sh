#!/usr/bin/env bash
# The examples that fit something must find the true values that they print beside their own.
set -euo pipefail
build=$(dirname "${WEFT:-$(dirname "$0")/../../build/weft}")

# fits EXAMPLE COUNT DISTANCE: so many values, each that near to the true one.
fits() {
    make -s -C "$build" "examples/$1" >/dev/null
    "$build/examples/$1" | awk -v count="$2" -v distance="$3" '
        / fitted / { print; found += ($(NF - 2) - $NF) ^ 2 < distance ^ 2 }
        END { exit found != count }'
}

fits ode 4 0.01
# Its posterior's standard deviation is about 0.015.
fits gaussian_process 6 0.03
# Its lenses differ from their background by 0.04 and 0.03.
fits seismic 5 0.005
