#include "sched/layout/rules.h"

#include "base/sparse.h"
#include "graph/ir/emit_custom.h"
#include "graph/ir/emit_linalg.h"

static scheduled_step *add_step(layout *layout, const node *x, const int *order, int room,
                                view *result)
{
    scheduled_step *scheduled = layout_add_step(layout, (primitive)x->kind, layout->result_dtype,
                                                &x->shape, order, room, result);
    if (x->parameters)
        scheduled->step.combine = node_function(x);
    return scheduled;
}

static view lay_out_copy_as(layout *layout, const view *source, const int *order, weft_dtype dtype)
{
    const operand *operand = &source->operand;
    view result;
    scheduled_step *scheduled =
        layout_add_step(layout, PRIMITIVE_COPY, dtype, &operand->shape, order, 1, &result);
    scheduled_add_permuted(scheduled, source, order);
    scheduled_set_outer(scheduled, operand->shape.rank);
    return result;
}

view lay_out_copy(layout *layout, const view *source, const int *order)
{
    return lay_out_copy_as(layout, source, order, source->operand.dtype);
}

scheduled_step *scheduled_copy_result(graph *graph, scheduled_step *scheduled)
{
    buffer *result = scheduled->buffers[0];
    scheduled->buffers[0] = graph_alloc(graph, 1, sizeof(buffer));
    *scheduled->buffers[0] = (buffer){result->dtype, result->shape, .writer = scheduled};
    layout layout = {graph};
    view source = view_of_buffer(scheduled->buffers[0]);
    graph->origin = scheduled->origin;
    scheduled_step *copy = result->writer = lay_out_copy(&layout, &source, NULL).buffer->writer;
    copy->buffers[0] = result;
    copy->row_axes = copy->step.outer;
    return copy;
}

static void lay_out_nan_check(layout *layout, node *x, view *result)
{
    *result = lay_out_copy_as(layout, layout->inputs[0], NULL, layout->result_dtype);
    result->buffer->writer->nan_check = x->parameters->nan_check;
}

/* Fills `order` with the memory order, but with the `inner` axes last. Returns how many others. */
static int order_with_inner(const view *source, axis_set inner, int *order)
{
    int rank = source->operand.shape.rank;
    int memory_order[MAX_RANK];
    view_memory_order(source, memory_order);
    int outer = rank - __builtin_popcount(inner);
    for (int i = 0, next_outer = 0, next_inner = outer; i < rank; i++)
        order[inner >> memory_order[i] & 1 ? next_inner++ : next_outer++] = memory_order[i];
    return outer;
}

static void lay_out_reduction(layout *layout, node *x, view *result)
{
    const view *source = layout->inputs[0];
    axis_set reduced =
        x->kind == NODE_REDUCE ? (axis_set)x->parameters->reduced_axes : 1U << node_axis(x);
    int order[MAX_RANK];
    int outer = order_with_inner(source, reduced, order);
    scheduled_step *scheduled = add_step(layout, x, order, 1, result);
    scheduled->step.last = x->parameters->picks_last;
    scheduled->step.operands[0].shape.rank = outer;
    scheduled_add_permuted(scheduled, source, order);
    operands_merge_axes(&scheduled->step.operands[1], 1, outer, x->shape.rank, 1);
    scheduled_set_outer(scheduled, outer);
}

/* For prefix, sort, softmax and normalize, which each work along one axis. */
static void lay_out_rows(layout *layout, node *x, view *result)
{
    view source = *layout->inputs[0];
    int axis = node_axis(x);
    int order[MAX_RANK];
    int outer = order_with_inner(&source, 1U << axis, order);
    if (source.operand.shape.dims[axis] == 1)
        source.operand.strides[axis] = 1;
    if (x->kind != NODE_PREFIX && source.operand.strides[axis] != 1)
        source = lay_out_copy(layout, &source, order);
    scheduled_step *scheduled = add_step(layout, x, order, x->input_count, result);
    scheduled->step.logarithm = x->parameters->is_logarithm;
    scheduled->step.epsilon = x->parameters->epsilon;
    scheduled_add_permuted(scheduled, &source, order);
    if (x->input_count > 1) { /* a prefix's start, which has only the outer axes */
        scheduled_add_permuted(scheduled, layout->inputs[1], order);
        scheduled->step.operands[2].shape.rank = outer;
    }
    scheduled_set_outer(scheduled, outer);
}

