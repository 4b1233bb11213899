#include "src/cli/common/output_folder.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/cli/terminal/names.h"
#include "src/cli/terminal/signals.h"
#include "src/cli/terminal/table.h"

enum {
    LONGEST_STEM = NAME_MAX - (sizeof ".npy" - 1),
    CUT_STEM = 200 /* leaves room for a number */
};

const char *const output_formats[] = {"npy", "pb", NULL};

static weft_error *cannot_write(const char *folder, int number)
{
    return weft_error_create(WEFT_IO, "%s: cannot write to this folder: %s", folder,
                             strerror(number));
}

const char *folder_file_format(const char *folder)
{
    const char *extension = strrchr(folder, '.');
    struct stat found;
    if (!extension || (!stat(folder, &found) && S_ISDIR(found.st_mode)))
        return NULL;
    const char *const *format = output_formats;
    while (*format && strcasecmp(extension + 1, *format) != 0)
        format++;
    return *format;
}

bool folder_is_file(const char *folder)
{
    return weft_is_archive(folder) || folder_file_format(folder);
}

/* The path itself, or its folder if it names one file. The caller frees the text. */
static char *true_folder(const char *folder)
{
    char *copy = text_format("%s", folder);
    char *found = text_format("%s", folder_is_file(folder) ? dirname(copy) : copy);
    free(copy);
    return found;
}

/* A job that writes one file has a state named after it, so that several can share a folder. */
char *folder_job_state(const char *folder)
{
    if (!folder_is_file(folder))
        return text_format("%s/.weft-job", folder);
    const char *slash = strrchr(folder, '/');
    const char *name = slash ? slash + 1 : folder;
    return text_format("%.*s.weft-job-%.*s", (int)(name - folder), folder, CUT_STEM, name);
}

char *folder_nearest(const char *folder)
{
    char *copy = true_folder(folder);
    char *nearest = copy;
    while (access(nearest, F_OK) && errno == ENOENT && strcmp(nearest, ".") != 0)
        nearest = dirname(nearest);
    nearest = must_have(strdup(nearest));
    free(copy);
    return nearest;
}

status folder_check(const char *folder)
{
    char *nearest = folder_nearest(folder);
    struct stat found;
    int missing = stat(nearest, &found);
    int number = 0;
    if (!missing && !S_ISDIR(found.st_mode))
        number = ENOTDIR;
    else if (missing || access(nearest, W_OK | X_OK))
        number = errno;
    free(nearest);
    return number ? report(cannot_write(folder, number)) : STATUS_OK;
}

weft_error *folder_make(const char *folder)
{
    char *path = true_folder(folder);
    text_append(&path, "/");
    int number = 0;
    for (char *slash = strchr(path + 1, '/'); slash && !number; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(path, F_OK) && mkdir(path, 0777) && errno != EEXIST)
            number = errno;
        *slash = '/';
    }
    free(path);
    return number ? cannot_write(folder, number) : NULL;
}

/* At most `longest` bytes of the name, with '_' for whatever could steer a path, hide the file or
 * disturb a terminal. */
static char *safe_stem(const char *name, size_t longest)
{
    char *stem = allocate(longest + 1, 1);
    size_t length = 0;
    while (name[length]) {
        const char *letter = name + length;
        bool barred = *letter == '/' || *letter == '\\' || (*letter == '.' && length == 0);
        size_t size = barred ? 0 : printable_length(letter);
        if (length + (size ? size : 1) > longest)
            break;
        memcpy(stem + length, size ? letter : "_", size ? size : 1);
        length += size ? size : 1;
    }
    if (length == 0)
        stem[0] = '_';
    return stem;
}

/* `taken` holds, for each stem in use, the last number that was put after it. */
static char *unused_stem(json_t *taken, const char *name)
{
    char *base = safe_stem(name, CUT_STEM);
    char *stem = text_format("%s", base);
    while (names_get(taken, stem)) {
        size_t number = names_get(taken, base) + 1;
        names_set(taken, base, number);
        free(stem);
        stem = text_format("%s-%zu", base, number);
    }
    names_set(taken, stem, 1);
    free(base);
    return stem;
}

static const char *extension_for(const weft_tensor *value, const char *format)
{
    if (value->dtype == WEFT_SPARSE && !strcmp(format, "npy"))
        return "npz";
    return value->dtype == WEFT_SEQUENCE || value->dtype == WEFT_NONE ? "pb" : format;
}

/* Names that are safe as they stand get their files first, so that no altered name takes one. */
weft_binding *folder_paths(const char *folder, const char *format, const bindings *tensors)
{
    weft_binding *files = allocate(tensors->count, sizeof *files);
    if (weft_is_archive(folder) || (tensors->count == 1 && folder_file_format(folder))) {
        for (size_t i = 0; i < tensors->count; i++)
            files[i] = (weft_binding){text_format("%s", folder), tensors->items[i].tensor};
        return files;
    }
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    json_t *taken = names_create();
    for (size_t i = 0; i < tensors->count; i++) {
        char *stem = safe_stem(tensors->items[i].name, LONGEST_STEM);
        if (!strcmp(stem, tensors->items[i].name)) {
            names_set(taken, stem, 1);
            files[i].name = text_format("%s%s%s.%s", folder, slash, stem,
                                        extension_for(&tensors->items[i].tensor, format));
        }
        free(stem);
    }
    for (size_t i = 0; i < tensors->count; i++) {
        files[i].tensor = tensors->items[i].tensor;
        if (files[i].name)
            continue;
        char *stem = unused_stem(taken, tensors->items[i].name);
        files[i].name = text_format("%s%s%s.%s", folder, slash, stem,
                                    extension_for(&tensors->items[i].tensor, format));
        free(stem);
    }
    json_decref(taken);
    return files;
}

void folder_free_paths(weft_binding *files, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free((char *)files[i].name);
    free(files);
}

void folder_list(const bindings *tensors, const weft_binding *files)
{
    text_table table = {3};
    for (size_t i = 0; i < tensors->count; i++) {
        table_fact(&table, tensors->items[i].name, text_of_tensor(&tensors->items[i].tensor));
        table_cell(&table, "%s", files[i].name);
    }
    table_print(&table, "");
}

status folder_save(const char *folder, const char *format, const weft_model *model,
                   const bindings *tensors)
{
    if (report(folder_make(folder)))
        return STATUS_FAILED;
    weft_binding *files = folder_paths(folder, format, tensors);
    const weft_port **ports = bindings_output_ports(tensors, model);
    signals_defer();
    weft_error *error = weft_is_archive(folder)
                            ? weft_archive_save(folder, tensors->items, tensors->count)
                            : weft_tensors_save_for(files, ports, tensors->count);
    signals_allow();
    if (!error)
        folder_list(tensors, files);
    folder_free_paths(files, tensors->count);
    free((void *)ports);
    return report(error);
}
