#include "onnx/external.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files/foreign.h"
#include "onnx/tensor.h"

static const char *find_entry(const Onnx__Tensor *tensor, const char *key)
{
    for (size_t i = 0; i < tensor->n_external; i++)
        if (strcmp(text_or_empty(tensor->external[i]->key), key) == 0)
            return text_or_empty(tensor->external[i]->value);
    return NULL;
}

/* Sets `*size` to 0 when the tensor has no such entry. */
static weft_error *read_size(const Onnx__Tensor *tensor, const char *key, uint64_t *size)
{
    const char *text = find_entry(tensor, key);
    *size = 0;
    if (!text)
        return NULL;
    char *end = NULL;
    errno = 0;
    *size = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno)
        return error_new(WEFT_INVALID, "expected a number as the %s of its data, got '%s'", key,
                         text);
    return NULL;
}

/* The real path of `name` in the folder of `path`. False, with errno set, when there is none. */
static bool resolve_beside(const char *path, const char *name, char real[PATH_MAX])
{
    char joined[PATH_MAX];
    int length =
        snprintf(joined, sizeof joined, "%.*s%s", (int)path_folder_length(path), path, name);
    errno = ENAMETOOLONG;
    return length >= 0 && length < PATH_MAX && realpath(joined, real);
}

static bool climbs(const char *location)
{
    for (const char *dots = strstr(location, ".."); dots; dots = strstr(dots + 1, ".."))
        if ((dots == location || dots[-1] == '/') && (!dots[2] || dots[2] == '/'))
            return true;
    return false;
}

static bool is_below(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static bool is_beside(const char *path, const char *other)
{
    size_t length = path_folder_length(path);
    return length == path_folder_length(other) && strncmp(path, other, length) == 0;
}

static bool is_in_data_folder(const onnx_source *source, const char *real)
{
    char folder[PATH_MAX];
    for (const char *const *given = source->data_folders; given && *given; given++)
        if (realpath(*given, folder) && is_below(real, folder))
            return true;
    return false;
}

/* Finds a data file, and refuses one that lies outside the allowed folders. A model that is a link
 * may also use the folder of the file that it leads to: in a download cache, the model and its data
 * are both links into one such folder. */
static weft_error *locate(const weft_model *model, const char *location, char real[PATH_MAX])
{
    if (*location == '/' || climbs(location))
        return error_new(WEFT_INVALID, "data file '%s' is not inside the model's folder", location);
    char folder[PATH_MAX];
    char real_model[PATH_MAX];
    if (!resolve_beside(model->path, ".", folder) || !realpath(model->path, real_model))
        return file_error(location, "find the folder for this data file");
    if (!resolve_beside(model->path, location, real) &&
        (errno != ENOENT || !resolve_beside(real_model, location, real)))
        return file_error(location, "open this data file");
    if (is_below(real, folder) || is_beside(real, real_model) ||
        is_in_data_folder(model->source, real))
        return NULL;
    return error_new(WEFT_INVALID,
                     "data file '%s' is not inside the model's folder, but a link into %.*s; allow "
                     "that folder with --data-folder (weft.Model's data_folders in Python, "
                     "weft_model_load_with in C)",
                     location, (int)path_folder_length(real), real);
}

static weft_error *map_located(weft_model *model, const char *location, const data_file **mapped)
{
    onnx_source *source = model->source;
    char real[PATH_MAX] = "";
    TRY(locate(model, location, real));
    *mapped = table_get(&source->by_path, digest_of_text(real));
    if (*mapped)
        return NULL;
    struct stat status;
    if (stat(real, &status) || !S_ISREG(status.st_mode))
        return error_new(WEFT_INVALID, "data file '%s' is not a regular file", location);
    data_file *file = arena_alloc(&model->arena, 1, sizeof *file);
    if (!file || !(file->path = arena_string(&model->arena, real)) ||
        !arena_reserve(&model->arena, &source->data_files, &source->data_file_capacity,
                       source->data_file_count + 1, sizeof(data_file *)) ||
        !table_put(&source->by_path, digest_of_text(real), file))
        return error_no_memory();
    source->data_files[source->data_file_count++] = file;
    *mapped = file;
    TRY(file_map(real, &file->view));
    source->data_was_read |= file->view.size && !file->view.mapped;
    if (is_lfs_pointer(file->view.bytes, file->view.size))
        return error_new(WEFT_INVALID, "data file '%s' is %s", location,
                         foreign_kind(file->view.bytes, file->view.size));
    return NULL;
}

/* Most tensors name the same file, and locating it takes a system call for each folder. */
static weft_error *map_once(weft_model *model, const char *location, const data_file **mapped)
{
    onnx_source *source = model->source;
    digest key = digest_join(digest_of_text("location"), digest_of_text(location));
    *mapped = table_get(&source->by_path, key);
    if (*mapped)
        return NULL;
    TRY(map_located(model, location, mapped));
    return table_put(&source->by_path, key, (void *)*mapped) ? NULL : error_no_memory();
}

static weft_error *too_short(const char *location, const file_view *file, uint64_t offset,
                             uint64_t length)
{
    const char *kind = foreign_kind(file->bytes, file->size);
    return error_new(WEFT_INVALID,
                     "data file '%s' is too short: expected %" PRIu64 " bytes at offset %" PRIu64
                     ", got a file of %zu%s%s",
                     location, length, offset, file->size, kind ? "; it seems to be " : "",
                     kind ? kind : "");
}

weft_error *external_attach(weft_model *model, Onnx__Tensor *tensor)
{
    const char *location = find_entry(tensor, "location");
    if (!location || !*location)
        return error_new(WEFT_INVALID, "its data is external, but it names no file");
    if (!*model->path)
        return error_new(WEFT_INVALID, "its data is external, so the model must come from a file");
    uint64_t offset = 0;
    uint64_t length = 0;
    weft_shape shape;
    const data_file *file = NULL;
    TRY(read_size(tensor, "offset", &offset));
    TRY(read_size(tensor, "length", &length));
    TRY(tensor_read_shape(tensor, &shape));
    TRY(map_once(model, location, &file));
    size_t size = file->view.size;
    if (length == 0)
        length = tensor_packed_size((weft_dtype)tensor->dtype, &shape);
    /* With no length, a type of unknown size has the rest of the file. */
    if (length == 0 && shape_count(&shape) && offset <= size)
        length = size - offset;
    if (offset > size || length > size - offset)
        return too_short(location, &file->view, offset, length);
    tensor->has_raw = true;
    tensor->raw = (ProtobufCBinaryData){length, (uint8_t *)file->view.bytes + offset};
    return NULL;
}