/* Every part of a merge sees its whole row of runs, and has a rank of its own. */
static void lay_out_merge(layout *layout, node *x, view *result)
{
    int outer = x->shape.rank - 1;
    view runs = *layout->inputs[0], ranks = *layout->inputs[1];
    if (runs.operand.strides[outer - 1] != 1)
        runs = lay_out_copy(layout, &runs, NULL);
    int64_t length = runs.operand.shape.dims[outer - 1], rank_stride = ranks.operand.strides[0];
    runs.operand.shape = ranks.operand.shape = x->shape;
    runs.operand.shape.dims[outer] = length;
    runs.operand.strides[outer] = 1;
    runs.operand.strides[outer - 1] = 0;
    ranks.operand.shape.rank = outer;
    for (int axis = 0; axis < outer; axis++)
        ranks.operand.strides[axis] = axis == outer - 1 ? rank_stride : 0;
    scheduled_step *scheduled = add_step(layout, x, NULL, 2, result);
    scheduled->step.run_length = x->parameters->run_length;
    scheduled_add_permuted(scheduled, &runs, NULL);
    scheduled_add_permuted(scheduled, &ranks, NULL);
    scheduled_set_outer(scheduled, outer);
}

static void lay_out_sort(layout *layout, node *x, view *result)
{
    (x->parameters->run_length ? lay_out_merge : lay_out_rows)(layout, x, result);
}

/* graph/passes/fourier.h has chosen the order of the axes, apart from that of the parts. */
static void lay_out_fft(layout *layout, node *x, view *result)
{
    int last = x->shape.rank - 1,
        parts_axis = x->parameters->fourier.is_planar ? node_axis(x) : last;
    int order[MAX_RANK];
    for (int axis = 0; axis <= last; axis++)
        order[axis] = axis == parts_axis ? last : axis - (axis > parts_axis);
    scheduled_step *scheduled = add_step(layout, x, order, x->input_count, result);
    scheduled->step.fourier = x->parameters->fourier;
    for (int i = 0; i < x->input_count; i++)
        scheduled_add_permuted(scheduled, layout->inputs[i], order);
    scheduled_set_outer(scheduled, node_axis(x));
}

/* The table's gathered axis moves to an extra last place, so its others match the result's. */
static void lay_out_gather(layout *layout, node *x, view *result)
{
    int rank = x->shape.rank;
    int axis = node_axis(x);
    if (rank == MAX_RANK)
        graph_fail(layout->graph, WEFT_UNSUPPORTED, "gathering is limited to rank %d", rank - 1);
    view table = *layout->inputs[0];
    int order[MAX_RANK];
    node_storage_order(x, &table, order);
    operand *operand = &table.operand;
    operand->shape.dims[rank] = operand->shape.dims[axis];
    operand->strides[rank] = operand->strides[axis];
    operand->shape.dims[axis] = x->shape.dims[axis];
    operand->strides[axis] = 0;
    order[operand->shape.rank++] = rank;

    scheduled_step *scheduled = add_step(layout, x, order, 2, result);
    scheduled_add_permuted(scheduled, &table, order);
    scheduled_add_permuted(scheduled, layout->inputs[1], order);
    scheduled_set_outer(scheduled, rank);
}

