/* The primitives that compute, apart from those with windows. */
#include <string.h>

#include "graph/ir/emit.h"
#include "graph/ir/emit_sparse.h"
#include "graph/ir/formula.h"

void emit_check_type(const node *x, dtype_set types)
{
    /* emit_node widens a narrow real where it must. */
    if (!dtype_in(dtype_in(x->dtype, DTYPES_NARROW_REAL) ? WEFT_FLOAT32 : x->dtype, types))
        graph_fail(x->graph, WEFT_INVALID, "expected %s, got %s",
                   types == DTYPES_REAL      ? "a floating type"
                   : types == DTYPES_ANY     ? "a type to compute in"
                   : types == DTYPES_NUMBER  ? "a numeric type"
                   : types == DTYPES_BOOL    ? "bool"
                   : types == DTYPES_INTEGER ? "an integer type"
                                             : "an integer type or bool",
                   weft_dtype_name(x->dtype));
}

void emit_check_same_type(const node *a, const node *b)
{
    if (a->dtype != b->dtype)
        graph_fail(a->graph, WEFT_INVALID, "types differ: expected %s, got %s",
                   weft_dtype_name(a->dtype), weft_dtype_name(b->dtype));
}

static node *emit_from(node_kind kind, node *x, weft_dtype dtype, const weft_shape *shape,
                       const node_parameters *parameters)
{
    return emit_of_kind(kind, dtype, shape, &x, 1, parameters);
}

node *emit_map(scalar_id function, node *const *arguments)
{
    const scalar_entry *entry = &scalar_table[function];
    graph *graph = arguments[0]->graph;
    int first_typed = function == SCALAR_WHERE;
    if (first_typed)
        emit_check_type(arguments[0], DTYPES_BOOL);
    emit_check_type(arguments[first_typed], entry->types);

    node *inputs[MAX_ARITY];
    node draft = {.kind = NODE_MAP,
                  .dtype = entry->gives_bool ? WEFT_BOOL : arguments[first_typed]->dtype,
                  .input_count = entry->arity,
                  .inputs = inputs,
                  .parameters = &(node_parameters){.function = function}};
    for (int i = 0; i < entry->arity && i < MAX_ARITY; i++) {
        if (i > first_typed)
            emit_check_same_type(arguments[first_typed], arguments[i]);
        if (!shape_broadcast(&draft.shape, &arguments[i]->shape, &draft.shape))
            graph_fail(graph, WEFT_INVALID,
                       "shapes do not broadcast: expected one that fits %s, got %s",
                       shape_text(&draft.shape).text, shape_text(&arguments[i]->shape).text);
    }
    for (int i = 0; i < entry->arity && i < MAX_ARITY; i++)
        inputs[i] = emit_broadcast(arguments[i], &draft.shape);
    return emit_node(graph, &draft);
}

node *emit_unary(scalar_id function, node *a)
{
    return emit_map(function, (node *[MAX_ARITY]){a, a, a});
}

node *emit_binary(scalar_id function, node *a, node *b)
{
    return emit_map(function, (node *[MAX_ARITY]){a, b, b});
}

node *emit_where(node *condition, node *chosen, node *otherwise)
{
    return emit_map(SCALAR_WHERE, (node *[MAX_ARITY]){condition, chosen, otherwise});
}

node *emit_cast(node *x, weft_dtype dtype)
{
    if (!weft_dtype_size(dtype))
        graph_fail(x->graph, WEFT_UNSUPPORTED, "type %s is not supported", weft_dtype_name(dtype));
    if (x->dtype == dtype)
        return x;
    if (x->dtype == WEFT_STRING || dtype == WEFT_STRING)
        graph_fail(x->graph, WEFT_INVALID, "expected a number, got a string");
    return emit_from(NODE_MAP, x, dtype, &x->shape, &(node_parameters){.function = SCALAR_CAST});
}

node *emit_widen(node *x)
{
    return emit_cast(x, weft_dtype_wide(x->dtype));
}

node *emit_reinterpret(node *x, weft_dtype dtype)
{
    return x->dtype == dtype ? x : emit_from(NODE_COPY, x, dtype, &x->shape, &(node_parameters){0});
}

