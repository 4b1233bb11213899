#include "graph/passes/long_axis.h"

#include <math.h>

#include "graph/ir/formula.h"

enum {
    ENOUGH_ROWS = 64,     /* for the forms that may not ask how many workers there are */
    SHORT_PART = 1 << 14, /* the fewest elements that are worth a task */
    MOST_PARTS = 256,     /* where one task of the next step reads from them all */
    PARTS_PER_WORKER = 4,
    /* Sorts of these lengths stay in the cache. Runs are the longer, since each part of a merge
       bisects them all. */
    SORTED_RUN = 1 << 18,
    MERGED_PART = 1 << 16,
    BUCKET_BITS = 10, /* a partition has at most 2^10 buckets, and so takes one radix pass */
    SPARE_RUN_RATIO = 2048,
    WIDE_ROW_BYTES = 32,
    ADDED_AXES = 2 /* the axis of parts, and the one that a gather's step has for its table */
};

/* Parts */

/* An axis as `count` parts of one length, and then a rest that is shorter than a part. */
typedef struct parts {
    int axis;
    int64_t count, length, rest;
} parts;

/* Cuts an axis into about `wanted` parts, and into a few less if that leaves no rest. */
static parts cut_axis(int axis, int64_t length, int64_t wanted)
{
    for (int64_t count = wanted; count > wanted - min_int(wanted / 8 + 1, MOST_PARTS); count--)
        if (length % count == 0)
            return (parts){axis, count, length / count, 0};
    int64_t part = length / wanted;
    part += length % wanted >= part;
    return (parts){axis, length / part, part, length % part};
}

/* The whole parts and the rest, which is one shorter part. A form treats the two alike. */
enum { WHOLE_PARTS, REST };

static int piece_count(parts parts)
{
    return parts.rest ? 2 : 1;
}

/* A piece of x, in which the axis has become two: the parts, and the elements of each. */
static node *piece_of(node *x, parts parts, int piece)
{
    return piece == REST ? emit_runs(x, parts.axis, parts.count * parts.length, 1, parts.rest)
                         : emit_runs(x, parts.axis, 0, parts.count, parts.length);
}

/* Makes the two axes of each piece one again, and puts the pieces end to end. */
static node *join_pieces(node *const *pieces, parts parts)
{
    node *flat[2] = {0};
    for (int i = 0; i < piece_count(parts); i++) {
        weft_shape shape = pieces[i]->shape;
        shape.dims[parts.axis] *= shape.dims[parts.axis + 1];
        shape.dims[parts.axis + 1] = 1;
        flat[i] = emit_remove_axes(emit_reshape(pieces[i], &shape), 2U << parts.axis);
    }
    return emit_concat(flat, (size_t)piece_count(parts), parts.axis);
}

