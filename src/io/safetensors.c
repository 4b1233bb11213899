#include "src/io/safetensors.h"

#include <jansson.h>
#include <string.h>

#include "base/dtype.h"
#include "base/files/foreign.h"
#include "base/files/mapping.h"
#include "base/shape.h"
#include "src/io/tensor.h"

enum { LENGTH_BYTES = sizeof(uint64_t), LONGEST_HEADER = 100 << 20 };

static const char metadata_key[] = "__metadata__";

static const char *const type_names[DTYPE_LIMIT] = {
    [WEFT_BOOL] = "BOOL",
    [WEFT_INT8] = "I8",
    [WEFT_INT16] = "I16",
    [WEFT_INT32] = "I32",
    [WEFT_INT64] = "I64",
    [WEFT_UINT8] = "U8",
    [WEFT_UINT16] = "U16",
    [WEFT_UINT32] = "U32",
    [WEFT_UINT64] = "U64",
    [WEFT_FLOAT16] = "F16",
    [WEFT_BFLOAT16] = "BF16",
    [WEFT_FLOAT32] = "F32",
    [WEFT_FLOAT64] = "F64",
    [WEFT_FLOAT8E4M3FN] = "F8_E4M3",
    [WEFT_FLOAT8E5M2] = "F8_E5M2",
    [WEFT_FLOAT8E8M0] = "F8_E8M0",
    [WEFT_FLOAT8E4M3FNUZ] = "F8_E4M3FNUZ",
    [WEFT_FLOAT8E5M2FNUZ] = "F8_E5M2FNUZ",
};

static weft_error *read_layout(const char *type, const json_t *dims, weft_tensor *tensor)
{
    for (size_t dtype = 0; dtype < COUNT_OF(type_names); dtype++)
        if (type_names[dtype] && !strcmp(type, type_names[dtype]))
            tensor->dtype = (weft_dtype)dtype;
    if (!tensor->dtype)
        return error_new(WEFT_UNSUPPORTED, "type %.20s is not supported", type);
    if (json_array_size(dims) > MAX_RANK)
        return error_new(WEFT_UNSUPPORTED, "the rank is above the limit of %d", MAX_RANK);
    bool is_list = json_is_array(dims);
    for (size_t axis = 0; axis < json_array_size(dims); axis++) {
        const json_t *dim = json_array_get(dims, axis);
        is_list &= json_is_integer(dim);
        tensor->shape.dims[tensor->shape.rank++] = json_integer_value(dim);
    }
    return is_list ? shape_check(&tensor->shape)
                   : error_new(WEFT_INVALID, "expected a list of integers as its shape");
}

/* `unclaimed` keeps tensors that overlap from taking more memory than the file's size. */
static weft_error *read_entry(json_t *entry, const file_view *data, size_t *unclaimed,
                              weft_tensor *tensor)
{
    const char *type = NULL;
    json_t *dims = NULL;
    json_int_t begin = 0, end = 0;
    json_error_t problem;
    if (json_unpack_ex(entry, &problem, 0, "{s:s s:o s:[II!]}", "dtype", &type, "shape", &dims,
                       "data_offsets", &begin, &end))
        return error_new(WEFT_INVALID, "its entry is malformed: %s", problem.text);
    TRY(read_layout(type, dims, tensor));
    size_t size = shape_bytes(&tensor->shape, tensor->dtype);
    if (begin < 0 || end < begin || (size_t)(end - begin) != size)
        return error_new(WEFT_INVALID,
                         "expected %zu bytes for %s %s, got the offsets %lld and %lld", size,
                         weft_dtype_name(tensor->dtype), shape_text(&tensor->shape).text,
                         (long long)begin, (long long)end);
    if ((size_t)end > data->size)
        return error_new(WEFT_INVALID,
                         "the file is cut short: expected %lld bytes of data, got %zu",
                         (long long)end, data->size);
    if (size > *unclaimed)
        return error_new(WEFT_INVALID, "it overlaps another tensor");
    *unclaimed -= size;
    TRY(weft_tensor_allocate(tensor));
    memcpy(tensor->data, data->bytes + begin, size);
    if (data->mapped)
        file_drop_pages(data->bytes + begin, size);
    tensor_normalize_bools(tensor);
    return NULL;
}

static weft_error *read_entries(json_t *header, const file_view *data, archive *archive)
{
    if (!json_is_object(header))
        return error_new(WEFT_INVALID, "not a safetensors file: its header is not an object");
    size_t unclaimed = data->size;
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (!strcmp(name, metadata_key))
            continue;
        weft_tensor *tensor = archive_add(archive, name, strlen(name));
        if (!tensor)
            return error_no_memory();
        if (archive_wants_last(archive))
            TRY(error_context(read_entry(json_object_iter_value(at), data, &unclaimed, tensor),
                              "'%s'", name));
    }
    return NULL;
}

static weft_error *not_safetensors(const file_view *file)
{
    bool has_header = file->size > LENGTH_BYTES && file->bytes[LENGTH_BYTES] == '{';
    const char *kind = has_header ? NULL : foreign_kind(file->bytes, file->size);
    return kind ? error_new(WEFT_INVALID, "not a safetensors file: it is %s", kind)
                : error_new(WEFT_INVALID, "not a safetensors file, or one cut short in its header");
}

