/* Tensors in the caller's memory (tensor.h) and in files, and their digests (fingerprint.h).
 *
 * A file holds one tensor (npy.h, sparse_file.h, or ONNX's .pb), or it is an archive of named
 * tensors (npz.h, safetensors.h). Its extension chooses the format, since not every format has a
 * signature. mapped_file.c writes .npy files in place. Every error starts with the file's path.
 *
 * To add a format, write its functions in a new file here, and add an entry to `formats` in
 * tensor_file.c. Then weft.h loads and saves it, every command reads it, and --output writes it if
 * it is an archive. For `weft run` to write a format of one tensor, also add its name to
 * `output_formats` in src/cli/common/output_folder.c, and to the error text of "format" in
 * src/cli/commands/run.c. The help in src/cli/common/flags.h lists the formats too. */
#pragma once

#include "base/files/draft.h"
#include "base/memory.h"

/* The tensors read from an archive so far. weft_archive_free frees them, also after an error. */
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

/* A format has the first three functions, for one tensor, or else the last two, for an archive.
 * The tensors to write have been checked, and their names differ. `read` gets its memory from
 * weft_tensor_allocate. `port` is the model's input or output that the file is for, or NULL. */
typedef struct file_format {
    const char *extension;
    weft_error *(*read)(const char *path, const weft_port *port, weft_tensor *tensor);
    /* A format whose elements cannot be used where they lie gives its `read` here too. */
    weft_error *(*map)(const char *path, const weft_port *port, weft_tensor *tensor);
    weft_error *(*write)(file_draft *draft, const weft_port *port, const weft_tensor *tensor);
    weft_error *(*read_archive)(const char *path, archive *archive);
    weft_error *(*write_archive)(file_draft *draft, const weft_binding *tensors, size_t count);
} file_format;