/* For concat and scatter, whose operands have the result's lengths on all axes but one. */
static void lay_out_along_axis(layout *layout, node *x, view *result)
{
    int largest = 0;
    for (int i = 1; i < x->input_count && x->kind == NODE_CONCAT; i++)
        if (node_count(x->inputs[i]) > node_count(x->inputs[largest]))
            largest = i;
    int order[MAX_RANK];
    bool is_row_major =
        x->parameters->is_row_major || x->parameters->is_sparse || x->parameters->run_length;
    node_storage_order(x, is_row_major ? NULL : layout->inputs[largest], order);
    scheduled_step *scheduled = add_step(layout, x, order, x->input_count, result);
    scheduled->step.run_length = x->parameters->run_length;
    scheduled->step.bucket_bits = (int)x->parameters->bucket_bits;
    for (int i = 0; i < x->input_count; i++)
        scheduled_add_permuted(scheduled, layout->inputs[i], order);
    int outer = 0;
    while (order[outer] != x->parameters->axis)
        outer++;
    scheduled_set_outer(scheduled, outer);
}

static void lay_out_embed(layout *layout, node *x, view *result)
{
    const view *source = layout->inputs[0];
    int rank = x->shape.rank;
    int order[MAX_RANK];
    node_storage_order(x, source, order);
    int outer = 0;
    while (outer < rank && x->parameters->step[order[outer]] == 1 &&
           x->shape.dims[order[outer]] == source->operand.shape.dims[order[outer]])
        outer++;
    scheduled_step *scheduled = add_step(layout, x, order, 1, result);
    scheduled_add_permuted(scheduled, source, order);
    scheduled_set_outer(scheduled, outer);

    int64_t *start = graph_alloc(layout->graph, MAX_RANK, sizeof *start);
    int64_t *step = graph_alloc(layout->graph, MAX_RANK, sizeof *step);
    for (int axis = 0; axis < scheduled->step.operands[0].shape.rank; axis++) {
        bool is_outer = axis < scheduled->step.outer;
        int original = is_outer ? 0 : order[axis - scheduled->step.outer + outer];
        start[axis] = is_outer ? 0 : x->parameters->start[original];
        step[axis] = is_outer ? 1 : x->parameters->step[original];
    }
    scheduled->step.start = start;
    scheduled->step.step = step;
}

/* As scheduled_set_outer, but merges no axes. */
static void scheduled_keep_outer(scheduled_step *scheduled, int outer)
{
    scheduled->step.outer = scheduled->step.operands[0].follows = outer;
    for (int axis = 0; axis < outer && scheduled->leading == 1; axis++)
        scheduled->leading = scheduled->step.operands[0].shape.dims[axis];
}

/* Adds a step whose axes are not merged, with room for the operands of an epilogue. */
static scheduled_step *add_unmerged_step(layout *layout, const node *x, int outer, view *result)
{
    scheduled_step *scheduled = add_step(layout, x, NULL, 4, result);
    scheduled_keep_outer(scheduled, outer);
    return scheduled;
}

/* A scale that was folded into weights of a half would round them again. */
static node *scalable_weights(const layout *layout, const node *x)
{
    return x->inputs[1]->constant && layout->inputs[1]->operand.dtype == x->dtype ? x->inputs[1]
                                                                                  : NULL;
}

/* A device's libraries take weights with channels last. Constant ones are put in that order once,
 * rather than at each launch. */
static view conv_weights(layout *layout, const node *x)
{
    const graph_settings *settings = &layout->graph->settings;
    const operand *given = &layout->inputs[1]->operand;
    if (settings->has_accelerators && settings->fold && given->constant && !operand_is_dense(given))
        return layout_constant(layout, emit_cast(x->inputs[1], given->dtype));
    return *layout->inputs[1];
}

static void lay_out_matmul(layout *layout, node *x, view *result)
{
    int outer = x->shape.rank - 1;
    scheduled_step *scheduled = add_unmerged_step(layout, x, outer, result);
    scheduled_add_operand(scheduled, layout->inputs[0], outer);
    scheduled_add_operand(scheduled, layout->inputs[1], outer - 1);
    scheduled->weights = outer == 1 ? scalable_weights(layout, x) : NULL;
}

