#include "base/step.h"

#define NAME(ID, name) #name,
const char *const primitive_names[PRIMITIVE_COUNT] = {PRIMITIVES(NAME) "custom"};

bool operand_is_dense(const operand *operand)
{
    int64_t stride = 1;
    for (int axis = operand->shape.rank - 1; axis >= 0; axis--) {
        if (operand->shape.dims[axis] != 1 && operand->strides[axis] != stride)
            return false;
        stride *= operand->shape.dims[axis];
    }
    return true;
}

void operand_make_dense(operand *operand)
{
    int64_t stride = 1;
    for (int axis = operand->shape.rank - 1; axis >= 0; axis--) {
        operand->strides[axis] = stride;
        stride *= operand->shape.dims[axis];
    }
}

bool step_wants_all_cores(const step *step)
{
    const weft_shape *shape = &step->operands[1].shape;
    return (step->primitive == PRIMITIVE_SVD || step->primitive == PRIMITIVE_EIGH) &&
           shape_span(shape, 0, step->outer) == 1 && shape->dims[step->outer] >= 512;
}
