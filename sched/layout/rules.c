/* The job of each primitive: the order of its axes, and which of them are outer. */
#include "graph/ir/emit_linalg.h"
#include "graph/ops/custom.h"
#include "sched/layout/layout.h"

static const view *input_view(const layout *layout, const node *x, int index)
{
    return placement_of(layout, x->inputs[index])->view;
}

static job *add_job(layout *layout, const node *x, const int *order, int room, view *result)
{
    job *job = layout_add_job(layout, (primitive)x->kind, x->dtype, &x->shape, order, room, result);
    if (x->parameters)
        job->step.combine = (scalar_id)x->parameters->function;
    return job;
}

static void add_permuted(job *job, const view *source, const int *order)
{
    view permuted = order ? view_permute(source, order, source->operand.shape.rank) : *source;
    job_add_operand(job, &permuted, 0);
}

static view place_copy_as(layout *layout, const view *source, const int *order, weft_dtype dtype)
{
    const operand *operand = &source->operand;
    view result;
    job *job = layout_add_job(layout, PRIMITIVE_COPY, dtype, &operand->shape, order, 1, &result);
    add_permuted(job, source, order);
    job_set_outer(job, operand->shape.rank);
    return result;
}

view place_copy(layout *layout, const view *source, const int *order)
{
    return place_copy_as(layout, source, order, source->operand.dtype);
}

static view place_nan_check(layout *layout, node *x)
{
    view result = place_copy_as(layout, input_view(layout, x, 0), NULL, x->dtype);
    result.buffer->writer->nan_check = x->parameters->nan_check;
    return result;
}

/* Memory order, but with the axes of `inner` last. Returns how many come before them. */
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

static view place_reduction(layout *layout, node *x)
{
    const view *source = input_view(layout, x, 0);
    int64_t axis = x->parameters->axis;
    int order[MAX_RANK];
    int outer = order_with_inner(source, x->kind == NODE_REDUCE ? axis : 1 << axis, order);
    view result;
    job *job = add_job(layout, x, order, 1, &result);
    job->step.last = x->parameters->picks_last;
    job->step.operands[0].shape.rank = outer;
    add_permuted(job, source, order);
    operands_merge_axes(&job->step.operands[1], 1, outer, x->shape.rank, 1);
    job_set_outer(job, outer);
    return result;
}

/* Prefix, sort, softmax and normalize. */
static view place_rows(layout *layout, node *x)
{
    view source = *input_view(layout, x, 0);
    int axis = (int)x->parameters->axis;
    int order[MAX_RANK];
    int outer = order_with_inner(&source, 1U << axis, order);
    if (x->shape.dims[axis] == 1)
        source.operand.strides[axis] = 1;
    if (x->kind != NODE_PREFIX && source.operand.strides[axis] != 1)
        source = place_copy(layout, &source, order);
    view result;
    job *job = add_job(layout, x, order, 1, &result);
    job->step.logarithm = x->parameters->is_logarithm;
    job->step.epsilon = x->parameters->epsilon;
    add_permuted(job, &source, order);
    job_set_outer(job, outer);
    return result;
}

static view place_gather(layout *layout, node *x)
{
    int rank = x->shape.rank;
    int axis = (int)x->parameters->axis;
    if (rank == MAX_RANK)
        graph_fail(layout->graph, WEFT_UNSUPPORTED, "gathering is limited to rank %d", rank - 1);
    view table = *input_view(layout, x, 0);
    int order[MAX_RANK];
    view_memory_order(&table, order);
    operand *operand = &table.operand;
    operand->shape.dims[rank] = operand->shape.dims[axis];
    operand->strides[rank] = operand->strides[axis];
    operand->shape.dims[axis] = x->shape.dims[axis];
    operand->strides[axis] = 0;
    order[operand->shape.rank++] = rank;

    view result;
    job *job = add_job(layout, x, order, 2, &result);
    add_permuted(job, &table, order);
    add_permuted(job, input_view(layout, x, 1), order);
    job_set_outer(job, rank);
    return result;
}

