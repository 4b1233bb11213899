/* The formats that hold several tensors by name. Errors start with the file's path. */
#pragma once

#include "base/files/file.h"
#include "base/memory.h"

/* What has been read so far, for weft_archive_free, also after an error. */
typedef struct archive {
    weft_binding *tensors;
    size_t count, capacity;
    bool (*wanted)(const char *name, void *context); /* NULL for all */
    void *context;
} archive;

/* Adds a tensor with no data, under a copy of `length` bytes of a name. NULL when out of memory. */
weft_tensor *archive_add(archive *archive, const char *name, size_t length);
/* Whether the tensor that was added last is to be read. */
bool archive_wants_last(const archive *archive);

/* The tensors to write have been checked, and their names differ. */
weft_error *npz_read(const char *path, archive *archive);
weft_error *npz_write(file_draft *draft, const weft_binding *tensors, size_t count);
weft_error *safetensors_read(const char *path, archive *archive);
weft_error *safetensors_write(file_draft *draft, const weft_binding *tensors, size_t count);

/* Some of the texts that a safetensors file holds beside its tensors. */
typedef struct metadata {
    const char *const *keys;
    const char **values;
    size_t count;
} metadata;

/* All of a file that comes before its tensors' elements. The caller frees `*bytes`, also after an
 * error. `metadata` may be NULL. */
weft_error *safetensors_header(const weft_binding *tensors, size_t count, const metadata *metadata,
                               char **bytes, size_t *size);
/* Finds the keys' values, which are "" where missing, and where in the file the elements start. */
weft_error *safetensors_metadata(const file_view *file, const metadata *metadata, arena *arena,
                                 size_t *start);
