#include "src/io/tensor_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/files/file.h"
#include "base/files/leftovers.h"
#include "base/shape.h"
#include "onnx/value.h"
#include "src/io/npy.h"
#include "src/io/npz.h"
#include "src/io/safetensors.h"
#include "src/io/sparse_file.h"
#include "src/io/tensor.h"

/* The first also serves a path with no known extension, such as a pipe's. */
static const file_format formats[] = {
    {".npy", npy_read, npy_map, npy_write},
    {".pb", onnx_read_value, onnx_read_value, onnx_write_value},
    {".npz", sparse_file_read, sparse_file_read, sparse_file_write},
    {".npz", .read_archive = npz_read, .write_archive = npz_write},
    {".safetensors", .read_archive = safetensors_read, .write_archive = safetensors_write},
};

static const file_format *format_of(const char *path, bool is_archive)
{
    const char *extension = strrchr(path, '.');
    for (const file_format *each = formats; extension && each < formats + COUNT_OF(formats); each++)
        if ((each->read_archive != NULL) == is_archive && !strcasecmp(extension, each->extension))
            return each;
    return formats;
}

weft_error *weft_tensor_load_for(const char *path, const weft_port *port, weft_tensor *tensor)
{
    return format_of(path, false)->read(path, port, tensor);
}

weft_error *weft_tensor_map(const char *path, const weft_port *port, weft_tensor *tensor)
{
    return format_of(path, false)->map(path, port, tensor);
}

weft_error *weft_tensor_load(const char *path, weft_tensor *tensor)
{
    return weft_tensor_load_for(path, NULL, tensor);
}

/* A format that has no sparse matrices gets the dense form. */
static weft_error *write_value(file_draft *draft, const char *path, const weft_port *port,
                               const weft_tensor *value)
{
    const file_format *format = format_of(path, false);
    if (value->dtype != WEFT_SPARSE || format->write == sparse_file_write)
        return format->write(draft, port, value);
    weft_tensor dense = {0};
    TRY(error_context(weft_tensor_densify(value, &dense), "%s", path));
    weft_error *error = format->write(draft, port, &dense);
    weft_tensor_free(&dense);
    return error;
}

static weft_error *write_drafts(file_draft *drafts, const weft_binding *files,
                                const weft_port *const *ports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *path = files[i].name;
        TRY(error_context(value_check(&files[i].tensor), "%s", path));
        TRY(weft_tensor_check_file(&files[i].tensor));
        TRY(file_draft_open(&drafts[i], path));
        TRY(write_value(&drafts[i], path, ports ? ports[i] : NULL, &files[i].tensor));
        TRY(weft_tensor_check_file(&files[i].tensor));
        TRY(file_draft_close(&drafts[i]));
    }
    return file_drafts_commit(drafts, count);
}

static void free_drafts(file_draft *drafts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        file_draft_free(&drafts[i]);
    memory_free(drafts);
}

weft_error *weft_tensors_save_for(const weft_binding *files, const weft_port *const *ports,
                                  size_t count)
{
    file_draft *drafts = memory_zeroed(count, sizeof *drafts);
    if (!drafts)
        return error_no_memory();
    weft_error *error = write_drafts(drafts, files, ports, count);
    free_drafts(drafts, count);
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

/* Files that were written in place */

weft_error *weft_draft_folder(const char *folder, char *path, size_t size)
{
    leftovers_remove(folder);
    do {
        char name[DRAFT_NAME_SIZE];
        draft_name(name);
        errno = ENAMETOOLONG;
        if ((size_t)snprintf(path, size, "%s/%s", folder, name) < size && !mkdir(path, S_IRWXU))
            return NULL;
    } while (errno == EEXIST);
    return file_error(folder, "write to this folder");
}

static weft_error *copy_drafts(file_draft *copies, const char *const *drafts,
                               const char *const *paths, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        TRY(file_draft_open(&copies[i], paths[i]));
        TRY(file_draft_copy(&copies[i], drafts[i]));
        TRY(file_draft_close(&copies[i]));
    }
    return file_drafts_commit(copies, count);
}