/* Concat and scatter, whose operands agree with the result up to one axis. */
static view place_along_axis(layout *layout, node *x)
{
    int largest = 0;
    for (int i = 1; i < x->input_count && x->kind == NODE_CONCAT; i++)
        if (node_count(x->inputs[i]) > node_count(x->inputs[largest]))
            largest = i;
    int order[MAX_RANK];
    bool is_row_major = x->parameters->is_of_tiles || x->parameters->is_sparse;
    view_memory_order(
        is_row_major ? &(view){.operand.shape = x->shape} : input_view(layout, x, largest), order);
    view result;
    job *job = add_job(layout, x, order, x->input_count, &result);
    for (int i = 0; i < x->input_count; i++)
        add_permuted(job, input_view(layout, x, i), order);
    int outer = 0;
    while (order[outer] != x->parameters->axis)
        outer++;
    job_set_outer(job, outer);
    return result;
}

static view place_embed(layout *layout, node *x)
{
    const view *source = input_view(layout, x, 0);
    int rank = x->shape.rank;
    int order[MAX_RANK];
    view_memory_order(source, order);
    int outer = 0;
    while (outer < rank && x->parameters->step[order[outer]] == 1 &&
           x->shape.dims[order[outer]] == source->operand.shape.dims[order[outer]])
        outer++;
    view result;
    job *job = add_job(layout, x, order, 1, &result);
    add_permuted(job, source, order);
    job_set_outer(job, outer);

    int64_t *start = graph_alloc(layout->graph, MAX_RANK, sizeof *start);
    int64_t *step = graph_alloc(layout->graph, MAX_RANK, sizeof *step);
    for (int axis = 0; axis < job->step.operands[0].shape.rank; axis++) {
        bool is_outer = axis < job->step.outer;
        int original = is_outer ? 0 : order[axis - job->step.outer + outer];
        start[axis] = is_outer ? 0 : x->parameters->start[original];
        step[axis] = is_outer ? 1 : x->parameters->step[original];
    }
    job->step.start = start;
    job->step.step = step;
    return result;
}

/* As job_set_outer, but merges no axes. */
static void job_keep_outer(job *job, int outer)
{
    job->step.outer = job->step.operands[0].follows = outer;
    for (int axis = 0; axis < outer && job->leading == 1; axis++)
        job->leading = job->step.operands[0].shape.dims[axis];
}

/* For jobs whose axes are not merged. They have room for an epilogue. */
static job *add_unmerged_job(layout *layout, const node *x, int outer, view *result)
{
    job *job = add_job(layout, x, NULL, 4, result);
    job_keep_outer(job, outer);
    return job;
}

static view place_matmul(layout *layout, node *x)
{
    int outer = x->shape.rank - 1;
    view result;
    job *job = add_unmerged_job(layout, x, outer, &result);
    job_add_operand(job, input_view(layout, x, 0), outer);
    job_add_operand(job, input_view(layout, x, 1), outer - 1);
    job->is_tile = x->parameters && x->parameters->is_of_tiles;
    job->weights = outer == 1 && x->inputs[1]->constant ? x->inputs[1] : NULL;
    return result;
}

static view place_attention(layout *layout, node *x)
{
    int outer = x->shape.rank - 2;
    view result;
    job *job = add_unmerged_job(layout, x, outer, &result);
    job->step.scale = x->parameters->epsilon;
    job->step.hides = x->parameters->hides;
    job->step.clears_nan = x->parameters->clears_nan;
    for (int i = 0; i < x->input_count; i++)
        job_add_operand(job, input_view(layout, x, i), outer - (i == 1 || i == 2));
    return result;
}

