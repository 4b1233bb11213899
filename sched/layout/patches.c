#include "sched/layout/patches.h"

static int value_count(const step *step)
{
    return step->operand_count + step->instruction_count;
}

static bool runs_into_next(const step *step, int axis)
{
    const int64_t *lengths = step->operands[0].shape.dims;
    if (lengths[axis] == 1)
        return true;
    for (int value = 0; value < value_count(step); value++)
        if (extent_length(step_patch(step, value)[axis + 1]) != lengths[axis + 1])
            return false;
    for (const operand *x = step->operands; x < step->operands + step->operand_count; x++)
        if (x->shape.dims[axis] > 1 && lengths[axis + 1] > 1 &&
            x->strides[axis] != x->strides[axis + 1] * lengths[axis + 1])
            return false;
    return true;
}

static void merge_patches(const step *step, int axis, extent *patches)
{
    const weft_shape *shape = &step->operands[0].shape;
    int64_t length = shape->dims[axis + 1];
    extent *merged = patches;
    for (int i = 0; i < value_count(step) * shape->rank; i++) {
        extent range = patches[i];
        if (i % shape->rank == axis + 1)
            merged[-1] = (extent){merged[-1].begin * length + range.begin,
                                  (merged[-1].end - 1) * length + range.end};
        else
            *merged++ = range;
    }
}

static void merge_operand(operand *x, int axis)
{
    x->strides[axis] = x->strides[axis + (x->shape.dims[axis + 1] > 1)];
    x->shape.dims[axis] *= x->shape.dims[axis + 1];
    x->shape.rank--;
    for (int i = axis + 1; i < x->shape.rank; i++) {
        x->shape.dims[i] = x->shape.dims[i + 1];
        x->strides[i] = x->strides[i + 1];
    }
}

void scheduled_set_patches(scheduled_step *scheduled, extent *patches)
{
    step *step = &scheduled->step;
    const weft_shape *shape = &step->operands[0].shape;
    step->patches = patches;
    for (int axis = 0; axis < shape->rank && scheduled->leading == 1; axis++)
        scheduled->leading = shape->dims[axis];
    for (int axis = shape->rank - 2; axis >= 0; axis--) {
        if (!runs_into_next(step, axis))
            continue;
        merge_patches(step, axis, patches);
        for (int i = 0; i < step->operand_count; i++)
            merge_operand(&step->operands[i], axis);
    }
    step->outer = shape->rank;
    for (int i = 0; i < step->operand_count; i++)
        step->operands[i].follows = step->outer;
}
