#include "codelets/gpu/move.h"

#include <stdlib.h>

#include "base/memory.h"
#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"

/* With a side shorter than this, most of a transposed block would be empty. */
enum { LEAST_TRANSPOSED = 8 };

static device_pointer advance(device_pointer pointer, weft_dtype dtype, int64_t elements)
{
    return device_advance(pointer, elements * (int64_t)weft_dtype_size(dtype));
}

/* The axis along which elements are nearest without being the same; -1 if there is none. */
static int closest_axis(const operand *operand)
{
    int closest = -1;
    for (int axis = 0; axis < operand->shape.rank; axis++)
        if (operand->shape.dims[axis] > 1 && operand->strides[axis] &&
            (closest < 0 || llabs(operand->strides[axis]) < llabs(operand->strides[closest])))
            closest = axis;
    return closest;
}

/* Joins each axis to the one before it, where both sides allow. */
static void join_axes(operand *to, operand *from)
{
    for (int axis = 1, outer = 0; axis < to->shape.rank; axis++) {
        int64_t length = to->shape.dims[axis];
        if (length == 1)
            continue;
        if (to->shape.dims[outer] > 1 && to->strides[outer] == length * to->strides[axis] &&
            from->strides[outer] == length * from->strides[axis]) {
            to->shape.dims[axis] *= to->shape.dims[outer];
            to->shape.dims[outer] = 1;
        }
        outer = axis;
    }
    from->shape = to->shape;
}

static transpose_parameters transposition(operand to, operand from, int row_axis, int column_axis)
{
    int64_t rows = to.shape.dims[row_axis];
    int64_t columns = to.shape.dims[column_axis];
    to.shape.dims[row_axis] = to.shape.dims[column_axis] = 1;
    from.shape = to.shape;
    return (transpose_parameters){
        .rows = (uint32_t)rows,
        .columns = (uint32_t)columns,
        .row_blocks = divisor_of(divide_up(rows, TRANSPOSE_BLOCK)),
        .column_blocks = divisor_of(divide_up(columns, TRANSPOSE_BLOCK)),
        .to_row = (int32_t)to.strides[row_axis],
        .to_column = (int32_t)to.strides[column_axis],
        .from_row = (int32_t)from.strides[row_axis],
        .from_column = (int32_t)from.strides[column_axis],
        .to = view_whole(&to),
        .from = view_whole(&from),
    };
}

static weft_error *copy_small_box(device *device, operand target, device_pointer to, operand source,
                                  device_pointer from)
{
    join_axes(&target, &source);
    weft_dtype dtype = dtype_unsigned(target.dtype);
    int64_t count = shape_count(&target.shape);
    int row_axis = closest_axis(&source);
    int column_axis = closest_axis(&target);
    if (row_axis != column_axis && row_axis >= 0 && column_axis >= 0 &&
        min_int(target.shape.dims[row_axis], target.shape.dims[column_axis]) >= LEAST_TRANSPOSED) {
        transpose_parameters p = transposition(target, source, row_axis, column_axis);
        int64_t groups = count / p.rows / p.columns * p.row_blocks.value * p.column_blocks.value;
        return device_launch(device, PROGRAM_TRANSPOSE, dtype, LAUNCH(groups, p, to, from));
    }
    copy_parameters p = {(uint32_t)count, false, view_whole(&target), view_whole(&source)};
    return device_launch(device, PROGRAM_COPY, dtype, LAUNCH(groups_for(count), p, to, from));
}

/* Halves a box until the kernels can index it. */
static weft_error *copy_box(device *device, operand target, device_pointer to, operand source,
                            device_pointer from)
{
    if (operand_is_dense(&target) && operand_is_dense(&source))
        return device_copy(device, to, from, shape_bytes(&target.shape, target.dtype));
    if (operand_fits(&target) && operand_fits(&source))
        return copy_small_box(device, target, to, source, from);
    int axis = 0;
    while (target.shape.dims[axis] == 1)
        axis++;
    int64_t length = target.shape.dims[axis];
    int64_t half = source.shape.dims[axis] = target.shape.dims[axis] = length / 2;
    TRY(copy_box(device, target, to, source, from));
    source.shape.dims[axis] = target.shape.dims[axis] = length - half;
    return copy_box(device, target, advance(to, target.dtype, half * target.strides[axis]), source,
                    advance(from, source.dtype, half * source.strides[axis]));
}

weft_error *device_copy_box(device *device, weft_dtype dtype, const weft_shape *shape,
                            device_pointer to, const int64_t *to_strides, device_pointer from,
                            const int64_t *from_strides)
{
    operand target = {dtype, .shape = *shape};
    operand source = target;
    for (int axis = 0; axis < shape->rank; axis++) {
        target.strides[axis] = to_strides[axis];
        source.strides[axis] = from_strides[axis];
    }
    return shape_count(shape) ? copy_box(device, target, to, source, from) : NULL;
}

static operand dense_like(operand operand)
{
    operand_make_dense(&operand);
    return operand;
}

weft_error *launch_densify(device *device, device_pointer to, const operand *operand,
                           device_pointer from)
{
    return copy_box(device, dense_like(*operand), to, *operand, from);
}

