/* weft run */
#include "src/cli/folder.h"

static status run_model(const weft_model *model, const arguments *arguments, bindings *outputs)
{
    weft_session *session = NULL;
    bindings inputs = {0};
    status status = report(weft_session_create(model, arguments->options, &session));
    if (!status)
        status = bindings_read_inputs(&inputs, arguments, model);
    if (!status) {
        bindings_add_outputs(outputs, model);
        status = report(bindings_run(session, &inputs, outputs));
    }
    weft_session_free(session);
    bindings_free(&inputs);
    return status;
}

status command_run(const arguments *arguments)
{
    const char *folder = flag_value(arguments, FLAG_FOLDER);
    weft_model *model = NULL;
    bindings outputs = {0};
    status status = folder_check(folder);
    if (!status)
        status = report(weft_model_load(arguments->operands.words[0], &model));
    if (!status)
        status = run_model(model, arguments, &outputs);
    weft_model_free(model);
    if (!status)
        status = folder_save(folder, &outputs);
    bindings_free(&outputs);
    return status;
}
