#include "sched/layout/halves.h"

#include "graph/ir/emit.h"

weft_dtype halves_target(const layout *layout, const node *x)
{
    return layout->half_targets && layout->half_targets[x->id] ? layout->half_targets[x->id]
                                                               : x->dtype;
}

bool halves_skip_cast(const layout *layout, const node *x)
{
    if (!layout->half_targets || !node_is_call(x, SCALAR_CAST))
        return false;
    const view *source = layout_of(layout, x->inputs[0])->view;
    return source &&
           (node_widens_half(x) || (node_rounds_to_half(x) && source->operand.dtype == x->dtype));
}

/* Adds a step that widens the distinct elements of a view, in the order of their memory. */
static view lay_out_widening(layout *layout, const view *source)
{
    static const instruction widen = {SCALAR_CAST, WEFT_FLOAT32, {1}};
    view distinct = *source, result;
    weft_shape *shape = &distinct.operand.shape;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] = distinct.operand.strides[axis] ? shape->dims[axis] : 1;
    int order[MAX_RANK];
    view_memory_order(&distinct, order);
    scheduled_step *scheduled =
        layout_add_step(layout, PRIMITIVE_MAP, WEFT_FLOAT32, shape, order, 1, &result);
    scheduled_add_permuted(scheduled, &distinct, order);
    scheduled_set_outer(scheduled, shape->rank);
    scheduled->step.program = &widen;
    scheduled->step.instruction_count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        result.operand.strides[axis] *= shape->dims[axis] == source->operand.shape.dims[axis];
    result.operand.shape = source->operand.shape;
    return result;
}

view *halves_widened(layout *layout, const node *x)
{
    node_layout *own = layout_of(layout, x);
    if (own->view->operand.dtype == x->dtype)
        return own->view;
    if (own->widened)
        return own->widened;
    view *wide = own->widened = graph_alloc(layout->graph, 1, sizeof *wide);
    node *constant = own->view->buffer->constant;
    if (constant) {
        *wide = *own->view;
        wide->buffer = layout_constant(layout, emit_widen(constant)).buffer;
        wide->operand.dtype = x->dtype;
    } else {
        *wide = lay_out_widening(layout, own->view);
    }
    return wide;
}

static bool only_moves(const node *x)
{
    if (x->kind == NODE_COPY)
        return !x->parameters->nan_check && x->dtype == x->inputs[0]->dtype;
    return x->kind == NODE_CONCAT || x->kind == NODE_EMBED || x->kind == NODE_GATHER ||
           x->kind == NODE_UNFOLD || (x->kind == NODE_SCATTER && node_function(x) == SCALAR_CAST);
}

/* The half in which x's step can read all its real inputs, apart from a mask; or else x's type. */
static weft_dtype common_half(const layout *layout, const node *x)
{
    enum { MASK = 3 };
    if (x->dtype != WEFT_FLOAT32 || x->cyclic.tile_rows ||
        !(only_moves(x) || primitive_reads_halves((primitive)x->kind)))
        return x->dtype;
    weft_dtype dtype = layout_of(layout, x->inputs[0])->view->operand.dtype;
    for (int i = 1; i < (x->kind == NODE_ATTENTION ? MASK : x->input_count); i++)
        if (x->inputs[i]->dtype == x->dtype &&
            layout_of(layout, x->inputs[i])->view->operand.dtype != dtype)
            return x->dtype;
    return dtype;
}

void halves_choose_operands(layout *layout, const node *x)
{
    weft_dtype dtype = common_half(layout, x);
    for (int i = 0; i < x->input_count; i++) {
        const view *given = layout_of(layout, x->inputs[i])->view;
        bool is_kept = x->dtype == WEFT_FLOAT32 && given->operand.dtype == dtype;
        layout->inputs[i] = is_kept ? given : halves_widened(layout, x->inputs[i]);
    }
    layout->result_dtype = only_moves(x) || halves_target(layout, x) == dtype ? dtype : x->dtype;
}
