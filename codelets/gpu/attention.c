/* Launching attention. */
#include "base/memory.h"
#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"

enum { QUERIES = 1, KEYS, VALUES, MASK };
enum { LEAST_LIBRARY_WORK = 1 << 18, WORKSPACE_BYTES = 1 << 20 };

_Static_assert(sizeof(attention_parameters) + 5 * sizeof(device_pointer) <= 1024,
               "OpenCL promises no more room for arguments");

static heads heads_of(const operand *operand)
{
    int first = operand->shape.rank - 3;
    const int64_t *strides = operand->strides + first;
    return (heads){view_of(operand, 0, first), (int32_t)strides[0], (int32_t)strides[1],
                   (int32_t)strides[2]};
}

static attention_parameters describe(const step *step)
{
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
    return p;
}

/* The libraries have fused attention for halves alone, on tensor cores. */
static bool suits_library(const step *step)
{
    const operand *result = &step->operands[0];
    int first = result->shape.rank - 3;
    for (int i = 1; i < step->operand_count; i++)
        if (view_of(&step->operands[i], 0, first).inner_count)
            return false;
    return dtype_in(result->dtype, DTYPES_HALF) &&
           shape_count(&result->shape) * step->operands[KEYS].shape.dims[first] >=
               LEAST_LIBRARY_WORK;
}

/* The state is the size of the workspace. */
weft_error *prepare_attention(const step *step, kernel_setup *setup)
{
    int64_t bytes =
        suits_library(step) ? min_int(WORKSPACE_BYTES, (int64_t)setup->most_workspace) : 0;
    setup->scratch_bytes = (size_t)bytes;
    return kernel_keep_state(setup, &bytes, sizeof bytes);
}

static device_heads library_heads(const device_call *call, int index)
{
    if (index >= call->step->operand_count)
        return (device_heads){0};
    const operand *x = &call->step->operands[index];
    int first = x->shape.rank - 3;
    const int64_t *dims = x->shape.dims + first, *strides = x->strides + first;
    return (device_heads){call->data[index],
                          x->dtype,
                          {shape_span(&x->shape, 0, first), dims[1], dims[0], dims[2]},
                          {view_of(x, 0, first).outer_stride, strides[1], strides[0], strides[2]}};
}

weft_error *launch_attention(const device_call *call)
{
    const step *step = call->step;
    const weft_shape *shape = &step->operands[0].shape;
    bool by_library = false, by_blocks = false;
    if (suits_library(step)) {
        device_attention attention = {library_heads(call, 0),
                                      library_heads(call, QUERIES),
                                      library_heads(call, KEYS),
                                      library_heads(call, VALUES),
                                      library_heads(call, MASK),
                                      step->scale,
                                      {call->scratch, *(const int64_t *)call->state}};
        TRY(device_attend(call->device, &attention, &by_library));
    }
    attention_parameters p = describe(step);
    int64_t groups = shape_span(shape, 0, shape->rank - 3) * p.head_count.value *
                     p.row_blocks.value * p.column_blocks.value;
    launch *launch = LAUNCH_INTO(step->operands[0].dtype, groups, p, call->data[0],
                                 call->data[QUERIES], call->data[KEYS], call->data[VALUES],
                                 p.has_mask ? call->data[MASK] : (device_pointer){0});
    if (!by_library)
        TRY(device_launch_full(call->device, PROGRAM_ATTENTION_BLOCKED, step_dtype(step), launch,
                               &by_blocks));
    if (by_blocks)
        return NULL;
    p.mends = by_library;
    p.column_blocks = divisor_of(divide_up(p.width, ATTENTION_RUN));
    p.count = (uint32_t)shape_span(shape, 0, shape->rank - 1) * p.column_blocks.value;
    launch->group_count = groups_for(p.count);
    return device_launch(call->device, PROGRAM_ATTENTION_DIRECT, step_dtype(step), launch);
}
