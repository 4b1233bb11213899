#include "graph/passes/fourier.h"

#include <math.h>

#include "base/fourier.h"
#include "graph/ir/formula.h"

enum {
    LENGTH_FOR_EACH_LINE = 1024, /* a longer transform is split; lines count up to MANY_LINES */
    MANY_LINES = 16,
    LARGEST_TABLE = 1 << 16, /* a larger table of twiddles is the product of two small ones */
    SPARE_AXES = 4,          /* that splitting may add */
    /* Bounds on the bytes of an axis with those after it, where they stay together in a tile. */
    SMALL_SLAB = 128 << 10,
    LARGE_SLAB = 4 << 20
};

typedef struct transform {
    int axis;
    int64_t count;
    fourier fourier;
    result_form form;
} transform;

#define EACH_PLANE(plane, x)                                                                       \
    for (node **plane = (x).nodes; plane < (x).nodes + 2 && *plane; plane++)

planes planes_apart(planes x)
{
    node *whole = x.nodes[0];
    if (signal_parts(whole) == 1)
        return x;
    return (planes){{emit_signal_part(whole, 0), emit_signal_part(whole, 1)}};
}

node *planes_joined(planes x)
{
    return emit_concat(x.nodes, x.nodes[1] ? 2 : 1, x.nodes[0]->shape.rank - 1);
}

/* The shape's last axis is left as each plane has it. */
static planes reshaped(planes x, weft_shape shape)
{
    EACH_PLANE (plane, x) {
        shape.dims[shape.rank - 1] = signal_parts(*plane);
        *plane = emit_reshape(*plane, &shape);
    }
    return x;
}

static planes with_axis_moved(planes x, int from, int to)
{
    EACH_PLANE (plane, x)
        *plane = emit_move_axis(*plane, from, to);
    return x;
}

/* Views an axis as two, of which the second has this length. Zeros fill up the last run. */
static planes in_runs(planes x, int axis, int64_t length)
{
    EACH_PLANE (plane, x) {
        weft_shape shape = (*plane)->shape;
        int64_t count = divide_up(shape.dims[axis], length);
        shape.dims[axis] = count * length;
        node *padded = emit_embed(*plane, (int64_t[MAX_RANK]){0}, NULL, &shape);
        *plane = emit_runs(padded, axis, 0, count, length);
    }
    return x;
}

static planes stored_by_rows(planes x, result_form form)
{
    x = form == RESULT_PLANAR ? planes_apart(x) : x;
    EACH_PLANE (plane, x)
        *plane = emit_copy(*plane);
    return x;
}

/* `factor` is complex, and has a node for each part. */
static planes product(planes x, planes factor)
{
    x = planes_apart(x);
    node *a = x.nodes[0], *b = x.nodes[1];
    node *c = emit_cast(factor.nodes[0], a->dtype), *d = emit_cast(factor.nodes[1], a->dtype);
    if (!b)
        return (planes){{emit_binary(SCALAR_MUL, a, c), emit_binary(SCALAR_MUL, a, d)}};
    return (planes){{FORMULA("a * c - b * d", a, b, c, d), FORMULA("a * d + b * c", a, b, c, d)}};
}

/* exp(-2 pi i power / order), or with +2, for int64 powers that are not negative. Whole quarter
 * turns are taken off the angle before it is rounded. */
static planes roots_of_unity(node *powers, int64_t order, bool inverse)
{
    graph *graph = powers->graph;
    node *whole = emit_integer(graph, WEFT_INT64, order);
    node *fourths = FORMULA("4 * mod(a, b)", powers, whole);
    node *quarters = FORMULA("(a + b / 2) / b", fourths, whole);
    node *rest = emit_cast(FORMULA("a - b * c", fourths, quarters, whole), WEFT_FLOAT64);
    node *angle = FORMULA("a * b", rest, emit_real(graph, WEFT_FLOAT64, M_PI_2 / (double)order));
    node *turns = emit_cast(FORMULA("mod(a, 4)", quarters), WEFT_FLOAT64);
    planes roots =
        product((planes){{emit_unary(SCALAR_COS, angle), emit_unary(SCALAR_SIN, angle)}},
                (planes){{FORMULA("abs(a - 2) - 1", turns), FORMULA("1 - abs(a - 1)", turns)}});
    roots.nodes[1] = inverse ? roots.nodes[1] : emit_unary(SCALAR_NEG, roots.nodes[1]);
    return roots;
}

/* Multiplies by the roots whose powers are `step` times the places along two axes. */
static planes times_roots(planes x, int first, int second, int64_t step, fourier fourier)
{
    const node *like = x.nodes[0];
    node *powers = FORMULA("a * c * b", places_along(like, first), places_along(like, second),
                           emit_integer(like->graph, WEFT_INT64, step));
    return product(x, roots_of_unity(powers, fourier.length, fourier.inverse));
}

