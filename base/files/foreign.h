/* Recognises the files that are often given in the place of a model or a tensor. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* No more of a file's start than this is looked at. */
enum { FOREIGN_BYTES = 128 };

/* Such as "a gzip file; unpack it first", or NULL. This is for a file that has been found wrong:
 * a good one may start with the same bytes. */
const char *foreign_kind(const void *bytes, size_t size);
/* The one kind that is sure, whatever the file should have held. */
bool is_lfs_pointer(const void *bytes, size_t size);
