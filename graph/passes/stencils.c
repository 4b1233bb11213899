#include "graph/passes/stencils.h"

enum { MOST_FIELDS = 3, MOST_TAPS = 49, LEAST_ELEMENTS = 4096 };

static int64_t tap_count(const window *window)
{
    int64_t count = 1;
    for (int axis = 0; axis < window->rank; axis++)
        count *= min_int(window->size[axis], MOST_TAPS + 1);
    return count;
}

static bool suits(const node *x)
{
    const window *window = &x->parameters->window;
    const node *source = x->inputs[0];
    int64_t fields = x->shape.dims[x->shape.rank - 1];
    bool mixes = x->kind == NODE_CONV && (x->parameters->groups != fields ||
                                          source->shape.dims[x->shape.rank - 1] != fields);
    bool is_dense = true;
    for (int axis = 0; axis < window->rank; axis++)
        is_dense &= window->stride[axis] == 1;
    return is_dense && !mixes && fields <= MOST_FIELDS && tap_count(window) <= MOST_TAPS &&
           node_count(x) >= LEAST_ELEMENTS;
}

/* The result, in this shape, reads `source` at its own place plus `sign` times the tap's offset. */
static node *shifted(node *source, const weft_shape *shape, const window *window, int64_t tap,
                     int64_t sign)
{
    int64_t from[MAX_RANK] = {0}, to[MAX_RANK] = {0};
    weft_shape common = *shape;
    for (int axis = (int)window->rank; axis > 0; tap /= window->size[--axis]) {
        int64_t shift = sign * (tap % window->size[axis - 1] * window->dilation[axis - 1] -
                                window->pad[axis - 1]);
        from[axis] = max_int(shift, 0);
        to[axis] = max_int(-shift, 0);
        common.dims[axis] =
            min_int(source->shape.dims[axis] - from[axis], shape->dims[axis] - to[axis]);
        if (common.dims[axis] <= 0)
            return emit_fill(source->graph, source->dtype, shape, 0);
    }
    return emit_embed(emit_slice(source, from, NULL, &common), to, NULL, shape);
}

/* One tap of x[.., taps, channels], without that axis. */
static node *tap_of(node *x, int64_t tap)
{
    int axis = x->shape.rank - 2;
    return emit_remove_axes(emit_slice_axis(x, axis, tap, 1, 1), 1U << axis);
}

static node *term_of(node *x, int64_t tap)
{
    const window *window = &x->parameters->window;
    if (x->kind == NODE_FOLD)
        return shifted(tap_of(x->inputs[0], tap), &x->shape, window, tap, -1);
    node *term = shifted(x->inputs[0], &x->shape, window, tap, 1);
    if (x->kind == NODE_POOL)
        return term;
    node *weights = emit_reshape(x->inputs[1], SHAPE(x->parameters->groups, tap_count(window)));
    return emit_binary(SCALAR_MUL, term, tap_of(emit_move_axis(weights, 0, 1), tap));
}

node *match_stencil(node *x)
{
    bool sums = x->kind == NODE_CONV || x->kind == NODE_FOLD ||
                (x->kind == NODE_POOL && node_function(x) == SCALAR_ADD);
    if (!sums || !suits(x))
        return NULL;
    node *sum = term_of(x, 0);
    for (int64_t tap = 1; tap < tap_count(&x->parameters->window); tap++)
        sum = emit_binary(SCALAR_ADD, sum, term_of(x, tap));
    return sum;
}
