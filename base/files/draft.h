/* A file being written. It grows under a temporary name in the same folder, and takes its own name
 * when committed; so a process that fails or is killed leaves no part of it under that name. A file
 * that it replaces keeps its permissions, and a symbolic link is followed. A pipe or a device is
 * written directly. A draft of all zeros is unused.
 *
 * Whatever succeeded or failed, end each draft with file_draft_free. */
#pragma once

#include "base/files/file.h"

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
/* Fills an empty draft with the header and then the data, without copying. That works only if the
 * data is the rest of a nameless file on the same disk. Returns whether it worked; the data is then
 * read-only. */
bool file_draft_adopt(file_draft *draft, const void *header, size_t header_size, const void *data,
                      size_t size);
/* Fills an empty draft with the contents of the file `source`, by a hard link if both are on one
 * disk. */
weft_error *file_draft_copy(file_draft *draft, const char *source);
/* Gives up the descriptor early, so that any number of drafts can wait to be committed. */
weft_error *file_draft_close(file_draft *draft);
/* Closes the drafts and names them, in order. After an error the old files are back in place. */
weft_error *file_drafts_commit(file_draft *drafts, size_t count);
/* Removes what was not committed. */
void file_draft_free(file_draft *draft);