node *emit_reduce(scalar_id combine, node *x, axis_set axes)
{
    emit_check_type(x, scalar_table[combine].types);
    weft_shape shape = x->shape;
    node_parameters parameters = {.function = combine};
    for (int axis = 0; axis < shape.rank; axis++)
        if ((axes >> axis & 1) && shape.dims[axis] != 1) {
            parameters.reduced_axes |= 1 << axis;
            shape.dims[axis] = 1;
        }
    return parameters.reduced_axes ? emit_from(NODE_REDUCE, x, x->dtype, &shape, &parameters) : x;
}

node *emit_mean(node *x, axis_set axes)
{
    int64_t count = 1;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes & 1U << axis)
            count *= x->shape.dims[axis];
    /* A narrow integer type holds neither the sum nor the count. */
    bool narrow = dtype_in(x->dtype, DTYPES_INTEGER) && x->dtype != WEFT_UINT64;
    node *sum = emit_reduce(SCALAR_ADD, narrow ? emit_cast(x, WEFT_INT64) : x, axes);
    return emit_cast(emit_binary(SCALAR_DIV, sum, emit_integer(x->graph, sum->dtype, count)),
                     x->dtype);
}

node *emit_argreduce(scalar_id combine, node *x, int axis, bool last)
{
    weft_shape shape = x->shape;
    shape.dims[axis] = 1;
    return emit_from(NODE_ARGREDUCE, x, WEFT_INT64, &shape,
                     &(node_parameters){.function = combine, .axis = axis, .picks_last = last});
}

node *emit_prefix(node *x, int axis)
{
    emit_check_type(x, DTYPES_NUMBER);
    return emit_from(NODE_PREFIX, x, x->dtype, &x->shape, &(node_parameters){.axis = axis});
}

node *emit_prefix_from(node *x, node *start, int axis)
{
    return emit_of_kind(NODE_PREFIX, x->dtype, &x->shape, (node *[]){x, start}, 2,
                        &(node_parameters){.axis = axis});
}

node *emit_sort(node *x, int axis, bool descending)
{
    return emit_sort_first(x, axis, descending, x->shape.dims[axis]);
}

node *emit_sort_first(node *x, int axis, bool descending, int64_t count)
{
    weft_shape shape = x->shape;
    shape.dims[axis] = count;
    return emit_from(
        NODE_SORT, x, WEFT_INT64, &shape,
        &(node_parameters){.function = descending ? SCALAR_MAX : SCALAR_MIN, .axis = axis});
}

node *emit_merge(node *x, int64_t run_length, bool descending, node *ranks, int64_t count)
{
    weft_shape shape = x->shape;
    shape.dims[shape.rank - 1] = node_count(ranks);
    shape.dims[shape.rank++] = count;
    return emit_of_kind(NODE_SORT, WEFT_INT64, &shape, (node *[]){x, ranks}, 2,
                        &(node_parameters){.function = descending ? SCALAR_MAX : SCALAR_MIN,
                                           .axis = shape.rank - 1,
                                           .run_length = run_length});
}

node *emit_softmax(node *x, int axis, bool logarithm)
{
    emit_check_type(x, DTYPES_REAL);
    return emit_from(NODE_SOFTMAX, x, x->dtype, &x->shape,
                     &(node_parameters){.axis = axis, .is_logarithm = logarithm});
}

node *emit_normalize(node *x, double epsilon)
{
    emit_check_type(x, DTYPES_REAL);
    return emit_from(NODE_NORMALIZE, x, x->dtype, &x->shape,
                     &(node_parameters){.axis = x->shape.rank - 1, .epsilon = epsilon});
}

static node *as_index(node *index)
{
    emit_check_type(index, DTYPES_INTEGER);
    return emit_cast(index, WEFT_INT64);
}

static void check_index_shape(const node *x, const node *index, int axis)
{
    weft_shape expected = x->shape;
    expected.dims[axis] = index->shape.dims[axis];
    if (!shape_equal(&expected, &index->shape))
        graph_fail(x->graph, WEFT_INVALID,
                   "expected indices of shape %s apart from axis %d, got %s",
                   shape_text(&x->shape).text, axis, shape_text(&index->shape).text);
}

