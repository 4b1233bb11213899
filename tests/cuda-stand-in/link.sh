#!/bin/sh
# Links the stand-in into FOLDER, under the name of each library of the toolkit that it replaces.
#
#   link.sh FOLDER COMPILER [ARGUMENT ...]
set -eu
folder=$1
shift
rm -rf "$folder"
mkdir -p "$folder"
cp "$(dirname "$0")/kernel.h" "$(dirname "$0")/kernel_prelude.hh" "$folder"

# A program asks for each function at a version that is named after its library's file.
replace() {
    real=$(LIBRARY_PATH=$CUDA_HOME/lib64:$CUDA_HOME/lib gcc -print-file-name="lib$1.so")
    [ -f "$real" ] || return 0
    name=$(objdump -p "$real" | sed -n 's/^ *SONAME *//p')
    ln -s stand-in.so "$folder/$name"
    echo "$name { global: $2*; };"
}

{
    replace cudart cuda
    replace nvrtc nvrtc
    replace cublasLt cublasLt
    replace cublas 'cublas[!L]'
    replace cudnn cudnn
    replace cufft cufft
    replace cusolver cusolver
    echo 'stand_in { global: cu[A-Z]*; stand_in_*; local: *; };'
} >"$folder/versions"
ln -s stand-in.so "$folder/libcuda.so.1"
"$@" -shared -fPIC -Wl,--version-script="$folder/versions" -o "$folder/stand-in.so"
