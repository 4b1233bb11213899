#include "graph/export/write.h"

#include <stdio.h>

#include "graph/export/forms.h"

/* Returns a digest of x that looks through variables. A gradient's copy of the forward pass reads
 * variables, and so shares the values of the nodes that were kept. */
static digest key_of(exporter *exporter, const node *x)
{
    graph *graph = exporter->graph;
    graph_reserve(graph, &exporter->keys, &exporter->key_capacity, x->id + 1, sizeof(digest));
    digest *keys = exporter->keys;
    for (; exporter->key_count <= x->id; exporter->key_count++) {
        const node *y = graph->nodes[exporter->key_count];
        uintptr_t head[] = {y->kind, y->dtype, (uintptr_t)y->parameters};
        digest key = digest_add(digest_of(head, sizeof head), y->shape.dims,
                                (size_t)y->shape.rank * sizeof(int64_t));
        for (int i = 0; i < y->input_count; i++)
            key = digest_join(key, keys[y->inputs[i]->id]);
        keys[y->id] = y->kind == NODE_VARIABLE   ? keys[y->inputs[0]->id]
                      : y->kind == NODE_CONSTANT ? y->digest
                                                 : key;
    }
    return keys[x->id];
}

static const char *known_name(exporter *exporter, const node *x)
{
    return table_get(&exporter->names, key_of(exporter, x));
}

void write_known(exporter *exporter, node *x, const char *name)
{
    if (known_name(exporter, x))
        return;
    graph_require(exporter->graph, table_put(&exporter->names, key_of(exporter, x), (void *)name));
    if (x->kind != NODE_CONSTANT) /* constants belong to the main graph, and outlive a body */
        node_list_add(exporter->graph, &exporter->named, x);
}

static const char *new_name(exporter *exporter)
{
    size_t size = (size_t)snprintf(NULL, 0, "%s%zu", exporter->prefix, ++exporter->name_count) + 1;
    char *name = graph_alloc(exporter->graph, size, 1);
    (void)snprintf(name, size, "%s%zu", exporter->prefix, exporter->name_count);
    return name;
}

weft_node *write_node(exporter *exporter, const char *op, const char *const *inputs,
                      size_t output_count)
{
    const char **outputs = graph_alloc(exporter->graph, output_count + 1, sizeof *outputs);
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = new_name(exporter);
    weft_node *added = weft_graph_node(exporter->scope, op, inputs, outputs);
    graph_require(exporter->graph, added);
    return added;
}

static const char *write_op(exporter *exporter, const char *op, const char *const *inputs)
{
    return write_node(exporter, op, inputs, 1)->outputs[0];
}

const char *write_ints(exporter *exporter, const int64_t *values, int count)
{
    return write_value(exporter, emit_constant(exporter->graph, WEFT_INT64, SHAPE(count), values));
}

static const char *write_constant(exporter *exporter, const node *x)
{
    model_tensor *tensor = graph_alloc(exporter->graph, 1, sizeof *tensor);
    *tensor = (model_tensor){new_name(exporter), x->dtype, x->shape, x->data ? x->data : ""};
    graph_require(exporter->graph, model_add_initializer(exporter->result->graph, tensor));
    return tensor->name;
}

model_port port_of(const char *name, const node *x)
{
    return (model_port){{name, x->dtype, x->shape}};
}

/* Regions nest no deeper than MAX_NESTING, and a form asks for few nodes that are not yet written.
 * NOLINTBEGIN(misc-no-recursion) */

typedef struct outer_scope {
    weft_graph *graph;
    size_t named_count;
} outer_scope;

static outer_scope enter_body(exporter *exporter, weft_node *owner, const char *name)
{
    outer_scope outer = {exporter->scope, exporter->named.count};
    exporter->scope = weft_node_set_graph(owner, name);
    graph_check(exporter->graph, model_error(exporter->result));
    return outer;
}

static void leave_body(exporter *exporter, outer_scope outer)
{
    exporter->scope = outer.graph;
    while (exporter->named.count > outer.named_count)
        table_remove(&exporter->names,
                     key_of(exporter, exporter->named.items[--exporter->named.count]));
}

static const char *add_input(exporter *exporter, const node *like)
{
    model_port port = port_of(new_name(exporter), like);
    graph_require(exporter->graph, model_add_input(exporter->scope, &port));
    return port.declared.name;
}

/* A body's outputs must be its own, and differ from each other. */
static void add_output(exporter *exporter, node *x)
{
    const char *name = write_value(exporter, x);
    model_port port = port_of(write_op(exporter, "Identity", WEFT_NAMES(name)), x);
    graph_require(exporter->graph, model_add_output(exporter->scope, &port));
}

