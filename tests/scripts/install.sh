#!/usr/bin/env bash
# Installs into a temporary prefix, and uses the result as a user and as another project would.
set -euo pipefail
top=$(realpath "$(dirname "$0")/../..")
build=$(dirname "${WEFT:-$top/build/weft}")
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

# The folders stay as they were configured, so that nothing is linked again.
staged() {
    make -s -C "$build" "$1" DESTDIR="$root/stage" >"$root/log" 2>&1 || {
        cat "$root/log"
        exit 1
    }
}
configured() {
    sed -n "s/^$1 = *//p" "$build/Makefile"
}
installed() {
    find "$root/stage" -type f -path "*/$1"
}
setting() {
    pkg-config --define-variable=prefix="$prefix" "$@" weft
}
exported() {
    nm "$@" --extern-only --defined-only --format=just-symbols | grep -v ':$' | grep . | sort
}

staged install
PKG_CONFIG_PATH=$(dirname "$(installed weft.pc)")
export PKG_CONFIG_PATH
prefix=$root/stage$(pkg-config --variable=prefix weft)
libdir=$(setting --variable=libdir)
weft=$prefix/bin/weft
read -ra strict <<<"-Wall -Wextra -Wpedantic -Werror $(configured SANITIZER_CFLAGS)"
read -ra compiler <<<"$(configured CC)"
read -ra shared <<<"$(setting --cflags --libs)"

echo "The command runs, and has the package's version"
"$weft" --version | grep -qF "weft $(setting --modversion)"
cases=/usr/share/libonnx-testdata/data/pytorch-converted/test_Conv2d
[ ! -d "$cases" ] || "$weft" check "$cases" | grep -qx "1 passed, 0 failed"

echo "The library exports what weft.h declares, and nothing else"
diff <(cc -E "$prefix/include/weft.h" | grep -v ^typedef | grep -oP '\bweft_\w+(?=\()' | sort -u) \
    <(exported -D "$libdir/libweft.so")

echo "examples/first.c builds through pkg-config, and prints x sin x and its derivative"
"${compiler[@]}" -std=c11 "${strict[@]}" "$top/examples/first.c" "${shared[@]}" -o "$root/first"
"$root/first" >"$root/output"
awk 'BEGIN {
    for (x = 0; x < 4; x++)
        printf "x = %d  y = %7.4f  dy/dx = %7.4f\n", x, x * sin(x), sin(x) + x * cos(x)
}' | diff - "$root/output"

echo "So does a C++ program"
"${compiler[@]}" -std=c++11 "${strict[@]}" "$top/tests/scripts/linking.cc" "${shared[@]}" -lstdc++ \
    -o "$root/linking"
"$root/linking"

if [ -f "$libdir/libweft.a" ]; then
    echo "The static library has the same names, and needs no libweft.so"
    diff <(exported -D "$libdir/libweft.so") <(exported "$libdir/libweft.a")
    read -ra static <<<"$(setting --static --cflags --libs | sed 's/-lweft/-l:libweft.a/')"
    "${compiler[@]}" -std=c++11 "${strict[@]}" "$top/tests/scripts/linking.cc" "${static[@]}" -lstdc++ \
        -o "$root/linking"
    [[ $(ldd "$root/linking") != *libweft* ]]
    "$root/linking"
fi

completions() {
    COMP_WORDS=("$weft" "$@") COMP_CWORD=$#
    _weft
    echo " ${COMPREPLY[*]} "
}

echo "The man page and the shell's completion know every command and flag"
# shellcheck source=src/cli/completion.bash
. "$(installed completions/weft)"
page=$(installed weft.1)
commands=$("$weft" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z-]*\) .*/\1/p')
[[ $commands == run* ]]
for command in $commands; do
    [[ $(completions "") == *" $command "* ]]
    section=$(sed -n "/^\.SS $command$/,/^\.S[SH]/p" "$page" | sed 's/\\-/-/g; s/\\f[BR]/ /g')
    offered=$(completions "$command" -)
    for flag in $("$weft" "$command" --help | grep -oP '^ +(-\w, )?\K--[\w-]+'); do
        [[ $offered == *" $flag "* && $section == *" $flag "* ]]
    done
done
[ "$(completions run --isa a)" = " avx2 avx512 " ]
[ "$(completions run --rewrites "")" = " on off " ]
[ "$(completions run --fast-math "")" = "  " ]
! command -v groff >/dev/null || [ -z "$(groff -man -ww -z "$page" 2>&1)" ]

echo "Uninstalling leaves no file"
staged uninstall
[ -z "$(find "$root/stage" ! -type d)" ]
