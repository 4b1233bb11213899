#!/usr/bin/env bash
# Runs ONNX's own test cases, from Debian's libonnx-testdata, against the list of those known not to
# pass. A listed case counts as skipped; it fails once it passes, so the list can only shrink. In a
# list, the comment above each group of cases gives their reason.
#
#   tests/scripts/onnx-suite.sh [--update]
#
# --update strikes out the cases that now pass. It adds cases only when it starts a new list.
# ONNX_CASES and ONNX_VERSION name another copy of the cases.
set -uo pipefail
export LC_ALL=C
weft=${WEFT:-$(dirname "$0")/../../build/weft}
cases=${ONNX_CASES:-/usr/share/libonnx-testdata/data}

if ! [ -d "$cases" ]; then
    echo "SKIP: $cases is not installed"
    exit 77
fi
version=${ONNX_VERSION:-$(dpkg-query --show --showformat '${Version}' libonnx-testdata)}
version=$(cut -d . -f 1,2 <<<"$version")
list=$(dirname "$0")/onnx-$version-failures.txt
if ! [ -f "$list" ] && [ "$*" != --update ]; then
    echo "SKIP: there is no list for ONNX $version; $0 --update starts one"
    exit 77
fi

# Under one seed, no random case passes by luck now and then.
report=$("$weft" check --seed 0 "$cases" 2>&1)
status=$?
if [ "$status" -gt 1 ] || ! [[ ${report##*$'\n'} =~ ^([0-9]+)\ passed,\ [0-9]+\ failed$ ]]; then
    tail -n 40 <<<"$report"
    echo "FAIL: weft check ended with status $status"
    exit 1
fi
passing=${BASH_REMATCH[1]}

failing() {
    sed -n 's/^FAIL \([^:]*\):.*/\1/p' <<<"$report" | sort
}

listed() {
    grep '^[^#]' "$list" | sort
}

if [ "$*" = --update ]; then
    [ -f "$list" ] || failing >"$list"
    grep -vxFf <(comm -23 <(listed) <(failing)) "$list" >"$list.new"
    mv "$list.new" "$list"
fi

mapfile -t broken < <(comm -13 <(listed) <(failing))
mapfile -t mended < <(comm -23 <(listed) <(failing))
for name in "${broken[@]}"; do
    grep -F "FAIL $name:" <<<"$report"
done
for name in "${mended[@]}"; do
    echo "FAIL $name: passes, but is listed; $0 --update strikes it out"
done
failed=$((${#broken[@]} + ${#mended[@]}))
known=$(($(listed | wc -l) - ${#mended[@]}))
echo "SKIP: the $known cases in $(basename "$list")"
echo "$((passing - ${#mended[@]})) passed, $failed failed, $known skipped"
[ "$failed" -eq 0 ]
