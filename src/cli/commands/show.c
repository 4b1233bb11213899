/* weft show: describes a model, or prints its graph or its primitives. */
#include <stdlib.h>

#include "src/cli/commands/commands.h"
#include "src/cli/commands/dot.h"
#include "src/cli/common/shapes.h"
#include "src/cli/terminal/names.h"
#include "src/cli/terminal/table.h"

typedef struct model_counts {
    json_t *ops; /* the number of nodes of each */
    size_t nodes, constants;
    double constant_bytes;
} model_counts;

static void count_graph(model_counts *counts, const weft_graph *graph)
{
    weft_port constant;
    for (size_t i = 0; weft_graph_constant_at(graph, i, &constant); i++) {
        weft_tensor layout = {constant.dtype, constant.shape};
        counts->constants++;
        counts->constant_bytes +=
            (double)weft_tensor_count(&layout) * (double)weft_dtype_size(layout.dtype);
    }
    weft_node_info node;
    for (size_t i = 0; weft_graph_node_at(graph, i, &node); i++) {
        char *op = text_of_op(node.domain, node.op);
        names_set(counts->ops, op, names_get(counts->ops, op) + 1);
        free(op);
        counts->nodes++;
        const weft_graph *body = NULL;
        for (size_t b = 0; (body = weft_node_body_at(node.node, b, NULL)); b++)
            count_graph(counts, body);
    }
}

static void print_summary(const weft_model *model, const model_counts *counts)
{
    text_table table = {2};
    const char *domain = NULL;
    int version = 0;
    for (size_t i = 0; weft_model_opset_at(model, i, &domain, &version); i++) {
        table_cell(&table, "opset");
        table_cell(&table, "%s %d", *domain ? domain : "ai.onnx", version);
    }
    table_cell(&table, "nodes");
    table_cell(&table, "%zu", counts->nodes);
    char *size = text_of_bytes(counts->constant_bytes);
    table_cell(&table, "initializers");
    table_cell(&table, "%zu (%s)", counts->constants, size);
    free(size);
    table_print(&table, "  ");
}

static void print_ports(const char *title, const weft_graph *graph,
                        const weft_port *(*port_at)(const weft_graph *, size_t))
{
    text_table table = {3};
    const weft_port *port = NULL;
    for (size_t i = 0; (port = port_at(graph, i)); i++) {
        table_fact(&table, port->name, text_of_port(port));
        table_cell(&table, "%s", port->has_default ? "has a default" : "");
    }
    printf("\n%s:%s\n", title, table.count ? "" : " none");
    table_print(&table, "  ");
}

static void print_ops(json_t *ops)
{
    text_table table = {2};
    for (void *at = json_object_iter(ops); at; at = json_object_iter_next(ops, at)) {
        table_cell(&table, "%s", json_object_iter_key(at));
        table_cell(&table, "%zu", names_get(ops, json_object_iter_key(at)));
    }
    printf("\nOps:%s\n", table.count ? "" : " none");
    table_print(&table, "  ");
}

static void add_finding(const char *text, void *table)
{
    table_cell(table, "%s", text);
}

static status describe(weft_model *model, const char *path)
{
    const weft_graph *graph = weft_model_graph(model);
    model_counts counts = {names_create()};
    count_graph(&counts, graph);
    say("%s", path);
    print_summary(model, &counts);
    print_ports("Inputs", graph, weft_graph_input_at);
    print_ports("Outputs", graph, weft_graph_output_at);
    print_ops(counts.ops);
    json_decref(counts.ops);

    text_table findings = {1};
    weft_error *error = weft_model_survey(model, add_finding, &findings);
    if (findings.count)
        printf("\nUnsupported:\n");
    else if (!error)
        printf("\nweft has every op and type in this model.\n");
    table_print(&findings, "  ");
    return report(error);
}

static void print_line(const char *text, void *title)
{
    if (*(const char **)title)
        printf("%s rewriting:\n", *(const char **)title);
    *(const char **)title = NULL;
    say("  %s", text);
}

static status print_primitives(const weft_model *model, const arguments *arguments)
{
    bindings inputs = {0};
    weft_options *plain = NULL;
    status status = bindings_read_inputs(&inputs, arguments, model);
    if (!status)
        status = shapes_add_inputs(&inputs, arguments, model);
    if (!status)
        status = report(weft_options_create(&plain));
    if (!status)
        status = report(weft_options_set(plain, "rewrites", "off"));
    const char *titles[] = {"Before", "\nAfter"};
    for (size_t i = 0; i < LENGTH_OF(titles) && !status; i++)
        status = report(weft_model_primitives(model, i ? arguments->options : plain, inputs.items,
                                              inputs.count, print_line, (void *)&titles[i]));
    weft_options_free(plain);
    bindings_free(&inputs);
    return status;
}

status command_show(const arguments *arguments)
{
    const char *path = arguments->operands.words[0];
    weft_model *model = NULL;
    status status = report(model_load(arguments, path, &model));
    if (!status && flag_value(arguments, FLAG_DOT))
        dot_print(weft_model_graph(model));
    else if (!status && flag_value(arguments, FLAG_PRIMITIVES))
        status = print_primitives(model, arguments);
    else if (!status)
        status = describe(model, path);
    weft_model_free(model);
    return status;
}
