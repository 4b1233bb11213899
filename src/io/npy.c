#include "src/io/npy.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/dtype.h"
#include "base/files/draft.h"
#include "base/files/foreign.h"
#include "base/files/mapping.h"
#include "base/memory.h"
#include "base/shape.h"
#include "src/io/tensor.h"

static const char magic[] = "\x93NUMPY";

enum {
    MAGIC_SIZE = sizeof magic - 1,
    PREFIX_SIZE = MAGIC_SIZE + 4, /* in version 1: two bytes of version and two of length */
    DATA_ALIGNMENT = 64,
    LONGEST_HEADER = 1 << 20,
    MOST_EMPTY_STRINGS = 1 << 20,
    CHUNK_BYTES = 1 << 20,
    SCANNED_BYTES = 4 << 20,
    LAST_CHARACTER = 0x10ffff
};

typedef struct npy_reader {
    const char *path;
    const npy_stream *stream;
    size_t position;
    npy_header header;
} npy_reader;

static weft_error *read_exactly(npy_reader *reader, void *bytes, size_t size)
{
    size_t received = 0;
    TRY(reader->stream->read(reader->stream, bytes, size, &received));
    if (received < size)
        return error_new(WEFT_INVALID,
                         "%s: the file is cut short: expected %zu bytes or more, got %zu",
                         reader->path, reader->position + size, reader->position + received);
    reader->position += size;
    return NULL;
}

static weft_error *read_magic(npy_reader *reader)
{
    char start[FOREIGN_BYTES] = {0};
    TRY(reader->stream->read(reader->stream, start, MAGIC_SIZE, &reader->position));
    if (!memcmp(start, magic, MAGIC_SIZE))
        return NULL;
    size_t more = 0;
    TRY(reader->stream->read(reader->stream, start + reader->position,
                             sizeof start - reader->position, &more));
    const char *kind = reader->position ? foreign_kind(start, reader->position + more) : "empty";
    return error_new(WEFT_INVALID, "%s: not a .npy file%s%s", reader->path, kind ? ": it is " : "",
                     kind ? kind : "");
}

static weft_error *read_header_length(npy_reader *reader, size_t *length)
{
    unsigned char version[2] = {0};
    unsigned char bytes[4] = {0};
    TRY(read_exactly(reader, version, sizeof version));
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return error_new(WEFT_UNSUPPORTED, "%s: .npy version %d.%d is not supported", reader->path,
                         version[0], version[1]);
    TRY(read_exactly(reader, bytes, version[0] == 1 ? 2 : 4));
    *length = bytes[0] | (size_t)bytes[1] << 8 | (size_t)bytes[2] << 16 | (size_t)bytes[3] << 24;
    if (*length > LONGEST_HEADER)
        return error_new(WEFT_UNSUPPORTED, "%s: the .npy header is longer than the limit of %s",
                         reader->path, bytes_text(LONGEST_HEADER).text);
    return NULL;
}

static weft_error *read_header(npy_reader *reader)
{
    size_t length = 0;
    TRY(read_magic(reader));
    TRY(read_header_length(reader, &length));
    char *text = memory_zeroed(length + 1, 1);
    if (!text)
        return error_no_memory();
    weft_error *error = read_exactly(reader, text, length);
    if (!error)
        error = error_context(npy_header_parse(text, &reader->header), "%s", reader->path);
    memory_free(text);
    return error;
}

/* Checked before allocating, so that a header which promises too much costs no memory. */
static weft_error *check_size(const npy_reader *reader, const weft_tensor *layout)
{
    size_t needed = reader->position + shape_bytes(&layout->shape, layout->dtype);
    if (reader->stream->size >= needed)
        return NULL;
    return error_new(WEFT_INVALID, "%s: the file is cut short: %s %s needs %zu bytes, got %zu",
                     reader->path, weft_dtype_name(reader->header.dtype),
                     shape_text(&reader->header.shape).text, needed, reader->stream->size);
}

