/* Memory on the disk, for tensors and weights past the memory limit.
 *
 * It consists of mapped files without names, so none outlives the process, however that ends. Their
 * space is reserved before use, so a full disk is an error here and nowhere later. The system moves
 * their pages in and out. To kernels and StarPU they are host memory, so no task waits for room. */
#pragma once

#include "base/error.h"

typedef struct spill_file spill_file;

/* One thread at a time may use a spill. It starts as zeros with `folder` set, and needs no freeing
 * once its blocks are released. */
typedef struct spill {
    const char *folder; /* NULL where nothing may spill */
    spill_file *current;
    size_t bytes, peak_bytes;
} spill;

/* All zeros is no block. */
typedef struct spill_block {
    char *data; /* aligned to MEMORY_ALIGNMENT */
    size_t bytes;
    spill_file *file;
} spill_block;

/* Makes the folder if its parent exists, and fails unless it can hold spill files. */
weft_error *spill_check_folder(const char *folder);
weft_error *spill_allocate(spill *spill, size_t bytes, spill_block *block);
void spill_release(spill_block *block);
