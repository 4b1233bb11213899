/* Memory on the disk, for tensors and weights past the memory limit.
 *
 * It is mapped files without names, so none outlives the process, however that ends. Their space is
 * reserved before use, so a full disk is an error here and nowhere later. The system moves their
 * pages in and out; to kernels and to StarPU they are host memory, and no task ever waits for room.
 */
#pragma once

#include "base/error.h"

typedef struct spill_file spill_file;

/* Used by one thread at a time. With only `folder` set it is empty, and it holds nothing once its
 * blocks are released. */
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