static int64_t divisor_near_root(int64_t n)
{
    int64_t divisor = (int64_t)sqrt((double)n);
    while (n % divisor)
        divisor--;
    return divisor;
}

/* Multiplies by the twiddles of a matrix whose axes are `axis` and the next. */
static planes twiddled(planes x, int axis, fourier fourier)
{
    if (fourier.length <= LARGEST_TABLE)
        return times_roots(x, axis, axis + 1, 1, fourier);
    weft_shape shape = x.nodes[0]->shape;
    int64_t run = divisor_near_root(shape.dims[axis]);
    x = times_roots(in_runs(x, axis, run), axis + 1, axis + 2, 1, fourier);
    return reshaped(times_roots(x, axis, axis + 2, run, fourier), shape);
}

/* Whether there are tiles enough, and small enough, if each has all of the axes from this one on.
 */
static bool may_stay_in_place(const node *x, int axis)
{
    const weft_shape *shape = &x->shape;
    int64_t bytes =
        2 * shape_span(shape, axis, shape->rank - 1) * (int64_t)weft_dtype_size(x->dtype);
    int64_t wanted = max_int(MANY_LINES, 4 * (int64_t)x->graph->settings.workers);
    return shape_span(shape, axis + 1, shape->rank - 1) == 1 || bytes <= SMALL_SLAB ||
           (bytes <= LARGE_SLAB && shape_span(shape, 0, axis) >= wanted);
}

/* A transform is expanded into ones that are smooth, and those into ones of about the square root
 * of their length. NOLINTBEGIN(misc-no-recursion) */
static planes expand(planes x, transform wanted);

static planes by_one_node(planes x, transform wanted)
{
    x = planes_apart(x);
    weft_shape shape = x.nodes[0]->shape;
    shape.dims[wanted.axis] = wanted.count;
    shape.dims[shape.rank - 1] = wanted.form == RESULT_REAL ? 1 : 2;
    wanted.fourier.is_planar = wanted.form == RESULT_PLANAR;
    node_parameters parameters = {.axis = wanted.axis, .fourier = wanted.fourier};
    return (planes){{emit_of_kind(NODE_FFT, x.nodes[0]->dtype, &shape, x.nodes, x.nodes[1] ? 2 : 1,
                                  &parameters)}};
}

/* Element j is at row j / columns of a matrix, and result k at row k / rows of its transpose. */
static planes by_matrix(planes x, transform wanted)
{
    int axis = wanted.axis;
    weft_shape shape = x.nodes[0]->shape;
    fourier whole = wanted.fourier;
    int32_t rows = (int32_t)divisor_near_root(whole.length), columns = whole.length / rows;
    x = with_axis_moved(in_runs(x, axis, columns), axis, axis + 1);
    x = expand(x, (transform){axis + 1, rows, {1, rows, whole.inverse}, RESULT_PLANAR});
    x = twiddled(x, axis, whole);
    transform second = {
        axis, divide_up(wanted.count, rows), {whole.scale, columns, whole.inverse}, wanted.form};
    if (may_stay_in_place(x.nodes[0], axis)) {
        x = expand(x, second);
    } else {
        second.axis++;
        x = expand(with_axis_moved(x, axis, axis + 1), second);
        x = stored_by_rows(with_axis_moved(x, axis, axis + 1), wanted.form);
    }
    shape.dims[axis] = second.count * rows;
    x = reshaped(x, shape);
    EACH_PLANE (plane, x)
        *plane = emit_slice_axis(*plane, axis, 0, 1, wanted.count);
    return x;
}

/* The least length from `least` on that is a power of two times a small odd number. */
static int32_t quick_length(int64_t least)
{
    static const int64_t odd_parts[] = {1, 3, 5, 7, 9, 15, 25};
    int64_t best = INT64_MAX;
    for (size_t i = 0; i < COUNT_OF(odd_parts); i++) {
        int64_t length = odd_parts[i];
        while (length < least)
            length *= 2;
        best = min_int(best, length);
    }
    return (int32_t)best;
}

static planes chirp(node *places, int64_t length, bool inverse)
{
    return roots_of_unity(emit_binary(SCALAR_MUL, places, places), 2 * length, inverse);
}

/* 2 j k = j^2 + k^2 - (k - j)^2, so between two chirps the transform is a convolution. */
static planes by_convolution(planes x, transform wanted)
{
    const node *like = x.nodes[0];
    graph *graph = like->graph;
    int axis = wanted.axis;
    fourier whole = wanted.fourier;
    int32_t padded = quick_length(like->shape.dims[axis] + wanted.count - 1);
    node *lags = FORMULA("where(less(a, b), a, a - c)",
                         extend_rank(emit_iota(graph, padded), like->shape.rank - axis),
                         emit_integer(graph, WEFT_INT64, wanted.count),
                         emit_integer(graph, WEFT_INT64, padded));
    planes filter = expand(chirp(lags, whole.length, !whole.inverse),
                           (transform){0, padded, {whole.scale / padded, padded}, RESULT_PLANAR});
    x = product(x, chirp(places_along(like, axis), whole.length, whole.inverse));
    x = expand(x, (transform){axis, padded, {1, padded}, RESULT_PLANAR});
    x = product(x, stored_by_rows(filter, RESULT_PLANAR));
    x = expand(x, (transform){axis, wanted.count, {1, padded, true}, RESULT_PLANAR});
    x = product(x, chirp(places_along(x.nodes[0], axis), whole.length, whole.inverse));
    return wanted.form == RESULT_REAL ? (planes){{x.nodes[0]}} : x;
}

