/* weft export: writes a model in standard ONNX ops, for fixed shapes. */
#include "src/cli/commands/commands.h"
#include "src/cli/common/overwrite.h"
#include "src/cli/common/shapes.h"

status command_export(const arguments *arguments)
{
    weft_model *model = NULL;
    bindings inputs = {0};
    status status = overwrite_load_model(arguments, &model);
    if (!status)
        status = bindings_read_inputs(&inputs, arguments, model);
    if (!status)
        status = shapes_add_inputs(&inputs, arguments, model);
    if (!status)
        status = report(
            weft_model_export(model, inputs.items, inputs.count, flag_value(arguments, FLAG_FILE)));
    bindings_free(&inputs);
    weft_model_free(model);
    return status;
}
