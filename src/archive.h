/* The formats that hold several tensors by name. Errors start with the file's path. */
#ifndef WEFT_SRC_ARCHIVE_H
#define WEFT_SRC_ARCHIVE_H

#include "base/error.h"

/* What has been read so far, for weft_archive_free, also after an error. */
typedef struct archive {
    weft_binding *tensors;
    size_t count, capacity;
} archive;

/* Adds a tensor with no data, under a copy of `length` bytes of a name. NULL when out of memory. */
weft_tensor *archive_add(archive *archive, const char *name, size_t length);

/* The tensors to write have been checked, and their names differ. */
weft_error *npz_read(const char *path, archive *archive);
weft_error *npz_write(const char *path, const weft_binding *tensors, size_t count);
weft_error *safetensors_read(const char *path, archive *archive);
weft_error *safetensors_write(const char *path, const weft_binding *tensors, size_t count);

#endif
