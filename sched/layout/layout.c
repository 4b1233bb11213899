#include "sched/layout/layout.h"

#include "graph/ir/emit.h"
#include "graph/passes/rounding.h"
#include "sched/layout/epilogue.h"
#include "sched/layout/fused_step.h"
#include "sched/layout/halves.h"
#include "sched/layout/rules.h"
#include "sched/layout/weight_slice.h"

static buffer *new_buffer(layout *layout, weft_dtype dtype, const weft_shape *shape)
{
    buffer *buffer = graph_alloc(layout->graph, 1, sizeof *buffer);
    *buffer = (struct buffer){.dtype = dtype, .shape = *shape};
    return buffer;
}

view layout_constant(layout *layout, node *x)
{
    buffer *buffer = new_buffer(layout, x->dtype, &x->shape);
    buffer->constant = x;
    return view_of_buffer(buffer);
}

scheduled_step *layout_add_step(layout *layout, primitive primitive, weft_dtype dtype,
                                const weft_shape *shape, const int *order, int room, view *result)
{
    graph *graph = layout->graph;
    step_list *list = &layout->list;
    scheduled_step *scheduled = graph_alloc(graph, 1, sizeof *scheduled);
    size_t operand_count = (size_t)room + 1;
    *scheduled = (struct scheduled_step){
        .step = {.primitive = primitive,
                 .operands = graph_alloc(graph, operand_count, sizeof(operand))},
        .buffers = graph_alloc(graph, operand_count, sizeof(buffer *)),
        .offsets = graph_alloc(graph, operand_count, sizeof(int64_t)),
        .origin = graph->origin,
        .leading = 1,
        .index = list->count};
    graph_reserve(graph, &list->steps, &list->capacity, list->count + 1,
                  sizeof(struct scheduled_step *));
    list->steps[list->count++] = scheduled;

    *result = view_of_buffer(new_buffer(layout, dtype, shape));
    result->buffer->writer = scheduled;
    view stored = view_permute(result, order);
    operand_make_dense(&stored.operand);
    for (int axis = 0; order && axis < shape->rank; axis++)
        result->operand.strides[order[axis]] = stored.operand.strides[axis];
    scheduled_add_operand(scheduled, &stored, 0);
    return scheduled;
}

int scheduled_add_operand(scheduled_step *scheduled, const view *view, int follows)
{
    int index = scheduled->step.operand_count++;
    scheduled->buffers[index] = view->buffer;
    scheduled->offsets[index] = view->offset;
    scheduled->step.operands[index] = view->operand;
    scheduled->step.operands[index].follows = follows;
    return index;
}

void scheduled_add_permuted(scheduled_step *scheduled, const view *source, const int *order)
{
    view permuted = view_permute(source, order);
    scheduled_add_operand(scheduled, &permuted, 0);
}

void scheduled_set_outer(scheduled_step *scheduled, int outer)
{
    step *step = &scheduled->step;
    const weft_shape *shape = &step->operands[0].shape;
    for (int axis = 0; axis < outer && scheduled->leading == 1; axis++)
        scheduled->leading = shape->dims[axis];
    step->outer = operands_merge_axes(step->operands, step->operand_count, 0, outer, 0);
    /* Kernels expect an axis, so a scalar result gets one of length 1. */
    bool needs_axis = shape->rank == 0;
    for (int i = 0; i < step->operand_count; i++) {
        operand *operand = &step->operands[i];
        operand->follows = step->outer + needs_axis;
        for (int axis = operand->shape.rank; needs_axis && axis >= 0; axis--) {
            operand->shape.dims[axis] = axis ? operand->shape.dims[axis - 1] : 1;
            operand->strides[axis] = axis ? operand->strides[axis - 1] : 1;
        }
        operand->shape.rank += needs_axis;
    }
    step->outer += needs_axis;
}

bool layout_folds(const layout *layout, const node *x)
{
    return x->kind == NODE_CONSTANT || (x->constant && layout->graph->settings.fold) ||
           node_is_weight_slice(x);
}

static view lay_out_view(layout *layout, node *x)
{
    const node_layout *source = layout_of(layout, x->inputs[0]);
    view result;
    if (view_apply(source->view, x, &result)) {
        layout_of(layout, x)->is_open =
            source->is_open && (x->kind == NODE_RESHAPE || x->kind == NODE_TRANSPOSE);
        return result;
    }
    if (layout_folds(layout, x))
        return layout_constant(layout, emit_cast(x, source->view->operand.dtype));
    view dense = lay_out_copy(layout, source->view, NULL);
    view_apply(&dense, x, &result);
    return result;
}