weft_error *weft_files_move(const char *const *drafts, const char *const *paths, size_t count)
{
    file_draft *copies = memory_zeroed(count, sizeof *copies);
    if (!copies)
        return error_no_memory();
    weft_error *error = copy_drafts(copies, drafts, paths, count);
    free_drafts(copies, count);
    for (size_t i = 0; i < count && !error; i++)
        (void)unlink(drafts[i]);
    return error;
}

/* Archives */

bool weft_is_archive(const char *path)
{
    return format_of(path, true)->read_archive != NULL;
}

static weft_error *check_archive_path(const char *path)
{
    if (weft_is_archive(path))
        return NULL;
    short_text known = {""};
    for (size_t i = 0, used = 0; i < COUNT_OF(formats) && used < sizeof known.text; i++)
        if (formats[i].read_archive)
            used += (size_t)snprintf(known.text + used, sizeof known.text - used, "%s%s",
                                     used ? " or " : "", formats[i].extension);
    return error_new(WEFT_INVALID, "%s: expected a name that ends in %s", path, known.text);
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

bool archive_wants_last(const archive *archive)
{
    return !archive->wanted ||
           archive->wanted(archive->tensors[archive->count - 1].name, archive->context);
}

weft_error *weft_archive_load(const char *path, weft_binding **tensors, size_t *count)
{
    return weft_archive_select(path, NULL, NULL, tensors, count);
}

weft_error *weft_archive_select(const char *path, bool (*wanted)(const char *name, void *context),
                                void *context, weft_binding **tensors, size_t *count)
{
    *tensors = NULL;
    *count = 0;
    TRY(check_archive_path(path));
    archive read = {.wanted = wanted, .context = context};
    weft_error *error = format_of(path, true)->read_archive(path, &read);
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

static weft_error *write_archive(file_draft *draft, const char *path, const weft_binding *tensors,
                                 size_t count)
{
    TRY(files_check(NULL, tensors, count, NULL));
    TRY(file_draft_open(draft, path));
    TRY(format_of(path, true)->write_archive(draft, tensors, count));
    TRY(files_check(NULL, tensors, count, NULL));
    return file_drafts_commit(draft, 1);
}

/* Copies a list of tensors, with each sparse matrix made dense. */
static weft_error *list_dense(const char *path, const weft_binding *tensors, size_t count,
                              weft_binding *dense)
{
    for (size_t i = 0; i < count; i++) {
        const weft_tensor *given = &tensors[i].tensor;
        bool is_sparse = given->dtype == WEFT_SPARSE;
        dense[i] = (weft_binding){tensors[i].name, is_sparse ? (weft_tensor){0} : *given};
        TRY(error_context(
            is_sparse ? weft_tensor_densify(given, &dense[i].tensor) : tensor_check(given),
            is_sparse ? "%s: '%s' needs an .npz file of its own to stay sparse" : "%s: '%s'", path,
            tensors[i].name));
    }
    return NULL;
}

weft_error *weft_archive_save(const char *path, const weft_binding *tensors, size_t count)
{
    TRY(check_archive_path(path));
    TRY(check_names(path, tensors, count));
    if (count == 1 && tensors->tensor.dtype == WEFT_SPARSE &&
        format_of(path, false)->write == sparse_file_write)
        return weft_tensor_save(path, &tensors->tensor);
    weft_binding *dense = memory_zeroed(count, sizeof *dense);
    if (!dense)
        return error_no_memory();
    file_draft draft = {0};
    weft_error *error = list_dense(path, tensors, count, dense);
    if (!error)
        error = write_archive(&draft, path, dense, count);
    file_draft_free(&draft);
    for (size_t i = 0; i < count; i++)
        if (tensors[i].tensor.dtype == WEFT_SPARSE)
            weft_tensor_free(&dense[i].tensor);
    memory_free(dense);
    return error;
}

void weft_archive_free(weft_binding *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        memory_free((char *)tensors[i].name);
        weft_tensor_free(&tensors[i].tensor);
    }
    memory_free(tensors);
}
