/* Launching attention. */
#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"

enum { QUERIES = 1, KEYS, VALUES, MASK };

_Static_assert(sizeof(attention_parameters) + 5 * sizeof(device_pointer) <= 1024,
               "OpenCL promises no more room for arguments");

static heads heads_of(const operand *operand)
{
    int first = operand->shape.rank - 3;
    const int64_t *strides = operand->strides + first;
    return (heads){view_of(operand, 0, first), (int32_t)strides[0], (int32_t)strides[1],
                   (int32_t)strides[2]};
}

weft_error *launch_attention(const device_call *call)
{
    const step *step = call->step;
    const operand *operands = step->operands;
    int first = operands[0].shape.rank - 3;
    const int64_t *dims = operands[0].shape.dims + first;
    bool has_mask = step->operand_count > MASK;
    attention_parameters p = {.queries = divisor_of(dims[0]),
                              .keys = divisor_of(operands[KEYS].shape.dims[first]),
                              .head_count = divisor_of(dims[1]),
                              .row_blocks = divisor_of(divide_up(dims[0], PRODUCT_BLOCK)),
                              .column_blocks = divisor_of(divide_up(dims[2], PRODUCT_BLOCK)),
                              .depth = (uint32_t)last_dim(&operands[KEYS]),
                              .width = (uint32_t)dims[2],
                              .has_mask = has_mask,
                              .hides = step->hides,
                              .clears_nan = step->clears_nan,
                              .q = heads_of(&operands[QUERIES]),
                              .k = heads_of(&operands[KEYS]),
                              .v = heads_of(&operands[VALUES])};
    if (has_mask) {
        p.mask = heads_of(&operands[MASK]);
        p.has_wide_mask = operands[MASK].dtype != step_dtype(step);
    }
    element_set_real(weft_dtype_wide(step_dtype(step)), &p.scale, 0, step->scale);
    int64_t groups = shape_span(&operands[0].shape, 0, first) * dims[1] * p.row_blocks.value *
                     p.column_blocks.value;
    launch *launch = LAUNCH_INTO(operands[0].dtype, groups, p, call->data[0], call->data[QUERIES],
                                 call->data[KEYS], call->data[VALUES],
                                 has_mask ? call->data[MASK] : (device_pointer){0});
    bool done = false;
    TRY(device_launch_full(call->device, PROGRAM_ATTENTION_BLOCKED, step_dtype(step), launch,
                           &done));
    if (done)
        return NULL;
    p.column_blocks = divisor_of(divide_up(dims[2], ATTENTION_RUN));
    p.count = (uint32_t)shape_span(&operands[0].shape, 0, first + 2) * p.column_blocks.value;
    launch->group_count = groups_for(p.count);
    return device_launch(call->device, PROGRAM_ATTENTION_DIRECT, step_dtype(step), launch);
}
