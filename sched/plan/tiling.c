#include "sched/plan/tiling.h"

int64_t tiling_rows(const scheduled_step *scheduled)
{
    return shape_span(&scheduled->step.operands[0].shape, 0, scheduled->step.outer);
}

/* Narrows the input of a window primitive to the rows that these positions read. */
static void narrow_to_halo(box *box, int64_t first, int64_t count)
{
    window *window = &box->step.window;
    operand *input = &box->operands[1];
    int64_t top = first * window->stride[0] - window->pad[0];
    int64_t bottom =
        top + (count - 1) * window->stride[0] + (window->size[0] - 1) * window->dilation[0] + 1;
    int64_t begin = max_int(top, 0);
    input->shape.dims[1] = max_int(min_int(bottom, input->shape.dims[1]) - begin, 1);
    window->pad[0] = begin - top;
    box->offsets[1] += begin * input->strides[1];
}

static void narrow(box *box, int axis, int64_t first, int64_t count)
{
    if (count == box->operands[0].shape.dims[axis])
        return;
    for (int i = 0; i < box->step.operand_count; i++) {
        operand *operand = &box->operands[i];
        if (axis < operand->follows) {
            operand->shape.dims[axis] = count;
            box->offsets[i] += first * operand->strides[axis];
        } else if (i == 1 && box->step.window.rank) {
            narrow_to_halo(box, first, count);
        }
    }
}

int64_t tiling_box(const scheduled_step *scheduled, int64_t begin, int64_t end, box *box)
{
    box->step = scheduled->step;
    box->step.operands = box->operands;
    for (int i = 0; i < scheduled->step.operand_count; i++) {
        box->operands[i] = scheduled->step.operands[i];
        box->offsets[i] = scheduled->offsets[i];
    }
    const weft_shape *shape = &scheduled->step.operands[0].shape;
    for (int axis = 0; axis < scheduled->step.outer; axis++) {
        int64_t inner = shape_span(shape, axis + 1, scheduled->step.outer);
        int64_t first = begin / inner % shape->dims[axis];
        int64_t whole =
            begin % inner ? 0 : min_int((end - begin) / inner, shape->dims[axis] - first);
        narrow(box, axis, first, max_int(whole, 1));
        if (whole)
            return begin + whole * inner;
    }
    return end;
}

int64_t tiling_alignment(const scheduled_step *scheduled, int index)
{
    const operand *operand = &scheduled->step.operands[index];
    int64_t span = shape_count(&scheduled->buffers[index]->shape);
    int64_t parts = 1;
    for (int axis = 0; axis < operand->follows; axis++) {
        int64_t length = operand->shape.dims[axis];
        if (length == 1)
            continue;
        extent first_part = operand_extent(operand, axis + 1, scheduled->offsets[index]);
        if (operand->strides[axis] * length != span || first_part.end > operand->strides[axis])
            break;
        parts *= length;
        span /= length;
    }
    return parts;
}
