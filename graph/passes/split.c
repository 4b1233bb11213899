#include "graph/passes/split.h"

#include "graph/ir/formula.h"

enum {
    LONG_REDUCTION = 1 << 17, /* elements read */
    PARTIAL_ELEMENTS = 1 << 14,
    PARTIAL_TERMS = 32,      /* the fewest for a partial result, to keep the second level small */
    PARTIAL_DEPTH = 512,     /* the fewest terms in a part of a long product */
    LEAST_DEPTH = 32,        /* the same, for the sake of ranks */
    SHARD_COLUMNS = 64,      /* weights with fewer for each shard are sharded by rows */
    SMALL_PRODUCT = 1 << 12, /* elements of a result that is too small to share */
    LONG_DEPTH = 1 << 16,
    CHEAP_PARTIAL = 1 << 22, /* elements that each rank can afford to hold a partial result of */
    WIDE_SIDE = 2048,
    SLICE_DEPTH = 4096,
    /* With so many slices, little is lost in waiting for the first. There are more only to keep
     * what a rank reads of one within so many elements. */
    ENOUGH_SLICES = 8,
    SLICE_ELEMENTS = 1 << 26,
    LARGE_TABLE = 1 << 16 /* elements */
};

/* Reduces runs of `run` along the axis on their own, and leaves one result for each run. */
static node *reduce_runs(scalar_id combine, node *x, axis_set axes, int axis, int64_t run)
{
    int64_t runs = x->shape.dims[axis] / run;
    int64_t rest = x->shape.dims[axis] % run;
    node *whole_runs = emit_runs(x, axis, 0, runs, run);
    node *parts[] = {emit_remove_axes(emit_reduce(combine, whole_runs, axes << 1), 2U << axis),
                     emit_reduce(combine, emit_slice_axis(x, axis, runs * run, 1, rest), axes)};
    return emit_concat(parts, rest ? 2 : 1, axis);
}

/* Combines partial results along an axis. Each rank first combines its own, so that few travel. */
static node *combine_parts(scalar_id combine, node *parts, int axis)
{
    int64_t ranks = parts->graph->settings.ranks, count = parts->shape.dims[axis];
    if (ranks > 1 && count >= 2 * ranks && node_count(parts) >= PARTIAL_ELEMENTS)
        parts = reduce_runs(combine, parts, 1U << axis, axis, count / ranks);
    return emit_reduce(combine, parts, 1U << axis);
}

/* A run of about this length that leaves no rest, if there is one. The partial results can then be
 * made with the terms, which need never be stored. Their count should have many factors of 2, for
 * the workers to share. */
static int64_t even_run(int64_t length, int64_t run)
{
    int64_t best = run;
    for (int64_t other = run, most_twos = -1; other > run / 4 && length % run; other--)
        if (length % other == 0 && __builtin_ctzll((uint64_t)(length / other)) > most_twos) {
            most_twos = __builtin_ctzll((uint64_t)(length / other));
            best = other;
        }
    return best;
}

/* Tiles run along the leading axis. Where that is reduced, each tile gives partial results. */
static node *split_reduction(node *reduction)
{
    node *x = reduction->inputs[0];
    axis_set axes = (axis_set)reduction->parameters->reduced_axes;
    int axis = __builtin_ctz(axes);
    if (node_count(x) < LONG_REDUCTION || shape_span(&x->shape, 0, axis) > 1 ||
        x->shape.rank == MAX_RANK)
        return reduction;
    int64_t length = x->shape.dims[axis];
    int64_t row = node_count(x) / length;
    int64_t run = 1;
    while (run * row < PARTIAL_ELEMENTS || run * row < PARTIAL_TERMS * node_count(reduction))
        run *= 2;
    if (length < 2 * run)
        return reduction;
    scalar_id combine = node_function(reduction);
    return combine_parts(combine, reduce_runs(combine, x, axes, axis, even_run(length, run)), axis);
}

static node *product_of_terms(node *product, int64_t first, int64_t count)
{
    return emit_matmul(emit_slice_axis(product->inputs[0], 1, first, 1, count),
                       emit_slice_axis(product->inputs[1], 0, first, 1, count));
}

