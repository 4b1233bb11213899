/* Putting other pages in the place of a read-only file mapping, at the same address and in one
 * step, so that threads may go on reading it. A copy is shared memory or a nameless file, and so
 * survives MADV_DONTNEED as the file did. After a failure the mapping is as it was. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool snapshot_in_memory(char *start, size_t size, int descriptor);
/* Makes the copy in the folder of `path`. It fails if copying takes so long that the system would
 * break the lease and let the writer in. */
bool snapshot_on_disk(char *start, size_t size, int descriptor, const char *path);
bool snapshot_zeros(char *start, size_t size);
