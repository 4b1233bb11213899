#include "graph/export/trace.h"

#include "graph/autodiff/reverse.h"
#include "graph/export/reverse.h"
#include "graph/program/sparse_slots.h"

static node *tensor_value(exporter *exporter, size_t slot)
{
    node *x = trace_value(exporter, slot);
    if (!x || x->kind == NODE_SEQUENCE)
        graph_fail(exporter->graph, WEFT_UNSUPPORTED,
                   "only tensors can pass through an exported loop, branch or gradient");
    return x;
}

/* A condition or a trip count; NULL if it is left out. */
static node *scalar_value(exporter *exporter, size_t slot, weft_dtype dtype)
{
    node *x = slot ? tensor_value(exporter, slot) : NULL;
    if (x && (x->dtype != dtype || node_count(x) != 1))
        graph_fail(exporter->graph, WEFT_INVALID, "expected one %s, got %s %s",
                   weft_dtype_name(dtype), weft_dtype_name(x->dtype), shape_text(&x->shape).text);
    return x ? emit_reshape(x, SCALAR_SHAPE) : NULL;
}

static void expect_alike(const node *a, const node *b, const char *what)
{
    emit_check_same_type(a, b);
    if (!shape_equal(&a->shape, &b->shape))
        graph_fail(a->graph, WEFT_UNSUPPORTED, "%s has two shapes, %s and %s: pad it to one", what,
                   shape_text(&a->shape).text, shape_text(&b->shape).text);
}

/* Bodies nest no deeper than MAX_NESTING. NOLINTBEGIN(misc-no-recursion) */
static node **trace_body(exporter *exporter, const statement *owner, const block *body)
{
    for (size_t i = 0; i < body->statement_count; i++)
        (exporter->trace ? exporter->trace : trace_statement)(exporter, &body->statements[i]);
    exporter->graph->origin = owner->source;
    node **outputs = graph_alloc(exporter->graph, body->output_count, sizeof(node *));
    for (size_t i = 0; i < body->output_count; i++)
        outputs[i] = tensor_value(exporter, body->outputs[i]);
    return outputs;
}

static region *open_region(exporter *exporter, const statement *statement)
{
    region *region = graph_alloc(exporter->graph, 1, sizeof *region);
    region->origin = statement->source;
    for (size_t i = 0; i < statement->capture_count; i++)
        region_capture(exporter, region, tensor_value(exporter, statement->captures[i]));
    return region;
}

/* Traces one body, with the captured slots bound to their stand-ins inside the region. After a
 * failure the slots keep those stand-ins, which compute the same. */
static node **trace_inside(exporter *exporter, const statement *statement, const region *region,
                           int which)
{
    for (size_t i = 0; i < statement->capture_count; i++)
        exporter->values[statement->captures[i]] = region->captured.items[i].inner;
    node **outputs = trace_body(exporter, statement, statement->bodies[which]);
    for (size_t i = 0; i < statement->capture_count; i++)
        exporter->values[statement->captures[i]] = region->captured.items[i].outer;
    return outputs;
}

static void give(exporter *exporter, const statement *statement, size_t index, node *x)
{
    if (statement->outputs[index])
        exporter->values[statement->outputs[index]] = x;
}

static void trace_if(exporter *exporter, const statement *statement)
{
    node *condition = scalar_value(exporter, statement->inputs[0], WEFT_BOOL);
    if (condition->constant) {
        const block *taken = statement->bodies[!trace_integer(exporter, statement->inputs[0])];
        node **outputs = trace_body(exporter, statement, taken);
        for (size_t i = 0; i < statement->output_count; i++)
            give(exporter, statement, i, outputs[i]);
        return;
    }
    region *branch = open_region(exporter, statement);
    branch->condition = condition;
    node **chosen = trace_inside(exporter, statement, branch, 0);
    node **otherwise = trace_inside(exporter, statement, branch, 1);
    for (size_t i = 0; i < statement->output_count; i++) {
        expect_alike(chosen[i], otherwise[i], "a result of the branches");
        passages_add(exporter->graph, &branch->emitted,
                     (passage){.given = chosen[i], .otherwise = otherwise[i]});
    }
    region_close(exporter, branch);
    for (size_t i = 0; i < statement->output_count; i++)
        give(exporter, statement, i, branch->emitted.items[i].result);
}

/* Loops */

/* Opens a loop that carries the statement's inputs from `first` up to `end`, each as the body's
 * input of the same index. */
static region *open_loop(exporter *exporter, const statement *statement, size_t first, size_t end)
{
    region *loop = open_region(exporter, statement);
    loop->index = opaque_input(exporter, WEFT_INT64, SCALAR_SHAPE);
    for (size_t i = first; i < end; i++) {
        node *outer = tensor_value(exporter, statement->inputs[i]);
        node *inner = opaque_input(exporter, outer->dtype, &outer->shape);
        exporter->values[statement->bodies[0]->inputs[i]] = inner;
        passages_add(exporter->graph, &loop->carried, (passage){outer, inner});
    }
    return loop;
}

