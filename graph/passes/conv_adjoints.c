#include "graph/passes/conv_adjoints.h"

#include "graph/ir/emit_linalg.h"

/* If cuDNN has no engine, the kernel unfolds at least one whole image. */
enum { MOST_IMAGE_PATCH_BYTES = 64 << 20 };

static int64_t fewest_parts(const graph_settings *settings)
{
    return max_int(settings->ranks, settings->devices);
}

/* The primitives are cut only between images, while unfold and fold can be cut within one. */
static bool suits(const node *patches)
{
    const graph_settings *settings = &patches->graph->settings;
    int64_t images = patches->shape.dims[0];
    return settings->has_cuda && images >= fewest_parts(settings) &&
           (int64_t)node_bytes(patches) / images <=
               min_int(MOST_IMAGE_PATCH_BYTES, (int64_t)settings->shared_bytes / 4);
}

static bool keeps_order(const node *x)
{
    if (x->kind != NODE_TRANSPOSE)
        return x->kind == NODE_RESHAPE;
    int64_t last = -1;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (x->shape.dims[axis] > 1 && x->parameters->order[axis] < last)
            return false;
        last = x->shape.dims[axis] > 1 ? x->parameters->order[axis] : last;
    }
    return true;
}

static node *before_reshaping(node *x)
{
    while (keeps_order(x))
        x = x->inputs[0];
    return x;
}

/* Whether x is patches[n, P.., k, c] as a matrix with a row for each position. */
static bool is_matrix_of(const node *x, const node *patches)
{
    return x->shape.rank == 2 &&
           x->shape.dims[0] == shape_span(&patches->shape, 0, patches->shape.rank - 2);
}

/* A matrix with a row for each position of the patches, as y[n, P.., o]. */
static node *as_images(node *rows, const node *patches)
{
    weft_shape shape = patches->shape;
    shape.dims[--shape.rank - 1] = rows->shape.dims[1];
    return emit_reshape(rows, &shape);
}

static weft_shape weights_shape(int64_t filters, const node *patches, const window *window)
{
    weft_shape shape = {1, {filters}};
    for (int axis = 0; axis < window->rank; axis++)
        shape.dims[shape.rank++] = window->size[axis];
    shape.dims[shape.rank++] = patches->shape.dims[patches->shape.rank - 1];
    return shape;
}

node *match_conv_input(node *x)
{
    if (x->kind != NODE_FOLD || !suits(x->inputs[0]))
        return NULL;
    const node *patches = x->inputs[0], *product = before_reshaping(x->inputs[0]);
    if (product->kind != NODE_MATMUL || product->readers > 1 || !is_matrix_of(product, patches))
        return NULL;
    weft_shape shape =
        weights_shape(product->inputs[1]->shape.dims[0], patches, &x->parameters->window);
    node *inputs[] = {as_images(product->inputs[0], patches),
                      emit_reshape(product->inputs[1], &shape)};
    return emit_of_kind(NODE_CONV_INPUT, x->dtype, &x->shape, inputs, 2, x->parameters);
}

/* The gradient from each of `parts` runs of images, from `first` on. */
static node *by_parts(const node *unfold, node *y, int64_t first, int64_t parts, int64_t run)
{
    weft_shape shape =
        weights_shape(y->shape.dims[y->shape.rank - 1], unfold, &unfold->parameters->window);
    for (int axis = shape.rank++; axis > 0; axis--)
        shape.dims[axis] = shape.dims[axis - 1];
    shape.dims[0] = parts;
    node *inputs[] = {emit_runs(unfold->inputs[0], 0, first, parts, run),
                      emit_runs(y, 0, first, parts, run)};
    return emit_of_kind(NODE_CONV_WEIGHTS, y->dtype, &shape, inputs, 2, unfold->parameters);
}

/* Each device sums over its own images, in several parts if they are too large for one task. */
node *match_conv_weights(node *x)
{
    if (x->kind != NODE_MATMUL)
        return NULL;
    const node *unfold = before_reshaping(x->inputs[1]);
    if (unfold->kind != NODE_UNFOLD || !suits(unfold) || !is_matrix_of(x->inputs[1], unfold))
        return NULL;
    const graph_settings *settings = &x->graph->settings;
    node *y = as_images(emit_flip(x->inputs[0]), unfold);
    int64_t images = y->shape.dims[0], parts = fewest_parts(settings);
    while (2 * parts <= images &&
           (node_bytes(unfold->inputs[0]) + node_bytes(y)) / (size_t)parts > settings->shared_bytes)
        parts *= 2;
    int64_t run = images / parts;
    parts = images / run;
    node *sum = emit_reduce(SCALAR_ADD, by_parts(unfold, y, 0, parts, run), 1);
    if (images % run)
        sum = emit_binary(SCALAR_ADD, sum, by_parts(unfold, y, parts * run, 1, images % run));
    return emit_reshape(sum, &x->shape);
}
