#include "graph/ir/emit_fourier.h"

#include "graph/ir/formula.h"

node *emit_fourier(node *x, int axis, int64_t count, int64_t parts, fourier fourier)
{
    emit_check_type(x, DTYPES_REAL);
    weft_shape shape = x->shape;
    shape.dims[axis] = count;
    shape.dims[shape.rank - 1] = parts;
    return emit_of_kind(NODE_FFT, x->dtype, &shape, &x, 1,
                        &(node_parameters){.axis = axis, .fourier = fourier});
}

node *emit_halved_ends(node *x, int axis, int64_t length)
{
    node *is_end = FORMULA("or(equal(a, 0), equal(2 * a, b))", places_along(x, axis),
                           emit_integer(x->graph, WEFT_INT64, length));
    return FORMULA("a * (1 - 0.5 * b)", x, emit_cast(is_end, x->dtype));
}
