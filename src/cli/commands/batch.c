#include "src/cli/commands/batch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "src/cli/common/output_folder.h"
#include "src/cli/common/ranks.h"
#include "src/cli/terminal/progress.h"
#include "src/cli/terminal/signals.h"

static void announce_resuming(const weft_batch_progress *now)
{
    if (now->modified_input)
        note("input '%s' has changed on the disk, but not in the rows that are done",
             now->modified_input);
    note("resuming at row %" PRId64 " of %" PRId64, now->resumed, now->rows);
}

/* `context` is the progress line, or NULL on a rank that prints nothing. */
static bool watch(const weft_batch_progress *now, void *context)
{
    progress *line = context;
    if (line && !now->is_checking && !line->unit) {
        if (now->resumed)
            announce_resuming(now);
        *line = progress_start("rows", now->done, now->rows);
    }
    if (line && line->unit && (now->done < now->rows || now->is_complete))
        progress_update(line, now->done, NULL);
    return !stop_is_requested();
}

static status run_job(const weft_model *model, const arguments *arguments, weft_batch_job job)
{
    progress line = {0};
    weft_batch_progress reached;
    job.watch = watch;
    job.context = is_first_rank(arguments) ? &line : NULL;
    stop_listen();
    weft_error *error = weft_batch_run(model, arguments->options, &job, &reached);
    progress_clear(&line);
    if (reached.is_complete || (error && (!reached.done || reached.is_checking)))
        return report(error);
    if (reached.is_checking)
        return fail(STATUS_STOPPED, "stopped; the same command resumes the job");
    status status = error ? report(error) : STATUS_STOPPED;
    return fail(status,
                "stopped with %" PRId64 " of %" PRId64 " rows saved in %s; the same command goes "
                "on from there",
                reached.done, reached.rows, job.state);
}

static status write_files(const weft_model *model, const arguments *arguments, const char *folder,
                          int64_t batch, const bindings *outputs, const weft_binding *files)
{
    bindings inputs = {0};
    char *state = folder_job_state(folder);
    const char **names = allocate(2 * outputs->count, sizeof *names);
    const char **paths = names + outputs->count;
    for (size_t i = 0; i < outputs->count; i++) {
        names[i] = outputs->items[i].name;
        paths[i] = files[i].name;
    }
    status status = bindings_map_rows(&inputs, arguments, FLAG_INPUT, model);
    if (!status)
        status = report(folder_make(folder));
    if (!status)
        status = run_job(model, arguments,
                         (weft_batch_job){batch, inputs.items, inputs.count, names, paths,
                                          outputs->count, state});
    free((void *)names);
    free(state);
    bindings_free(&inputs);
    return status;
}

status batch_run(const weft_model *model, const arguments *arguments, const char *folder,
                 int64_t batch, bindings *outputs)
{
    bindings_add_outputs(outputs, model);
    weft_binding *files = folder_paths(folder, "npy", outputs);
    size_t count = outputs->count;
    status status = write_files(model, arguments, folder, batch, outputs, files);
    /* Only rank 0 maps the files, since another machine may not see their new names at once. */
    if (!is_first_rank(arguments))
        bindings_free(outputs);
    for (size_t i = 0; i < outputs->count && !status; i++)
        status = report(weft_tensor_map(files[i].name, NULL, &outputs->items[i].tensor));
    if (!status)
        folder_list(outputs, files);
    folder_free_paths(files, count);
    return status;
}
