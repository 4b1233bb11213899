#include "graph/program/upgrade_scan.h"

#include <string.h>

/* The opset of the nodes that are made here: the first whose Pad takes axes. */
enum { NEW_OPSET = 18 };

/* The outer Scan's body while it is built. As with the builder, errors are left in the model. */
typedef struct sample {
    weft_graph *body;
    size_t number, name_count;
} sample;

bool is_batched_scan(const weft_node *node)
{
    int opset = node->opset ? node->opset : model_opset(node->graph->model, "");
    return !*node->domain && !strcmp(node->op, "Scan") && opset == BATCHED_SCAN_OPSET;
}

/* Returns NULL when out of memory, which the builder then reports. */
static const char *new_name(sample *sample)
{
    return arena_format(&sample->body->model->arena, "Scan#%zu/%zu", sample->number,
                        sample->name_count++);
}

static const char *add_input(sample *sample)
{
    const char *name = new_name(sample);
    weft_graph_input(sample->body, name, WEFT_UNDEFINED, NULL);
    return name;
}

static const char *add_vector(sample *sample, int64_t only)
{
    const char *name = new_name(sample);
    weft_graph_constant(sample->body, name, &(weft_tensor){WEFT_INT64, {1, {1}}, &only});
    return name;
}

/* Every op here takes one attribute at most, which is an integer. */
static const char *add_op(sample *sample, const char *op, const char *const *inputs,
                          const char *attribute, int64_t value)
{
    const char *name = new_name(sample);
    weft_node *added = weft_graph_node(sample->body, op, inputs, WEFT_NAMES(name));
    if (added)
        added->opset = NEW_OPSET;
    if (attribute)
        weft_node_set_int(added, attribute, value);
    return name;
}

/* Cuts the sequences to the sample's length, and returns the pads that undo that. */
static const char *cut_to_length(sample *sample, const char *length, const char **sequences,
                                 size_t count)
{
    const char *zero = add_vector(sample, 0);
    const char *end = add_op(sample, "Unsqueeze", WEFT_NAMES(length, zero), NULL, 0);
    const char *whole = add_op(sample, "Shape", WEFT_NAMES(sequences[0]), "end", 1);
    for (size_t i = 0; i < count; i++)
        sequences[i] = add_op(sample, "Slice", WEFT_NAMES(sequences[i], zero, end), NULL, 0);
    const char *kept = add_op(sample, "Shape", WEFT_NAMES(sequences[0]), "end", 1);
    const char *rest = add_op(sample, "Sub", WEFT_NAMES(whole, kept), NULL, 0);
    return add_op(sample, "Concat", WEFT_NAMES(zero, rest), "axis", 0);
}

static weft_error *connect_inner(sample *sample, weft_node *inner, bool has_lengths, size_t scanned)
{
    arena *arena = &sample->body->model->arena;
    inner->inputs = arena_alloc(arena, inner->input_count, sizeof(char *));
    inner->outputs = arena_alloc(arena, inner->output_count, sizeof(char *));
    if (!inner->inputs || !inner->outputs)
        return error_no_memory();
    size_t carried = inner->input_count - scanned;
    const char *length = has_lengths ? add_input(sample) : NULL;
    for (size_t i = 0; i < inner->input_count; i++)
        inner->inputs[i] = add_input(sample);
    const char *pads =
        length ? cut_to_length(sample, length, inner->inputs + carried, scanned) : NULL;
    for (size_t i = 0; i < inner->output_count; i++) {
        const char *result = inner->outputs[i] = new_name(sample);
        if (pads && i >= carried)
            result =
                add_op(sample, "Pad", WEFT_NAMES(result, pads, "", add_vector(sample, 0)), NULL, 0);
        weft_graph_output(sample->body, result, WEFT_UNDEFINED, NULL);
    }
    return model_error(sample->body->model);
}

weft_error *unbatch_scan(weft_node *scan, size_t number, weft_node **inner)
{
    const attribute *scanned = model_attribute(scan, "num_scan_inputs");
    if (!scanned || scanned->kind != ATTRIBUTE_INT || scanned->reference || scanned->ints[0] < 1 ||
        (size_t)scanned->ints[0] >= scan->input_count)
        return error_new(WEFT_INVALID, "expected attribute 'num_scan_inputs' to count from 1 to "
                                       "all of the inputs after sequence_lens");
    bool has_lengths = *scan->inputs[0];
    weft_node original = *scan;
    original.input_count--;
    original.opset = scan->opset = NEW_OPSET;
    scan->inputs += !has_lengths;
    scan->input_count -= !has_lengths;
    scan->attributes = NULL;
    scan->attribute_count = scan->attribute_capacity = 0;
    weft_node_set_int(scan, "num_scan_inputs", (int64_t)scan->input_count);
    sample sample = {weft_node_set_graph(scan, "body"), number};
    TRY(model_error(scan->graph->model));
    *inner = model_copy_node(sample.body, &original);
    return *inner ? connect_inner(&sample, *inner, has_lengths, (size_t)scanned->ints[0])
                  : error_no_memory();
}
