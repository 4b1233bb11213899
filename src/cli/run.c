/* weft run */
#include <stdlib.h>
#include <string.h>

#include "src/cli/compare.h"
#include "src/cli/folder.h"
#include "src/cli/parts.h"
#include "src/cli/ranks.h"

/* With a folder for `parts`, the outputs go there instead. */
static status run_model(const weft_model *model, const arguments *arguments, const char *parts,
                        bindings *outputs)
{
    weft_session *session = NULL;
    bindings inputs = {0};
    status status = report(weft_session_create(model, arguments->options, &session));
    if (!status)
        status = bindings_map_inputs(&inputs, arguments, model);
    if (!status && parts) {
        status = parts_run(arguments->ranks, session, model, &inputs, parts);
    } else if (!status) {
        bindings_add_outputs(outputs, model);
        status = report(bindings_run(session, &inputs, outputs));
    }
    weft_session_free(session);
    bindings_free(&inputs);
    return status;
}

typedef struct destination {
    const char *folder, *format;
    tolerance tolerance;
} destination;

static status read_tolerance(const char *text, const char *flag, double *tolerance)
{
    if (!text)
        return STATUS_OK;
    char *end = NULL;
    *tolerance = strtod(text, &end);
    return !*end && *tolerance >= 0
               ? STATUS_OK
               : fail(STATUS_USAGE, "--%s: expected a number of 0 or more, got '%s'", flag, text);
}

static status read_destination(const arguments *arguments, destination *to)
{
    const char *format = flag_value(arguments, FLAG_FORMAT);
    *to =
        (destination){flag_value(arguments, FLAG_FOLDER), format ? format : "npy", ONNX_TOLERANCE};
    if (!to->folder && !flag_value(arguments, FLAG_EXPECT))
        return fail(STATUS_USAGE, "missing --output DIR; see 'weft run --help'");
    if (strcmp(to->format, "npy") != 0 && strcmp(to->format, "pb") != 0)
        return fail(STATUS_USAGE, "--format: expected npy or pb, got '%s'", to->format);
    status status =
        read_tolerance(flag_value(arguments, FLAG_RTOL), "rtol", &to->tolerance.relative);
    if (!status)
        status = read_tolerance(flag_value(arguments, FLAG_ATOL), "atol", &to->tolerance.absolute);
    return !status && to->folder ? folder_check(to->folder) : status;
}

static status compare_outputs(const bindings *expected, const bindings *outputs,
                              tolerance tolerance)
{
    size_t wrong = 0;
    for (size_t i = 0; i < expected->count; i++) {
        const char *name = expected->items[i].name;
        char *difference =
            compare_tensors(&expected->items[i].tensor, bindings_find(outputs, name), tolerance);
        if (difference)
            say("FAIL %s: %s", name, difference);
        wrong += difference != NULL;
        free(difference);
    }
    say("%zu passed, %zu failed", expected->count - wrong, wrong);
    return wrong ? STATUS_FAILED : STATUS_OK;
}

status command_run(const arguments *arguments)
{
    destination to;
    weft_model *model = NULL;
    bindings outputs = {0}, expected = {0};
    status status = read_destination(arguments, &to);
    if (!status)
        status = report(weft_model_load(arguments->operands.words[0], &model));
    if (!status)
        status = bindings_read_expected(&expected, arguments, model);
    bool in_parts = !status && arguments->ranks && to.folder && !expected.count &&
                    !strcmp(to.format, "npy") && !weft_is_archive(to.folder);
    if (!status)
        status = run_model(model, arguments, in_parts ? to.folder : NULL, &outputs);
    if (!status && to.folder && !in_parts && is_first_rank(arguments))
        status = folder_save(to.folder, to.format, model, &outputs);
    if (!status && expected.count)
        status = compare_outputs(&expected, &outputs, to.tolerance);
    weft_model_free(model);
    bindings_free(&expected);
    bindings_free(&outputs);
    return status;
}
