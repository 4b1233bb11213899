#!/usr/bin/env bash
# The demo trains, saves, loads and runs a model. A wrong gradient or a damaged file falls far
# below the 90% that is asked for here.
set -euo pipefail
top=$(dirname "$0")/../..
if [ "${WEFT_TEST_QUICK:-}" = 1 ]; then
    echo "SKIP: left to the full run"
    exit 77
fi
if grep -q '^SANITIZER_CFLAGS = .' "$(dirname "${WEFT:-$top/build/weft}")/Makefile"; then
    echo "SKIP: it takes over ten minutes with sanitizers"
    exit 77
fi
if ! [ -d "${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}" ]; then
    echo "SKIP: dataset-fashion-mnist is not installed"
    exit 77
fi
result=$("$top/scripts/demo" | tail -n 1)
echo "$result"
[[ $result =~ ^accuracy\ on\ 10000\ test\ images:\ ([0-9]+) ]] && [ "${BASH_REMATCH[1]}" -ge 90 ]
