/* weft_grad: adds ONNX's Gradient node to a model, and makes its results the outputs. */
#include <string.h>

#include "base/dtype.h"
#include "graph/program/program.h"

typedef struct edit {
    weft_model *model;
    const char *of;
    const char *const *wrt;
    size_t wrt_count;
    const char *cotangent;
    bool new_input;      /* whether the cotangent has to be added */
    model_port *outputs; /* `of`, then the gradients */
    const char **cuts;   /* wrt, then the other inputs that are needed; ended by NULL */
    size_t cut_count;
    table taken;  /* every name in the model, at any depth */
    table listed; /* the names in wrt */
} edit;

static bool add_name(table *names, const char *name)
{
    return table_put(names, digest_of_text(name), names);
}

static bool has_name(const table *names, const char *name)
{
    return table_get(names, digest_of_text(name)) != NULL;
}

static bool find_port(const model_port *ports, size_t count, const char *name, model_port *found)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(ports[i].declared.name, name) == 0) {
            *found = ports[i];
            return true;
        }
    return false;
}

/* Sets `*port` to what the main graph declares of a value, which may be only its name. Returns
 * false if there is no such value. */
static bool describe(const weft_model *model, const char *name, model_port *port)
{
    const weft_graph *graph = model->graph;
    const model_port *input = model_find_input(model, name);
    const model_tensor *stored = model_find_initializer(model, name);
    if (input || stored) {
        *port = input ? *input : (model_port){{stored->name, stored->dtype, stored->shape}};
        port->declared.has_default = false;
        return true;
    }
    if (find_port(graph->outputs, graph->output_count, name, port))
        return true;
    for (size_t i = 0; *name && i < graph->node_count; i++)
        for (size_t j = 0; j < graph->nodes[i]->output_count; j++)
            if (strcmp(graph->nodes[i]->outputs[j], name) == 0) {
                *port = (model_port){{graph->nodes[i]->outputs[j], .shape.rank = -1}};
                find_port(graph->hints, graph->hint_count, name, port);
                return true;
            }
    return false;
}

static weft_error *check_floating(const model_port *port)
{
    weft_dtype dtype = port->declared.dtype;
    if (port->kind == VALUE_TENSOR && (!dtype || dtype_in(dtype, DTYPES_FLOATING)))
        return NULL;
    return error_new(WEFT_INVALID, "'%s' has no gradient: expected float32 or float64, got %s",
                     port->declared.name,
                     port->kind == VALUE_TENSOR ? weft_dtype_name(dtype) : "no tensor");
}

static weft_error *check_request(edit *edit)
{
    const weft_model *model = edit->model;
    if (!describe(model, edit->of, &edit->outputs[0]))
        return error_new(WEFT_INVALID, "the model has no value '%s' to differentiate", edit->of);
    TRY(check_floating(&edit->outputs[0]));
    for (size_t i = 0; i < edit->wrt_count; i++) {
        const char *name = edit->wrt[i];
        if (!model_find_input(model, name) && !model_find_initializer(model, name))
            return error_new(WEFT_INVALID,
                             "the model has no input or initializer '%s' to differentiate by",
                             name);
        if (has_name(&edit->listed, name))
            return error_new(WEFT_INVALID, "'%s' is listed twice", name);
        if (!add_name(&edit->listed, name))
            return error_no_memory();
        describe(model, name, &edit->outputs[1 + i]);
        TRY(check_floating(&edit->outputs[1 + i]));
        edit->cuts[edit->cut_count++] = name;
    }
    return NULL;
}

static weft_error *read_program(edit *edit, const program *program)
{
    for (size_t i = 0; i < program->slot_count; i++)
        if (!add_name(&edit->taken, program->slots[i].name))
            return error_no_memory();
    for (size_t i = 0; i < program->main->input_count; i++) {
        const slot *input = &program->slots[program->main->inputs[i]];
        if (input->last_use >= 0 && !has_name(&edit->listed, input->name))
            edit->cuts[edit->cut_count++] = input->name;
    }
    if (!edit->new_input)
        return NULL;
    edit->cuts[edit->cut_count++] = edit->cotangent;
    return add_name(&edit->taken, edit->cotangent) ? NULL : error_no_memory();
}

/* Resolves the model as if `of` and the cotangent were its only outputs, which checks it and shows
 * which inputs they need. */
