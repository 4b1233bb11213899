/* Copying between strided layouts. move.c also has the kernels that move elements: copy, concat,
 * embed, gather and scatter. */
#pragma once

#include "codelets/cpu/simd/loops.h"

/* Copies the box that the walk covers. The walk cannot be used afterwards. */
void copy_box(const typed_loops *loops, void *to, const void *from, walk *walk);