static bool inputs_have_views(const layout *layout, const node *x)
{
    bool have = true;
    for (int i = 0; i < x->input_count; i++)
        have &= layout_of(layout, x->inputs[i])->view != NULL;
    return have;
}

static void lay_out_node(layout *layout, node *x)
{
    node_layout *own = layout_of(layout, x);
    layout->graph->origin = x->origin;
    if (!own->is_stored && !own->values)
        return;
    view result;
    if (node_is_view(x) && inputs_have_views(layout, x)) {
        result = lay_out_view(layout, x);
    } else if (halves_skip_cast(layout, x) && !(own->is_output && node_widens_half(x))) {
        result = *layout_of(layout, x->inputs[0])->view;
        own->is_open = layout_of(layout, x->inputs[0])->is_open;
    } else if (layout_folds(layout, x)) {
        result = layout_constant(layout, x);
    } else if (x->kind == NODE_INPUT) {
        result = view_of_buffer(new_buffer(layout, x->dtype, &x->shape));
        layout->list.inputs[x->parameters->input_index] = result.buffer;
    } else if (x->kind != NODE_MAP && own->is_stored && inputs_have_views(layout, x)) {
        halves_choose_operands(layout, x);
        lay_out_primitive(layout, x, &result);
        own->is_open = layout->settings.fuse && dtype_in(x->dtype, DTYPES_REAL) &&
                       (x->kind == NODE_MATMUL || x->kind == NODE_CONV);
    } else {
        const view *product = x->kind == NODE_MAP ? epilogue_absorb(layout, x) : NULL;
        if (!product && !own->is_stored)
            return;
        result = product ? *product : fused_step_add(layout, x);
        own->is_open = product;
    }
    if (x->kind == NODE_MAP && x->parameters->computation > 0 && result.buffer->writer)
        result.buffer->writer->computation = x->parameters->computation;
    if (x->cyclic.tile_rows && x->shape.rank && result.buffer->writer && !node_is_view(x)) {
        result.buffer->writer->cyclic = x->cyclic;
        result.buffer->writer->cyclic_columns = x->shape.dims[x->shape.rank - 1];
    }
    own->is_open &= own->uses == 1 && !own->is_output;
    own->view = graph_alloc(layout->graph, 1, sizeof result);
    *own->view = result;
}

/* An output is a whole buffer, row-major in its own shape. */
static buffer *lay_out_output(layout *layout, const node *x)
{
    layout->graph->origin = x->origin;
    view *view = halves_widened(layout, x);
    buffer *buffer = view->buffer;
    bool is_whole = !buffer->constant && operand_is_dense(&view->operand) &&
                    shape_count(&buffer->shape) == node_count(x);
    bool can_take_shape = buffer->writer && !buffer->is_output;
    if (!node_count(x))
        buffer = new_buffer(layout, x->dtype, &x->shape);
    else if (!is_whole || !(can_take_shape || shape_equal(&buffer->shape, &x->shape)))
        buffer = lay_out_copy(layout, view, NULL).buffer;
    buffer->shape = x->shape;
    buffer->is_output = true;
    return buffer;
}

step_list layout_function(const function *function, layout_settings settings)
{
    graph *graph = function->graph;
    size_t count = 0;
    node **nodes = graph_ancestors(graph, function->outputs, function->output_count, NULL, &count);
    layout layout = {graph,
                     settings,
                     graph_alloc(graph, graph->node_count, sizeof(node_layout)),
                     {.inputs = graph_alloc(graph, function->input_count, sizeof(buffer *)),
                      .outputs = graph_alloc(graph, function->output_count, sizeof(buffer *))}};
    for (size_t i = 0; i < count; i++)
        for (int j = 0; j < nodes[i]->input_count; j++)
            layout_of(&layout, nodes[i]->inputs[j])->uses++;
    for (size_t i = 0; i < function->output_count; i++) {
        layout_of(&layout, function->outputs[i])->uses++;
        layout_of(&layout, function->outputs[i])->is_output = true;
    }
    if (graph->settings.has_accelerators && graph->settings.fold)
        layout.half_targets = rounding_targets(graph, function, nodes, count);
    fuse_choose(&layout, nodes, count);
    for (size_t i = 0; i < count; i++)
        lay_out_node(&layout, nodes[i]);
    for (size_t i = 0; i < function->output_count; i++)
        layout.list.outputs[i] = lay_out_output(&layout, function->outputs[i]);
    graph->origin = NULL;
    return layout.list;
}