static void lay_out_attention(layout *layout, node *x, view *result)
{
    int outer = x->shape.rank - 2;
    scheduled_step *scheduled = add_unmerged_step(layout, x, outer, result);
    scheduled->step.scale = x->parameters->scale;
    scheduled->step.hides = x->parameters->hides;
    scheduled->step.clears_nan = x->parameters->clears_nan;
    for (int i = 0; i < x->input_count; i++)
        scheduled_add_operand(scheduled, layout->inputs[i], outer - (i == 1 || i == 2));
}

static view dense_view(layout *layout, view source)
{
    if (!operand_is_dense(&source.operand))
        source = lay_out_copy(layout, &source, NULL);
    operand_make_dense(&source.operand);
    return source;
}

/* Only the base follows the rows. What a part reads of the others is sched/layout/narrow.c's. */
static void lay_out_sparse_product(layout *layout, node *x, view *result)
{
    bool is_compressed = x->kind == NODE_CSR_PRODUCT;
    int count = is_compressed ? SPARSE_ROWS : x->input_count;
    view sources[SPARSE_GREATEST_ROWS + 1];
    for (int i = 1; i <= count; i++)
        sources[i] = i == SPARSE_BASE || i == SPARSE_VALUES
                         ? *layout->inputs[i - 1]
                         : dense_view(layout, *layout->inputs[i - 1]);
    scheduled_step *scheduled = add_step(layout, x, NULL, count, result);
    scheduled_keep_outer(scheduled, 1);
    for (int i = 1; i <= count; i++)
        scheduled_add_operand(scheduled, &sources[i], i == SPARSE_BASE);
    scheduled->step.run_length = x->parameters ? x->parameters->run_length : 0;
    scheduled->step.outline = count < x->input_count ? x->inputs[count]->data : NULL;
}

static void lay_out_entry_rows(layout *layout, node *x, view *result)
{
    view starts = dense_view(layout, *layout->inputs[0]);
    scheduled_add_operand(add_unmerged_step(layout, x, 1, result), &starts, 0);
}

static void lay_out_conv_adjoint(layout *layout, node *x, view *result)
{
    bool gives_weights = x->kind == NODE_CONV_WEIGHTS;
    view first = dense_view(layout, *layout->inputs[0]);
    view second = dense_view(layout, gives_weights ? *layout->inputs[1] : conv_weights(layout, x));
    scheduled_step *scheduled = add_unmerged_step(layout, x, 1, result);
    scheduled->step.window = x->parameters->window;
    scheduled_add_operand(scheduled, &first, 1);
    scheduled_add_operand(scheduled, &second, gives_weights);
}

/* For convolution, pool, unfold and fold. The axis of images is outer. Where possible the first
 * axis of positions is too, and a tile of it then reads a halo of the input's rows. */
static void lay_out_window(layout *layout, node *x, view *result)
{
    const window *window = &x->parameters->window;
    view source = dense_view(layout, *layout->inputs[0]);
    int64_t rows = source.operand.shape.dims[1];
    int64_t positions = x->shape.dims[1];
    bool rows_are_outer =
        x->kind != NODE_FOLD && positions - 1 <= (rows - 1 + window->pad[0]) / window->stride[0];
    bool needs_halo =
        window->size[0] > 1 || window->stride[0] > 1 || window->pad[0] || rows != positions;
    scheduled_step *scheduled = add_unmerged_step(layout, x, 1 + rows_are_outer, result);
    scheduled->step.window = *window;
    scheduled_add_operand(scheduled, &source, 1 + (rows_are_outer && !needs_halo));
    if (x->kind == NODE_CONV) {
        scheduled->step.groups = x->parameters->groups;
        view weights = conv_weights(layout, x);
        scheduled_add_operand(scheduled, &weights, 0);
        scheduled->weights = scalable_weights(layout, x);
    }
}

