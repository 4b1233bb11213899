/* Every file that the process has mapped through weft, in one list. Nothing is in such a mapping
 * that is not also in its file, so any thread may take its pages out of the resident set at any
 * time: touching them brings them back. */
#ifndef WEFT_BASE_MAPPING_H
#define WEFT_BASE_MAPPING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Maps the first `size` bytes of a file, which may then be closed. NULL, with errno set, on an
 * error. */
char *mapping_create(int descriptor, size_t size, bool is_writable);

/* Hands the descriptor to the mapping that starts here, to be closed with it. */
void mapping_keep_descriptor(const char *start, int descriptor);
/* Takes it back from a mapping with this very start and size. -1 if there is none. */
int mapping_take_descriptor(const char *start, size_t size);

/* These take any address, and do nothing if it is in no mapping. */

/* Unmaps the whole mapping. Returns whether there was one. */
bool mapping_release(const void *address);
void mapping_drop_pages(const void *address, size_t size);
/* When the file had last been written as it was mapped, in nanoseconds since 1970; or else 0. */
int64_t mapping_modified(const void *address);

void mappings_drop_all_pages(void);

#endif
