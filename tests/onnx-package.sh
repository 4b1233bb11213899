#!/usr/bin/env bash
# Runs the test cases of the onnx Python package that scripts/requirements.txt pins, where it is
# installed, as tests/onnx-suite.sh runs Debian's.
#
#   tests/onnx-package.sh [--update]
set -euo pipefail
here=$(dirname "$0")

if [ "${WEFT_TEST_QUICK:-0}" = 1 ]; then
    echo "SKIP: the onnx package's cases need Python"
    exit 77
fi
python=$("$here/../scripts/python-env")
ONNX_VERSION=$("$python" -c 'import importlib.metadata as m; print(m.version("onnx"))')
ONNX_CASES=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/onnx/backend/test/data
export ONNX_VERSION ONNX_CASES
exec "$here/onnx-suite.sh" "$@"
