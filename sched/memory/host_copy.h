/* Copies that the calling thread makes in host memory, with the CPU workers' help if they are long.
 * The workers must be awake. */
#pragma once

#include "base/error.h"
#include "sched/grid/box.h"

/* A worker helps for each two chunks. */
enum { COPY_CHUNK_BYTES = 4 << 20 };

/* As box_copy. */
weft_error *host_copy(box from, const char *source, box to, char *target);
