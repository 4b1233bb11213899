#include "src/io/sparse_file.h"

#include <string.h>

#include "src/io/npy.h"
#include "src/io/npz.h"
#include "src/io/sparse.h"

/* By weft_sparse_format: its name, and the members that have the rows and the columns. */
static const struct {
    const char *name, *rows, *columns;
} formats[] = {{"csr", "indptr", "indices"}, {"csc", "indices", "indptr"}, {"coo", "row", "col"}};

static weft_tensor *find_member(const archive *members, const char *name)
{
    for (size_t i = 0; i < members->count; i++)
        if (!strcmp(members->tensors[i].name, name))
            return &members->tensors[i].tensor;
    return NULL;
}

/* The text of the member "format", or NULL. */
static const char *format_name(const archive *members)
{
    const weft_tensor *format = find_member(members, "format");
    bool is_text = format && format->dtype == WEFT_STRING && weft_tensor_count(format) == 1;
    return is_text ? *(const char *const *)format->data : NULL;
}

static bool is_format(const char *name, void *context)
{
    (void)context;
    return !strcmp(name, "format");
}

/* A file that lacks a member or two still counts, so that reading it can say which. */
static weft_error *recognise(const char *path, bool *is_sparse)
{
    static const char *const names[] = {"shape", "data", "indices", "indptr",
                                        "row",   "col",  "coords",  "offsets"};
    archive members = {.wanted = is_format};
    weft_error *error = npz_read(path, &members);
    size_t known = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        known += find_member(&members, names[i]) != NULL;
    *is_sparse = !error && known >= 2 && format_name(&members);
    weft_archive_free(members.tensors, members.count);
    return error;
}

bool weft_is_sparse_file(const char *path)
{
    const char *extension = strrchr(path, '.');
    bool is_sparse = false;
    if (extension && !strcasecmp(extension, ".npz"))
        weft_error_free(recognise(path, &is_sparse));
    return is_sparse;
}

static weft_error *take_member(const archive *members, const char *name, weft_tensor *part)
{
    const weft_tensor *found = find_member(members, name);
    if (!found)
        return error_new(WEFT_INVALID, "the sparse matrix lacks its array '%s'", name);
    *part = *found;
    return NULL;
}

static weft_error *read_shape(const archive *members, weft_shape *shape)
{
    weft_tensor dims = {0};
    TRY(take_member(members, "shape", &dims));
    if (weft_dtype_kind(dims.dtype) != WEFT_KIND_INTEGER || dims.shape.rank != 1)
        return error_new(WEFT_INVALID, "expected 'shape' to be a vector of integers, got %s %s",
                         weft_dtype_name(dims.dtype), shape_text(&dims.shape).text);
    if (dims.shape.dims[0] != 2)
        return error_new(WEFT_UNSUPPORTED, "expected a sparse matrix to have 2 axes, got %d",
                         (int)dims.shape.dims[0]);
    *shape = *SHAPE(element_integer(dims.dtype, dims.data, 0),
                    element_integer(dims.dtype, dims.data, 1));
    return NULL;
}

/* The parts point into the members. */
static weft_error *find_parts(const archive *members, weft_sparse *parts)
{
    const char *name = format_name(members);
    size_t format = 0;
    while (name && format < COUNT_OF(formats) && strcmp(name, formats[format].name) != 0)
        format++;
    if (!name || format == COUNT_OF(formats))
        return error_new(WEFT_UNSUPPORTED,
                         "the sparse format '%.20s' is not supported: expected csr, csc or coo, so "
                         "save the matrix after .tocsr()",
                         name ? name : "");
    parts->format = (weft_sparse_format)format;
    TRY(take_member(members, "data", &parts->values));
    const weft_tensor *both = format == WEFT_COO ? find_member(members, "coords") : NULL;
    if (!both || both->shape.rank != 2 || both->shape.dims[0] != 2) {
        TRY(take_member(members, formats[format].rows, &parts->rows));
        return take_member(members, formats[format].columns, &parts->columns);
    }
    parts->rows = weft_tensor_rows(both, 0, 1);
    parts->columns = weft_tensor_rows(both, 1, 1);
    parts->rows.shape = parts->columns.shape = *SHAPE(both->shape.dims[1]);
    return NULL;
}

/* Takes the members' memory if they are canonical, with indices as narrow as they can be. */
static weft_error *make_canonical(archive *members, const weft_tensor *given, weft_tensor *matrix)
{
    const weft_sparse *parts = given->data;
    sparse_outline *outline =
        memory_zeroed((size_t)sparse_outline_length(&given->shape), sizeof(int64_t));
    if (!outline)
        return error_no_memory();
    bool is_canonical =
        parts->rows.dtype == sparse_index_dtype(&given->shape, parts->values.shape.dims[0]) &&
        sparse_survey(given, outline, 0);
    memory_free(outline);
    if (!is_canonical)
        return sparse_canonical(given, matrix);
    weft_sparse *kept = memory_zeroed(1, sizeof *kept);
    if (!kept)
        return error_no_memory();
    *kept = *parts;
    for (size_t i = 0; i < members->count; i++) {
        void **data = &members->tensors[i].tensor.data;
        if (*data == kept->values.data || *data == kept->rows.data || *data == kept->columns.data)
            *data = NULL;
    }
    *matrix = (weft_tensor){WEFT_SPARSE, given->shape, kept};
    return NULL;
}

static weft_error *matrix_of(archive *members, weft_tensor *matrix)
{
    weft_sparse parts = {0};
    weft_tensor given = {WEFT_SPARSE, .data = &parts};
    TRY(read_shape(members, &given.shape));
    TRY(find_parts(members, &parts));
    TRY(sparse_check(&given));
    return make_canonical(members, &given, matrix);
}

weft_error *sparse_file_read(const char *path, const weft_port *port, weft_tensor *matrix)
{
    *matrix = (weft_tensor){0};
    bool is_sparse = false;
    weft_error *error = recognise(path, &is_sparse);
    if (weft_error_code(error) == WEFT_MEMORY)
        return error;
    weft_error_free(error);
    if (!is_sparse)
        return npy_read(path, port, matrix);
    archive members = {0};
    error = npz_read(path, &members);
    if (!error)
        error = error_context(matrix_of(&members, matrix), "%s", path);
    weft_archive_free(members.tensors, members.count);
    return error;
}

weft_error *sparse_file_write(file_draft *draft, const weft_port *port, const weft_tensor *matrix)
{
    if (matrix->dtype != WEFT_SPARSE)
        return npy_write(draft, port, matrix);
    const weft_sparse *parts = matrix->data;
    const char *name = formats[parts->format].name;
    int64_t dims[] = {matrix->shape.dims[0], matrix->shape.dims[1]};
    bool is_array = true;
    /* SciPy has no type narrower than float32. */
    weft_tensor wide = {0};
    if (parts->values.dtype == WEFT_FLOAT16)
        TRY(weft_tensor_convert(&parts->values, WEFT_FLOAT32, &wide));
    const weft_binding members[] = {{formats[parts->format].columns, parts->columns},
                                    {formats[parts->format].rows, parts->rows},
                                    {"format", {WEFT_STRING, .data = (void *)&name}},
                                    {"shape", {WEFT_INT64, *SHAPE(2), dims}},
                                    {"data", wide.data ? wide : parts->values},
                                    {"_is_array", {WEFT_BOOL, .data = &is_array}}};
    weft_error *error = npz_write(draft, members, COUNT_OF(members));
    weft_tensor_free(&wide);
    return error;
}