static weft_error *launch_clear(device *device, weft_dtype dtype, device_pointer to, int64_t count)
{
    copy_parameters p = {(uint32_t)count, true, view_linear(1)};
    return device_launch(device, PROGRAM_COPY, dtype_unsigned(dtype),
                         LAUNCH(groups_for(count), p, to));
}

weft_error *launch_copy(const device_call *call)
{
    return launch_densify(call->device, call->data[0], &call->step->operands[1], call->data[1]);
}

weft_error *launch_concat(const device_call *call)
{
    const step *step = call->step;
    operand target = dense_like(step->operands[0]);
    device_pointer to = call->data[0];
    for (int i = 1; i < step->operand_count; i++) {
        target.shape = step->operands[i].shape;
        TRY(copy_box(call->device, target, to, step->operands[i], call->data[i]));
        to = advance(to, target.dtype, shape_span(&target.shape, step->outer, target.shape.rank));
    }
    return NULL;
}

weft_error *launch_embed(const device_call *call)
{
    const step *step = call->step;
    operand target = dense_like(step->operands[0]);
    TRY(launch_clear(call->device, target.dtype, call->data[0], shape_count(&target.shape)));
    target.shape = step->operands[1].shape;
    int64_t origin = 0;
    for (int axis = 0; axis < target.shape.rank; axis++) {
        origin += step->start[axis] * target.strides[axis];
        target.strides[axis] *= step->step[axis];
    }
    return copy_box(call->device, target, advance(call->data[0], target.dtype, origin),
                    step->operands[1], call->data[1]);
}

weft_error *launch_gather(const device_call *call)
{
    const operand *table = &call->step->operands[1];
    int last = table->shape.rank - 1;
    gather_parameters p = {
        .count = (uint32_t)shape_count(&call->step->operands[0].shape),
        .tag = call->tag,
        .length = (int32_t)last_dim(table),
        .stride = (int32_t)table->strides[last],
        .table = view_of(table, 0, last),
        .index = view_whole(&call->step->operands[2]),
    };
    return device_launch(call->device, PROGRAM_GATHER, dtype_unsigned(table->dtype),
                         LAUNCH(groups_for(p.count), p, call->data[0], call->data[1], call->data[2],
                                device_expect_fault(call->device)));
}

/* Atomics work on whole words. For narrow elements those could reach beyond the ends of the result,
 * so they are combined in the scratch. */
static bool combines_in_scratch(const step *step)
{
    return step->combine != SCALAR_CAST && weft_dtype_size(step_dtype(step)) < sizeof(uint32_t);
}

weft_error *prepare_scatter(const step *step, kernel_setup *setup)
{
    const weft_shape *shape = &step->operands[0].shape;
    if (step->combine == SCALAR_CAST)
        setup->scratch_bytes = shape_bytes(shape, WEFT_UINT32);
    else if (combines_in_scratch(step))
        setup->scratch_bytes = memory_round_up(shape_bytes(shape, step_dtype(step)));
    return NULL;
}

static weft_error *scatter_phase(const device_call *call, device_pointer target, int phase)
{
    const step *step = call->step;
    const weft_shape *updates = &step->operands[3].shape;
    scatter_parameters p = {
        .count = (uint32_t)shape_count(updates),
        .tag = call->tag,
        .index_length = (int32_t)step_index_length(step),
        .first = (int32_t)step->first_index,
        .length = (int32_t)step->operands[0].shape.dims[step->outer],
        .phase = phase,
        .combine = step->combine,
        .turns = divisor_of(updates->dims[step->outer]),
        .inner = divisor_of(shape_span(updates, step->outer + 1, updates->rank)),
        .index = view_whole(&step->operands[2]),
        .updates = view_whole(&step->operands[3]),
    };
    weft_dtype dtype =
        phase == SCATTER_COMBINE ? step_dtype(step) : dtype_unsigned(step_dtype(step));
    device_pointer claims = phase == SCATTER_COMBINE ? (device_pointer){0} : call->scratch;
    return device_launch(call->device, PROGRAM_SCATTER, dtype,
                         LAUNCH(groups_for(p.count), p, target, call->data[2], call->data[3],
                                claims, device_expect_fault(call->device)));
}

weft_error *launch_scatter(const device_call *call)
{
    const step *step = call->step;
    const operand *base = &step->operands[1];
    device_pointer target = combines_in_scratch(step) ? call->scratch : call->data[0];
    TRY(launch_densify(call->device, target, base, call->data[1]));
    if (step->combine == SCALAR_CAST) {
        TRY(launch_clear(call->device, WEFT_UINT32, call->scratch, shape_count(&base->shape)));
        TRY(scatter_phase(call, target, SCATTER_CLAIM));
        return scatter_phase(call, target, SCATTER_REPLACE);
    }
    TRY(scatter_phase(call, target, SCATTER_COMBINE));
    if (!combines_in_scratch(step))
        return NULL;
    return device_copy(call->device, call->data[0], target, shape_bytes(&base->shape, base->dtype));
}
