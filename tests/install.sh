#!/usr/bin/env bash
# Installs into a temporary folder, and uses the result as another project would.
set -euo pipefail
top=$(realpath "$(dirname "$0")/..")
build=$(dirname "${WEFT:-$top/build/weft}")
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

make -s -C "$build" install DESTDIR="$root" >"$root/log" 2>&1 || {
    cat "$root/log"
    exit 1
}
PKG_CONFIG_PATH=$(dirname "$(find "$root" -name weft.pc)")
export PKG_CONFIG_PATH
prefix=$root$(pkg-config --variable=prefix weft)
setting() {
    pkg-config --define-variable=prefix="$prefix" "$@" weft
}

echo "The command runs, and has the package's version"
"$prefix/bin/weft" --version | grep -qF "weft $(setting --modversion)"

echo "The library exports what weft.h declares, and nothing else"
diff <(cc -E "$prefix/include/weft.h" | grep -v ^typedef | grep -oP '\bweft_\w+(?=\()' | sort -u) \
    <(nm -D --defined-only --format=just-symbols "$(setting --variable=libdir)/libweft.so" | sort)

echo "examples/first.c builds through pkg-config, and prints x sin x and its derivative"
read -ra flags <<<"$(setting --cflags --libs) $(sed -n 's/^SANITIZER_CFLAGS =//p' "$build/Makefile")"
cc -std=c11 -Wall -Wextra -Wpedantic -Werror "$top/examples/first.c" "${flags[@]}" -o "$root/first"
"$root/first" >"$root/output"
awk 'BEGIN {
    for (x = 0; x < 4; x++)
        printf "x = %d  y = %7.4f  dy/dx = %7.4f\n", x, x * sin(x), sin(x) + x * cos(x)
}' | diff - "$root/output"
