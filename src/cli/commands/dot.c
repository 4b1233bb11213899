#include "src/cli/commands/dot.h"

#include <stdlib.h>

#include "src/cli/terminal/names.h"

/* Graphviz refuses very long strings, and nobody could read them. */
enum { LONGEST_LINE = 120 };

/* The values that a graph can read. Vertices are numbered from 1. */
typedef struct dot_scope {
    const struct dot_scope *outer;
    json_t *producers; /* the vertex that gives each value */
    size_t *vertex_count;
} dot_scope;

static void print_line(const char *raw)
{
    char *text = text_printable(raw);
    const char *letter = text;
    for (; *letter && letter < text + LONGEST_LINE; letter += printable_length(letter)) {
        if (*letter == '&')
            printf("&amp;");
        else
            printf("%s%.*s", *letter == '"' || *letter == '\\' ? "\\" : "",
                   (int)printable_length(letter), letter);
    }
    printf("%s", *letter ? "..." : "");
    free(text);
}

static size_t print_vertex(const dot_scope *scope, const char *shape, const char *title,
                           const char *subtitle)
{
    printf("  n%zu [shape=%s, label=\"", ++*scope->vertex_count, shape);
    print_line(title);
    printf("%s", *subtitle ? "\\n" : "");
    print_line(subtitle);
    printf("\"];\n");
    return *scope->vertex_count;
}

static size_t print_port(const dot_scope *scope, const char *shape, const weft_port *port)
{
    char *type = text_of_port(port);
    size_t vertex = print_vertex(scope, shape, port->name, type);
    free(type);
    return vertex;
}

static void print_edge(FILE *edges, const dot_scope *scope, const char *value, size_t reader)
{
    size_t producer = 0;
    for (; scope && !producer && *value; scope = scope->outer)
        producer = names_get(scope->producers, value);
    if (producer)
        (void)fprintf(edges, "  n%zu -> n%zu;\n", producer, reader);
}

static void print_sources(const dot_scope *scope, const weft_graph *graph)
{
    const weft_port *input = NULL;
    for (size_t i = 0; (input = weft_graph_input_at(graph, i)); i++)
        names_set(scope->producers, input->name, print_port(scope, "ellipse", input));
    weft_port constant;
    for (size_t i = 0; weft_graph_constant_at(graph, i, &constant); i++)
        if (!names_get(scope->producers, constant.name))
            names_set(scope->producers, constant.name, print_port(scope, "note", &constant));
}

static void print_nodes(const dot_scope *scope, const weft_graph *graph)
{
    weft_node_info node;
    for (size_t i = 0; weft_graph_node_at(graph, i, &node); i++) {
        char *op = text_of_op(node.domain, node.op);
        size_t vertex = print_vertex(scope, "box", op, node.name);
        free(op);
        for (size_t output = 0; output < node.output_count; output++)
            names_set(scope->producers, node.outputs[output], vertex);
    }
}

/* Edges go to `edges`, to be printed last: one inside a subgraph would pull both its ends in.
 * `owner` is the vertex of the node whose body this is, or 0. */
static void print_graph(FILE *edges, const dot_scope *outer, const weft_graph *graph, size_t owner)
{
    dot_scope scope = {outer, names_create(), outer->vertex_count};
    print_sources(&scope, graph);
    size_t first_node = *scope.vertex_count + 1;
    print_nodes(&scope, graph);

    weft_node_info node;
    for (size_t i = 0; weft_graph_node_at(graph, i, &node); i++) {
        for (size_t input = 0; input < node.input_count; input++)
            print_edge(edges, &scope, node.inputs[input], first_node + i);
        const weft_graph *body = NULL;
        const char *role = NULL;
        for (size_t b = 0; (body = weft_node_body_at(node.node, b, &role)); b++) {
            printf("  subgraph cluster_%zu_%zu {\n  label=\"", first_node + i, b);
            print_line(role);
            printf("\";\n");
            print_graph(edges, &scope, body, first_node + i);
            printf("  }\n");
        }
    }
    const weft_port *output = NULL;
    for (size_t i = 0; (output = weft_graph_output_at(graph, i)); i++) {
        size_t vertex = print_port(&scope, "ellipse", output);
        print_edge(edges, &scope, output->name, vertex);
        if (owner)
            (void)fprintf(edges, "  n%zu -> n%zu [style=dashed];\n", vertex, owner);
    }
    json_decref(scope.producers);
}

void dot_print(const weft_graph *graph)
{
    char *text = NULL;
    size_t size = 0;
    size_t vertex_count = 0;
    FILE *edges = must_have(open_memstream(&text, &size));
    printf("digraph model {\n");
    print_graph(edges, &(dot_scope){.vertex_count = &vertex_count}, graph, 0);
    bool failed = ferror(edges);
    printf("%s}\n", (char *)must_have(fclose(edges) || failed ? NULL : text));
    free(text);
}