static void write_branch(exporter *exporter, const region *branch)
{
    const char *condition = write_value(exporter, branch->condition);
    weft_node *added = write_node(exporter, "If", WEFT_NAMES(condition), branch->emitted.count);
    for (int which = 0; which < 2; which++) {
        outer_scope outer = enter_body(exporter, added, which ? "else_branch" : "then_branch");
        EACH_PASSAGE (p, branch->emitted)
            add_output(exporter, which ? p->otherwise : p->given);
        leave_body(exporter, outer);
    }
    for (size_t i = 0; i < branch->emitted.count; i++)
        write_known(exporter, branch->emitted.items[i].result, added->outputs[i]);
}

static void write_loop_body(exporter *exporter, const region *loop, const char *last_index)
{
    node *truth = emit_integer(exporter->graph, WEFT_BOOL, 1);
    const char *index = add_input(exporter, loop->index);
    add_input(exporter, truth);
    if (loop->is_reversed)
        index = write_op(exporter, "Sub", WEFT_NAMES(last_index, index));
    write_known(exporter, loop->index, index);
    EACH_PASSAGE (p, loop->carried)
        write_known(exporter, p->inner, add_input(exporter, p->inner));
    EACH_PASSAGE (p, loop->scanned) {
        const char *rows = write_value(exporter, p->outer);
        if (node_count(p->outer))
            write_known(exporter, p->inner, write_op(exporter, "Gather", WEFT_NAMES(rows, index)));
        else /* the row is empty, or there is no iteration */
            write_known(exporter, p->inner, write_value(exporter, emit_zeros_like(p->inner)));
    }
    add_output(exporter, loop->goes_on ? loop->goes_on : truth);
    EACH_PASSAGE (p, loop->carried)
        add_output(exporter, p->given);
    EACH_PASSAGE (p, loop->emitted)
        add_output(exporter, p->given);
}

static const char *write_reversed(exporter *exporter, const char *stack)
{
    const char *minus_one = write_ints(exporter, (int64_t[]){-1}, 1);
    const char *end = write_ints(exporter, (int64_t[]){INT64_MIN}, 1);
    const char *axis = write_ints(exporter, (int64_t[]){0}, 1);
    return write_op(exporter, "Slice", WEFT_NAMES(stack, minus_one, end, axis, minus_one));
}

static void write_loop(exporter *exporter, const region *loop)
{
    const char **inputs = graph_alloc(exporter->graph, loop->carried.count + 3, sizeof *inputs);
    inputs[0] = loop->trips ? write_value(exporter, loop->trips) : "";
    inputs[1] = write_value(
        exporter, loop->condition ? loop->condition : emit_integer(exporter->graph, WEFT_BOOL, 1));
    for (size_t i = 0; i < loop->carried.count; i++)
        inputs[i + 2] = write_value(exporter, loop->carried.items[i].outer);
    const char *last_index =
        loop->is_reversed ? write_value(exporter, FORMULA("a - 1", loop->trips)) : "";
    weft_node *added =
        write_node(exporter, "Loop", inputs, loop->carried.count + loop->emitted.count);
    outer_scope outer = enter_body(exporter, added, "body");
    write_loop_body(exporter, loop, last_index);
    leave_body(exporter, outer);

    const char **output = added->outputs;
    EACH_PASSAGE (p, loop->carried)
        write_known(exporter, p->result, *output++);
    EACH_PASSAGE (p, loop->emitted) {
        const char *stack = *output++;
        write_known(exporter, p->result,
                    loop->is_reversed ? write_reversed(exporter, stack) : stack);
    }
}

/* Writes x, or returns an input that has to come first. */
static node *try_to_write(exporter *exporter, node *x)
{
    exporter->graph->origin = x->origin;
    if (x->kind == NODE_CONSTANT || (x->kind != NODE_SEQUENCE && !node_count(x))) {
        write_known(exporter, x, write_constant(exporter, x));
        return NULL;
    }
    const region *region = region_of(exporter, x);
    standard_form *form = region ? NULL : form_of(x);
    for (int i = 0; i < x->input_count; i++)
        if (!known_name(exporter, x->inputs[i]))
            return x->inputs[i];
    if (region)
        (region->index ? write_loop : write_branch)(exporter, region);
    else
        write_known(exporter, x, form(exporter, x));
    return NULL;
}

const char *write_value(exporter *exporter, node *x)
{
    node_list *wanted = &exporter->wanted;
    size_t base = wanted->count;
    node_list_add(exporter->graph, wanted, x);
    while (wanted->count > base) {
        node *next = wanted->items[wanted->count - 1];
        node *first = known_name(exporter, next) ? NULL : try_to_write(exporter, next);
        if (first)
            node_list_add(exporter->graph, wanted, first);
        else
            wanted->count--;
    }
    return known_name(exporter, x);
}
/* NOLINTEND(misc-no-recursion) */
