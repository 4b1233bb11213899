#!/usr/bin/env bash
# Fails when a struct of weft.h has a size, or an enumerator a value, other than layout.txt
# says. Programs have those numbers built in. A new field takes its room from `reserved`.
#
#   tests/scripts/layout.sh [--update]
set -euo pipefail
here=$(dirname "$0")
header=$here/../../include/weft.h
program=$(mktemp)
trap 'rm -f "$program"' EXIT

if [ "$(getconf LONG_BIT)" != 64 ]; then
    echo "SKIP: the sizes are those of a 64-bit machine"
    exit 77
fi
{
    printf '%s\n' '#include <stdio.h>' '#define SHOW(x) printf("%s %ld\n", #x, (long)(x));' \
        'int main(void) {'
    sed -nE 's/^typedef struct (weft_\w+) \{.*/SHOW(sizeof(\1))/p
             s/^(    |#define )(WEFT_[A-Z0-9_]+)([ ,].*)?$/SHOW(\2)/p' "$header" | grep -v WEFT_H
    echo '}'
} | cc -include "$header" -x c - -o "$program"

if awk '/^typedef struct weft_.*{/ { open = 1 } /reserved\[/ { open = 0 } open && /^}/ { print; open = 0 }' \
    "$header" | grep -vE 'weft_(shape|tensor|binding|range);'; then
    echo "FAIL: a struct that could never grow; end it with reserved room"
    exit 1
fi

if [ "$*" = --update ]; then
    "$program" >"$here/layout.txt"
elif ! "$program" | diff "$here/layout.txt" -; then
    echo "FAIL: a number that has changed breaks old programs; $0 --update lists new ones"
    exit 1
fi
