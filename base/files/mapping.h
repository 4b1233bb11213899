/* Every file that the process has mapped through weft, in one tree. Nothing is in such a mapping
 * that is not also in a file, so any thread may take its pages out of the resident set at any time:
 * touching them brings them back.
 *
 * A file that is mapped for reading may be written over, which changes the mapping or takes its
 * pages away. Lost pages read as zeros (base/files/lost_page.h). Only mapping_check reports either
 * change, so whoever reads a mapping calls it before and after.
 *
 * To keep the old contents, a copy is put in the mapping's place: at once for a small file, and for
 * a large one when a writer comes, who waits meanwhile (base/files/lease.h). */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "base/table.h"

/* What becomes of a mapping whose file is written over. */
typedef enum mapping_policy {
    MAPPING_KEEPS, /* it keeps its old contents if a copy can be made, or else fails */
    MAPPING_FAILS  /* mapping_check fails from then on */
} mapping_policy;

/* These map the first `size` bytes of a file, which may then be closed. NULL, with errno set, on an
 * error. `opened` is the file's status from before any of it was read. */
char *mapping_read(const char *path, int descriptor, const struct stat *opened, size_t size,
                   mapping_policy policy);
char *mapping_write(int descriptor, size_t size);

/* Whether one more descriptor can stay open without leaving the program short of them. */
bool mapping_can_keep(int descriptor);
/* Hands the descriptor to the writable mapping that starts here, to be closed with it. */
void mapping_keep_descriptor(const char *start, int descriptor);
/* Takes the descriptor back from the mapping with exactly this start and size, or returns -1. */
int mapping_take_descriptor(const char *start, size_t size);

/* These take any address, and do nothing if it is in no mapping. */

weft_error *mapping_check(const void *address);
/* Unmaps the whole mapping. Returns whether there was one. */
bool mapping_release(const void *address);
void mapping_drop_pages(const void *address, size_t size);
/* The file's modification time when it was mapped, in nanoseconds since 1970, or else 0. */
int64_t mapping_modified(const void *address);
/* Whether the address lies in a mapping for reading. If so, `*stamp` becomes a digest of the file's
 * inode, size and times as it was mapped, and of the address's offset in it. The device is left
 * out, since machines number a shared disk differently. */
bool mapping_stamp(const void *address, digest *stamp);

void mappings_drop_all_pages(void);
