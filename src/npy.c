#include "src/npy.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/shape.h"
#include "src/npy_header.h"
#include "src/tensor.h"

static const char magic[] = "\x93NUMPY";

enum {
    MAGIC_SIZE = sizeof magic - 1,
    PREFIX_SIZE = MAGIC_SIZE + 4, /* in version 1: two bytes of version and two of length */
    DATA_ALIGNMENT = 64,
    LONGEST_HEADER = 1 << 20,
    CHUNK_BYTES = 1 << 20
};

typedef struct source {
    const char *path;
    int descriptor;
    size_t position;
    npy_header header;
} source;

static weft_error *cut_short(const source *source, size_t expected, size_t got)
{
    return error_new(WEFT_INVALID, "%s: the file is cut short: expected %zu bytes or more, got %zu",
                     source->path, expected, got);
}

static weft_error *read_exactly(source *source, void *bytes, size_t size)
{
    size_t received = 0;
    if (!file_read(source->descriptor, bytes, size, &received))
        return file_error(source->path, "read");
    if (received < size)
        return cut_short(source, source->position + size, source->position + received);
    source->position += size;
    return NULL;
}

static weft_error *read_magic(source *source)
{
    char start[MAGIC_SIZE] = {0};
    if (!file_read(source->descriptor, start, sizeof start, &source->position))
        return file_error(source->path, "read");
    if (!memcmp(start, magic, MAGIC_SIZE))
        return NULL;
    const char *hint = source->position == 0       ? ": it is empty"
                       : !memcmp(start, "PK", 2)   ? ": it is a zip archive, such as .npz"
                       : !memcmp(start, "\x80", 1) ? ": pickled data is refused"
                                                   : "";
    return error_new(WEFT_INVALID, "%s: not a .npy file%s", source->path, hint);
}

static weft_error *read_header_length(source *source, size_t *length)
{
    unsigned char version[2] = {0};
    unsigned char bytes[4] = {0};
    TRY(read_exactly(source, version, sizeof version));
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return error_new(WEFT_UNSUPPORTED, "%s: .npy version %d.%d is not supported", source->path,
                         version[0], version[1]);
    TRY(read_exactly(source, bytes, version[0] == 1 ? 2 : 4));
    *length = bytes[0] | (size_t)bytes[1] << 8 | (size_t)bytes[2] << 16 | (size_t)bytes[3] << 24;
    if (*length > LONGEST_HEADER)
        return error_new(WEFT_UNSUPPORTED, "%s: the .npy header is longer than the limit of %s",
                         source->path, bytes_text(LONGEST_HEADER).text);
    return NULL;
}

static weft_error *read_header(source *source)
{
    size_t length = 0;
    TRY(read_magic(source));
    TRY(read_header_length(source, &length));
    char *text = memory_zeroed(length + 1, 1);
    if (!text)
        return error_no_memory();
    weft_error *error = read_exactly(source, text, length);
    if (!error)
        error = error_context(npy_header_parse(text, &source->header), "%s", source->path);
    memory_free(text);
    return error;
}

/* Where the size is known, a header that promises too much costs no memory. */
static weft_error *check_size(const source *source)
{
    struct stat status;
    size_t needed = source->position + shape_bytes(&source->header.shape, source->header.dtype);
    if (fstat(source->descriptor, &status) || !S_ISREG(status.st_mode) ||
        (size_t)status.st_size >= needed)
        return NULL;
    return error_new(WEFT_INVALID, "%s: the file is cut short: %s %s needs %zu bytes, got %zu",
                     source->path, weft_dtype_name(source->header.dtype),
                     shape_text(&source->header.shape).text, needed, (size_t)status.st_size);
}

/* Visits a row-major tensor's elements in column-major order. */
typedef struct column_walk {
    int64_t index[MAX_RANK];
    int64_t strides[MAX_RANK];
    int64_t offset;
} column_walk;

static void walk_on(column_walk *walk, const weft_shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++) {
        walk->offset += walk->strides[axis];
        if (++walk->index[axis] < shape->dims[axis])
            return;
        walk->offset -= walk->strides[axis] * shape->dims[axis];
        walk->index[axis] = 0;
    }
}

