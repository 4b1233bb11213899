#!/usr/bin/env bash
# Which StarPU scripts/setup gives to configure, on machines that are made up: lscpu, nvidia-smi,
# nvcc, the installed StarPU, and the steps that install and build are all stand-ins.
set -euo pipefail
top=$(realpath "$(dirname "$0")/../..")
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir -p "$root"/{scripts,bin,installed,toolkit/bin}
cp "$top"/scripts/{setup,starpu-needed} "$root/scripts"
cd "$root"

stand_in() {
    printf '#!/usr/bin/env bash\n%s\n' "$(cat)" >"$1"
    chmod +x "$1"
}
stand_in scripts/packages </dev/null
stand_in toolkit/bin/nvcc </dev/null
stand_in bin/make </dev/null
stand_in configure <<<'echo "$*" >given; touch Makefile'
touch Makefile.in
stand_in scripts/starpu <<'END'
[[ " $FAILS " != *" ${1:-plain} "* ]] && echo "/built${1:-}"
END
stand_in bin/lscpu <<'END'
echo "# Socket,Core"
for ((thread = 0; thread < 2 * CORES; thread++)); do echo "0,$((thread % CORES))"; done
END
stand_in bin/nvidia-smi <<'END'
[ "$GPUS" -gt 0 ] && echo "GPU 0: made up" || { echo "No devices found."; exit 6; }
END
printf 'Name: starpu\nDescription: made up\nVersion: 1.3\nCflags: -I%s\n' "$root/installed" \
    >installed/starpu-1.3.pc
echo '#define STARPU_MAXCPUS 4' >installed/starpu_config.h
export PATH=$root/bin:$PATH PKG_CONFIG_LIBDIR=$root/installed PKG_CONFIG_PATH="" WEFT_BUILD=build
export CORES=4 GPUS=0 FAILS="" CUDA_HOME=$root/nothing
passed=0 failed=0

# expect GIVEN SAID [ARGUMENT ...]: what configure is given, or "failure", and a part of stderr.
expect() {
    local given=failure
    [ -n "${KEEP:-}" ] || rm -rf build
    ! scripts/setup "${@:3}" 2>said || given=$(cat build/given)
    if [ "$given" = "$1" ] && grep -qF -- "$2" said; then
        passed=$((passed + 1))
    else
        echo "FAIL line ${BASH_LINENO[0]}: configure got '$given', and setup said: $(cat said)"
        failed=$((failed + 1))
    fi
}

expect "" "Building in"
CORES=64 KEEP=1 expect "--enable-werror --with-starpu=/built" "has 64 cores" --enable-werror
CORES=5 expect --with-starpu=/built "has 5 cores, and the installed StarPU runs at most 4"
CORES=64 expect --with-starpu=1.3 "Building in" --with-starpu=1.3
CORES=64 expect "--with-starpu /site" "Building in" --with-starpu /site
PKG_CONFIG_LIBDIR=$root/nothing expect --with-starpu=/built "No StarPU is installed"
expect --with-starpu=/built "Building in" --big-node
GPUS=1 expect "" "has an NVIDIA GPU and no nvcc"

CUDA_HOME=$root/toolkit
expect "" "has nvcc and no GPU"
expect "--with-cuda --with-starpu=/built--cuda" "Building in" --with-cuda
GPUS=1 expect --with-starpu=/built--cuda "has CUDA, and the installed StarPU does not"
GPUS=1 expect --without-cuda "Building in" --without-cuda
GPUS=1 expect --with-starpu=/built--cuda "Building in" --big-node

# A build that nobody asked for falls back, and one that was asked for fails.
CORES=64 FAILS=plain expect "" "Going on with the installed StarPU"
CORES=64 GPUS=1 FAILS=--cuda expect --with-starpu=/built "Going on without CUDA"
GPUS=1 FAILS=--cuda expect "" "Going on without CUDA"
FAILS=plain expect failure "could not be built" --big-node
FAILS=--cuda expect failure "could not be built" --with-cuda

printf '#define STARPU_MAXCPUS 64\n#define STARPU_USE_CUDA 1\n' >installed/starpu_config.h
CORES=64 GPUS=1 expect "" "Building in"
CORES=65 GPUS=1 expect --with-starpu=/built--cuda "has 65 cores"

echo "$passed passed, $failed failed"
[ "$failed" -eq 0 ]