node *emit_gather(node *x, node *index, int axis)
{
    check_index_shape(x, index, axis);
    return emit_of_kind(NODE_GATHER, x->dtype, &index->shape, (node *[]){x, as_index(index)}, 2,
                        &(node_parameters){.axis = axis});
}

/* Returns a take of a few long runs of a large x as its slices, or else NULL. A slice says which
 * part of x it reads, so no more than that need travel. */
static node *take_runs(node *x, const node *index, int axis)
{
    enum { LARGE_COUNT = 1 << 16, MOST_RUNS = 8, LONG_RUN = 64 };
    int64_t length = x->shape.dims[axis], count = node_count(index);
    if (!x->graph->settings.simplify || x->constant || node_count(x) < LARGE_COUNT ||
        !index->data || (index->dtype != WEFT_INT64 && index->dtype != WEFT_INT32))
        return NULL;
    int64_t firsts[MOST_RUNS], lengths[MOST_RUNS];
    size_t runs = 0, size = weft_dtype_size(index->dtype);
    for (int64_t i = 0; i < count; i++) {
        int64_t aligned = 0;
        memcpy(&aligned, (const char *)index->data + (size_t)i * size, size);
        int64_t place = element_integer(index->dtype, &aligned, 0);
        place += place < 0 ? length : 0;
        bool continues = runs && place == firsts[runs - 1] + lengths[runs - 1];
        if (place < 0 || place >= length || (!continues && runs == MOST_RUNS))
            return NULL;
        if (!continues) {
            firsts[runs] = place;
            lengths[runs++] = 0;
        }
        lengths[runs - 1]++;
    }
    if (!runs || count * shape_span(&x->shape, axis + 1, x->shape.rank) < LONG_RUN * (int64_t)runs)
        return NULL;
    node *slices[MOST_RUNS];
    for (size_t i = 0; i < runs; i++)
        slices[i] = emit_slice_axis(x, axis, firsts[i], 1, lengths[i]);
    return emit_concat(slices, runs, axis);
}

node *emit_take(node *x, node *index, int axis)
{
    weft_shape shape = {.rank = x->shape.rank - 1 + index->shape.rank};
    graph_check(x->graph, shape_check(&shape));
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i < axis                       ? x->shape.dims[i]
                        : i < axis + index->shape.rank ? index->shape.dims[i - axis]
                                                       : x->shape.dims[i - index->shape.rank + 1];
    node *runs = take_runs(x, index, axis);
    if (runs)
        return emit_reshape(runs, &shape);
    index = as_index(index);

    double only = 0;
    double length = (double)x->shape.dims[axis];
    if (x->graph->settings.simplify && node_count(index) == 1 && node_is_uniform(index, &only) &&
        only >= -length && only < length) {
        int64_t place = (int64_t)(only < 0 ? only + length : only);
        return emit_reshape(emit_slice_axis(x, axis, place, 1, 1), &shape);
    }

    weft_shape column = x->shape;
    weft_shape taken = x->shape;
    for (int i = 0; i < column.rank; i++)
        column.dims[i] = 1;
    column.dims[axis] = taken.dims[axis] = node_count(index);
    index = emit_broadcast(emit_reshape(index, &column), &taken);
    return emit_reshape(emit_gather(x, index, axis), &shape);
}

/* The check is a gather from zeros, which take no memory. */
node *emit_checked_places(node *indices, int64_t length)
{
    graph *graph = indices->graph;
    node *places = emit_cast(indices, WEFT_INT64);
    node *check = emit_take(emit_fill(graph, WEFT_INT64, SHAPE(length), 0), places, 0);
    return FORMULA("where(less(a, 0), a + b, a) + c", places,
                   emit_integer(graph, WEFT_INT64, length), check);
}

