#!/usr/bin/env bash
# The demo trains, saves, loads and runs a model. A perceptron of its size is known to reach about
# 87% on this data set, and a wrong gradient or a damaged file falls far below.
set -euo pipefail
top=$(dirname "$0")/..
if [ "${WEFT_TEST_QUICK:-}" = 1 ]; then
    echo "SKIP: left to the full run"
    exit 77
fi
if ! [ -d "${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}" ]; then
    echo "SKIP: dataset-fashion-mnist is not installed"
    exit 77
fi
result=$("$top/scripts/demo" | tail -n 1)
echo "$result"
[[ $result =~ ^accuracy\ on\ 10000\ test\ images:\ ([0-9]+) ]] && [ "${BASH_REMATCH[1]}" -ge 85 ]
