/* Rewrites that keep a product's large operand on the ranks that have it. */
#include "graph/function.h"

enum {
    SHARD_MULTIPLE = 64,
    LEAST_DEPTH = 32, /* of one rank's part of a sum */
};

/* On the rank of this place in a list. */
static node *product_on(int place, node *a, node *b)
{
    node *product = rewrite_for_parallelism(emit_matmul(a, b));
    product->site = (site){place + 1};
    for (int i = 0; i < product->input_count && product->kind == NODE_CONCAT; i++)
        product->inputs[i]->site = product->site;
    return product;
}

/* Each rank then holds some of the weights' columns, and the other operand travels instead. */
static node *shard_weights(node *product)
{
    const graph_settings *settings = &product->graph->settings;
    node *a = product->inputs[0], *weights = product->inputs[1];
    if (settings->shards < 2 || !weights->constant || node_bytes(weights) < settings->shard_bytes)
        return product;
    int64_t columns = weights->shape.dims[1];
    int64_t width = divide_up(columns, (int64_t)settings->shards * SHARD_MULTIPLE) * SHARD_MULTIPLE;
    if (width >= columns)
        return product;
    node **parts = graph_alloc(product->graph, (size_t)settings->shards, sizeof(node *));
    int count = 0;
    for (int64_t first = 0; first < columns; first += width, count++)
        parts[count] = product_on(
            count, a, emit_slice_axis(weights, 1, first, 1, min_int(width, columns - first)));
    return emit_concat(parts, (size_t)count, 1);
}

/* The gradient of a weight is x' dy: a sum over the batch, whose rows are dealt out. Each rank sums
 * its own rows, so that the partial results travel and not the batch. */
static node *split_batch_sum(node *product)
{
    int ranks = product->graph->settings.ranks;
    node *a = product->inputs[0], *b = product->inputs[1];
    int64_t depth = b->shape.dims[0];
    /* A convolution's patches are better left to split.c, under which they never leave the cache.
     */
    bool is_of_patches =
        b->kind == NODE_UNFOLD || (b->kind == NODE_RESHAPE && b->inputs[0]->kind == NODE_UNFOLD);
    bool is_batch_sum = a->kind == NODE_TRANSPOSE && !a->constant && !b->constant && !is_of_patches;
    if (ranks < 2 || !is_batch_sum || depth < (int64_t)ranks * LEAST_DEPTH ||
        node_count(product) > node_count(a) + node_count(b))
        return product;
    node *sum = NULL;
    for (int i = 0; i < ranks; i++) {
        int64_t first = depth * i / ranks, count = depth * (i + 1) / ranks - first;
        node *part = product_on(i, emit_slice_axis(a, 1, first, 1, count),
                                emit_slice_axis(b, 0, first, 1, count));
        sum = sum ? emit_binary(SCALAR_ADD, sum, part) : part;
    }
    return sum;
}

node *rewrite_for_ranks(node *copy)
{
    if (copy->kind != NODE_MATMUL || copy->shape.rank != 2 || copy->constant)
        return copy;
    node *sharded = shard_weights(copy);
    return sharded == copy ? split_batch_sum(copy) : sharded;
}
