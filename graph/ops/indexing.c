/* Ops that read, write or find elements by index. */
#include "graph/ir/emit_sparse.h"
#include "graph/ops/boxes.h"
#include "graph/passes/updates.h"

/* Reads the indices. A uint64 is capped, so that a large one is out of range rather than wrap and
 * count from the end. */
static node *read_indices(lowering *op)
{
    node *indices = op->inputs[1];
    expect_integers(op, "indices", indices);
    if (indices->dtype != WEFT_UINT64)
        return indices;
    return emit_binary(SCALAR_MIN, indices, emit_integer(op->graph, WEFT_UINT64, INT64_MAX));
}

static int read_axis(lowering *op)
{
    return op_axis(op, op_int(op, "axis", 0), op->inputs[0]->shape.rank);
}

/* Returns the mean of each element and its updates. For integers it is rounded down, and the
 * quotients and the remainders are summed apart, so that nothing overflows. */
static node *scatter_mean(node *base, node *index, node *updates, int axis)
{
    emit_check_type(base, DTYPES_NUMBER);
    bool is_real = dtype_in(base->dtype, DTYPES_FLOATING);
    weft_dtype wide = is_real                      ? WEFT_FLOAT64
                      : base->dtype == WEFT_UINT64 ? WEFT_UINT64
                                                   : WEFT_INT64;
    node *counts = emit_scatter(SCALAR_ADD, emit_fill(base->graph, wide, &base->shape, 1), index,
                                emit_fill(base->graph, wide, &index->shape, 1), axis);
    node *own = emit_cast(base, wide), *others = emit_cast(updates, wide);
    if (is_real)
        return emit_cast(
            FORMULA("a / b", emit_scatter(SCALAR_ADD, own, index, others, axis), counts),
            base->dtype);
    static const scalar_id parts[] = {SCALAR_FLOOR_DIV, SCALAR_MOD};
    node *sums[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        sums[i] =
            emit_scatter(SCALAR_ADD, emit_binary(parts[i], own, counts), index,
                         emit_binary(parts[i], others, emit_gather(counts, index, axis)), axis);
    return emit_cast(FORMULA("a + b / c", sums[0], sums[1], counts), base->dtype);
}

enum { REDUCTION_NONE, REDUCTION_ADD, REDUCTION_MEAN = 5 };

static int read_reduction(lowering *op)
{
    static const char *const names[] = {"none", "add", "mul", "max", "min", "mean", NULL};
    return op_choice(op, "reduction", names);
}

static node *scatter_by_reduction(lowering *op, node *base, node *index, node *updates, int axis)
{
    static const scalar_id numeric[] = {SCALAR_CAST, SCALAR_ADD, SCALAR_MUL, SCALAR_MAX,
                                        SCALAR_MIN};
    static const scalar_id logical[] = {SCALAR_CAST, SCALAR_MAX, SCALAR_MIN, SCALAR_MAX,
                                        SCALAR_MIN};
    int choice = read_reduction(op);
    if (choice == REDUCTION_MEAN)
        return scatter_mean(base, index, updates, axis);
    scalar_id combine = (base->dtype == WEFT_BOOL ? logical : numeric)[choice];
    node *product = combine == SCALAR_ADD ? match_sparse_product(base, index, updates, axis) : NULL;
    return product ? product : emit_scatter(combine, base, index, updates, axis);
}

static void lower_gather(lowering *op)
{
    op->outputs[0] = emit_take(op->inputs[0], read_indices(op), read_axis(op));
}

/* Returns the corner of the data that the indices cover, since they may be shorter than the data
 * along the axes other than `axis`. */
static node *indexed_corner(lowering *op, const node *indices, int axis)
{
    node *corner = op->inputs[0];
    const weft_shape *whole = &corner->shape;
    bool fits = indices->shape.rank == whole->rank;
    for (int other = 0; fits && other < whole->rank; other++)
        fits = other == axis || indices->shape.dims[other] <= whole->dims[other];
    if (!fits)
        LOWER_FAIL(op, "indices has the wrong shape: expected one within %s, axis %d aside, got %s",
                   shape_text(whole).text, axis, shape_text(&indices->shape).text);
    for (int other = 0; other < whole->rank; other++)
        if (other != axis)
            corner = emit_slice_axis(corner, other, 0, 1, indices->shape.dims[other]);
    return corner;
}

static void lower_gather_elements(lowering *op)
{
    node *indices = read_indices(op);
    int axis = read_axis(op);
    op->outputs[0] = emit_gather(indexed_corner(op, indices, axis), indices, axis);
}

/* Scatters into the data with its axes from `first` on merged, rather than into a corner that must
 * then be joined to the rest. A loop can make such an update in place. */
static node *scatter_into_merged(lowering *op, node *indices, int first, int axis)
{
    node *data = op->inputs[0], *places = emit_integer(op->graph, WEFT_INT64, 0);
    for (int other = first; other < data->shape.rank; other++) {
        int64_t length = data->shape.dims[other];
        places = FORMULA("a * b + c", places, emit_integer(op->graph, WEFT_INT64, length),
                         other == axis ? emit_checked_places(indices, length)
                                       : places_along(indices, other));
    }
    node *merged =
        scatter_by_reduction(op, merge_axes_from(data, first), merge_axes_from(places, first),
                             merge_axes_from(op->inputs[2], first), first);
    return emit_reshape(merged, &data->shape);
}

static void lower_scatter_elements(lowering *op)
{
    node *data = op->inputs[0], *indices = read_indices(op), *updates = op->inputs[2];
    int axis = read_axis(op), first = 0;
    node *corner = indexed_corner(op, indices, axis);
    expect_dtype(op, "updates", updates, data->dtype);
    expect_shape(op, "updates", updates, &indices->shape);
    while (first < axis && corner->shape.dims[first] == data->shape.dims[first])
        first++;
    op->outputs[0] =
        corner != data && is_slight_part(node_count(updates), node_count(data))
            ? scatter_into_merged(op, indices, first, axis)
            : replace_box(data, scatter_by_reduction(op, corner, indices, updates, axis),
                          (int64_t[MAX_RANK]){0});
}

/* GatherND and ScatterND, as a gather or a scatter along axis 1. */
typedef struct flat_access {
    node *table;       /* the data as [batches, rows, row length] */
    node *index;       /* [batches, tuples, row length] */
    weft_shape values; /* the shape of what is read or written, as the model sees it */
} flat_access;

/* Turns tuples of indices into numbers of rows. In that sum, a component that is out of range could
 * pass for a place in the next row, so each is checked. The gather or scatter checks a lone one. */
static node *row_numbers(node *tuples, const int64_t *dims)
{
    graph *graph = tuples->graph;
    const int64_t *counts = tuples->shape.dims;
    if (counts[2] == 1)
        return emit_cast(tuples, WEFT_INT64);
    node *rows = emit_fill(graph, WEFT_INT64, SHAPE(counts[0], counts[1], 1), 0);
    for (int64_t component = 0; component < counts[2]; component++)
        rows = FORMULA(
            "a * b + c", rows, emit_integer(graph, WEFT_INT64, dims[component]),
            emit_checked_places(emit_slice_axis(tuples, 2, component, 1, 1), dims[component]));
    return rows;
}

static flat_access flatten_access(lowering *op, int64_t batch_dims)
{
    node *indices = read_indices(op);
    const weft_shape *data = &op->inputs[0]->shape, *given = &indices->shape;
    int last = given->rank - 1;
    if (last < 0)
        LOWER_FAIL(op, "indices has the wrong shape: expected at least one axis, got a scalar");
    expect_range(op, "batch_dims", batch_dims, 0, min_int(last, data->rank - 1));
    int first = (int)batch_dims;
    for (int axis = 0; axis < first; axis++)
        if (given->dims[axis] != data->dims[axis])
            LOWER_FAIL(op, "batch dimensions differ: expected the first %d to agree, got %s and %s",
                       first, shape_text(data).text, shape_text(given).text);
    expect_range(op, "the last dimension of indices", given->dims[last], 0, data->rank - first);
    int end = first + (int)given->dims[last];

    flat_access access = {.values = *given};
    access.values.rank = last;
    for (int axis = end; axis < data->rank; axis++)
        op_append_dim(op, &access.values, data->dims[axis]);
    int64_t batches = shape_span(data, 0, first), row = shape_span(data, end, data->rank);
    int64_t tuples = shape_span(given, first, last);
    node *rows =
        row_numbers(emit_reshape(indices, SHAPE(batches, tuples, end - first)), data->dims + first);
    access.table = emit_reshape(op->inputs[0], SHAPE(batches, shape_span(data, first, end), row));
    access.index = emit_broadcast(rows, SHAPE(batches, tuples, row));
    return access;
}

static void lower_gather_nd(lowering *op)
{
    flat_access access = flatten_access(op, op_int(op, "batch_dims", 0));
    op->outputs[0] = emit_reshape(emit_gather(access.table, access.index, 1), &access.values);
}

static void lower_scatter_nd(lowering *op)
{
    node *data = op->inputs[0], *updates = op->inputs[2];
    flat_access access = flatten_access(op, 0);
    expect_dtype(op, "updates", updates, data->dtype);
    expect_shape(op, "updates", updates, &access.values);
    int64_t start[MAX_RANK] = {0};
    weft_shape box;
    int reduction = read_reduction(op);
    if (reduction <= REDUCTION_ADD && data->dtype != WEFT_BOOL &&
        tuples_fill_box(op, start, &box)) {
        node *part = emit_reshape(updates, &box);
        if (reduction == REDUCTION_ADD)
            part = emit_binary(SCALAR_ADD, emit_slice(data, start, NULL, &box), part);
        op->outputs[0] = replace_box(data, part, start);
        return;
    }
    updates = emit_reshape(updates, &access.index->shape);
    node *table = scatter_by_reduction(op, access.table, access.index, updates, 1);
    op->outputs[0] = emit_reshape(table, &data->shape);
}

static void lower_non_zero(lowering *op)
{
    graph *graph = op->graph;
    const weft_shape *shape = &op->inputs[0]->shape;
    node *places = nonzero_places(op, op->inputs[0]);
    int64_t strides[MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        strides[axis] = shape_span(shape, axis + 1, shape->rank);
    const weft_shape *column = SHAPE(shape->rank, 1);
    op->outputs[0] =
        FORMULA("mod(a / b, c)", places, emit_constant(graph, WEFT_INT64, column, strides),
                emit_constant(graph, WEFT_INT64, column, shape->dims));
}

static void lower_compress(lowering *op)
{
    node *x = op->inputs[0], *condition = op->inputs[1];
    expect_dtype(op, "condition", condition, WEFT_BOOL);
    expect_rank(op, "condition", condition, 1);
    int axis = op_attribute(op, "axis", ATTRIBUTE_INT) ? read_axis(op) : -1;
    node *places = nonzero_places(op, condition);
    op->outputs[0] =
        axis < 0 ? emit_take(merge_axes_from(x, 0), places, 0) : emit_take(x, places, axis);
}

static void lower_tensor_scatter(lowering *op)
{
    static const char *const modes[] = {"linear", "circular", NULL};
    node *cache = op->inputs[0], *update = op->inputs[1];
    int rank = cache->shape.rank, axis = op_axis(op, op_int(op, "axis", -2), rank);
    expect_range(op, "axis", axis, 1, rank - 1);
    expect_rank(op, "update", update, rank);
    weft_shape shape = cache->shape;
    int64_t length = shape.dims[axis];
    shape.dims[axis] = min_int(update->shape.dims[axis], length);
    op_operand(op, 1, "update", &shape);
    node *places = places_along(update, axis);
    node *starts = op_indices(op, 2, "write_indices", SHAPE(shape.dims[0]));
    if (starts)
        places = emit_binary(SCALAR_ADD, places, extend_rank(starts, rank));
    places = op_choice(op, "mode", modes)
                 ? emit_binary(SCALAR_MOD, places, emit_integer(op->graph, WEFT_INT64, length))
                 : unsigned_index(places, length);
    op->outputs[0] = emit_scatter(SCALAR_CAST, cache, emit_broadcast(places, &shape), update, axis);
}

const op_entry indexing_ops[] = {
    {"Gather", NULL, 1, 0, 2, 2, 1, DTYPES_ANY, 1, 0, lower_gather,
     "Reads whole slices along an axis, by index", .signature = "T _ -> T",
     .attributes = "int axis"},
    {"GatherElements", NULL, 11, 0, 2, 2, 1, DTYPES_ANY, 1, 0, lower_gather_elements,
     "Reads single elements along an axis, by index", .signature = "T _ -> T",
     .attributes = "int axis"},
    {"GatherND", NULL, 11, 0, 2, 2, 1, DTYPES_ANY, 1, 0, lower_gather_nd,
     "Reads slices by tuples of indices", .signature = "T _ -> T",
     .attributes = "int batch_dims>=12"},
    {"ScatterElements", NULL, 11, 0, 3, 3, 1, DTYPES_ANY, 1, 0, lower_scatter_elements,
     "Replaces or combines elements along an axis; of equal indices the last wins",
     .signature = "T _ T -> T", .attributes = "int axis; string reduction>=16"},
    {"ScatterND", NULL, 11, 0, 3, 3, 1, DTYPES_ANY, 1, 0, lower_scatter_nd,
     "Replaces or combines slices by tuples of indices; of equal tuples the last wins",
     .signature = "T _ T -> T", .attributes = "string reduction>=16"},
    {"NonZero", NULL, 9, 0, 1, 1, 1, DTYPES_ANY, 0, OP_PIECEWISE, lower_non_zero,
     "The indices of the elements that are not zero", .signature = "_ -> int64"},
    {"Scatter", NULL, 9, 10, 3, 3, 1, DTYPES_ANY, 1, 0, lower_scatter_elements,
     "The old name of ScatterElements", .signature = "T _ T -> T", .attributes = "int axis"},
    {"TensorScatter", NULL, 24, 0, 2, 3, 1, DTYPES_ANY, 2, 0, lower_tensor_scatter,
     "Writes a run of slices into a cache, from a place for each sample", .signature = "T T _ -> T",
     .attributes = "int axis; string mode"},
    {"Compress", NULL, 9, 0, 2, 2, 1, DTYPES_ANY, 1, 0, lower_compress,
     "The slices along an axis for which a condition holds", .signature = "T _ -> T",
     .attributes = "int axis"},
    {0},
};
