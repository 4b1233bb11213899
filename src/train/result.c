/* Writes what was trained: the user's model with new weights, or the weights alone. */
#include <string.h>

#include "src/train/trainer.h"

/* Between steps the spare part is free to hold the value as the model has it. */
static weft_tensor exported(const variable *variable)
{
    weft_tensor tensor = {variable->initial->dtype, variable->initial->shape,
                          variable->parts[PART_SPARE].data};
    variable_export(variable, tensor.data);
    return tensor;
}

static weft_error *save_weights(const weft_trainer *trainer, const char *path, arena *arena)
{
    weft_binding *weights = arena_alloc(arena, trainer->variable_count, sizeof *weights);
    if (!weights)
        return error_no_memory();
    for (size_t i = 0; i < trainer->variable_count; i++)
        weights[i] =
            (weft_binding){trainer->variables[i].initial->name, exported(&trainer->variables[i])};
    return weft_archive_save(path, weights, trainer->variable_count);
}

/* The trained model is for inference, whatever mode it was exported in. Its nodes are copies, since
 * the user's model does not change. */

static bool is_constant(const weft_graph *graph, const char *name)
{
    for (size_t i = 0; i < graph->initializer_count; i++)
        if (!strcmp(graph->initializers[i]->name, name))
            return true;
    for (size_t i = 0; i < graph->node_count; i++)
        if (node_is(graph->nodes[i], "Constant") && graph->nodes[i]->output_count &&
            !strcmp(graph->nodes[i]->outputs[0], name))
            return true;
    return false;
}

static bool is_read(const weft_graph *graph, const char *name)
{
    for (size_t i = 0; i < graph->output_count; i++)
        if (!strcmp(graph->outputs[i].declared.name, name))
            return true;
    for (size_t i = 0; i < graph->node_count; i++)
        for (size_t j = 0; j < graph->nodes[i]->input_count; j++)
            if (*name && !strcmp(graph->nodes[i]->inputs[j], name))
                return true;
    return false;
}

/* Puts a node in inference mode, unless an input of the model decides its mode. */
static void set_inference_mode(const weft_trainer *trainer, const weft_graph *graph,
                               weft_node *node)
{
    const weft_graph *top = trainer->model->graph;
    if (notes_drops_at_random(trainer, node)) {
        node->op = "Identity";
        node->input_count = 1;
    }
    if (node_is(node, "Dropout") && node->input_count == 3 &&
        (is_constant(graph, node->inputs[2]) || is_constant(top, node->inputs[2])))
        node->input_count = *node->inputs[1] ? 2 : 1;
    if (!node_is(node, "BatchNormalization") || !node->output_count)
        return;
    for (size_t i = 1; i < node->output_count; i++)
        if (is_read(graph, node->outputs[i]))
            return;
    node->output_count = 1;
    for (size_t i = 0; i < node->attribute_count; i++)
        if (!strcmp(node->attributes[i].name, "training_mode"))
            node->attributes[i] = node->attributes[--node->attribute_count];
}

/* NULL when out of memory. Bodies nest no deeper than MAX_NESTING. */
static weft_graph *copy_for_inference(arena *arena, const weft_trainer *trainer,
                                      const weft_graph *graph)
{
    weft_graph *copy = arena_copy(arena, graph, sizeof *graph);
    weft_node **nodes = arena_alloc(arena, graph->node_count, sizeof(weft_node *));
    if (!copy || !nodes)
        return NULL;
    copy->nodes = nodes;
    for (size_t i = 0; i < graph->node_count; i++) {
        const weft_node *old = graph->nodes[i];
        attribute *attributes =
            arena_copy(arena, old->attributes, old->attribute_count * sizeof *attributes);
        nodes[i] = arena_copy(arena, old, sizeof *old);
        if (!attributes || !nodes[i])
            return NULL;
        nodes[i]->attributes = attributes;
        for (attribute *body = attributes; body < attributes + old->attribute_count; body++) {
            if (body->kind != ATTRIBUTE_GRAPH || body->reference)
                continue;
            body->graph = copy_for_inference(arena, trainer, body->graph);
            if (!body->graph)
                return NULL;
        }
        set_inference_mode(trainer, graph, nodes[i]);
    }
    return copy;
}

static weft_error *save_model(const weft_trainer *trainer, const char *path, arena *arena)
{
    weft_model model = *trainer->model;
    weft_graph *graph = model.graph = copy_for_inference(arena, trainer, model.graph);
    if (!graph)
        return error_no_memory();
    graph->initializers = arena_copy(arena, (void *)graph->initializers,
                                     graph->initializer_count * sizeof(model_tensor *));
    if (!graph->initializers)
        return error_no_memory();
    for (size_t i = 0; i < graph->initializer_count; i++) {
        const variable *variable = variable_named(trainer, graph->initializers[i]->name);
        if (!variable)
            continue;
        model_tensor *trained = arena_copy(arena, graph->initializers[i], sizeof *trained);
        if (!trained)
            return error_no_memory();
        trained->bytes = exported(variable).data;
        trained->mapped = false;
        graph->initializers[i] = trained;
    }
    return weft_model_save(&model, path);
}

weft_error *weft_trainer_save(weft_trainer *trainer, const char *path)
{
    TRY(weft_ranks_compare(trainer->options.ranks, WEFT_NAMES("the file to write"), &path, 1));
    arena arena = {0};
    weft_error *error = trainer_fetch_state(trainer);
    if (!error && weft_ranks_own(trainer->options.ranks) == 0)
        error = (weft_is_archive(path) ? save_weights : save_model)(trainer, path, &arena);
    arena_free(&arena);
    return weft_ranks_agree(trainer->options.ranks, error);
}