static node *sum_of_parts(node *product, int64_t parts)
{
    node *a = product->inputs[0], *b = product->inputs[1];
    int64_t depth = b->shape.dims[0], run = depth / parts;
    node *partial = emit_matmul(emit_move_axis(emit_runs(a, 1, 0, parts, run), 1, 0),
                                emit_runs(b, 0, 0, parts, run));
    node *sum = emit_reshape(combine_parts(SCALAR_ADD, partial, 0), &product->shape);
    return depth % parts
               ? emit_binary(SCALAR_ADD, sum, product_of_terms(product, parts * run, depth % parts))
               : sum;
}

/* The gradient of a weight is x' dy, a long sum over the batch. Where its result is small, each
 * part of the batch gives a partial result: so no worker reads all of dy, a part of a convolution's
 * patches is multiplied while it is in the cache, and the batch stays on its ranks. Any other
 * product is cut so only if its result is too small to share. */
static int64_t part_count(const node *product)
{
    const node *a = product->inputs[0], *b = product->inputs[1];
    const graph_settings *settings = &product->graph->settings;
    int64_t rows = a->shape.dims[0], depth = a->shape.dims[1], columns = b->shape.dims[1];
    int64_t shards = settings->shards, ranks = max_int(settings->ranks, 1);
    if (b->constant && shards > 1 && node_bytes(b) >= settings->shard_bytes)
        return columns < shards * SHARD_COLUMNS && depth >= shards * SHARD_COLUMNS ? shards : 1;
    bool is_small = rows * columns <= SMALL_PRODUCT && depth >= LONG_DEPTH;
    /* Weights with enough columns are better cut by those, and packed. */
    bool may_cut =
        b->constant ? is_small && columns <= SHARD_COLUMNS : is_small || a->kind == NODE_TRANSPOSE;
    if (a->constant || !may_cut)
        return 1;
    double operands = (double)node_count(a) + (double)node_count(b);
    double partials =
        (double)(rows * columns) * (rows * columns > CHEAP_PARTIAL ? (double)ranks : 1);
    int64_t parts = depth >= ranks * LEAST_DEPTH && partials <= operands ? ranks : 1;
    /* The partial results stay well below the size of the operands. */
    int64_t shortest = max_int(PARTIAL_DEPTH, 4 * (rows * columns / (rows + columns)));
    for (int64_t factor = 2; factor <= 7; factor++)
        while (depth % (parts * factor) == 0 && depth / (parts * factor) >= shortest)
            parts *= factor;
    /* A length with no small factor leaves a remainder. */
    while (depth / parts >= LONG_DEPTH && depth / parts >= 2 * shortest)
        parts *= 2;
    return parts;
}

static int64_t slices_for_ranks(const node *product)
{
    int ranks = product->graph->settings.ranks;
    int64_t rows = product->shape.dims[0], columns = product->shape.dims[1];
    int64_t depth = product->inputs[1]->shape.dims[0];
    if (ranks < 2 || min_int(rows, columns) < WIDE_SIDE)
        return 1;
    int high = rank_grid_rows(RANKS_IN_A_SQUARE, ranks);
    int64_t sides = min_int(rows, columns) / high + max_int(rows, columns) / (ranks / high);
    int64_t deepest = max_int(SLICE_ELEMENTS / max_int(sides, 1), 1);
    return min_int(depth / SLICE_DEPTH, max_int(ENOUGH_SLICES, divide_up(depth, deepest)));
}

/* A large product of computed matrices goes slice by slice along its inner axis, as in SUMMA: a
 * rank then holds one slice of its operands at a time, and the next arrives meanwhile. So does a
 * device, which must also have room for a slice. */
static node *sum_of_slices(node *product)
{
    int64_t depth = product->inputs[1]->shape.dims[0], count = slices_for_ranks(product);
    const graph_settings *settings = &product->graph->settings;
    if (settings->devices) {
        int64_t rows = (int64_t)settings->shared_bytes /
                       ((int64_t)node_bytes(product->inputs[1]) / max_int(depth, 1) + 1);
        count = max_int(count, rows >= LEAST_DEPTH ? divide_up(depth, rows + 1) : 1);
    }
    if (product->inputs[1]->constant || product->cyclic.tile_rows || count < 2)
        return product;
    node *sum = NULL;
    for (int64_t i = 0; i < count; i++) {
        int64_t first = depth * i / count;
        node *term = product_of_terms(product, first, depth * (i + 1) / count - first);
        sum = sum ? emit_binary(SCALAR_ADD, term, sum) : term;
    }
    return sum;
}