/* `given` has what the body gives for each of the statement's outputs. */
static void close_loop(exporter *exporter, const statement *statement, region *loop, node **given)
{
    graph *graph = exporter->graph;
    size_t carried = loop->carried.count;
    for (size_t i = 0; i < carried; i++) {
        expect_alike(loop->carried.items[i].inner, given[i], "a carried value");
        loop->carried.items[i].given = given[i];
    }
    for (size_t i = carried; i < statement->output_count; i++)
        passages_add(graph, &loop->emitted, (passage){.given = given[i]});
    if (loop->condition)
        passages_add(graph, &loop->carried,
                     (passage){emit_integer(graph, WEFT_INT64, 0),
                               opaque_input(exporter, WEFT_INT64, SCALAR_SHAPE),
                               FORMULA("a + 1", loop->index)});
    region_close(exporter, loop);
    loop->count = loop->condition ? loop->carried.items[carried].result : loop->trips;
    for (size_t i = 0; i < statement->output_count; i++)
        give(exporter, statement, i,
             (i < carried ? &loop->carried.items[i] : &loop->emitted.items[i - carried])->result);
    for (size_t i = carried; i < statement->output_count && loop->length < 0; i++)
        if (statement->outputs[i])
            exporter->unsized[statement->outputs[i]] =
                "it is a scan output of a Loop whose length only a run can tell: give the trip "
                "count's value, or carry a running total instead";
}

static bool is_true(const node *x)
{
    double value = 0;
    return node_is_uniform(x, &value) && value != 0;
}

static void trace_loop(exporter *exporter, const statement *statement)
{
    const block *body = statement->bodies[0];
    node *truth = emit_integer(exporter->graph, WEFT_BOOL, 1);
    region *loop = open_loop(exporter, statement, 2, statement->input_count);
    loop->trips = scalar_value(exporter, statement->inputs[0], WEFT_INT64);
    loop->condition = scalar_value(exporter, statement->inputs[1], WEFT_BOOL);
    exporter->values[body->inputs[0]] = loop->index;
    exporter->values[body->inputs[1]] = truth;
    node **given = trace_inside(exporter, statement, loop, 0);

    node *goes_on = emit_reshape(given[0], SCALAR_SHAPE);
    if (loop->trips && (!loop->condition || (is_true(loop->condition) && is_true(goes_on)))) {
        loop->condition = NULL;
    } else {
        emit_check_type(goes_on, DTYPES_BOOL);
        loop->condition = loop->condition ? loop->condition : truth;
        loop->goes_on = goes_on;
    }
    bool is_fixed = loop->trips && !loop->condition && loop->trips->constant;
    loop->length = is_fixed ? max_int(trace_integer(exporter, statement->inputs[0]), 0) : -1;
    close_loop(exporter, statement, loop, given + 1);
}

static int64_t scan_setting(const statement *scan, const node *x, const char *name, size_t index,
                            int64_t limit)
{
    const attribute *list = model_attribute(scan->source, name);
    if (!list)
        return 0;
    if (list->kind != ATTRIBUTE_INTS || list->count <= index || list->ints[index] < -limit ||
        list->ints[index] >= limit)
        graph_fail(x->graph, WEFT_INVALID, "attribute %s: entry %zu is missing or out of range",
                   name, index);
    return list->ints[index] + (list->ints[index] < 0 ? limit : 0);
}

/* Moves a scanned axis to the front, in the direction of the scan; or back. */
static node *turn_axis(const statement *scan, node *x, bool is_input, size_t index)
{
    if (!x->shape.rank)
        graph_fail(x->graph, WEFT_INVALID, "scan input %zu: expected a tensor with an axis", index);
    int axis = (int)scan_setting(scan, x, is_input ? "scan_input_axes" : "scan_output_axes", index,
                                 x->shape.rank);
    if (is_input)
        x = emit_move_axis(x, axis, 0);
    if (scan_setting(scan, x, is_input ? "scan_input_directions" : "scan_output_directions", index,
                     2))
        x = emit_reverse(x, 0);
    return is_input ? x : emit_move_axis(x, 0, axis);
}

