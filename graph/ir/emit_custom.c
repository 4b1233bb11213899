#include "graph/ir/emit_custom.h"

#include <math.h>
#include <string.h>

_Static_assert(WEFT_MAX_OP_INPUTS <= MAX_INPUTS, "a node holds the inputs");

/* Describes one output to the user's shape or tiling rule. `inputs` has room for the draft's
 * inputs. */
static weft_call call_about(const node *draft, weft_tensor *inputs)
{
    const custom_output *custom = &draft->parameters->custom;
    for (int i = 0; i < draft->input_count; i++)
        inputs[i] = (weft_tensor){draft->inputs[i]->dtype, draft->inputs[i]->shape};
    return (weft_call){.node = custom->node,
                       .inputs = inputs,
                       .input_count = draft->input_count,
                       .output_index = (int)custom->index,
                       .output = {draft->dtype, draft->shape},
                       .context = custom->op->context};
}

node *emit_custom(custom_output custom, node **inputs, int input_count, const node *like)
{
    graph *graph = inputs[0]->graph;
    /* The union is larger than this member, and all of it is digested. */
    node_parameters parameters;
    memset(&parameters, 0, sizeof parameters);
    parameters.custom = custom;
    node draft = {.kind = NODE_CUSTOM,
                  .inputs = inputs,
                  .input_count = input_count,
                  .parameters = &parameters};
    weft_tensor described[MAX_OPERANDS];
    weft_call call = call_about(&draft, described);
    weft_tensor output = like ? (weft_tensor){like->dtype, like->shape} : call.output;
    if (!like)
        graph_check(graph, custom.op->shape(&call, &output));
    if (!dtype_in(output.dtype, DTYPES_ANY))
        graph_fail(graph, WEFT_UNSUPPORTED, "its shape rule gave output %d the type %s",
                   call.output_index, weft_dtype_name(output.dtype));
    draft.dtype = output.dtype;
    draft.shape = output.shape;
    return emit_node(graph, &draft);
}

weft_tiling custom_tiling(const node *x)
{
    weft_tensor described[MAX_OPERANDS];
    weft_call call = call_about(x, described);
    weft_tiling tiling = {0};
    const weft_op *op = x->parameters->custom.op;
    if (op->tile)
        op->tile(&call, &tiling);
    graph_check(x->graph, CHECK_RESERVED(&tiling));
    if (tiling.axes < 0 || tiling.axes > x->shape.rank)
        graph_fail(x->graph, WEFT_INVALID, "its tiling rule cuts %d axes of an output of shape %s",
                   tiling.axes, shape_text(&x->shape).text);
    for (int i = 0; i < x->input_count; i++) {
        const weft_shape *shape = &x->inputs[i]->shape;
        int follows = tiling.follows[i];
        if (follows < 0 || follows > min_int(tiling.axes, shape->rank) ||
            memcmp(shape->dims, x->shape.dims, (size_t)follows * sizeof *shape->dims) != 0)
            graph_fail(x->graph, WEFT_INVALID,
                       "its tiling rule has input %d, of shape %s, follow %d of the %d axes that "
                       "it cuts in an output of shape %s",
                       i, shape_text(shape).text, follows, tiling.axes, shape_text(&x->shape).text);
    }
    tiling.cost = fmin(fmax(tiling.cost, 0), (double)MAX_ELEMENTS);
    return tiling;
}
