/* base/files/ reads files in place, and writes them whole or not at all. Errors start with the
 * path.
 *
 * This header has the small operations and the read-only view. base/files/draft.h writes a file
 * under a temporary name, and base/files/leftovers.h removes the drafts of dead processes.
 * base/files/mapping.h guards mapped files against being written over, by means of leases,
 * snapshots and a handler for lost pages. base/files/foreign.h recognises files of the wrong
 * kind. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

/* "PATH: cannot ACTION: " and the text for the current errno. */
weft_error *file_error(const char *path, const char *action) __attribute__((returns_nonnull));

weft_error *file_changed_error(const char *path) __attribute__((returns_nonnull));
/* The length of the folder part of a path, with its closing slash; 0 if the path has no slash. */
size_t path_folder_length(const char *path);

/* These tell whether a file was written between two calls of stat, or since it was opened. */
bool file_versions_differ(const struct stat *a, const struct stat *b);
bool file_was_written(int descriptor, const struct stat *opened);

/* Reads until `size` bytes have come or the file ends. False, with errno set, on an error. */
bool file_read(int descriptor, void *bytes, size_t size, size_t *received);
weft_error *file_write_at(const char *path, int descriptor, const void *bytes, size_t size,
                          size_t offset);
/* Gives a file its size and its place on the disk. A full disk is then an error here, and not a
 * signal when a mapped page is written. */
weft_error *file_reserve(const char *path, int descriptor, size_t size);

/* A file's contents, read-only. Call mapping_check to learn whether the file has changed under
 * them. A view of all zeros is closed. */
typedef struct file_view {
    const unsigned char *bytes; /* not NULL while open, even for an empty file */
    size_t size;
    bool mapped; /* false for what cannot be mapped, such as a pipe, and was read instead */
} file_view;

weft_error *file_map(const char *path, file_view *view);
void file_unmap(file_view *view);
/* Takes part of a mapped view out of the resident set. Reading it again brings it back. */
void file_drop_pages(const void *bytes, size_t size);

/* The bytes that this user may still write on the folder's disk; 0 if there is no such folder. */
size_t file_free_bytes(const char *folder);
/* Maps a new file of zeros, with its space reserved; mapping_release unmaps it. The file has no
 * name, so it vanishes with the process, unless `may_be_named` is set and a draft adopts it. */
weft_error *file_map_nameless(const char *folder, size_t size, bool may_be_named, char **start);

/* The bytes that a nameless file leaves free at its start, for file_draft_adopt's header. */
enum { FILE_HEADER_ROOM = 128 };