static void trace_scan(exporter *exporter, const statement *statement)
{
    size_t carried = statement->input_count -
                     (size_t)model_attribute(statement->source, "num_scan_inputs")->ints[0];
    region *loop = open_loop(exporter, statement, 0, carried);
    for (size_t i = carried; i < statement->input_count; i++) {
        node *rows =
            turn_axis(statement, tensor_value(exporter, statement->inputs[i]), true, i - carried);
        if (i > carried && rows->shape.dims[0] != loop->length)
            graph_fail(exporter->graph, WEFT_INVALID, "the scan inputs differ in length");
        loop->length = rows->shape.dims[0];
        weft_shape shape = {rows->shape.rank - 1};
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = rows->shape.dims[axis + 1];
        node *row = opaque_input(exporter, rows->dtype, &shape);
        exporter->values[statement->bodies[0]->inputs[i]] = row;
        passages_add(exporter->graph, &loop->scanned, (passage){rows, row});
    }
    loop->trips = emit_integer(exporter->graph, WEFT_INT64, loop->length);
    close_loop(exporter, statement, loop, trace_inside(exporter, statement, loop, 0));
    for (size_t i = 0; i < loop->emitted.count; i++)
        give(exporter, statement, carried + i,
             turn_axis(statement, loop->emitted.items[i].result, false, i));
}

/* A sequence's length is known here, so the body is traced once for each item. */
static void trace_sequence_map(exporter *exporter, const statement *statement)
{
    graph *graph = exporter->graph;
    const block *body = statement->bodies[0];
    const node *first = trace_value(exporter, statement->inputs[0]);
    if (first->kind != NODE_SEQUENCE)
        graph_fail(graph, WEFT_INVALID, "input 0: expected a sequence, got a tensor");
    node_list *results = graph_alloc(graph, statement->output_count, sizeof *results);
    for (int item = 0; item < first->input_count; item++) {
        for (size_t i = 0; i < statement->input_count; i++) {
            node *x = trace_value(exporter, statement->inputs[i]);
            if (x->kind == NODE_SEQUENCE && x->input_count != first->input_count)
                graph_fail(graph, WEFT_INVALID, "the sequences differ in length");
            exporter->values[body->inputs[i]] = x->kind == NODE_SEQUENCE ? x->inputs[item] : x;
        }
        node **given = trace_body(exporter, statement, body);
        for (size_t i = 0; i < statement->output_count; i++)
            node_list_add(graph, &results[i], given[i]);
    }
    for (size_t i = 0; i < statement->output_count; i++) {
        weft_dtype dtype =
            results[i].count ? results[i].items[0]->dtype : body->source->outputs[i].declared.dtype;
        give(
            exporter, statement, i,
            emit_sequence(graph, dtype ? dtype : first->dtype, results[i].items, results[i].count));
    }
}

/* The gradient in a sparse initializer has its pattern, as it has in a run. */
static node *keep_to_pattern(exporter *exporter, size_t slot, node *gradient)
{
    const model_tensor *stored = exporter->program->slots[slot].stored;
    if (!stored || !stored_is_sparse_matrix(stored) || exporter->values[slot]->kind != NODE_RESHAPE)
        return gradient;
    node *places = emit_stored(exporter->graph, stored->places);
    node *flat = emit_reshape(gradient, SHAPE(node_count(gradient)));
    return emit_placed(emit_take(flat, places, 0), places, &gradient->shape);
}

static void trace_gradient(exporter *exporter, const statement *statement)
{
    graph *graph = exporter->graph;
    const block *body = statement->bodies[0];
    node_list variables = {0};
    for (size_t i = 0; i < body->input_count; i++) {
        node *x = tensor_value(exporter, statement->inputs[i]);
        if (i + 1 < statement->output_count) {
            graph_check(graph, gradient_check_type(x->dtype, "a variable"));
            x = emit_variable(x);
            node_list_add(graph, &variables, x);
        }
        exporter->values[body->inputs[i]] = x;
    }
    node *y = trace_body(exporter, statement, body)[0];
    graph_check(graph, gradient_check_type(y->dtype, "what is differentiated"));
    node *ones = emit_fill(graph, y->dtype, &y->shape, 1);
    node **gradients =
        export_gradients(exporter, &(node_list){&y, 1}, &(node_list){&ones, 1}, &variables);
    for (size_t i = 0; i < variables.count; i++)
        give(exporter, statement, i + 1,
             keep_to_pattern(exporter, statement->inputs[i],
                             or_zeros(gradients[i], variables.items[i])));
}

void trace_statement(exporter *exporter, const statement *statement)
{
    static void (*const tracers[])(struct exporter *, const struct statement *) = {
        [REGION_NONE] = trace_op,
        [REGION_IF] = trace_if,
        [REGION_LOOP] = trace_loop,
        [REGION_SCAN] = trace_scan,
        [REGION_SEQUENCE_MAP] = trace_sequence_map,
        [REGION_GRADIENT] = trace_gradient};
    exporter->graph->origin = statement->source;
    tracers[statement->entry->region](exporter, statement);
}
/* NOLINTEND(misc-no-recursion) */