static weft_error *survey(edit *edit)
{
    model_port roots[] = {edit->outputs[0], edit->outputs[0]};
    if (edit->cotangent) {
        edit->new_input = !describe(edit->model, edit->cotangent, &roots[1]);
        weft_dtype expected = roots[0].declared.dtype;
        weft_dtype got = roots[1].declared.dtype;
        if (expected && got && expected != got)
            return error_new(WEFT_INVALID, "cotangent '%s': expected %s, got %s", edit->cotangent,
                             weft_dtype_name(expected), weft_dtype_name(got));
    }
    weft_graph graph = *edit->model->graph;
    graph.outputs = roots;
    graph.output_count = COUNT_OF(roots);
    weft_model model = *edit->model;
    model.graph = &graph;
    program *program = NULL;
    TRY(program_create(&model, &program));
    weft_error *error = read_program(edit, program);
    program_free(program);
    return error;
}

/* `name` with `suffix` added as often as it takes to be new. NULL when out of memory. */
static const char *new_name(edit *edit, const char *name, const char *suffix)
{
    do {
        name = arena_format(&edit->model->arena, "%s%s", name, suffix);
    } while (name && has_name(&edit->taken, name));
    return name && add_name(&edit->taken, name) ? name : NULL;
}

static weft_error *add_nodes(edit *edit)
{
    weft_model *model = edit->model;
    const char **gradients = arena_alloc(&model->arena, edit->wrt_count + 1, sizeof *gradients);
    if (!gradients)
        return error_no_memory();
    for (size_t i = 0; i < edit->wrt_count; i++) {
        gradients[i] = new_name(edit, edit->wrt[i], "_grad");
        if (!gradients[i])
            return error_no_memory();
        edit->outputs[1 + i].declared.name = gradients[i];
        edit->outputs[1 + i].source = NULL;
    }
    const char *y = edit->cotangent ? new_name(edit, edit->of, "_weighted") : edit->of;
    if (!y)
        return error_no_memory();
    if (edit->cotangent)
        weft_graph_node(model->graph, edit->new_input ? DOMAIN_WEFT ".ApplyCotangent" : "Mul",
                        WEFT_NAMES(edit->of, edit->cotangent), WEFT_NAMES(y));
    weft_node *node =
        weft_graph_node(model->graph, DOMAIN_TRAINING ".Gradient", edit->cuts, gradients);
    weft_node_set_strings(node, "xs", edit->wrt);
    if (edit->cut_count > edit->wrt_count)
        weft_node_set_strings(node, "zs", edit->cuts + edit->wrt_count);
    weft_node_set_string(node, "y", y);
    weft_error *error = model->error;
    model->error = NULL;
    return error;
}

static weft_error *add_cotangent_input(edit *edit)
{
    model_port port = {edit->outputs[0].declared, .is_shape_hint = true};
    port.declared.name = arena_string(&edit->model->arena, edit->cotangent);
    return port.declared.name && model_add_input(edit->model->graph, &port) ? NULL
                                                                            : error_no_memory();
}

/* If this fails, the caller need only drop the added nodes and imports. */
static weft_error *apply(edit *edit)
{
    weft_graph *graph = edit->model->graph;
    arena *arena = &edit->model->arena;
    edit->outputs = arena_alloc(arena, 1 + edit->wrt_count, sizeof *edit->outputs);
    edit->cuts = arena_alloc(arena, edit->wrt_count + graph->input_count + 2, sizeof *edit->cuts);
    if (!edit->outputs || !edit->cuts)
        return error_no_memory();
    TRY(check_request(edit));
    TRY(survey(edit));
    TRY(add_nodes(edit));
    if (edit->new_input)
        TRY(add_cotangent_input(edit));
    graph->outputs = edit->outputs;
    graph->output_count = graph->output_capacity = 1 + edit->wrt_count;
    return NULL;
}

weft_error *weft_grad(weft_model *model, const char *of, const char *const *wrt,
                      const char *cotangent)
{
    TRY(model_context(model_error(model), model));
    if (!of || !wrt || !wrt[0])
        return error_new(WEFT_INVALID, "a gradient needs a value, and one to differentiate it by");
    if (cotangent && !*cotangent)
        return error_new(WEFT_INVALID, "the cotangent's name is empty");
    edit edit = {.model = model, .of = of, .wrt = wrt, .cotangent = cotangent};
    while (wrt[edit.wrt_count])
        edit.wrt_count++;
    size_t node_count = model->graph->node_count;
    size_t opset_count = model->opset_count;
    weft_error *error = apply(&edit);
    if (error) {
        model->graph->node_count = node_count;
        model->opset_count = opset_count;
    }
    table_free(&edit.taken);
    table_free(&edit.listed);
    return model_context(error, model);
}