/* Goes through a small buffer, so that the array is in memory once. */
static weft_error *read_columns(source *source, weft_tensor *tensor, char *chunk)
{
    size_t size = weft_dtype_size(tensor->dtype);
    column_walk walk = {0};
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        walk.strides[axis] = shape_span(&tensor->shape, axis + 1, tensor->shape.rank);
    for (size_t left = shape_bytes(&tensor->shape, tensor->dtype); left;) {
        size_t bytes = left < CHUNK_BYTES ? left : CHUNK_BYTES;
        TRY(read_exactly(source, chunk, bytes));
        for (size_t at = 0; at < bytes; at += size) {
            memcpy((char *)tensor->data + (size_t)walk.offset * size, chunk + at, size);
            walk_on(&walk, &tensor->shape);
        }
        left -= bytes;
    }
    return NULL;
}

static weft_error *read_elements(source *source, weft_tensor *tensor)
{
    if (!source->header.fortran)
        return read_exactly(source, tensor->data, shape_bytes(&tensor->shape, tensor->dtype));
    char *chunk = memory_aligned(CHUNK_BYTES);
    weft_error *error = chunk ? read_columns(source, tensor, chunk) : error_no_memory();
    memory_free(chunk);
    return error;
}

static void swap_bytes(weft_tensor *tensor)
{
    size_t size = weft_dtype_size(tensor->dtype);
    unsigned char *element = tensor->data;
    for (int64_t left = weft_tensor_count(tensor); left; left--, element += size) {
        for (size_t i = 0; i < size / 2; i++) {
            unsigned char byte = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = byte;
        }
    }
}

/* NumPy takes any byte but zero for true, and the kernels rely on 1. */
static void normalize_bools(weft_tensor *tensor)
{
    uint8_t *elements = tensor->data;
    for (int64_t i = 0, count = weft_tensor_count(tensor); i < count; i++)
        elements[i] = elements[i] != 0;
}

static weft_error *read_array(source *source, weft_tensor *tensor)
{
    TRY(read_header(source));
    TRY(check_size(source));
    *tensor = (weft_tensor){source->header.dtype, source->header.shape};
    TRY(error_context(weft_tensor_allocate(tensor), "%s", source->path));
    TRY(read_elements(source, tensor));
    if (source->header.swapped)
        swap_bytes(tensor);
    if (tensor->dtype == WEFT_BOOL)
        normalize_bools(tensor);
    return NULL;
}

weft_error *npy_read(const char *path, weft_tensor *tensor)
{
    *tensor = (weft_tensor){0};
    source source = {path, open(path, O_RDONLY | O_CLOEXEC)};
    if (source.descriptor < 0)
        return file_error(path, "open");
    weft_error *error = read_array(&source, tensor);
    (void)close(source.descriptor);
    if (error)
        weft_tensor_free(tensor);
    return error;
}

weft_error *npy_write(file_draft *draft, const weft_tensor *tensor)
{
    TRY(error_context(tensor_check(tensor), "%s", draft->path));
    char start[PREFIX_SIZE + NPY_HEADER_ROOM + DATA_ALIGNMENT] = {0};
    size_t used = PREFIX_SIZE + npy_header_format(tensor, start + PREFIX_SIZE);
    size_t size = (used / DATA_ALIGNMENT + 1) * DATA_ALIGNMENT;
    memset(start + used, ' ', size - used);
    start[size - 1] = '\n';
    memcpy(start, magic, MAGIC_SIZE);
    start[MAGIC_SIZE] = 1;
    start[MAGIC_SIZE + 2] = (char)((size - PREFIX_SIZE) & 0xff);
    start[MAGIC_SIZE + 3] = (char)((size - PREFIX_SIZE) >> 8);
    TRY(file_draft_write(draft, start, size));
    return file_draft_write(draft, tensor->data, shape_bytes(&tensor->shape, tensor->dtype));
}
