#include "src/io/npz.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "base/files/file.h"
#include "base/files/foreign.h"
#include "base/memory.h"
#include "src/io/npy.h"

static const char extension[] = ".npy";

static weft_error *zip_failure(const char *path, const char *action, zip_error_t *problem)
{
    weft_code code = zip_error_code_zip(problem) == ZIP_ER_MEMORY   ? WEFT_MEMORY
                     : zip_error_system_type(problem) == ZIP_ET_SYS ? WEFT_IO
                                                                    : WEFT_INVALID;
    return error_new(code, "%s: cannot %s: %s", path, action, zip_error_strerror(problem));
}

/* Fails with what kind of file this is, if that can be told. Otherwise returns NULL. */
static weft_error *not_an_archive(const char *path)
{
    file_view file;
    TRY(file_map(path, &file));
    bool is_zip = file.size >= 2 && !memcmp(file.bytes, "PK", 2);
    const char *kind = is_zip ? NULL : foreign_kind(file.bytes, file.size);
    file_unmap(&file);
    return kind ? error_new(WEFT_INVALID, "%s: not an .npz file: it is %s", path, kind) : NULL;
}

static weft_error *open_archive(const char *path, zip_t **zip)
{
    int code = 0;
    *zip = zip_open(path, ZIP_RDONLY, &code);
    if (*zip)
        return NULL;
    if (code == ZIP_ER_NOZIP)
        TRY(not_an_archive(path));
    zip_error_t problem;
    zip_error_init_with_code(&problem, code);
    weft_error *error = zip_failure(path, "open", &problem);
    zip_error_fini(&problem);
    return error;
}

static weft_error *read_member(const npy_stream *stream, void *bytes, size_t size, size_t *received)
{
    zip_int64_t count = 1;
    for (*received = 0; *received < size && count; *received += (size_t)count) {
        count = zip_fread(stream->context, (char *)bytes + *received, size - *received);
        if (count < 0)
            return zip_failure(stream->path, "read", zip_file_get_error(stream->context));
    }
    return NULL;
}

/* libzip compares the checksum when it meets the member's end. */
static weft_error *read_to_end(const npy_stream *stream)
{
    char spare = 0;
    size_t received = 0;
    TRY(read_member(stream, &spare, 1, &received));
    return received ? error_new(WEFT_INVALID, "%s: there are bytes after the array", stream->path)
                    : NULL;
}

static weft_error *read_entry(zip_t *zip, zip_uint64_t index, archive *archive)
{
    zip_stat_t entry;
    if (zip_stat_index(zip, index, 0, &entry))
        return zip_failure("an entry", "read", zip_get_error(zip));
    const char *dot = strrchr(entry.name, '.');
    size_t length =
        dot && !strcmp(dot, extension) ? (size_t)(dot - entry.name) : strlen(entry.name);
    weft_tensor *tensor = archive_add(archive, entry.name, length);
    if (!tensor)
        return error_no_memory();
    if (!archive_wants_last(archive))
        return NULL;
    npy_stream stream = {entry.name, entry.size, read_member, zip_fopen_index(zip, index, 0)};
    if (!stream.context)
        return zip_failure(entry.name, "open", zip_get_error(zip));
    weft_error *error = npy_read_stream(&stream, tensor);
    if (!error)
        error = read_to_end(&stream);
    (void)zip_fclose(stream.context);
    return error;
}

weft_error *npz_read(const char *path, archive *archive)
{
    zip_t *zip = NULL;
    TRY(open_archive(path, &zip));
    weft_error *error = NULL;
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip, 0) && !error; i++)
        error = error_context(read_entry(zip, (zip_uint64_t)i, archive), "%s", path);
    zip_discard(zip);
    return error;
}

/* The image must last until the archive is closed. Like numpy.savez, this does not compress. */
static weft_error *add_entry(zip_t *zip, const weft_binding *given, npy_image *image)
{
    TRY(error_context(npy_image_of(&given->tensor, image), "'%s'", given->name));
    char *name = memory_zeroed(strlen(given->name) + sizeof extension, 1);
    if (!name)
        return error_no_memory();
    memcpy(stpcpy(name, given->name), extension, sizeof extension);
    const zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)image->start, image->start_size},
                                           {(zip_uint8_t *)image->data, image->data_size}};
    zip_source_t *source = zip_source_buffer_fragment(zip, parts, image->data_size ? 2 : 1, 0);
    zip_int64_t index = source ? zip_file_add(zip, name, source, ZIP_FL_ENC_GUESS) : -1;
    memory_free(name);
    if (index < 0)
        zip_source_free(source);
    if (index < 0 || zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0))
        return zip_failure(given->name, "write", zip_get_error(zip));
    return NULL;
}

/* The state of a libzip source that starts empty, and writes to a draft. */
typedef struct sink {
    file_draft *draft;
    weft_error *error;
    zip_error_t problem;
} sink;

static zip_int64_t sink_seek(sink *sink, off_t offset, int whence)
{
    off_t position = lseek(sink->draft->descriptor, offset, whence);
    if (position < 0 && !sink->error)
        sink->error = file_error(sink->draft->path, "write");
    return position;
}

static zip_int64_t on_zip_command(void *context, void *data, zip_uint64_t size,
                                  zip_source_cmd_t command)
{
    sink *sink = context;
    const zip_source_args_seek_t *seek = data;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_STAT:
        zip_stat_init(data);
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_WRITE:
        sink->error = sink->error ? sink->error : file_draft_write(sink->draft, data, size);
        return sink->error ? -1 : (zip_int64_t)size;
    case ZIP_SOURCE_SEEK_WRITE:
        return sink_seek(sink, seek->offset, seek->whence) < 0 ? -1 : 0;
    case ZIP_SOURCE_TELL_WRITE:
        return sink_seek(sink, 0, SEEK_CUR);
    case ZIP_SOURCE_ERROR:
        zip_error_set(&sink->problem, ZIP_ER_WRITE, EIO);
        return zip_error_to_data(&sink->problem, data, size);
    default: /* There is nothing to read, and the draft's owner commits it. */
        return 0;
    }
}

/* Frees `zip`, whether it succeeds or not. */
static weft_error *write_entries(const char *path, zip_t *zip, const weft_binding *tensors,
                                 size_t count)
{
    npy_image *images = memory_zeroed(count, sizeof *images);
    weft_error *error = images ? NULL : error_no_memory();
    for (size_t i = 0; images && i < count && !error; i++)
        error = error_context(add_entry(zip, &tensors[i], &images[i]), "%s", path);
    if (!error && zip_close(zip))
        error = zip_failure(path, "write", zip_get_error(zip));
    if (error)
        zip_discard(zip);
    for (size_t i = 0; images && i < count; i++)
        weft_tensor_free(&images[i].converted);
    memory_free(images);
    return error;
}

weft_error *npz_write(file_draft *draft, const weft_binding *tensors, size_t count)
{
    if (!count)
        return error_new(WEFT_INVALID, "%s: there is no tensor to write", draft->path);
    sink sink = {draft};
    zip_error_init(&sink.problem);
    zip_source_t *source = zip_source_function_create(on_zip_command, &sink, &sink.problem);
    zip_t *zip = source ? zip_open_from_source(source, ZIP_TRUNCATE, &sink.problem) : NULL;
    weft_error *error = zip ? write_entries(draft->path, zip, tensors, count)
                            : zip_failure(draft->path, "write", &sink.problem);
    if (!zip)
        zip_source_free(source);
    zip_error_fini(&sink.problem);
    if (sink.error)
        weft_error_free(error);
    return sink.error ? sink.error : error;
}