static planes with_ends_halved(planes x, transform wanted)
{
    x = planes_apart(x);
    EACH_PLANE (plane, x)
        *plane = emit_halved_ends(*plane, wanted.axis, wanted.fourier.length);
    return x;
}

/* Merges the axes on each side of the transform's, to make room for more. */
static planes with_few_axes(planes x, transform wanted)
{
    weft_shape shape = x.nodes[0]->shape;
    int axis = wanted.axis;
    x = reshaped(x, *SHAPE(shape_span(&shape, 0, axis), shape.dims[axis],
                           shape_span(&shape, axis + 1, shape.rank - 1), 1));
    shape.dims[axis] = wanted.count;
    wanted.axis = 1;
    return reshaped(expand(x, wanted), shape);
}

/* The result is stored in the order of its axes. */
static planes expand(planes x, transform wanted)
{
    const weft_shape *shape = &x.nodes[0]->shape;
    int64_t lines = shape_span(shape, 0, shape->rank - 1) / shape->dims[wanted.axis];
    bool is_smooth = fourier_is_smooth(wanted.fourier.length);
    if (is_smooth && wanted.fourier.length <= LENGTH_FOR_EACH_LINE * min_int(lines, MANY_LINES))
        return by_one_node(x, wanted);
    if (shape->rank + SPARE_AXES > MAX_RANK)
        return with_few_axes(x, wanted);
    x = wanted.fourier.halves_input_ends ? with_ends_halved(x, wanted) : x;
    x = (is_smooth ? by_matrix : by_convolution)(x, wanted);
    return wanted.fourier.halves_result_ends ? with_ends_halved(x, wanted) : x;
}
/* NOLINTEND(misc-no-recursion) */

/* Transforms that shorten their axis go first, and those that lengthen it last. The others go from
 * the outermost axis in: if each stores its axis last, the axes then end in their own order. */
static int turn_of(const node *y)
{
    int64_t growth = y->shape.dims[node_axis(y)] - y->inputs[0]->shape.dims[node_axis(y)];
    return ((growth > 0) - (growth < 0)) * MAX_RANK + node_axis(y);
}

static void sort_by_turn(const node **transforms, int count)
{
    for (int i = 1; i < count; i++)
        for (int j = i; j > 0 && turn_of(transforms[j]) < turn_of(transforms[j - 1]); j--) {
            const node *earlier = transforms[j];
            transforms[j] = transforms[j - 1];
            transforms[j - 1] = earlier;
        }
}

/* Whether the axes that are longer than 1 are stored in their own order. */
static bool is_in_order(const node *stored, const int64_t *places)
{
    int64_t latest = 0;
    for (int axis = 0; axis < stored->shape.rank; axis++) {
        if (stored->shape.dims[places[axis]] == 1)
            continue;
        if (places[axis] < latest)
            return false;
        latest = places[axis];
    }
    return true;
}

planes expand_transforms(planes x, const node **transforms, int count, result_form form)
{
    int last = x.nodes[0]->shape.rank - 2;
    int64_t places[MAX_RANK]; /* where each axis is stored by now */
    for (int axis = 0; axis < MAX_RANK; axis++)
        places[axis] = axis;
    /* Maps are slow on operands that are stored in different orders. But between ranks each change
     * of order is an all-to-all, which costs more, so there the model's own order is kept. */
    bool is_local = x.nodes[0]->graph->settings.ranks <= 1;
    if (is_local)
        sort_by_turn(transforms, count);
    for (int i = 0; i < count; i++) {
        const node *y = transforms[i];
        int64_t *place = &places[node_axis(y)], from = *place;
        if (!may_stay_in_place(x.nodes[0], (int)from)) {
            x = with_axis_moved(x, (int)from, last);
            for (int axis = 0; axis <= last; axis++)
                places[axis] -= places[axis] > from;
            *place = last;
        }
        x = expand(x, (transform){(int)*place, y->shape.dims[node_axis(y)], y->parameters->fourier,
                                  i < count - 1 ? RESULT_PLANAR : form});
    }
    bool needs_copy = is_local && !is_in_order(x.nodes[0], places);
    EACH_PLANE (plane, x)
        *plane = emit_transpose(*plane, places);
    return needs_copy ? stored_by_rows(x, form) : x;
}
