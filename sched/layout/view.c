#include "sched/layout/view.h"

#include <stdlib.h>

extent operand_extent(const operand *operand, int first, int64_t offset)
{
    extent extent = {offset, offset + 1};
    for (int axis = first; axis < operand->shape.rank; axis++) {
        int64_t reach = (operand->shape.dims[axis] - 1) * operand->strides[axis];
        *(reach < 0 ? &extent.begin : &extent.end) += reach;
    }
    return extent;
}

bool operand_is_full(const operand *operand)
{
    for (int axis = 0; axis < operand->shape.rank; axis++)
        if (operand->shape.dims[axis] > 1 && !operand->strides[axis])
            return false;
    return true;
}

static void remove_axis(operand *operands, int count, int axis)
{
    for (operand *operand = operands; operand < operands + count; operand++) {
        for (int i = axis + 1; i < operand->shape.rank; i++) {
            operand->shape.dims[i - 1] = operand->shape.dims[i];
            operand->strides[i - 1] = operand->strides[i];
        }
        operand->shape.rank--;
    }
}

static bool runs_into_next(const operand *operands, int count, int axis)
{
    for (const operand *operand = operands; operand < operands + count; operand++)
        if (operand->strides[axis] != operand->strides[axis + 1] * operand->shape.dims[axis + 1])
            return false;
    return true;
}

int operands_merge_axes(operand *operands, int count, int begin, int end, int keep)
{
    for (int axis = end - 1; axis >= begin && end - begin > keep; axis--) {
        int64_t length = operands[0].shape.dims[axis];
        if (length > 1 && (axis + 1 == end || !runs_into_next(operands, count, axis)))
            continue;
        for (int i = 0; i < count && length > 1; i++)
            operands[i].shape.dims[axis + 1] *= length;
        remove_axis(operands, count, axis);
        end--;
    }
    return end - begin;
}

view view_of_buffer(buffer *buffer)
{
    view view = {buffer, 0, {.dtype = buffer->dtype, .shape = buffer->shape}};
    view.operand.constant = buffer->constant;
    operand_make_dense(&view.operand);
    return view;
}

view view_permute(const view *view, const int *order)
{
    struct view result = *view;
    for (int axis = 0; order && axis < view->operand.shape.rank; axis++) {
        result.operand.shape.dims[axis] = view->operand.shape.dims[order[axis]];
        result.operand.strides[axis] = view->operand.strides[order[axis]];
    }
    return result;
}

/* Each new axis must lie within one run of evenly spaced elements. */
static bool reshape(operand from, operand *to)
{
    int run = operands_merge_axes(&from, 1, 0, from.shape.rank, 0) - 1;
    int64_t used = 1;
    for (int axis = to->shape.rank - 1; axis >= 0; axis--) {
        int64_t length = to->shape.dims[axis];
        to->strides[axis] = 0;
        if (length <= 1 || run < 0)
            continue;
        if (from.shape.dims[run] % (used * length))
            return false;
        to->strides[axis] = from.strides[run] * used;
        used *= length;
        if (used == from.shape.dims[run]) {
            run--;
            used = 1;
        }
    }
    return true;
}

bool view_apply(const view *input, const node *x, view *result)
{
    *result = *input;
    result->operand.shape = x->shape;
    if (x->kind == NODE_RESHAPE)
        return reshape(input->operand, &result->operand);
    const int64_t *strides = input->operand.strides;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t *stride = &result->operand.strides[axis];
        if (x->kind == NODE_TRANSPOSE) {
            *stride = strides[x->parameters->order[axis]];
        } else if (x->kind == NODE_SLICE) {
            result->offset += x->parameters->start[axis] * strides[axis];
            *stride *= x->parameters->step[axis];
        } else if (input->operand.shape.dims[axis] == 1) {
            *stride = 0;
        }
    }
    return true;
}

void view_memory_order(const view *view, int *order)
{
    const operand *operand = &view->operand;
    int rank = operand->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis;
    if (!operand_is_full(operand))
        return;
    for (int i = 0; i < rank; i++)
        for (int j = i + 1; j < rank; j++)
            if (operand->shape.dims[i] > 1 && operand->shape.dims[j] > 1 &&
                llabs(operand->strides[order[j]]) > llabs(operand->strides[order[i]])) {
                int larger = order[j];
                order[j] = order[i];
                order[i] = larger;
            }
}

void node_storage_order(const node *x, const view *model, int *order)
{
    bool has_own_order =
        x->cyclic.tile_rows || (x->kind == NODE_MAP && x->parameters->computation > 0);
    view_memory_order(model && !has_own_order ? model : &(view){.operand.shape = x->shape}, order);
}

box operand_box(const operand *operand, int64_t offset, int64_t pitch)
{
    int64_t size = (int64_t)weft_dtype_size(operand->dtype), length = pitch / size;
    extent used = operand_extent(operand, 0, offset);
    extent columns = {pitch ? offset % length : 0};
    columns.end = columns.begin + 1;
    for (int axis = 0; axis < operand->shape.rank && pitch; axis++) {
        int64_t stride = operand->strides[axis] % length ? operand->strides[axis] : 0;
        *(stride < 0 ? &columns.begin : &columns.end) += (operand->shape.dims[axis] - 1) * stride;
    }
    return box_of((extent){used.begin * size, used.end * size},
                  (extent){columns.begin * size, columns.end * size},
                  columns.begin < 0 || columns.end > length ? 0 : pitch);
}

int64_t operand_pack(operand *operand, int64_t offset, box box)
{
    int64_t size = (int64_t)weft_dtype_size(operand->dtype), length = box.pitch / size;
    for (int axis = 0; axis < operand->shape.rank && box.pitch; axis++)
        if (operand->strides[axis] % length == 0)
            operand->strides[axis] =
                operand->strides[axis] / length * (extent_length(box.columns) / size);
    return box_place(box, offset * size);
}
