#include "src/cli/common/overwrite.h"

#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/cli/common/output_folder.h"
#include "src/cli/terminal/names.h"

enum { MOST_LINKS = 40 };

/* The real path that a file has, or will have once its folders are made. The caller frees it.
 * The recursion ends because each call shortens the path, or uses up a link. */
static char *future_path(const char *path, int *links_left)
{
    char *real = realpath(path, NULL);
    if (real || !strcmp(path, ".") || strlen(path) >= PATH_MAX)
        return real ? real : text_format("%s", path);
    char *head = text_format("%s", path), *tail = text_format("%s", path);
    char *folder = future_path(dirname(head), links_left);
    const char *name = basename(tail);
    const char *slash = strcmp(folder, "/") ? "/" : "";
    real = !strcmp(name, "..")  ? text_format("%s", dirname(folder))
           : !strcmp(name, ".") ? text_format("%s", folder)
                                : text_format("%s%s%s", folder, slash, name);
    char target[PATH_MAX] = "";
    if (readlink(real, target, sizeof target - 1) > 0 && (*links_left)-- > 0) {
        char *next = text_format("%s/%s", *target == '/' ? "" : folder, target);
        free(real);
        real = future_path(next, links_left);
        free(next);
    }
    free(folder);
    free(tail);
    free(head);
    return real;
}

static char *real_path(const char *path)
{
    return future_path(path, &(int){MOST_LINKS});
}

static bool is_same_path(const char *first, const char *second)
{
    char *a = real_path(first), *b = real_path(second);
    bool is_same = !strcmp(a, b);
    free(a);
    free(b);
    return is_same;
}

typedef struct file_id {
    char text[40]; /* the device and inode of a regular file, or else empty */
    bool exists;
} file_id;

static file_id id_of(const char *path)
{
    struct stat found;
    file_id id = {.exists = !stat(path, &found)};
    if (id.exists && S_ISREG(found.st_mode))
        (void)snprintf(id.text, sizeof id.text, "%jx:%jx", (uintmax_t)found.st_dev,
                       (uintmax_t)found.st_ino);
    return id;
}

/* Both maps give a file's role, such as "--log". `status` is that of the first conflict. */
typedef struct file_roles {
    json_t *read;    /* by file_id */
    json_t *written; /* by real path, since the file need not exist */
    status status;
} file_roles;

static void add_read(file_roles *files, const char *path, const char *role)
{
    file_id id = id_of(path);
    if (*id.text)
        names_put(files->read, id.text, json_string_nocheck(role));
}

static weft_error *conflict(const char *path, const char *writer, const char *reader)
{
    return weft_error_create(WEFT_INVALID,
                             "%s: %s would write over this file, which is read as %s; choose "
                             "another name, or give --overwrite",
                             path, writer, reader);
}

static void add_written(file_roles *files, const char *path, const char *role)
{
    if (!path || files->status)
        return;
    char *real = real_path(path);
    file_id id = id_of(path);
    id = id.exists ? id : id_of(real);
    const char *reader = json_string_value(json_object_get(files->read, id.text));
    const char *writer = json_string_value(json_object_get(files->written, real));
    if (reader)
        files->status = report(conflict(path, role, reader));
    else if (writer)
        files->status =
            fail(STATUS_FAILED, "%s: both %s and %s would write this file", path, writer, role);
    else if (*id.text || !id.exists)
        names_put(files->written, real, json_string_nocheck(role));
    free(real);
}

static void add_flag_read(file_roles *files, const arguments *arguments, flag_id flag,
                          const weft_model *model)
{
    bool has_names = flag == FLAG_INPUT || flag == FLAG_VALIDATION || flag == FLAG_EXPECT;
    word_list named = has_names && model ? bindings_files(arguments, flag, model) : (word_list){0};
    const word_list *paths = has_names ? &named : &arguments->flags[flag];
    char *role = text_format("--%s", flag_name(flag));
    for (size_t i = 0; i < paths->count; i++)
        add_read(files, paths->words[i], role);
    free(role);
    free((void *)named.words);
}

static void add_model_read(file_roles *files, const arguments *arguments, const weft_model *model)
{
    add_read(files, arguments->operands.words[0], "the model");
    const char *path = NULL;
    for (size_t i = 0; (path = weft_model_data_file_at(model, i)); i++)
        add_read(files, path, "the model's data");
}

/* A model's external data goes beside it, or beside the file that it is a link to. */
static void add_model_written(file_roles *files, const char *path)
{
    char *real = real_path(path);
    const char *slash = strrchr(path, '/'), *real_slash = strrchr(real, '/');
    char *data = text_format("%.*s%s.data", slash ? (int)(slash + 1 - path) : 0, path,
                             real_slash ? real_slash + 1 : real);
    char *real_data = text_format("%s.data", real);
    add_written(files, path, "--output");
    add_written(files, data, "the data of --output");
    if (!is_same_path(data, real_data))
        add_written(files, real_data, "the data of --output");
    free(real_data);
    free(data);
    free(real);
}

