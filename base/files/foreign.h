/* Recognises the files that are often given in the place of a model or a tensor. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Only this many bytes at the start of a file are looked at. */
enum { FOREIGN_BYTES = 128 };

/* Returns a description such as "a gzip file; unpack it first", or NULL. Call it only for a file
 * that has failed to read, since a good one may start with the same bytes. */
const char *foreign_kind(const void *bytes, size_t size);
/* A Git LFS pointer is the one kind that is certain, whatever the file should have held. */
bool is_lfs_pointer(const void *bytes, size_t size);
