#include "graph/passes/shard.h"

#include "graph/passes/split.h"

enum {
    SHARD_MULTIPLE = 64,
    LEAST_DEPTH = 32, /* of one rank's part of a sum */
};

/* Emits a b, placed on the rank that has the number `place`. */
static node *product_on(int place, node *a, node *b)
{
    node *product = rewrite_for_parallelism(emit_matmul(a, b));
    product->placement = (placement){place + 1};
    for (int i = 0; i < product->input_count && product->kind == NODE_CONCAT; i++)
        product->inputs[i]->placement = product->placement;
    return product;
}

static bool is_sharded(const node *weights)
{
    const graph_settings *settings = &weights->graph->settings;
    return settings->shards > 1 && weights->constant &&
           node_bytes(weights) >= settings->shard_bytes;
}

/* Returns a slice that a rank can load without the rest of x: see sched/layout/weight_slice.h. */
static node *slice_of(node *x, int axis, int64_t first, int64_t count)
{
    node *slice = emit_slice_axis(x, axis, first, 1, count);
    bool is_unaligned = (uintptr_t)node_behind_views(x)->data % weft_dtype_size(x->dtype);
    return is_unaligned ? emit_copy(slice) : slice;
}

/* Cuts a product along its inner axis into one part for each rank, and adds the parts. */
static node *sum_of_parts(node *product, int parts)
{
    node *a = product->inputs[0], *b = product->inputs[1], *sum = NULL;
    int64_t depth = b->shape.dims[0];
    for (int i = 0; i < parts; i++) {
        int64_t first = depth * i / parts, count = depth * (i + 1) / parts - first;
        node *part = product_on(i, slice_of(a, 1, first, count), slice_of(b, 0, first, count));
        sum = sum ? emit_binary(SCALAR_ADD, sum, part) : part;
    }
    return sum;
}

static node *product_shard(node *product, int place, int64_t first, int64_t count)
{
    return product_on(place, product->inputs[0], slice_of(product->inputs[1], 1, first, count));
}

/* In a grouped convolution, a shard has whole groups, and reads only their channels. */
static node *conv_shard(node *conv, int place, int64_t first, int64_t count)
{
    node *x = conv->inputs[0], *weights = conv->inputs[1];
    int last = x->shape.rank - 1;
    int64_t groups = conv->parameters->groups;
    if (groups > 1) {
        int64_t filters = weights->shape.dims[0] / groups, channels = weights->shape.dims[last];
        groups = count / filters;
        x = emit_slice_axis(x, last, first / filters * channels, 1, groups * channels);
    }
    node *part = emit_conv(x, slice_of(weights, 0, first, count), &conv->parameters->window,
                           conv->shape.dims + 1, groups);
    part->placement = (placement){place + 1};
    return part;
}

/* Cuts a product or a convolution along the result's last axis. Each rank then holds only its own
 * weights, and the other operand travels instead. A matrix with too few columns for that is cut by
 * rows. */
static node *shard_weights(node *whole)
{
    int last = whole->shape.rank - 1;
    int64_t length = whole->shape.dims[last];
    bool is_conv = whole->kind == NODE_CONV;
    int64_t groups = is_conv ? whole->parameters->groups : 1;
    int shards = whole->graph->settings.shards;
    if (!is_sharded(whole->inputs[1]))
        return whole;
    int64_t unit = groups > 1 ? length / groups : SHARD_MULTIPLE;
    if (!is_conv && length < shards * unit && whole->inputs[1]->shape.dims[0] >= shards * unit)
        return sum_of_parts(whole, shards);
    unit = groups == 1 && length < shards * unit ? 1 : unit;
    int64_t width = divide_up(length, shards * unit) * unit;
    if (width >= length)
        return whole;
    node **parts = graph_alloc(whole->graph, (size_t)divide_up(length, width), sizeof(node *));
    int count = 0;
    for (int64_t first = 0; first < length; first += width, count++)
        parts[count] = (is_conv ? conv_shard : product_shard)(whole, count, first,
                                                              min_int(width, length - first));
    return emit_concat(parts, (size_t)count, last);
}

/* The gradient of a weight is x' dy: a sum over the batch, whose rows are spread over the ranks.
 * Each rank sums its own rows, so that the partial results travel and not the batch. */
static node *split_batch_sum(node *product)
{
    int ranks = product->graph->settings.ranks;
    node *a = product->inputs[0], *b = product->inputs[1];
    int64_t depth = b->shape.dims[0];
    /* A convolution's patches are left to graph/passes/split.c, which keeps them in the cache. */
    bool is_of_patches =
        b->kind == NODE_UNFOLD || (b->kind == NODE_RESHAPE && b->inputs[0]->kind == NODE_UNFOLD);
    bool is_batch_sum = a->kind == NODE_TRANSPOSE && !a->constant && !b->constant && !is_of_patches;
    if (ranks < 2 || !is_batch_sum || depth < (int64_t)ranks * LEAST_DEPTH ||
        node_count(product) > node_count(a) + node_count(b))
        return product;
    return sum_of_parts(product, ranks);
}

node *rewrite_for_ranks(node *copy)
{
    if (copy->kind == NODE_CONV && !copy->constant)
        return shard_weights(copy);
    if (copy->kind != NODE_MATMUL || copy->shape.rank != 2 || copy->constant)
        return copy;
    node *sharded = shard_weights(copy);
    return sharded == copy ? split_batch_sum(copy) : sharded;
}
