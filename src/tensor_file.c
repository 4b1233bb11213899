/* Loading and saving tensors: the choice of format, and publishing several files as one. */
#include <string.h>

#include "base/memory.h"
#include "onnx/onnx.h"
#include "src/archive.h"
#include "src/npy.h"
#include "src/tensor.h"

/* A TensorProto and a safetensors file have no signature, so the name is what tells. */
static bool has_extension(const char *path, const char *wanted)
{
    const char *extension = strrchr(path, '.');
    return extension && !strcmp(extension, wanted);
}

static weft_error *load(const char *path, const weft_port *port, weft_tensor *tensor,
                        weft_error *(*read_npy)(const char *path, weft_tensor *tensor))
{
    TRY(has_extension(path, ".pb") ? onnx_read_value(path, port, tensor) : read_npy(path, tensor));
    /* Programs that lack bfloat16, older ONNX among them, store its bits as uint16. */
    if (port && port->dtype == WEFT_BFLOAT16 && tensor->dtype == WEFT_UINT16)
        tensor->dtype = WEFT_BFLOAT16;
    return NULL;
}

weft_error *weft_tensor_load_for(const char *path, const weft_port *port, weft_tensor *tensor)
{
    return load(path, port, tensor, npy_read);
}

weft_error *weft_tensor_map(const char *path, const weft_port *port, weft_tensor *tensor)
{
    return load(path, port, tensor, npy_map);
}

weft_error *weft_tensor_load(const char *path, weft_tensor *tensor)
{
    return weft_tensor_load_for(path, NULL, tensor);
}

static weft_error *write_drafts(file_draft *drafts, const weft_binding *files,
                                const weft_port *const *ports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *path = files[i].name;
        TRY(error_context(value_check(&files[i].tensor), "%s", path));
        TRY(file_draft_open(&drafts[i], path));
        TRY(has_extension(path, ".pb")
                ? onnx_write_value(&drafts[i], ports ? ports[i] : NULL, &files[i].tensor)
                : npy_write(&drafts[i], &files[i].tensor));
        TRY(file_draft_close(&drafts[i]));
    }
    return file_drafts_commit(drafts, count);
}

weft_error *weft_tensors_save_for(const weft_binding *files, const weft_port *const *ports,
                                  size_t count)
{
    file_draft *drafts = memory_zeroed(count, sizeof *drafts);
    if (!drafts)
        return error_no_memory();
    weft_error *error = write_drafts(drafts, files, ports, count);
    for (size_t i = 0; i < count; i++)
        file_draft_free(&drafts[i]);
    memory_free(drafts);
    return error;
}

weft_error *weft_tensors_save(const weft_binding *files, size_t count)
{
    return weft_tensors_save_for(files, NULL, count);
}

weft_error *weft_tensor_save(const char *path, const weft_tensor *tensor)
{
    return weft_tensors_save(&(weft_binding){path, *tensor}, 1);
}

/* Archives */

bool weft_is_archive(const char *path)
{
    return has_extension(path, ".npz") || has_extension(path, ".safetensors");
}

static weft_error *check_archive_path(const char *path)
{
    return weft_is_archive(path)
               ? NULL
               : error_new(WEFT_INVALID, "%s: expected a name that ends in .npz or .safetensors",
                           path);
}

static weft_error *check_names(const char *path, const weft_binding *tensors, size_t count)
{
    table seen = {0};
    weft_error *error = NULL;
    for (size_t i = 0; i < count && !error; i++)
        if (!table_put(&seen, digest_of_text(tensors[i].name), &seen))
            error = error_no_memory();
        else if (seen.count == i)
            error =
                error_new(WEFT_INVALID, "%s: two tensors are named '%s'", path, tensors[i].name);
    table_free(&seen);
    return error;
}

weft_tensor *archive_add(archive *archive, const char *name, size_t length)
{
    if (!memory_reserve(&archive->tensors, &archive->capacity, archive->count + 1,
                        sizeof(weft_binding)))
        return NULL;
    char *copy = memory_zeroed(length + 1, 1);
    if (!copy)
        return NULL;
    archive->tensors[archive->count].name = memcpy(copy, name, length);
    return &archive->tensors[archive->count++].tensor;
}

weft_error *weft_archive_load(const char *path, weft_binding **tensors, size_t *count)
{
    *tensors = NULL;
    *count = 0;
    TRY(check_archive_path(path));
    archive read = {0};
    weft_error *error = (has_extension(path, ".npz") ? npz_read : safetensors_read)(path, &read);
    if (!error)
        error = check_names(path, read.tensors, read.count);
    if (error) {
        weft_archive_free(read.tensors, read.count);
        return error;
    }
    *tensors = read.tensors;
    *count = read.count;
    return NULL;
}

weft_error *weft_archive_save(const char *path, const weft_binding *tensors, size_t count)
{
    TRY(check_archive_path(path));
    TRY(check_names(path, tensors, count));
    for (size_t i = 0; i < count; i++)
        TRY(error_context(tensor_check(&tensors[i].tensor), "%s: '%s'", path, tensors[i].name));
    return (has_extension(path, ".npz") ? npz_write : safetensors_write)(path, tensors, count);
}

void weft_archive_free(weft_binding *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        memory_free((char *)tensors[i].name);
        weft_tensor_free(&tensors[i].tensor);
    }
    memory_free(tensors);
}
