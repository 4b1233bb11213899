#!/usr/bin/env bash
# Runs the test cases of the onnx Python package that scripts/requirements.txt pins, as
# tests/scripts/onnx-suite.sh runs Debian's.
#
#   tests/scripts/onnx-package.sh [--update]
set -euo pipefail
here=$(dirname "$0")

if [ "${WEFT_TEST_QUICK:-0}" = 1 ]; then
    echo "SKIP: the onnx package's cases need Python"
    exit 77
fi
python=$("$here/../../scripts/python-env")
ONNX_VERSION=$("$python" -c 'import importlib.metadata as m; print(m.version("onnx"))')
# The package holds its cases as code. Their files are written once for each version and writer.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weft
ONNX_CASES=$cache/onnx-$ONNX_VERSION-cases-$(cksum <"$here/onnx-cases.py" | cut -d ' ' -f 1)
if ! [ -d "$ONNX_CASES" ]; then
    draft=$(mktemp -d "$ONNX_CASES.XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    "$python" "$here/onnx-cases.py" "$draft"
    mv -T "$draft" "$ONNX_CASES" || [ -d "$ONNX_CASES" ]
fi
export ONNX_VERSION ONNX_CASES
"$here/onnx-suite.sh" "$@"