static weft_error *read_header(const file_view *file, json_t **header, size_t *start)
{
    uint64_t length = 0;
    if (file->size >= LENGTH_BYTES)
        memcpy(&length, file->bytes, LENGTH_BYTES);
    if (file->size < LENGTH_BYTES || length > file->size - LENGTH_BYTES)
        return not_safetensors(file);
    if (length > LONGEST_HEADER)
        return error_new(WEFT_UNSUPPORTED, "the header is longer than the limit of %s",
                         bytes_text(LONGEST_HEADER).text);
    json_error_t problem;
    *header = json_loadb((const char *)file->bytes + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES,
                         &problem);
    if (!*header)
        return error_new(WEFT_INVALID, "the safetensors header is malformed: %s", problem.text);
    *start = LENGTH_BYTES + length;
    return NULL;
}

weft_error *safetensors_metadata(const file_view *file, const metadata *metadata, arena *arena,
                                 size_t *start)
{
    json_t *header = NULL;
    TRY(read_header(file, &header, start));
    const json_t *texts = json_object_get(header, metadata_key);
    bool has_all = true;
    for (size_t i = 0; i < metadata->count; i++) {
        const char *value = json_string_value(json_object_get(texts, metadata->keys[i]));
        metadata->values[i] = arena_string(arena, value ? value : "");
        has_all &= metadata->values[i] != NULL;
    }
    json_decref(header);
    return has_all ? NULL : error_no_memory();
}

weft_error *safetensors_read(const char *path, archive *archive)
{
    file_view file = {0};
    TRY(file_map(path, &file));
    json_t *header = NULL;
    size_t start = 0;
    weft_error *error = read_header(&file, &header, &start);
    if (!error)
        error = read_entries(
            header, &(file_view){file.bytes + start, file.size - start, file.mapped}, archive);
    error = error ? error_context(error, "%s", path) : mapping_check(file.bytes);
    json_decref(header);
    file_unmap(&file);
    return error;
}

/* Writing */

static weft_dtype written_type(const weft_tensor *tensor)
{
    return type_names[tensor->dtype] ? tensor->dtype : weft_dtype_wide(tensor->dtype);
}

static weft_error *describe(json_t *header, const weft_binding *given, json_int_t *offset)
{
    const weft_shape *shape = &given->tensor.shape;
    weft_dtype dtype = written_type(&given->tensor);
    if (!type_names[dtype])
        return error_new(WEFT_UNSUPPORTED, "safetensors has no type %s", weft_dtype_name(dtype));
    json_t *dims = json_array();
    bool failed = !strcmp(given->name, metadata_key);
    for (int axis = 0; axis < shape->rank; axis++)
        failed |= json_array_append_new(dims, json_integer(shape->dims[axis])) != 0;
    json_int_t begin = *offset;
    *offset += (json_int_t)shape_bytes(shape, dtype);
    json_t *entry = json_pack("{s:s s:o s:[II]}", "dtype", type_names[dtype], "shape", dims,
                              "data_offsets", begin, *offset);
    if (json_object_set_new(header, given->name, entry) || failed)
        return error_new(WEFT_INVALID, "safetensors cannot hold this name");
    return NULL;
}

static weft_error *add_metadata(json_t *header, const metadata *metadata)
{
    json_t *texts = json_object();
    bool failed = false;
    for (size_t i = 0; i < metadata->count; i++)
        failed |= json_object_set_new(texts, metadata->keys[i], json_string(metadata->values[i]));
    return json_object_set_new(header, metadata_key, texts) || failed ? error_no_memory() : NULL;
}

/* Spaces pad the header, so that the data starts on a multiple of eight. */
static weft_error *dump_header(const json_t *header, char **bytes, size_t *size)
{
    size_t used = json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t length = (uint64_t)divide_up((int64_t)used, LENGTH_BYTES) * LENGTH_BYTES;
    *size = LENGTH_BYTES + length;
    *bytes = used ? memory_aligned(*size) : NULL;
    if (!*bytes)
        return error_no_memory();
    memcpy(*bytes, &length, LENGTH_BYTES);
    memset(*bytes + LENGTH_BYTES, ' ', length);
    return json_dumpb(header, *bytes + LENGTH_BYTES, used, JSON_COMPACT) ? NULL : error_no_memory();
}

weft_error *safetensors_header(const weft_binding *tensors, size_t count, const metadata *metadata,
                               char **bytes, size_t *size)
{
    json_t *header = json_object();
    json_int_t offset = 0;
    weft_error *error = !header    ? error_no_memory()
                        : metadata ? add_metadata(header, metadata)
                                   : NULL;
    for (size_t i = 0; i < count && !error; i++)
        error = error_context(describe(header, &tensors[i], &offset), "'%s'", tensors[i].name);
    if (!error)
        error = dump_header(header, bytes, size);
    json_decref(header);
    return error;
}

static weft_error *write_elements(file_draft *draft, const weft_tensor *tensor)
{
    weft_tensor wide = {0};
    if (written_type(tensor) != tensor->dtype) {
        TRY(weft_tensor_convert(tensor, written_type(tensor), &wide));
        tensor = &wide;
    }
    weft_error *error =
        file_draft_write(draft, tensor->data, shape_bytes(&tensor->shape, tensor->dtype));
    weft_tensor_free(&wide);
    return error;
}

weft_error *safetensors_write(file_draft *draft, const weft_binding *tensors, size_t count)
{
    char *header = NULL;
    size_t size = 0;
    weft_error *error =
        error_context(safetensors_header(tensors, count, NULL, &header, &size), "%s", draft->path);
    if (!error)
        error = file_draft_write(draft, header, size);
    for (size_t i = 0; i < count && !error; i++)
        error = write_elements(draft, &tensors[i].tensor);
    memory_free(header);
    return error;
}