/* Images are outer, and so are rows of positions, which then need a halo of the input's rows. */
static view place_window(layout *layout, node *x)
{
    const window *window = &x->parameters->window;
    view source = *input_view(layout, x, 0);
    if (!operand_is_dense(&source.operand))
        source = place_copy(layout, &source, NULL);
    operand_make_dense(&source.operand);
    int64_t rows = source.operand.shape.dims[1];
    int64_t positions = x->shape.dims[1];
    bool rows_are_outer =
        x->kind != NODE_FOLD && positions - 1 <= (rows - 1 + window->pad[0]) / window->stride[0];
    bool needs_halo =
        window->size[0] > 1 || window->stride[0] > 1 || window->pad[0] || rows != positions;
    view result;
    job *job = add_unmerged_job(layout, x, 1 + rows_are_outer, &result);
    job->step.window = *window;
    job_add_operand(job, &source, 1 + (rows_are_outer && !needs_halo));
    if (x->kind == NODE_CONV) {
        job->step.groups = x->parameters->groups;
        job_add_operand(job, input_view(layout, x, 1), 0);
        job->weights = x->inputs[1]->constant ? x->inputs[1] : NULL;
    }
    return result;
}

/* Only batch axes are outer: a large matrix has been cut into tiles already. */
static view place_panel(layout *layout, node *x)
{
    view result;
    job *job = add_job(layout, x, NULL, x->input_count, &result);
    job->step.first_pivot = x->parameters->axis;
    job->step.upper = x->parameters->triangle & SOLVE_UPPER;
    job->step.unit = x->parameters->triangle & SOLVE_UNIT;
    for (int i = 0; i < x->input_count; i++)
        add_permuted(job, input_view(layout, x, i), NULL);
    job_set_outer(job, x->shape.rank - 2);
    return result;
}

/* A user's kernel sees dense tensors in their own shapes. */
static view place_custom(layout *layout, node *x)
{
    weft_tiling tiling = custom_tiling(x);
    view sources[MAX_OPERANDS];
    for (int i = 0; i < x->input_count; i++) {
        sources[i] = *input_view(layout, x, i);
        if (!node_count(x->inputs[i])) /* it has no tiles, and any address will do */
            sources[i] = layout_constant(layout, emit_real(layout->graph, x->inputs[i]->dtype, 0));
        else if (!operand_is_dense(&sources[i].operand))
            sources[i] = place_copy(layout, &sources[i], NULL);
        sources[i].operand.shape = x->inputs[i]->shape;
        operand_make_dense(&sources[i].operand);
    }
    view result;
    job *job = add_job(layout, x, NULL, x->input_count, &result);
    job_keep_outer(job, tiling.axes);
    job->step.custom = x->parameters->custom;
    job->step.custom.cost = tiling.cost;
    for (int i = 0; i < x->input_count; i++)
        job_add_operand(job, &sources[i], tiling.follows[i]);
    return result;
}

view place_primitive(layout *layout, node *x)
{
    static view (*const rules[PRIMITIVE_COUNT])(struct layout *, node *) = {
        [NODE_COPY] = place_nan_check,      [NODE_CONCAT] = place_along_axis,
        [NODE_EMBED] = place_embed,         [NODE_REDUCE] = place_reduction,
        [NODE_ARGREDUCE] = place_reduction, [NODE_PREFIX] = place_rows,
        [NODE_GATHER] = place_gather,       [NODE_SCATTER] = place_along_axis,
        [NODE_MATMUL] = place_matmul,       [NODE_CONV] = place_window,
        [NODE_POOL] = place_window,         [NODE_UNFOLD] = place_window,
        [NODE_FOLD] = place_window,         [NODE_SOFTMAX] = place_rows,
        [NODE_NORMALIZE] = place_rows,      [NODE_SORT] = place_rows,
        [NODE_CUSTOM] = place_custom,       [NODE_ATTENTION] = place_attention};
    return primitive_is_panel((primitive)x->kind) ? place_panel(layout, x)
                                                  : rules[x->kind](layout, x);
}