/* For factorisations and solves. A large matrix is in blocks by now, so only batch axes are outer,
 * and the rows of a solve from the right. */
static void lay_out_panel(layout *layout, node *x, view *result)
{
    scheduled_step *scheduled = add_step(layout, x, NULL, x->input_count, result);
    scheduled->step.panel = x->parameters->panel;
    scheduled->step.upper = x->parameters->triangle & SOLVE_UPPER;
    scheduled->step.unit = x->parameters->triangle & SOLVE_UNIT;
    for (int i = 0; i < x->input_count; i++)
        scheduled_add_permuted(scheduled, layout->inputs[i], NULL);
    scheduled_set_outer(scheduled, x->shape.rank - 2);
    step *step = &scheduled->step;
    step->from_right = x->parameters->triangle & SOLVE_RIGHT;
    if (step->from_right) {
        scheduled_keep_outer(scheduled, step->outer + 1);
        step->operands[2].follows = step->outer;
    }
}

/* A user's kernel sees dense tensors in their own shapes. */
static void lay_out_custom(layout *layout, node *x, view *result)
{
    weft_tiling tiling = custom_tiling(x);
    view sources[MAX_INPUTS];
    for (int i = 0; i < x->input_count; i++) {
        sources[i] = *layout->inputs[i];
        if (!node_count(x->inputs[i])) /* an empty input has no tiles, and any address will do */
            sources[i] = layout_constant(layout, emit_real(layout->graph, x->inputs[i]->dtype, 0));
        else if (!operand_is_dense(&sources[i].operand))
            sources[i] = lay_out_copy(layout, &sources[i], NULL);
        sources[i].operand.shape = x->inputs[i]->shape;
        operand_make_dense(&sources[i].operand);
    }
    scheduled_step *scheduled = add_step(layout, x, NULL, x->input_count, result);
    scheduled_keep_outer(scheduled, tiling.axes);
    scheduled->step.custom = x->parameters->custom;
    scheduled->step.custom.cost = tiling.cost;
    for (int i = 0; i < x->input_count; i++)
        scheduled_add_operand(scheduled, &sources[i], tiling.follows[i]);
}

void lay_out_primitive(layout *layout, node *x, view *result)
{
    static void (*const rules[PRIMITIVE_COUNT])(struct layout *, node *, view *) = {
        [NODE_COPY] = lay_out_nan_check,
        [NODE_CONCAT] = lay_out_along_axis,
        [NODE_EMBED] = lay_out_embed,
        [NODE_REDUCE] = lay_out_reduction,
        [NODE_ARGREDUCE] = lay_out_reduction,
        [NODE_PREFIX] = lay_out_rows,
        [NODE_GATHER] = lay_out_gather,
        [NODE_SCATTER] = lay_out_along_axis,
        [NODE_MATMUL] = lay_out_matmul,
        [NODE_COO_PRODUCT] = lay_out_sparse_product,
        [NODE_CSR_PRODUCT] = lay_out_sparse_product,
        [NODE_ENTRY_ROWS] = lay_out_entry_rows,
        [NODE_CONV] = lay_out_window,
        [NODE_POOL] = lay_out_window,
        [NODE_UNFOLD] = lay_out_window,
        [NODE_FOLD] = lay_out_window,
        [NODE_SOFTMAX] = lay_out_rows,
        [NODE_NORMALIZE] = lay_out_rows,
        [NODE_FFT] = lay_out_fft,
        [NODE_SORT] = lay_out_sort,
        [NODE_CUSTOM] = lay_out_custom,
        [NODE_ATTENTION] = lay_out_attention,
        [NODE_CONV_INPUT] = lay_out_conv_adjoint,
        [NODE_CONV_WEIGHTS] = lay_out_conv_adjoint};
    (primitive_is_panel((primitive)x->kind) ? lay_out_panel : rules[x->kind])(layout, x, result);
}
