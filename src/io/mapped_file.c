/* Views of mapped tensors, and .npy files that are written in place. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files/mapping.h"
#include "base/memory.h"
#include "base/shape.h"
#include "src/io/npy.h"
#include "src/io/tensor.h"

weft_error *weft_tensor_check_file(const weft_tensor *tensor)
{
    const weft_sparse *parts = tensor->dtype == WEFT_SPARSE ? tensor->data : NULL;
    if (parts) {
        const void *data[] = {parts->values.data, parts->rows.data, parts->columns.data};
        for (size_t i = 0; i < COUNT_OF(data); i++)
            TRY(data[i] ? mapping_check(data[i]) : NULL);
        return NULL;
    }
    return tensor->data ? mapping_check(tensor->data) : NULL;
}

weft_tensor weft_tensor_rows(const weft_tensor *tensor, int64_t first, int64_t count)
{
    weft_tensor rows = *tensor;
    rows.shape.dims[0] = count;
    if (rows.data)
        rows.data =
            (char *)rows.data + (size_t)(first * shape_span(&rows.shape, 1, rows.shape.rank)) *
                                    weft_dtype_size(rows.dtype);
    return rows;
}

void weft_tensor_evict(const weft_tensor *tensor)
{
    mapping_drop_pages(tensor->data, shape_bytes(&tensor->shape, tensor->dtype));
}

struct weft_file {
    int descriptor;
    weft_tensor tensor; /* mapped when it is first asked for */
    size_t offset;      /* of the elements */
    char path[];
};

static size_t file_size(const weft_file *file)
{
    return file->offset + shape_bytes(&file->tensor.shape, file->tensor.dtype);
}

static weft_error *open_file(const char *path, int flags, weft_file **file)
{
    size_t size = strlen(path) + 1;
    *file = memory_zeroed(1, sizeof **file + size);
    if (!*file)
        return error_no_memory();
    memcpy((*file)->path, path, size);
    (*file)->descriptor = open(path, O_RDWR | O_CLOEXEC | flags, 0666);
    return (*file)->descriptor < 0 ? file_error(path, "write") : NULL;
}

static weft_error *close_if_failed(weft_file **file, weft_error *error)
{
    if (error) {
        weft_file_close(*file);
        *file = NULL;
    }
    return error;
}

static weft_error *lay_out(weft_file *file, const npy_header *header)
{
    char start[NPY_START_ROOM];
    file->tensor = (weft_tensor){header->dtype, header->shape};
    file->offset = npy_start(header, start);
    TRY(file_reserve(file->path, file->descriptor, file_size(file)));
    return file_write_at(file->path, file->descriptor, start, file->offset, 0);
}

weft_error *weft_file_create(const char *path, weft_dtype dtype, const weft_shape *shape,
                             weft_file **file)
{
    *file = NULL;
    if (dtype == WEFT_STRING || !npy_has_type(dtype))
        return error_new(WEFT_UNSUPPORTED, "%s: %s cannot be written in place in a .npy file", path,
                         weft_dtype_name(dtype));
    TRY(error_context(shape_check(shape), "%s", path));
    TRY(close_if_failed(file, open_file(path, O_CREAT | O_EXCL, file)));
    weft_error *error = lay_out(*file, &(npy_header){dtype, *shape});
    if (error)
        (void)unlink(path);
    return close_if_failed(file, error);
}

weft_error *weft_file_open(const char *path, weft_file **file)
{
    TRY(close_if_failed(file, open_file(path, 0, file)));
    weft_error *error = npy_locate(path, (*file)->descriptor, &(*file)->tensor, &(*file)->offset);
    /* An NFS client writes the whole of a page that it has cached, stale neighbours and all. */
    (void)posix_fadvise((*file)->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    if (!error && !(*file)->offset)
        error = error_new(WEFT_UNSUPPORTED,
                          "%s: only numbers in C order and this machine's byte order can be "
                          "written in place",
                          path);
    return close_if_failed(file, error);
}

weft_error *weft_file_map(weft_file *file, weft_tensor *tensor)
{
    if (!file->tensor.data) {
        /* A byte more, so that even an empty tensor's address lies within its mapping. */
        char *start = mapping_write(file->descriptor, file_size(file) + 1);
        if (!start)
            return file_error(file->path, "map");
        file->tensor.data = start + file->offset;
    }
    *tensor = file->tensor;
    return NULL;
}

weft_error *weft_file_write(weft_file *file, int64_t first, const weft_tensor *part)
{
    TRY(error_context(tensor_check(part), "%s", file->path));
    const weft_tensor *whole = &file->tensor;
    int64_t count = weft_tensor_count(part);
    if (part->dtype != whole->dtype || first < 0 || first > weft_tensor_count(whole) - count)
        return error_new(WEFT_INVALID,
                         "%s: %" PRId64 " elements of %s from element %" PRId64 " do not fit %s %s",
                         file->path, count, weft_dtype_name(part->dtype), first,
                         weft_dtype_name(whole->dtype), shape_text(&whole->shape).text);
    size_t size = weft_dtype_size(whole->dtype);
    return file_write_at(file->path, file->descriptor, part->data, (size_t)count * size,
                         file->offset + (size_t)first * size);
}

weft_error *weft_file_sync(weft_file *file)
{
    char *data = file->tensor.data;
    bool failed = (data && msync(data - file->offset, file_size(file), MS_SYNC)) ||
                  fdatasync(file->descriptor);
    return failed ? file_error(file->path, "write") : NULL;
}

void weft_file_close(weft_file *file)
{
    if (!file)
        return;
    (void)mapping_release(file->tensor.data);
    if (file->descriptor >= 0)
        (void)close(file->descriptor);
    memory_free(file);
}
