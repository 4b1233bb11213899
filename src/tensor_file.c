/* Loading and saving tensors: the choice of format, and publishing several files as one. */
#include <string.h>

#include "base/memory.h"
#include "onnx/onnx.h"
#include "src/npy.h"

weft_error *weft_tensor_load(const char *path, weft_tensor *tensor)
{
    /* A TensorProto has no signature, so only its name can tell. */
    const char *extension = strrchr(path, '.');
    if (extension && !strcmp(extension, ".pb"))
        return onnx_read_tensor(path, tensor);
    return npy_read(path, tensor);
}

static weft_error *write_drafts(file_draft *drafts, const weft_binding *files, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        TRY(file_draft_open(&drafts[i], files[i].name));
        TRY(npy_write(&drafts[i], &files[i].tensor));
        TRY(file_draft_close(&drafts[i]));
    }
    return file_drafts_commit(drafts, count);
}

weft_error *weft_tensors_save(const weft_binding *files, size_t count)
{
    file_draft *drafts = memory_zeroed(count, sizeof *drafts);
    if (!drafts)
        return error_no_memory();
    weft_error *error = write_drafts(drafts, files, count);
    for (size_t i = 0; i < count; i++)
        file_draft_free(&drafts[i]);
    memory_free(drafts);
    return error;
}

weft_error *weft_tensor_save(const char *path, const weft_tensor *tensor)
{
    return weft_tensors_save(&(weft_binding){path, *tensor}, 1);
}
