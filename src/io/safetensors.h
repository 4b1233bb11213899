/* The safetensors format: eight bytes of length, a JSON header of that length, and the elements. */
#pragma once

#include "base/files/file.h"
#include "src/io/tensor_file.h"

weft_error *safetensors_read(const char *path, archive *archive);
weft_error *safetensors_write(file_draft *draft, const weft_binding *tensors, size_t count);

/* Named texts that a safetensors file holds beside its tensors. */
typedef struct metadata {
    const char *const *keys;
    const char **values;
    size_t count;
} metadata;

/* Makes the bytes that come before the tensors' elements. The caller frees `*bytes`, also after an
 * error. `metadata` may be NULL. */
weft_error *safetensors_header(const weft_binding *tensors, size_t count, const metadata *metadata,
                               char **bytes, size_t *size);
/* Finds the keys' values, which are "" where missing, and where in the file the elements start. */
weft_error *safetensors_metadata(const file_view *file, const metadata *metadata, arena *arena,
                                 size_t *start);
