/* Reading a file in place, and writing files whole or not at all. Errors start with the path. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

/* "PATH: cannot ACTION: " and the text for the current errno. */
weft_error *file_error(const char *path, const char *action) __attribute__((returns_nonnull));

weft_error *file_changed_error(const char *path) __attribute__((returns_nonnull));
/* Whether a file was written between two looks at it, or since one. */
bool file_versions_differ(const struct stat *a, const struct stat *b);
bool file_was_written(int descriptor, const struct stat *opened);

/* Reads until `size` bytes have come or the file ends. False, with errno set, on an error. */
bool file_read(int descriptor, void *bytes, size_t size, size_t *received);
weft_error *file_write_at(const char *path, int descriptor, const void *bytes, size_t size,
                          size_t offset);
/* Gives a file its size and its place on the disk. A full disk is then an error here, and not a
 * signal when a mapped page is written. */
weft_error *file_reserve(const char *path, int descriptor, size_t size);

/* A file's contents, read-only, for mapping_check to vouch for. A view of all zeros is closed. */
typedef struct file_view {
    const unsigned char *bytes; /* not NULL while open, even for an empty file */
    size_t size;
    bool mapped; /* false for what cannot be mapped, such as a pipe, and was read instead */
} file_view;

weft_error *file_map(const char *path, file_view *view);
void file_unmap(file_view *view);
/* Takes part of a mapped view out of the resident set. Reading it again brings it back. */
void file_drop_pages(const void *bytes, size_t size);

/* What this user may still write on the folder's disk. 0 if there is no such folder. */
size_t file_free_bytes(const char *folder);
/* Maps a new file of zeros, with its space reserved, for mapping_release. It has no name, so it
 * goes with the process, unless `may_be_named` and a draft adopts it. */
weft_error *file_map_nameless(const char *folder, size_t size, bool may_be_named, char **start);

/* A file being written. It grows under a temporary name in the same folder, and takes its own name
 * when committed; so a process that fails or is killed leaves no part of it under that name. A file
 * that it replaces keeps its permissions, and a symbolic link is followed. A pipe or a device is
 * written directly. A draft of all zeros is unused.
 *
 * Whatever succeeded or failed, end each draft with file_draft_free. */
typedef struct file_draft {
    char *path;
    char *target, *temporary; /* where the path's links lead; both NULL if written directly */
    char *replaced;           /* a second name for the old file, or NULL */
    int descriptor;
    unsigned fork_depth;
    bool open;
} file_draft;

weft_error *file_draft_open(file_draft *draft, const char *path);
weft_error *file_draft_write(file_draft *draft, const void *bytes, size_t size);
/* What a nameless file leaves free at its start, for file_draft_adopt. */
enum { FILE_HEADER_ROOM = 128 };
/* Makes an empty draft hold the header and then the data, with no copying, if the data is the rest
 * of a nameless file on the same disk. The data is read-only from then on. Returns whether it did.
 */
bool file_draft_adopt(file_draft *draft, const void *header, size_t header_size, const void *data,
                      size_t size);
/* Makes an empty draft hold what a file does. On the same disk that is a hard link. */
weft_error *file_draft_copy(file_draft *draft, const char *source);
/* Gives up the descriptor early, so that any number of drafts can wait to be committed. */
weft_error *file_draft_close(file_draft *draft);
/* Closes the drafts and names them, in order. After an error the old files are back in place. */
weft_error *file_drafts_commit(file_draft *drafts, size_t count);
/* Removes what was not committed. */
void file_draft_free(file_draft *draft);