/* Visits a row-major tensor's elements in column-major order. */
typedef struct column_walk {
    int64_t index[MAX_RANK];
    int64_t strides[MAX_RANK];
    int64_t offset;
} column_walk;

static column_walk walk_from_start(const weft_shape *shape)
{
    column_walk walk = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        walk.strides[axis] = shape_span(shape, axis + 1, shape->rank);
    return walk;
}

static void walk_to_next(column_walk *walk, const weft_shape *shape)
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
static weft_error *read_columns(npy_reader *reader, weft_tensor *tensor, char *chunk)
{
    size_t size = weft_dtype_size(tensor->dtype);
    column_walk walk = walk_from_start(&tensor->shape);
    for (size_t left = shape_bytes(&tensor->shape, tensor->dtype); left;) {
        size_t bytes = left < CHUNK_BYTES ? left : CHUNK_BYTES;
        TRY(read_exactly(reader, chunk, bytes));
        for (size_t at = 0; at < bytes; at += size) {
            memcpy((char *)tensor->data + (size_t)walk.offset * size, chunk + at, size);
            walk_to_next(&walk, &tensor->shape);
        }
        left -= bytes;
    }
    return NULL;
}

static weft_error *read_elements(npy_reader *reader, weft_tensor *tensor)
{
    if (!reader->header.fortran || reader->header.dtype == WEFT_STRING)
        return read_exactly(reader, tensor->data, shape_bytes(&tensor->shape, tensor->dtype));
    char *chunk = memory_aligned(CHUNK_BYTES);
    weft_error *error = chunk ? read_columns(reader, tensor, chunk) : error_no_memory();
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

/* Allocates and reads the elements of a tensor that has its type and shape already. */
static weft_error *read_numbers(npy_reader *reader, weft_tensor *tensor)
{
    TRY(error_context(shape_check(&tensor->shape), "%s", reader->path));
    TRY(check_size(reader, tensor));
    TRY(error_context(weft_tensor_allocate(tensor), "%s", reader->path));
    TRY(read_elements(reader, tensor));
    if (reader->header.swapped)
        swap_bytes(tensor);
    tensor_normalize_bools(tensor);
    return NULL;
}

/* `room` has space for every letter as UTF-8, and a NUL after each string. */
static weft_error *decode_strings(const npy_header *header, const weft_tensor *letters, char *room,
                                  weft_tensor *strings)
{
    TRY(weft_tensor_allocate(strings));
    column_walk walk = walk_from_start(&header->shape);
    for (int64_t i = 0; i < letters->shape.dims[0]; i++, *room++ = '\0') {
        ((char **)strings->data)[header->fortran ? walk.offset : i] = room;
        walk_to_next(&walk, &header->shape);
        bool ended = false;
        for (int64_t at = i * header->text_length; at < (i + 1) * header->text_length; at++) {
            uint32_t letter = (uint32_t)element_integer(letters->dtype, letters->data, at);
            if ((ended && letter) || letter > LAST_CHARACTER)
                return error_new(WEFT_INVALID, "string %" PRId64 " holds a zero, or no character",
                                 i);
            ended = !letter;
            if (!ended && letters->dtype == WEFT_UINT8)
                *room++ = (char)letter;
            else if (!ended)
                room = utf8_put(room, letter);
        }
    }
    return tensor_own_strings(strings);
}

static weft_error *read_strings(npy_reader *reader, weft_tensor *strings)
{
    const npy_header *header = &reader->header;
    int64_t count = shape_count(&header->shape);
    /* Strings of no letters take no room in the file, so its size would not bound their number. */
    if (!header->text_length && count > MOST_EMPTY_STRINGS)
        return error_new(WEFT_UNSUPPORTED, "%s: an array of width 0 is limited to %d strings",
                         reader->path, MOST_EMPTY_STRINGS);
    weft_tensor letters = {header->letter, *SHAPE(count, header->text_length)};
    weft_error *error = read_numbers(reader, &letters);
    char *room =
        error ? NULL : memory_aligned(shape_bytes(&letters.shape, letters.dtype) + (size_t)count);
    if (!error)
        error = error_context(room ? decode_strings(header, &letters, room, strings)
                                   : error_no_memory(),
                              "%s", reader->path);
    memory_free(room);
    weft_tensor_free(&letters);
    return error;
}

weft_error *npy_read_stream(const npy_stream *stream, weft_tensor *tensor)
{
    *tensor = (weft_tensor){0};
    npy_reader reader = {stream->path, stream};
    TRY(read_header(&reader));
    *tensor = (weft_tensor){reader.header.dtype, reader.header.shape};
    weft_error *error =
        (tensor->dtype == WEFT_STRING ? read_strings : read_numbers)(&reader, tensor);
    if (error)
        weft_tensor_free(tensor);
    return error;
}

static weft_error *read_file(const npy_stream *stream, void *bytes, size_t size, size_t *received)
{
    return file_read(*(int *)stream->context, bytes, size, received)
               ? NULL
               : file_error(stream->path, "read");
}

static npy_stream stream_of_file(const char *path, int *descriptor)
{
    struct stat status;
    bool is_sized = !fstat(*descriptor, &status) && S_ISREG(status.st_mode);
    return (npy_stream){path, is_sized ? (size_t)status.st_size : SIZE_MAX, read_file, descriptor};
}

weft_error *npy_locate(const char *path, int descriptor, weft_tensor *tensor, size_t *offset)
{
    npy_stream stream = stream_of_file(path, &descriptor);
    npy_reader reader = {path, &stream};
    TRY(read_header(&reader));
    const npy_header *header = &reader.header;
    *tensor = (weft_tensor){header->dtype, header->shape};
    bool is_plain = header->dtype != WEFT_STRING && !header->swapped &&
                    !(header->fortran && header->shape.rank > 1) &&
                    reader.position % weft_dtype_size(header->dtype) == 0;
    *offset = is_plain ? reader.position : 0;
    return is_plain ? check_size(&reader, tensor) : NULL;
}

weft_error *npy_read(const char *path, const weft_port *port, weft_tensor *tensor)
{
    (void)port;
    *tensor = (weft_tensor){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return file_error(path, "open");
    struct stat opened = {0};
    (void)fstat(descriptor, &opened);
    npy_stream stream = stream_of_file(path, &descriptor);
    weft_error *error = npy_read_stream(&stream, tensor);
    if (file_was_written(descriptor, &opened)) {
        weft_tensor_free(tensor);
        weft_error_free(error);
        error = file_changed_error(path);
    }
    (void)close(descriptor);
    return error;
}

/* Mapping */

/* A bool that is neither 0 nor 1 must be mended, which a read-only mapping does not allow. */
static bool has_clean_bools(const weft_tensor *tensor)
{
    const uint8_t *elements = tensor->data;
    int64_t count = tensor->dtype == WEFT_BOOL ? weft_tensor_count(tensor) : 0;
    uint8_t bits = 0;
    for (int64_t first = 0; first < count && bits <= 1; first += SCANNED_BYTES) {
        int64_t end = min_int(first + SCANNED_BYTES, count);
        for (int64_t i = first; i < end; i++)
            bits |= elements[i];
        mapping_drop_pages(elements + first, (size_t)(end - first));
    }
    return bits <= 1;
}

/* Leaves `data` NULL where the file's bytes are not the tensor's, or cannot be mapped. */
static weft_error *map_if_plain(const char *path, int descriptor, weft_tensor *tensor)
{
    size_t offset = 0;
    struct stat opened;
    if (fstat(descriptor, &opened))
        return file_error(path, "read");
    TRY(npy_locate(path, descriptor, tensor, &offset));
    size_t bytes = shape_bytes(&tensor->shape, tensor->dtype);
    char *start = offset && bytes
                      ? mapping_read(path, descriptor, &opened, offset + bytes, MAPPING_FAILS)
                      : NULL;
    tensor->data = start ? start + offset : NULL;
    if (start && !has_clean_bools(tensor))
        weft_tensor_free(tensor);
    return NULL;
}

weft_error *npy_map(const char *path, const weft_port *port, weft_tensor *tensor)
{
    *tensor = (weft_tensor){0};
    /* A pipe can be opened only once. */
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode))
        return npy_read(path, port, tensor);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return file_error(path, "open");
    weft_error *error = map_if_plain(path, descriptor, tensor);
    (void)close(descriptor);
    return error || tensor->data ? error : npy_read(path, port, tensor);
}

