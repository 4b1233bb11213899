#!/bin/sh
# Prints the C table of the named files' texts that codelets/gpu/source.h declares.
set -eu

echo '#include "codelets/gpu/source.h"'
echo 'const embedded_file embedded_files[] = {'
for file; do
    echo "{\"${file##*/}\","
    sed 's/[\\"]/\\&/g; s/.*/"&\\n"/' "$file"
    echo '},'
done
echo '{0}};'
