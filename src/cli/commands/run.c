/* weft run: runs a model on input files, and saves or compares its outputs. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "src/cli/commands/batch.h"
#include "src/cli/commands/commands.h"
#include "src/cli/common/compare.h"
#include "src/cli/common/output_folder.h"
#include "src/cli/common/overwrite.h"
#include "src/cli/common/parts.h"
#include "src/cli/common/ranks.h"

typedef struct destination {
    const char *folder, *format;
    tolerance tolerance;
    int64_t batch; /* 0 for one run on the whole inputs */
} destination;

static weft_code store_format(void *target, void *field, setting_value value)
{
    (void)target;
    *(const char **)field = output_formats[value.choice];
    return WEFT_OK;
}

#define FIELD(name) offsetof(destination, name)

static const setting_entry settings[] = {
    {"format", FIELD(format), SETTING_CHOICE, "npy or pb", .choices = output_formats,
     .store = store_format},
    {"rtol", FIELD(tolerance.relative), SETTING_REAL, "a number of 0 or more", 0, INFINITY},
    {"atol", FIELD(tolerance.absolute), SETTING_REAL, "a number of 0 or more", 0, INFINITY},
    /* The batch is an option too, but a batch job takes it as a number, which no option gives. */
    {"batch", FIELD(batch), COUNT_FROM(1)}};

static bool has_npy_files(const destination *to)
{
    return to->folder && !weft_is_archive(to->folder) && !strcmp(to->format, "npy");
}

static status read_destination(const arguments *arguments, destination *to)
{
    const char *folder = flag_value(arguments, FLAG_FOLDER);
    const char *named = folder ? folder_file_format(folder) : NULL;
    *to = (destination){folder, named ? named : "npy", ONNX_TOLERANCE};
    if (!folder && !flag_value(arguments, FLAG_EXPECT))
        return fail(STATUS_USAGE, "missing --output DIR; see 'weft run --help'");
    if (flags_read(arguments, settings, LENGTH_OF(settings), to))
        return STATUS_USAGE;
    if (named && strcmp(named, to->format) != 0)
        return fail(STATUS_USAGE, "--format %s does not suit --output %s", to->format, folder);
    if (to->batch && !has_npy_files(to))
        return fail(STATUS_USAGE, "--batch writes .npy files, and needs --output DIR or FILE.npy");
    return folder ? folder_check(folder) : STATUS_OK;
}

static status check_output_count(const destination *to, const weft_model *model)
{
    bindings outputs = {0};
    bindings_add_outputs(&outputs, model);
    size_t count = outputs.count;
    bindings_free(&outputs);
    return count == 1 || !to->folder || !folder_file_format(to->folder)
               ? STATUS_OK
               : fail(STATUS_USAGE,
                      "--output %s holds one output, and the model has %zu; name a folder or an "
                      ".npz file",
                      to->folder, count);
}

static status compare_outputs(const bindings *expected, const bindings *outputs,
                              tolerance tolerance)
{
    size_t wrong = 0;
    for (size_t i = 0; i < expected->count; i++) {
        const char *name = expected->items[i].name;
        const weft_tensor *wanted = &expected->items[i].tensor;
        if (report(weft_tensor_check_file(wanted)))
            return STATUS_FAILED;
        char *difference = compare_tensors(wanted, bindings_find(outputs, name), tolerance);
        if (report(weft_tensor_check_file(wanted))) {
            free(difference);
            return STATUS_FAILED;
        }
        if (difference)
            say("FAIL %s: %s", name, difference);
        wrong += difference != NULL;
        free(difference);
    }
    say("%zu passed, %zu failed", expected->count - wrong, wrong);
    return wrong ? STATUS_FAILED : STATUS_OK;
}

/* One path may lead to another file on each rank, so all compare. Only the first prints. */
static status compare_on_ranks(const arguments *arguments, const bindings *expected,
                               const bindings *outputs, tolerance tolerance)
{
    /* A batch job leaves its outputs with the first rank alone. */
    status status = outputs->count ? compare_outputs(expected, outputs, tolerance) : STATUS_OK;
    int64_t worst = status;
    if (report(weft_ranks_largest(arguments->ranks, &worst, 1)))
        return STATUS_FAILED;
    return worst && !status
               ? fail(STATUS_FAILED, "--expect: the files of another rank differ from the results")
               : status;
}

static status run_and_save(weft_session *session, const weft_model *model,
                           const arguments *arguments, const destination *to,
                           const bindings *inputs, bindings *outputs)
{
    if (arguments->ranks && has_npy_files(to) && !flag_value(arguments, FLAG_EXPECT))
        return parts_run(arguments->ranks, session, model, inputs, to->folder);
    bindings_add_outputs(outputs, model);
    status status = report(bindings_run(session, inputs, outputs));
    bool saves = !status && to->folder && is_first_rank(arguments);
    return saves ? folder_save(to->folder, to->format, model, outputs) : status;
}

/* The session keeps mapped files within the memory limit. So it is made before the inputs are
 * mapped, and the caller frees it only after using the outputs. */
static status run_whole(const weft_model *model, const arguments *arguments, const destination *to,
                        weft_session **session, bindings *outputs)
{
    bindings inputs = {0};
    /* Large outputs are computed straight into files, on the disk where they will be saved. */
    char *nearest = to->folder ? folder_nearest(to->folder) : NULL;
    status status = nearest ? report(weft_options_set(arguments->options, "output-folder", nearest))
                            : STATUS_OK;
    free(nearest);
    if (!status)
        status = report(weft_session_create(model, arguments->options, session));
    if (!status)
        status = bindings_map_inputs(&inputs, arguments, model);
    if (!status)
        status = run_and_save(*session, model, arguments, to, &inputs, outputs);
    bindings_free(&inputs);
    return status;
}

status command_run(const arguments *arguments)
{
    destination to;
    weft_model *model = NULL;
    weft_session *session = NULL;
    bindings outputs = {0}, expected = {0};
    status status = read_destination(arguments, &to);
    if (!status)
        status = overwrite_load_model(arguments, &model);
    if (!status)
        status = check_output_count(&to, model);
    if (!status)
        status = bindings_read_expected(&expected, arguments, model);
    if (!status)
        status = to.batch ? batch_run(model, arguments, to.folder, to.batch, &outputs)
                          : run_whole(model, arguments, &to, &session, &outputs);
    if (!status && expected.count)
        status = compare_on_ranks(arguments, &expected, &outputs, to.tolerance);
    weft_session_free(session);
    weft_model_free(model);
    bindings_free(&expected);
    bindings_free(&outputs);
    return status;
}