/* Only the run shows whether a gradient is sparse, so a sparse file of its name is the sign. */
static bool may_write_sparse(const weft_port *port, const char *path)
{
    return port->is_sparse || (*id_of(path).text && weft_is_sparse_file(path));
}

static void add_outputs(file_roles *files, const arguments *arguments, const weft_model *model)
{
    const char *folder = flag_value(arguments, FLAG_FOLDER);
    if (folder_is_file(folder)) {
        add_written(files, folder, "--output");
        return;
    }
    bindings outputs = {0};
    bindings_add_outputs(&outputs, model);
    const weft_port **ports = bindings_output_ports(&outputs, model);
    const char *format = flag_value(arguments, FLAG_FORMAT);
    weft_binding *usual = folder_paths(folder, format ? format : "npy", &outputs);
    weft_binding *others = folder_paths(folder, "pb", &outputs);
    for (size_t i = 0; i < outputs.count; i++)
        outputs.items[i].tensor.dtype = WEFT_SPARSE;
    weft_binding *sparse = folder_paths(folder, format ? format : "npy", &outputs);
    for (size_t i = 0; i < outputs.count; i++) {
        char *role = text_format("output '%s'", outputs.items[i].name);
        const weft_port *port = ports[i];
        bool may_be_other = port->is_sequence || port->is_optional || !port->dtype;
        if (!port->is_sequence)
            add_written(files, usual[i].name, role);
        if (port->is_sequence || (may_be_other && strcmp(usual[i].name, others[i].name) != 0))
            add_written(files, others[i].name, role);
        if (strcmp(usual[i].name, sparse[i].name) != 0 && may_write_sparse(port, sparse[i].name))
            add_written(files, sparse[i].name, role);
        free(role);
    }
    folder_free_paths(sparse, outputs.count);
    folder_free_paths(others, outputs.count);
    folder_free_paths(usual, outputs.count);
    free((void *)ports);
    bindings_free(&outputs);
}

/* Training replaces and removes the checkpoints that it finds in its folder. */
static void add_checkpoints(file_roles *files, const char *folder)
{
    DIR *entries = folder ? opendir(folder) : NULL;
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        char *path = text_format("%s/%s", folder, entry->d_name);
        if (!fnmatch("step-*.safetensors", entry->d_name, 0))
            add_written(files, path, "--checkpoint");
        free(path);
    }
    (void)closedir(entries);
}

status overwrite_check(const arguments *arguments, const weft_model *model, const char *path,
                       const char *role)
{
    static const flag_id read_flags[] = {
        FLAG_INPUT, FLAG_EXPECT, FLAG_TARGET, FLAG_VALIDATION, FLAG_VALIDATION_TARGET, FLAG_PLUGIN};
    file_roles files = {names_create(), names_create()};
    bool protects = !flag_value(arguments, FLAG_OVERWRITE);
    for (size_t i = 0; i < LENGTH_OF(read_flags) && protects; i++)
        add_flag_read(&files, arguments, read_flags[i], model);
    /* A model may be written over its own file, so that output is checked before the model counts
     * as read. */
    const char *rewritten = flag_value(arguments, FLAG_FILE);
    bool is_in_place = rewritten && is_same_path(rewritten, arguments->operands.words[0]);
    if (is_in_place)
        add_model_written(&files, rewritten);
    if (model && protects)
        add_model_read(&files, arguments, model);
    if (rewritten && !is_in_place)
        add_model_written(&files, rewritten);
    if (flag_value(arguments, FLAG_FOLDER))
        add_outputs(&files, arguments, model);
    add_checkpoints(&files, flag_value(arguments, FLAG_CHECKPOINT));
    add_written(&files, flag_value(arguments, FLAG_WEIGHTS), "--weights");
    add_written(&files, flag_value(arguments, FLAG_LOG), "--log");
    add_written(&files, flag_value(arguments, FLAG_TRACE), "--trace");
    add_written(&files, path, role);
    json_decref(files.read);
    json_decref(files.written);
    return files.status;
}

status overwrite_load_model(const arguments *arguments, weft_model **model)
{
    status status = report(model_load(arguments, arguments->operands.words[0], model));
    return status ? status : overwrite_check(arguments, *model, NULL, NULL);
}

weft_error *overwrite_check_trace(const arguments *arguments, const char *path)
{
    const char *trace = flag_value(arguments, FLAG_TRACE);
    if (!trace || flag_value(arguments, FLAG_OVERWRITE))
        return NULL;
    file_id written = id_of(trace);
    return *written.text && !strcmp(written.text, id_of(path).text)
               ? conflict(trace, "--trace", "part of a case")
               : NULL;
}
