#!/usr/bin/env bash
# Fails when the table that ends docs/ops.md is not what the registry says.
#
#   tests/scripts/ops-page.sh [--update]
set -euo pipefail
weft=${WEFT:-$(dirname "$0")/../../build/weft}
page=$(dirname "$0")/../../docs/ops.md

# The column of back ends, and the table of kernels that follows, depend on the build.
current=$(
    sed '/^| Op | Opsets |/,$d' "$page"
    "$weft" ops --markdown | sed '/^$/,$d' | cut -d '|' -f 1-4,6-
)
if [ "$*" = --update ]; then
    echo "$current" >"$page"
elif ! diff "$page" - <<<"$current"; then
    echo "FAIL: docs/ops.md is stale; $0 --update rewrites its table"
    exit 1
fi