/* Writing */

/* A row of Unicode characters for each string, padded with zeros. */
static weft_error *letters_of(const weft_tensor *strings, weft_tensor *letters)
{
    int64_t count = weft_tensor_count(strings), longest = 1;
    for (int64_t i = 0; i < count; i++) {
        int64_t length = 0;
        for (const char *text = string_at(strings->data, i); *text; length++)
            (void)utf8_take(&text);
        longest = max_int(longest, length);
    }
    *letters = (weft_tensor){WEFT_UINT32, *SHAPE(count, longest)};
    TRY(weft_tensor_allocate(letters));
    uint32_t *next = letters->data;
    for (int64_t i = 0; i < count; i++) {
        const char *text = string_at(strings->data, i);
        for (int64_t at = 0; at < longest; at++)
            *next++ = *text ? utf8_take(&text) : 0;
    }
    return NULL;
}

size_t npy_start(const npy_header *header, char start[NPY_START_ROOM])
{
    size_t used = PREFIX_SIZE + npy_header_format(header, start + PREFIX_SIZE);
    size_t size = (used / DATA_ALIGNMENT + 1) * DATA_ALIGNMENT;
    memset(start + used, ' ', size - used);
    start[size - 1] = '\n';
    memcpy(start, magic, MAGIC_SIZE);
    start[MAGIC_SIZE] = 1;
    start[MAGIC_SIZE + 1] = 0;
    start[MAGIC_SIZE + 2] = (char)((size - PREFIX_SIZE) & 0xff);
    start[MAGIC_SIZE + 3] = (char)((size - PREFIX_SIZE) >> 8);
    return size;
}

