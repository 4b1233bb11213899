#include "src/cli/parts.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/cli/ending.h"
#include "src/cli/folder.h"

/* A smaller output is cheaper to send to rank 0 than to have every rank open. */
enum { LEAST_BYTES_IN_PARTS = 256 << 10 };

/* An output's file, under a hidden name until all are complete. */
typedef struct draft {
    char *path;      /* NULL until there is a file */
    weft_file *file; /* NULL until this rank needs it */
} draft;

typedef struct writing {
    weft_ranks *ranks;
    const char *folder;
    uint64_t token; /* in the drafts' names; the same on every rank */
    bindings outputs;
    draft *drafts;
} writing;

static char *draft_path(const writing *writing, size_t index, const char *extension)
{
    return text_format("%s/.weft-%016" PRIx64 "-%zu%s", writing->folder, writing->token, index,
                       extension);
}

static weft_error *offer(void *context, size_t index, const weft_tensor *whole, bool *in_parts)
{
    writing *writing = context;
    draft *draft = &writing->drafts[index];
    bool npy_has_type =
        weft_dtype_wide(whole->dtype) == whole->dtype || whole->dtype == WEFT_FLOAT16;
    size_t bytes = (size_t)weft_tensor_count(whole) * weft_dtype_size(whole->dtype);
    *in_parts = npy_has_type && bytes >= LEAST_BYTES_IN_PARTS;
    if (!*in_parts)
        return NULL;
    draft->path = draft_path(writing, index, ".npy");
    ending_remove(draft->path);
    if (weft_ranks_own(writing->ranks))
        return NULL;
    weft_error *error = folder_make(writing->folder);
    error =
        error ? error : weft_file_create(draft->path, whole->dtype, &whole->shape, &draft->file);
    /* Other machines must find its header. */
    return error ? error : weft_file_sync(draft->file);
}

static weft_error *take(void *context, size_t index, int64_t first, const weft_tensor *part)
{
    draft *draft = &((writing *)context)->drafts[index];
    weft_error *error = draft->file ? NULL : weft_file_open(draft->path, &draft->file);
    return error ? error : weft_file_write(draft->file, first, part);
}

static weft_error *close_drafts(const writing *writing, weft_error *error)
{
    for (draft *draft = writing->drafts; draft < writing->drafts + writing->outputs.count;
         draft++) {
        error = error || !draft->file ? error : weft_file_sync(draft->file);
        weft_file_close(draft->file);
    }
    return error;
}

static weft_error *cannot_name(const char *path, int number)
{
    return weft_error_create(WEFT_IO, "%s: cannot write: %s", path, strerror(number));
}

/* A folder in the way is found first, while the earlier results are all still there. */
static weft_error *name_drafts(const writing *writing, const weft_binding *files)
{
    struct stat found;
    for (size_t i = 0; i < writing->outputs.count; i++)
        if (!lstat(files[i].name, &found) && S_ISDIR(found.st_mode))
            return cannot_name(files[i].name, EISDIR);
    for (size_t i = 0; i < writing->outputs.count; i++) {
        if (!rename(writing->drafts[i].path, files[i].name))
            continue;
        weft_error *error = cannot_name(files[i].name, errno);
        while (i--)
            (void)unlink(files[i].name);
        return error;
    }
    return NULL;
}

/* On rank 0: writes the outputs that came whole, and then gives every draft its name. */
static weft_error *publish(const writing *writing, const weft_model *model,
                           const weft_binding *files)
{
    weft_error *error = folder_make(writing->folder);
    for (size_t i = 0; i < writing->outputs.count && !error; i++) {
        draft *draft = &writing->drafts[i];
        if (draft->path)
            continue;
        const char *extension = strrchr(files[i].name, '.');
        const weft_port *port =
            strcmp(extension, ".pb") ? NULL : find_output(model, writing->outputs.items[i].name);
        draft->path = draft_path(writing, i, extension);
        error = weft_tensors_save_for(&(weft_binding){draft->path, files[i].tensor}, &port, 1);
    }
    return error ? error : name_drafts(writing, files);
}

status parts_run(weft_ranks *ranks, weft_session *session, const weft_model *model,
                 const bindings *inputs, const char *folder)
{
    writing writing = {ranks, folder, (uint64_t)getpid()};
    bindings *outputs = &writing.outputs;
    (void)!getrandom(&writing.token, sizeof writing.token, 0);
    bindings_add_outputs(outputs, model);
    writing.drafts = allocate(outputs->count, sizeof *writing.drafts);
    weft_error *error = weft_ranks_broadcast(ranks, 0, &writing.token, sizeof writing.token);
    if (!error)
        error = weft_session_run_parts(session, inputs->items, inputs->count, outputs->items,
                                       outputs->count, &(weft_part_sink){offer, take, &writing});
    error = weft_ranks_agree(ranks, close_drafts(&writing, error));

    bool is_first = weft_ranks_own(ranks) == 0;
    weft_binding *files = folder_paths(folder, "npy", outputs);
    ending_defer();
    if (!error && is_first)
        error = publish(&writing, model, files);
    if (!error)
        folder_list(outputs, NULL, files);
    for (size_t i = 0; i < outputs->count; i++) {
        if (error && is_first && writing.drafts[i].path)
            (void)unlink(writing.drafts[i].path);
        free(writing.drafts[i].path);
    }
    ending_allow();
    folder_free_paths(files, outputs->count);
    free(writing.drafts);
    bindings_free(outputs);
    return report(error);
}