node *emit_scatter(scalar_id combine, node *base, node *index, node *update, int axis)
{
    emit_check_type(base, scalar_table[combine].types);
    emit_check_same_type(base, update);
    check_index_shape(base, index, axis);
    if (!shape_equal(&index->shape, &update->shape))
        graph_fail(base->graph, WEFT_INVALID, "expected updates of shape %s, got %s",
                   shape_text(&index->shape).text, shape_text(&update->shape).text);
    if (!node_count(base) && node_count(index))
        graph_fail(base->graph, WEFT_NUMERIC,
                   "every index is out of range for an axis of length 0");
    return emit_of_kind(NODE_SCATTER, base->dtype, &base->shape,
                        (node *[]){base, as_index(index), update}, 3,
                        &(node_parameters){.function = combine, .axis = axis});
}

node *emit_scatter_runs(scalar_id combine, node *base, node *index, node *update, node *sources,
                        int64_t run_length, int bucket_bits)
{
    node *inputs[] = {base, emit_broadcast(index, &update->shape), update,
                      sources ? emit_broadcast(sources, &update->shape) : NULL};
    return emit_of_kind(NODE_SCATTER, base->dtype, &base->shape, inputs, sources ? 4 : 3,
                        &(node_parameters){.function = combine,
                                           .run_length = run_length,
                                           .bucket_bits = bucket_bits});
}

static weft_shape with_matrix(weft_shape batch, int64_t rows, int64_t columns)
{
    batch.dims[batch.rank++] = rows;
    batch.dims[batch.rank++] = columns;
    return batch;
}

static weft_shape batch_of(const node *matrices)
{
    weft_shape batch = matrices->shape;
    batch.rank -= 2;
    return batch;
}

/* Multiplies matrices whose batch axes are equal. */
static node *multiply(node *a, node *b)
{
    weft_shape shape = a->shape;
    shape.dims[shape.rank - 1] = b->shape.dims[b->shape.rank - 1];
    return emit_of_kind(NODE_MATMUL, a->dtype, &shape, (node *[]){a, b}, 2, NULL);
}

node *emit_matmul(node *a, node *b)
{
    emit_check_type(a, DTYPES_NUMBER);
    emit_check_same_type(a, b);
    const weft_shape given[] = {a->shape, b->shape};
    const char *problem = given[0].rank && given[1].rank ? NULL : "an operand is a scalar";
    while (a->shape.rank < 2)
        a = emit_insert_axis(a, 0);
    while (b->shape.rank < 2)
        b = emit_insert_axis(b, b->shape.rank);
    int64_t m = a->shape.dims[a->shape.rank - 2];
    int64_t k = a->shape.dims[a->shape.rank - 1];
    int64_t n = b->shape.dims[b->shape.rank - 1];
    weft_shape batch = batch_of(a);
    weft_shape b_batch = batch_of(b);
    if (!problem && b->shape.dims[b->shape.rank - 2] != k)
        problem = "inner dimensions differ";
    if (!problem && !shape_broadcast(&batch, &b_batch, &batch))
        problem = "batch dimensions differ";
    if (problem)
        graph_fail(a->graph, WEFT_INVALID, "%s: expected [.., m, k] and [.., k, n], got %s and %s",
                   problem, shape_text(&given[0]).text, shape_text(&given[1]).text);

    weft_shape shape = with_matrix(batch, m, n);
    graph_check(a->graph, shape_check(&shape));
    node *product = emit_sparse_product(a, b);
    if (!product && shape_count(&b_batch) == 1) {
        /* With one b for the whole batch, this is a single tall product, and so is its gradient in
         * b. */
        product = multiply(emit_reshape(a, SHAPE(shape_count(&batch) * m, k)),
                           emit_reshape(b, SHAPE(k, n)));
    } else if (!product) {
        weft_shape left = with_matrix(batch, m, k);
        weft_shape right = with_matrix(batch, k, n);
        product = multiply(emit_broadcast(a, &left), emit_broadcast(b, &right));
    }
    axis_set vectors = (axis_set)(given[0].rank == 1) | (axis_set)(given[1].rank == 1) << 1;
    return emit_remove_axes(emit_reshape(product, &shape), vectors << batch.rank);
}
