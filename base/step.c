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

step step_adjoined(const step *adjoint, int64_t images, operand *operands, int *places)
{
    enum { Y, X, W };
    bool has_parts = adjoint->primitive == PRIMITIVE_CONV_WEIGHTS;
    places[Y] = has_parts ? 2 : 1;
    places[X] = has_parts ? 1 : 0;
    places[W] = has_parts ? 0 : 2;
    for (int i = Y; i <= W; i++) {
        const operand *given = &adjoint->operands[places[i]];
        operands[i] = (operand){given->dtype, i != W, .shape.rank = given->shape.rank - has_parts};
        for (int axis = 0; axis < operands[i].shape.rank; axis++)
            operands[i].shape.dims[axis] =
                axis || i == W ? given->shape.dims[axis + has_parts] : images;
        operand_make_dense(&operands[i]);
    }
    return (step){PRIMITIVE_CONV, 1, W + 1, operands, .groups = 1, .window = adjoint->window};
}