/* The int64 vector of `count` values from `first` on, `step` apart. */
static node *progression(graph *graph, int64_t first, int64_t step, int64_t count)
{
    int64_t *values = graph_alloc(graph, (size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = first + i * step;
    return emit_constant(graph, WEFT_INT64, SHAPE(count), values);
}

/* Turns places within the parts of a piece into places along the whole axis. */
static node *add_part_starts(node *places, parts parts, int piece)
{
    node *starts = progression(places->graph, piece == REST ? parts.count * parts.length : 0,
                               parts.length, places->shape.dims[parts.axis]);
    return emit_binary(SCALAR_ADD, places, extend_rank(starts, places->shape.rank - parts.axis));
}

static int64_t row_count(const node *x, int axis)
{
    return node_count(x) / x->shape.dims[axis];
}

/* How many parts each of so many rows needs, to keep the workers busy. */
static int64_t parts_for_workers(const graph *graph, int64_t rows)
{
    int64_t workers = max_int(graph->settings.workers, 1);
    return rows % workers ? divide_up(PARTS_PER_WORKER * workers, rows) : 1;
}

/* Running sums and argreduce */

/* Sums each part, scans those sums, and scans each part from the sum of the parts before it. Sums
 * of reals stay in float64 throughout, as they do within the kernel. */
static node *split_prefix(node *prefix)
{
    node *x = prefix->inputs[0];
    int axis = node_axis(prefix);
    int64_t length = x->shape.dims[axis];
    if (length < 8 * (int64_t)SHORT_PART || row_count(x, axis) >= ENOUGH_ROWS)
        return prefix;
    parts parts = cut_axis(axis, length, length / SHORT_PART);
    weft_dtype wide = x->dtype == WEFT_FLOAT32 ? WEFT_FLOAT64 : x->dtype;
    node *sums =
        emit_reduce(SCALAR_ADD, emit_cast(piece_of(x, parts, WHOLE_PARTS), wide), 2U << axis);
    node *terms[] = {emit_fill_along(sums, axis, 1, 0), sums};
    node *starts = emit_prefix(emit_concat(terms, COUNT_OF(terms), axis), axis);
    node *pieces[2] = {0};
    for (int i = 0; i < piece_count(parts); i++) {
        node *piece = piece_of(x, parts, i);
        node *own = emit_slice_axis(starts, axis, i * parts.count, 1, piece->shape.dims[axis]);
        pieces[i] = emit_prefix_from(piece, own, axis + 1);
    }
    return join_pieces(pieces, parts);
}

/* Finds the winner of each part, and then the winner among those. */
static node *split_argreduce(node *argreduce)
{
    node *x = argreduce->inputs[0];
    int axis = node_axis(argreduce);
    int64_t length = x->shape.dims[axis];
    if (length < 8 * (int64_t)SHORT_PART || parts_for_workers(x->graph, row_count(x, axis)) == 1)
        return argreduce;
    parts parts = cut_axis(axis, length, length / SHORT_PART);
    scalar_id combine = node_function(argreduce);
    bool last = argreduce->parameters->picks_last;
    node *values[2] = {0}, *places[2] = {0};
    for (int i = 0; i < piece_count(parts); i++) {
        node *piece = piece_of(x, parts, i);
        node *winners = emit_argreduce(combine, piece, axis + 1, last);
        values[i] = emit_gather(piece, winners, axis + 1);
        places[i] = add_part_starts(winners, parts, i);
    }
    node *best = emit_argreduce(combine, join_pieces(values, parts), axis, last);
    return emit_gather(join_pieces(places, parts), best, axis);
}

/* Sorts */

/* Returns the places of the first `count` elements in order, along the last axis of sorted runs.
 * Each part of that result finds its own share of every run. */
static node *merge_runs(node *runs, int64_t run_length, bool descending, int64_t count,
                        int64_t wanted)
{
    parts parts = cut_axis(runs->shape.rank - 1, count, wanted);
    node *pieces[2] = {0};
    for (int i = 0; i < piece_count(parts); i++) {
        node *ranks = progression(runs->graph, i * parts.count * parts.length, parts.length,
                                  i == REST ? 1 : parts.count);
        pieces[i] =
            emit_merge(runs, run_length, descending, ranks, i == REST ? parts.rest : parts.length);
    }
    return join_pieces(pieces, parts);
}

/* How many parts to cut a sort's rows into, for the workers and for the cache. */
static int64_t sort_parts(const graph *graph, int64_t rows, int64_t length, int64_t for_cache)
{
    int64_t wanted = max_int(parts_for_workers(graph, rows), for_cache);
    return max_int(min_int(wanted, min_int(length / SHORT_PART, MOST_PARTS)), 1);
}

/* How many runs to make of each row, of which the first `count` are wanted; 1 to sort it whole. */
static int64_t run_count(const graph *graph, int64_t rows, int64_t length, int64_t count)
{
    int64_t wanted = sort_parts(graph, rows, length, count / SORTED_RUN);
    int64_t workers_for_row = divide_up(max_int(graph->settings.workers, 1), rows);
    /* Each run selects `count` anew, so spare runs must be long beside that. */
    if (count <= length / 16)
        return min_int(wanted, max_int(workers_for_row, length / count / SPARE_RUN_RATIO));
    /* A merge sorts every element again, which two workers repay only in a long row. */
    return wanted < 4 || (workers_for_row <= 2 && count < 2 * (int64_t)SORTED_RUN) ? 1 : wanted;
}

typedef struct sorted {
    node *places, *values;
} sorted;

/* Sorts each part, or selects its first `count`, and merges those runs. Returns nothing for an axis
 * that is better sorted whole. */
static sorted sort_in_parts(node *x, int axis, bool descending, int64_t count)
{
    int last = x->shape.rank - 1;
    int64_t length = x->shape.dims[axis], rows = row_count(x, axis);
    int64_t wanted = run_count(x->graph, rows, length, count);
    if (wanted == 1)
        return (sorted){0};
    x = emit_move_axis(x, axis, last);
    x = shape_span(&x->shape, axis, last) > 1 ? emit_copy(x) : x;
    parts parts = cut_axis(last, length, wanted);
    weft_dtype place_dtype = length <= INT32_MAX ? WEFT_INT32 : WEFT_INT64;
    node *values[2] = {0}, *places[2] = {0};
    for (int i = 0; i < piece_count(parts); i++) {
        node *piece = piece_of(x, parts, i);
        node *order = emit_sort_first(piece, last + 1, descending,
                                      min_int(count, piece->shape.dims[last + 1]));
        values[i] = emit_gather(piece, order, last + 1);
        places[i] = emit_cast(add_part_starts(order, parts, i), place_dtype);
    }
    node *runs = join_pieces(values, parts);
    node *order = merge_runs(runs, min_int(count, parts.length), descending, count,
                             sort_parts(x->graph, rows, count, count / MERGED_PART));
    node *merged = emit_cast(emit_gather(join_pieces(places, parts), order, last), WEFT_INT64);
    return (sorted){emit_move_axis(merged, last, axis),
                    emit_move_axis(emit_gather(runs, order, last), last, axis)};
}

static node *split_sort(node *sort)
{
    int axis = node_axis(sort);
    sorted sorted = sort_in_parts(sort->inputs[0], axis, node_function(sort) == SCALAR_MAX,
                                  sort->shape.dims[axis]);
    return sorted.places ? sorted.places : sort;
}

/* Where a gather puts x in the order that sort_in_parts found for it, takes the elements from the
 * runs instead. Those are read in order, and x would be read at random. */
static node *gather_from_runs(node *gather)
{
    node *x = gather->inputs[0], *index = gather->inputs[1];
    const node *source = node_behind_views(index);
    source = node_is_call(source, SCALAR_CAST) ? source->inputs[0] : source;
    if (source->kind != NODE_GATHER)
        return gather;
    const node *merge = node_behind_views(source->inputs[1]);
    merge = merge->kind == NODE_CONCAT ? node_behind_views(merge->inputs[0]) : merge;
    int axis = node_axis(gather);
    if (merge->kind != NODE_SORT || !merge->parameters->run_length ||
        merge->inputs[0]->dtype != x->dtype || index->shape.dims[axis] > x->shape.dims[axis])
        return gather;
    /* Equal nodes are made once, so the same sort of the same x gives the very same node. */
    sorted sorted =
        sort_in_parts(x, axis, node_function(merge) == SCALAR_MAX, index->shape.dims[axis]);
    return sorted.places == index ? sorted.values : gather;
}

/* Scatters */

/* How many neighbouring updates, along the axes after `axis`, are known to share an index. */
static int64_t row_width(const node *index, int axis)
{
    const weft_shape *distinct = &(index->kind == NODE_BROADCAST ? index->inputs[0] : index)->shape;
    bool is_shared = shape_span(distinct, axis + 1, distinct->rank) == 1;
    return is_shared ? shape_span(&index->shape, axis + 1, index->shape.rank) : 1;
}

/* The place of each row of a scatter's updates among the rows of its table, when both are matrices
 * with rows of `width`. An index out of range fails the run here, by a gather from zeros. */
static node *flat_places(const node *scatter, int64_t width)
{
    graph *graph = scatter->graph;
    node *index = scatter->inputs[1];
    int axis = node_axis(scatter), rank = index->shape.rank;
    int64_t length = scatter->shape.dims[axis], outer = shape_span(&index->shape, 0, axis);
    int64_t inner = shape_span(&index->shape, axis + 1, rank) / width;
    for (int other = axis + 1; other < rank && width > 1; other++)
        index = emit_slice_axis(index, other, 0, 1, 1);
    index = emit_reshape(index, SHAPE(outer, index->shape.dims[axis], inner));
    node *check = emit_take(emit_fill(graph, WEFT_INT64, SHAPE(length), 0), index, 0);
    node *places = FORMULA("where(less(a, 0), a + b, a) + c", index,
                           emit_integer(graph, WEFT_INT64, length), check);
    if (inner > 1)
        places = FORMULA("a * b + c", places, emit_integer(graph, WEFT_INT64, inner),
                         emit_iota(graph, inner));
    if (outer > 1)
        places =
            FORMULA("a + b", places, extend_rank(progression(graph, 0, length * inner, outer), 3));
    return emit_reshape(places, SHAPE(node_count(places), 1));
}

/* Where a scatter has so few rows that each would be cut into many ranges, sorts each part of the
 * updates by their range first. A range then finds its own updates by bisection, and takes them
 * in their original order. Narrow rows are moved by the sort, and wide ones are read in place. */
static node *partition_updates(node *scatter)
{
    graph *graph = scatter->graph;
    int axis = node_axis(scatter);
    int64_t width = row_width(scatter->inputs[1], axis);
    int64_t count = node_count(scatter->inputs[2]) / width, rows = node_count(scatter) / width;
    /* Every rank would receive all of a partition, so one is made only for the sake of a rank's own
     * workers, and not where the ranks can keep to their own rows. */
    int64_t ranks = max_int(graph->settings.ranks, 1), outer = shape_span(&scatter->shape, 0, axis);
    int64_t ranges = ranks > 1 && outer >= ranks ? 1 : graph->settings.workers / ranks / outer;
    int64_t row_bytes = width * (int64_t)weft_dtype_size(scatter->dtype);
    /* Passing over an index takes about as long as moving 8 bytes. */
    bool is_skipping_cheap = ranges <= MOST_RANGES || ranges * 8 * MOST_RANGES <= row_bytes;
    if (is_skipping_cheap || graph->settings.devices || count < 4 * (int64_t)SHORT_PART ||
        rows <= MOST_RANGES)
        return scatter;
    int64_t wanted = min_int(2 * (int64_t)graph->settings.workers, MOST_PARTS);
    parts parts = cut_axis(0, count, min_int(wanted, count / (SHORT_PART / 4)));
    int bucket_bits = 0;
    while ((rows - 1) >> bucket_bits >> BUCKET_BITS)
        bucket_bits++;
    bool is_wide = row_bytes >= WIDE_ROW_BYTES;
    node *flat = flat_places(scatter, width);
    node *updates = emit_reshape(scatter->inputs[2], SHAPE(count, width));
    node *places[2] = {0}, *moved[2] = {0};
    for (int i = 0; i < piece_count(parts); i++) {
        node *own = piece_of(flat, parts, i), *piece = piece_of(updates, parts, i);
        /* This shift is exact in float64, and much quicker than a division of integers. */
        node *buckets = emit_binary(SCALAR_MUL, emit_cast(own, WEFT_FLOAT64),
                                    emit_real(graph, WEFT_FLOAT64, ldexp(1, -bucket_bits)));
        node *order = emit_sort(emit_cast(buckets, WEFT_INT32), 1, false);
        places[i] = emit_gather(own, order, 1);
        moved[i] = is_wide ? add_part_starts(order, parts, i)
                           : emit_gather(piece, emit_broadcast(order, &piece->shape), 1);
    }
    node *joined = join_pieces(moved, parts);
    node *table = emit_scatter_runs(node_function(scatter),
                                    emit_reshape(scatter->inputs[0], SHAPE(rows, width)),
                                    join_pieces(places, parts), is_wide ? updates : joined,
                                    is_wide ? joined : NULL, parts.length, bucket_bits);
    return emit_reshape(table, &scatter->shape);
}

/* How many partial tables a scatter should fill, which is a power of two. Together they stay well
 * below the size of the updates. Wide rows are combined so quickly that they can afford fewer. */
static int64_t partial_table_count(const node *scatter)
{
    const node *updates = scatter->inputs[2];
    int axis = node_axis(scatter);
    scalar_id combine = node_function(scatter);
    /* A part's product could overflow where the whole product does not. */
    bool may_regroup =
        combine != SCALAR_CAST && (combine != SCALAR_MUL || !dtype_in(scatter->dtype, DTYPES_REAL));
    int64_t outer = shape_span(&scatter->shape, 0, axis);
    if (!may_regroup || outer >= ENOUGH_ROWS)
        return 1;
    int64_t row_bytes =
        row_width(scatter->inputs[1], axis) * (int64_t)weft_dtype_size(scatter->dtype);
    int64_t share = row_bytes >= WIDE_ROW_BYTES ? 32 : 4;
    int64_t most = min_int(node_count(updates) / max_int(share * node_count(scatter), SHORT_PART),
                           MOST_PARTS / outer);
    int64_t count = 1;
    while (2 * count <= most)
        count *= 2;
    return count;
}

/* A table that leaves any other as it is when the two are combined, even one that holds -0. */
static node *neutral_table(const node *scatter, const weft_shape *shape)
{
    scalar_id combine = node_function(scatter);
    double lowest = scatter->dtype == WEFT_BOOL ? 0 : -INFINITY;
    double value = combine == SCALAR_ADD   ? -0.0
                   : combine == SCALAR_MUL ? 1
                   : combine == SCALAR_MIN ? INFINITY
                                           : lowest;
    return emit_fill(scatter->graph, scatter->dtype, shape, value);
}

/* Combines the partial tables along an axis, in their order, a few neighbours at a time. A reduce
 * would start its sums from +0, and so change a -0 that no update touches. */
static node *combine_tables(scalar_id combine, node *tables, int axis)
{
    while (tables->shape.dims[axis] > 1) {
        int64_t group = min_int(tables->shape.dims[axis], 8);
        int64_t count = tables->shape.dims[axis] / group;
        node *total = emit_slice_axis(tables, axis, 0, group, count);
        for (int64_t i = 1; i < group; i++)
            total = emit_binary(combine, total, emit_slice_axis(tables, axis, i, group, count));
        tables = total;
    }
    return emit_remove_axes(tables, 1U << axis);
}

/* The whole parts of an index. One that was a broadcast is one again, which row_width looks for. */
static node *index_piece(node *index, parts parts)
{
    node *piece = piece_of(index, parts, WHOLE_PARTS);
    if (index->kind != NODE_BROADCAST || index->inputs[0]->shape.dims[parts.axis] == 1)
        return piece;
    return emit_broadcast(piece_of(index->inputs[0], parts, WHOLE_PARTS), &piece->shape);
}

/* Where the table is small beside the updates, each part of them fills a table of its own. */
static node *split_scatter(node *scatter)
{
    if (scatter->parameters->is_sparse)
        return scatter;
    int64_t count = partial_table_count(scatter);
    if (count == 1)
        return partition_updates(scatter);
    node *base = scatter->inputs[0], *index = scatter->inputs[1], *updates = scatter->inputs[2];
    scalar_id combine = node_function(scatter);
    int axis = node_axis(scatter);
    int64_t length = index->shape.dims[axis];
    parts parts = {axis, count, length / count, length % count};
    weft_shape shape = emit_insert_axis(base, axis)->shape;
    shape.dims[axis] = count;
    node *tables = emit_scatter(combine, neutral_table(scatter, &shape), index_piece(index, parts),
                                piece_of(updates, parts, WHOLE_PARTS), axis + 1);
    node *total =
        emit_binary(combine, base, combine_tables(combine, partition_updates(tables), axis));
    int64_t done = length - parts.rest;
    return emit_scatter(combine, total, emit_slice_axis(index, axis, done, 1, parts.rest),
                        emit_slice_axis(updates, axis, done, 1, parts.rest), axis);
}

/* An accelerator's kernels spread one long row over its own units. So there a form serves only to
 * share the row among devices or to fit it on one, and must be of steps that a device can run. */
static bool suits_devices(const node *x)
{
    const graph_settings *settings = &x->graph->settings;
    if (!settings->devices)
        return true;
    const node *read = x->inputs[x->kind == NODE_SCATTER ? 2 : 0];
    return (x->kind == NODE_ARGREDUCE || x->kind == NODE_SCATTER) &&
           (settings->devices > 1 || node_bytes(read) > settings->shared_bytes);
}

node *rewrite_long_axis(node *copy)
{
    static rewrite_function *const forms[NODE_KIND_COUNT] = {[NODE_PREFIX] = split_prefix,
                                                             [NODE_ARGREDUCE] = split_argreduce,
                                                             [NODE_SORT] = split_sort,
                                                             [NODE_GATHER] = gather_from_runs,
                                                             [NODE_SCATTER] = split_scatter};
    if (!forms[copy->kind] || !suits_devices(copy) || copy->shape.rank + ADDED_AXES > MAX_RANK)
        return copy;
    if (copy->graph->settings.is_lean)
        return copy;
    /* A form's own node comes here too, where a later reshape undoes the one that ends the form. */
    bool is_of_form =
        copy->parameters->run_length || (copy->kind == NODE_PREFIX && copy->input_count > 1);
    return is_of_form ? copy : forms[copy->kind](copy);
}