/* A few elements of a large table are taken from each rank's part of it, and then from among those,
 * so that the table does not travel. */
static node *split_gather(node *gather)
{
    node *table = gather->inputs[0], *index = gather->inputs[1];
    int axis = node_axis(gather);
    int64_t parts = gather->graph->settings.ranks, length = table->shape.dims[axis];
    if (parts < 2 || table->constant || node_count(table) < LARGE_TABLE ||
        shape_span(&table->shape, 0, axis) > 1 || table->shape.rank >= MAX_RANK - 1 ||
        index->shape.dims[axis] > length / parts / 8)
        return gather;
    graph *graph = gather->graph;
    int64_t run = length / parts, rest = length % parts;
    /* This gather of zeros is there to fail for an index out of range. */
    node *checked = emit_gather(emit_fill(graph, WEFT_INT64, &table->shape, 0), index, axis);
    node *place = FORMULA("mod(a + b, c)", index, checked, emit_integer(graph, WEFT_INT64, length));
    node *run_length = emit_integer(graph, WEFT_INT64, run);
    node *runs = emit_runs(table, axis, 0, parts, run);
    weft_shape shape = runs->shape;
    shape.dims[axis + 1] = index->shape.dims[axis];
    node *within = emit_insert_axis(FORMULA("mod(a, b)", place, run_length), axis);
    node *found[2] = {emit_gather(runs, emit_broadcast(within, &shape), axis + 1)};
    if (rest) {
        node *beyond =
            FORMULA("max(a - b, 0)", place, emit_integer(graph, WEFT_INT64, parts * run));
        found[1] = emit_insert_axis(
            emit_gather(emit_slice_axis(table, axis, parts * run, 1, rest), beyond, axis), axis);
    }
    node *part =
        FORMULA("min(a / b, c)", place, run_length, emit_integer(graph, WEFT_INT64, parts));
    return emit_reshape(
        emit_gather(emit_concat(found, rest ? 2 : 1, axis), emit_insert_axis(part, axis), axis),
        &gather->shape);
}

/* A long product of two vectors waits for memory, so it is best summed where they are made. */
static bool is_long_dot_product(const node *product)
{
    return node_count(product) == 1 && node_count(product->inputs[0]) >= LONG_REDUCTION &&
           dtype_in(product->dtype, DTYPES_REAL) && !product->cyclic.tile_rows;
}

/* The gradient of such a product is a long vector times a number, which is a map. */
static bool is_long_scaling(const node *product)
{
    return min_int(node_count(product->inputs[0]), node_count(product->inputs[1])) == 1 &&
           node_count(product) >= LONG_REDUCTION && dtype_in(product->dtype, DTYPES_REAL) &&
           !product->cyclic.tile_rows;
}

static node *sum_of_terms(node *product)
{
    const weft_shape *vector = SHAPE(node_count(product->inputs[0]));
    node *terms = emit_binary(SCALAR_MUL, emit_reshape(product->inputs[0], vector),
                              emit_reshape(product->inputs[1], vector));
    return emit_reshape(split_reduction(emit_reduce(SCALAR_ADD, terms, 1)), &product->shape);
}

node *rewrite_for_parallelism(node *copy)
{
    if (copy->kind == NODE_REDUCE)
        return split_reduction(copy);
    if (copy->kind == NODE_GATHER)
        return split_gather(copy);
    if (copy->kind != NODE_MATMUL || copy->shape.rank != 2)
        return copy;
    if (is_long_dot_product(copy))
        return sum_of_terms(copy);
    if (is_long_scaling(copy))
        return emit_binary(SCALAR_MUL, copy->inputs[0], copy->inputs[1]);
    int64_t parts = part_count(copy);
    return parts > 1 ? sum_of_parts(copy, parts) : sum_of_slices(copy);
}
