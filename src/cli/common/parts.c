#include "src/cli/common/parts.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/cli/common/output_folder.h"
#include "src/cli/terminal/signals.h"

/* A smaller output is cheaper to send to rank 0 than to have every rank open. */
enum { LEAST_BYTES_IN_PARTS = 256 << 10 };

/* An output's file, in a hidden folder until all are complete. */
typedef struct output_draft {
    char *path;      /* NULL until there is a file */
    weft_file *file; /* NULL until this rank needs it */
} output_draft;

typedef struct writing {
    weft_ranks *ranks;
    const char *folder;
    char hidden[PATH_MAX]; /* the drafts' folder, which rank 0 makes; or empty */
    bindings outputs;
    output_draft *drafts;
} writing;

static char *draft_path(const writing *writing, size_t index, const char *extension)
{
    return text_format("%s/%zu%s", writing->hidden, index, extension);
}

/* Makes the hidden folder again. During a long run it stays empty, and a job on another machine may
 * have removed it as a leftover. */
static void renew_hidden_folder(const writing *writing)
{
    (void)mkdir(writing->hidden, S_IRWXU);
}

static weft_error *offer(void *context, size_t index, const weft_tensor *whole, bool *in_parts)
{
    writing *writing = context;
    output_draft *draft = &writing->drafts[index];
    bool npy_has_type =
        weft_dtype_wide(whole->dtype) == whole->dtype || whole->dtype == WEFT_FLOAT16;
    size_t bytes = (size_t)weft_tensor_count(whole) * weft_dtype_size(whole->dtype);
    *in_parts = npy_has_type && bytes >= LEAST_BYTES_IN_PARTS;
    if (!*in_parts)
        return NULL;
    draft->path = draft_path(writing, index, ".npy");
    signals_remove_on_exit(draft->path);
    if (weft_ranks_own(writing->ranks))
        return NULL;
    renew_hidden_folder(writing);
    weft_error *error = weft_file_create(draft->path, whole->dtype, &whole->shape, &draft->file);
    /* Ranks on other machines will open the file, so its header must be on the disk. */
    return error ? error : weft_file_sync(draft->file);
}

static weft_error *take(void *context, size_t index, int64_t first, const weft_tensor *part)
{
    output_draft *draft = &((writing *)context)->drafts[index];
    weft_error *error = draft->file ? NULL : weft_file_open(draft->path, &draft->file);
    return error ? error : weft_file_write(draft->file, first, part);
}

static weft_error *close_drafts(const writing *writing, weft_error *error)
{
    for (output_draft *draft = writing->drafts; draft < writing->drafts + writing->outputs.count;
         draft++) {
        error = error || !draft->file ? error : weft_file_sync(draft->file);
        weft_file_close(draft->file);
    }
    return error;
}

/* On rank 0: writes the outputs that came whole, and then gives every draft its name. */
static weft_error *publish(const writing *writing, const weft_model *model,
                           const weft_binding *files)
{
    size_t count = writing->outputs.count;
    const weft_port **ports = bindings_output_ports(&writing->outputs, model);
    const char **drafts = allocate(2 * count, sizeof *drafts), **paths = drafts + count;
    weft_error *error = NULL;
    renew_hidden_folder(writing);
    for (size_t i = 0; i < count && !error; i++) {
        output_draft *draft = &writing->drafts[i];
        if (!draft->path) {
            draft->path = draft_path(writing, i, strrchr(files[i].name, '.'));
            error =
                weft_tensors_save_for(&(weft_binding){draft->path, files[i].tensor}, &ports[i], 1);
        }
        drafts[i] = draft->path;
        paths[i] = files[i].name;
    }
    error = error ? error : weft_files_move(drafts, paths, count);
    free((void *)drafts);
    free((void *)ports);
    return error;
}

static weft_error *make_hidden_folder(writing *writing)
{
    weft_error *error = NULL;
    if (weft_ranks_own(writing->ranks) == 0) {
        error = folder_make(writing->folder);
        char *made = folder_nearest(writing->folder);
        error = error ? error : weft_draft_folder(made, writing->hidden, sizeof writing->hidden);
        free(made);
    }
    error = weft_ranks_agree(writing->ranks, error);
    if (!error)
        error = weft_ranks_broadcast(writing->ranks, 0, writing->hidden, sizeof writing->hidden);
    if (!error)
        signals_remove_on_exit(writing->hidden);
    return error;
}

status parts_run(weft_ranks *ranks, weft_session *session, const weft_model *model,
                 const bindings *inputs, const char *folder)
{
    writing writing = {ranks, folder};
    bindings *outputs = &writing.outputs;
    bindings_add_outputs(outputs, model);
    writing.drafts = allocate(outputs->count, sizeof *writing.drafts);
    weft_error *error = make_hidden_folder(&writing);
    if (!error)
        error = weft_session_run_parts(session, inputs->items, inputs->count, outputs->items,
                                       outputs->count, &(weft_part_sink){offer, take, &writing});
    error = weft_ranks_agree(ranks, close_drafts(&writing, error));

    bool is_first = weft_ranks_own(ranks) == 0;
    weft_binding *files = folder_paths(folder, "npy", outputs);
    signals_defer();
    if (!error && is_first)
        error = publish(&writing, model, files);
    if (!error)
        folder_list(outputs, files);
    for (size_t i = 0; i < outputs->count; i++) {
        if (error && is_first && writing.drafts[i].path)
            (void)unlink(writing.drafts[i].path);
        free(writing.drafts[i].path);
    }
    if (is_first)
        (void)rmdir(writing.hidden);
    signals_allow();
    folder_free_paths(files, outputs->count);
    free(writing.drafts);
    bindings_free(outputs);
    return report(error);
}