weft_error *npy_image_of(const weft_tensor *tensor, npy_image *image)
{
    *image = (npy_image){0};
    TRY(tensor_check(tensor));
    npy_header header = {.dtype = tensor->dtype, .shape = tensor->shape};
    if (tensor->dtype == WEFT_STRING) {
        TRY(letters_of(tensor, &image->converted));
        header.text_length = image->converted.shape.dims[1];
    } else if (!npy_has_type(tensor->dtype)) {
        header.dtype = weft_dtype_wide(tensor->dtype);
        TRY(weft_tensor_convert(tensor, header.dtype, &image->converted));
    }
    const weft_tensor *written = image->converted.data ? &image->converted : tensor;
    image->data = written->data;
    image->data_size = shape_bytes(&written->shape, written->dtype);
    image->start_size = npy_start(&header, image->start);
    return NULL;
}

static weft_error *write_image(file_draft *draft, const npy_image *image)
{
    if (file_draft_adopt(draft, image->start, image->start_size, image->data, image->data_size))
        return NULL;
    TRY(file_draft_write(draft, image->start, image->start_size));
    return file_draft_write(draft, image->data, image->data_size);
}

weft_error *npy_write(file_draft *draft, const weft_port *port, const weft_tensor *tensor)
{
    (void)port;
    npy_image image;
    weft_error *error = error_context(npy_image_of(tensor, &image), "%s", draft->path);
    if (!error)
        error = write_image(draft, &image);
    weft_tensor_free(&image.converted);
    return error;
}
