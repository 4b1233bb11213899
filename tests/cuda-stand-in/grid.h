/* Runs a kernel's grid: one block after another, and one thread at a time up to each barrier.
 *
 * Blocks and threads go up and down by turns, so that a kernel that depends on their order gives
 * wrong numbers. Shared memory starts each block with every bit set. It is a misuse if a block's
 * threads do not all come to the same barrier. */
#pragma once

#include "tests/cuda-stand-in/kernel.h"

enum { MAX_BLOCK_THREADS = 1024 };

void grid_run(const kernel_description *kernel, const char *name, void *const *arguments,
              kernel_index grid_size, kernel_index block_size);
