/* Every file that the process has mapped through weft, in one list. Nothing is in such a mapping
 * that is not also in its file, so any thread may take its pages out of the resident set at any
 * time: touching them brings them back. */
#ifndef WEFT_BASE_MAPPING_H
#define WEFT_BASE_MAPPING_H

#include <stdbool.h>
#include <stddef.h>

/* Maps the first `size` bytes of a file, which may then be closed. NULL, with errno set, on an
 * error. */
char *mapping_create(int descriptor, size_t size, bool is_writable);

/* These take any address, and do nothing if it is in no mapping. */

/* Unmaps the whole mapping. Returns whether there was one. */
bool mapping_release(const void *address);
void mapping_drop_pages(const void *address, size_t size);

void mappings_drop_all_pages(void);

#endif
