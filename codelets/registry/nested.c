#include "codelets/registry/nested.h"

#include <string.h>

#include "codelets/registry/registry.h"

weft_error *nested_prepare(nested_step *nested, const step *step, kernel_setup *setup)
{
    *nested = (nested_step){*step};
    nested->step.operands =
        memcpy(nested->operands, step->operands, (size_t)step->operand_count * sizeof(operand));
    const kernel_setup given = *setup;
    for (const kernel *kernel = NULL;
         (kernel = kernel_select(&nested->step, given.limits, kernel));) {
        *setup = given;
        if (kernel->prepare)
            TRY(kernel->prepare(&nested->step, setup));
        if (!setup->declined) {
            nested->kernel = kernel;
            nested->state = setup->state;
            return NULL;
        }
    }
    return error_new(WEFT_UNSUPPORTED, "no kernel runs %s on %s", primitive_names[step->primitive],
                     weft_dtype_name(step_dtype(step)));
}

weft_error *nested_prepare_cast(nested_step *nested, operand to, operand from, kernel_setup *setup)
{
    static const instruction casts[DTYPE_LIMIT] = {
        [WEFT_FLOAT16] = {SCALAR_CAST, WEFT_FLOAT16, {1}},
        [WEFT_BFLOAT16] = {SCALAR_CAST, WEFT_BFLOAT16, {1}},
        [WEFT_FLOAT32] = {SCALAR_CAST, WEFT_FLOAT32, {1}}};
    to.follows = from.follows = to.shape.rank;
    return nested_prepare(
        nested, &(step){PRIMITIVE_MAP, to.follows, 2, (operand[]){to, from}, &casts[to.dtype], 1},
        setup);
}

weft_error *nested_run(const nested_step *nested, void *const *data, void *scratch)
{
    return kernel_run(nested->kernel, &(kernel_call){&nested->step, data, nested->state, scratch});
}

weft_error *nested_launch(const nested_step *nested, const device_call *outer,
                          const device_pointer *data, device_pointer scratch)
{
    device_call call = *outer;
    call.step = &nested->step;
    call.data = data;
    call.state = nested->state;
    call.scratch = scratch;
    return nested->kernel->launch(&call);
}

void nested_release(nested_step *nested)
{
    if (nested->kernel && nested->kernel->release)
        nested->kernel->release(nested->state);
}
