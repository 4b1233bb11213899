#include "graph/ops/custom.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#include "base/fork.h"

_Static_assert(WEFT_MAX_OP_INPUTS < MAX_OPERANDS, "a step holds the inputs and the result");

typedef struct registered_op {
    op_entry entry; /* first, so that a pointer to it leads back here */
    const weft_op *op;
    struct registered_op *_Atomic next;
} registered_op;

/* In the order of registration. Entries are only ever added, so readers take no lock. */
static registered_op *_Atomic entries;

/* Nodes */

/* The question about one output, for a rule. `inputs` has room for the draft's. */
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

/* With `like`, the output has that node's type and shape, and the shape rule is not asked. */
static node *emit_custom(custom_output custom, node **inputs, int input_count, const node *like)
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

/* Kernels meet no storage type: inputs are widened, and float32 results are narrowed again. */
static void lower_custom(lowering *op)
{
    const weft_op *definition = ((const registered_op *)op->entry)->op;
    weft_dtype first_floating = WEFT_UNDEFINED;
    for (size_t i = 0; i < op->input_count; i++) {
        if (!first_floating && dtype_in(op->inputs[i]->dtype, DTYPES_FLOATING))
            first_floating = op->inputs[i]->dtype;
        op->inputs[i] = emit_widen(op->inputs[i]);
        emit_check_type(op->inputs[i], DTYPES_ANY);
    }
    for (size_t i = 0; i < op->output_count; i++) {
        node *y = emit_custom((custom_output){definition, op->source, (int64_t)i}, op->inputs,
                              (int)op->input_count, NULL);
        bool narrows = y->dtype == WEFT_FLOAT32 && dtype_in(first_floating, DTYPES_NARROW_REAL);
        op->outputs[i] = narrows ? emit_cast(y, first_floating) : y;
    }
}

node *vjp_custom(node *y, node *cotangent, int index)
{
    const custom_output *custom = &y->parameters->custom;
    if (!custom->op->gradients)
        graph_fail(y->graph, WEFT_UNSUPPORTED, "this op has no gradient%s",
                   (size_t)y->input_count > custom->node->input_count ? " of so high an order"
                                                                      : "");
    node *inputs[MAX_OPERANDS];
    memcpy((void *)inputs, (const void *)y->inputs, (size_t)y->input_count * sizeof(node *));
    inputs[y->input_count] = y;
    inputs[y->input_count + 1] = cotangent;
    return emit_custom((custom_output){&custom->op->gradients[custom->index], custom->node, index},
                       inputs, y->input_count + 2, y->inputs[index]);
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

/* The registry */

static bool is_named(const op_entry *entry, const char *domain, const char *name)
{
    return !strcmp(entry->name, name) && !strcmp(entry->domain, domain);
}

static weft_error *append(const weft_op *op)
{
    int since = op->version ? op->version : 1;
    registered_op *_Atomic *link = &entries;
    for (const registered_op *old; (old = *link); link = &(*link)->next)
        if (is_named(&old->entry, op->domain, op->name) && old->entry.since == since)
            return old->op == op
                       ? NULL
                       : error_new(WEFT_INVALID, "version %d is registered already", since);
    registered_op *added = memory_zeroed(1, sizeof *added);
    if (!added)
        return error_no_memory();
    added->op = op;
    added->entry = (op_entry){.name = op->name,
                              .domain = op->domain,
                              .since = since,
                              .min_inputs = op->input_count,
                              .max_inputs = op->input_count,
                              .max_outputs = op->output_count,
                              .types = DTYPES_ANY,
                              .flags = OP_CUSTOM | (op->gradients ? 0 : OP_NO_GRADIENT),
                              .lower = lower_custom,
                              .description = op->description};
    *link = added;
    return NULL;
}

weft_error *custom_register(const weft_op *op)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    process_lock(&lock);
    weft_error *error = append(op);
    process_unlock(&lock);
    return error;
}

const op_entry *custom_find(const char *domain, const char *name, int opset)
{
    const op_entry *newest = NULL;
    for (const registered_op *registered_op = entries; registered_op && domain;
         registered_op = registered_op->next) {
        const op_entry *entry = &registered_op->entry;
        if (is_named(entry, domain, name) && entry->since <= opset &&
            (!newest || entry->since > newest->since))
            newest = entry;
    }
    return newest;
}

const op_entry *custom_at(size_t index)
{
    for (const registered_op *registered_op = entries; registered_op;
         registered_op = registered_op->next)
        if (index-- == 0)
            return &registered_op->entry;
    return NULL;
}
