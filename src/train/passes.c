#include "src/train/passes.h"

#include <math.h>
#include <string.h>

#include "graph/ops/registry.h"
#include "graph/program/inline.h"
#include "src/train/trainer.h"

/* Added nodes have an opset of their own, whatever the model imports. In OLD_DROPOUT_OPSET a
 * Dropout trains unless its attribute is_test is set. */
enum { OWN_OPSET = 20, OLD_DROPOUT_OPSET = 6, DROPOUT_INPUTS_OPSET = 12 };

const char *const factor_names[FACTOR_COUNT] = {
    OWN_NAME("share"), OWN_NAME("carry"), OWN_NAME("rate"), OWN_NAME("decay"), OWN_NAME("epsilon")};

typedef struct pass_writer {
    const weft_trainer *trainer;
    pass_kind kind;
    weft_graph *graph;
    weft_node *last;
    size_t serial;
} pass_writer;

static const char *new_name(pass_writer *writer)
{
    weft_model *model = writer->graph->model;
    const char *name = arena_format(&model->arena, OWN_NAME("%zu"), ++writer->serial);
    if (!name)
        model_keep_error(model, error_no_memory());
    return name ? name : "";
}

static const char *add_node(pass_writer *writer, const char *op, const char *const *inputs,
                            const char *result)
{
    result = result ? result : new_name(writer);
    writer->last = weft_graph_node(writer->graph, op, inputs, WEFT_NAMES(result));
    if (writer->last)
        writer->last->opset = OWN_OPSET;
    return result;
}

/* Adds a node, and gives the name of its result. It uses the calling function's `writer`. */
#define OP(op, ...) add_node(writer, op, WEFT_NAMES(__VA_ARGS__), NULL)

static const char *constant(pass_writer *writer, weft_dtype dtype, const weft_shape *shape,
                            void *data)
{
    const char *name = new_name(writer);
    weft_graph_constant(writer->graph, name, &(weft_tensor){dtype, *shape, data});
    return name;
}

static const char *number(pass_writer *writer, double value, const char *like)
{
    return OP("CastLike", constant(writer, WEFT_FLOAT64, SCALAR_SHAPE, &value), like);
}

static const char *factor_like(pass_writer *writer, factor factor, const char *like)
{
    return OP("CastLike", factor_names[factor], like);
}

static const char *cast(pass_writer *writer, const char *x, weft_dtype dtype)
{
    const char *result = OP("Cast", x);
    weft_node_set_int(writer->last, "to", dtype);
    return result;
}

static const char *reduce_all(pass_writer *writer, const char *op, const char *x)
{
    const char *result = OP(op, x);
    weft_node_set_int(writer->last, "keepdims", 0);
    return result;
}

static void add_output(pass_writer *writer, const char *value, const char *name)
{
    add_node(writer, "Identity", WEFT_NAMES(value), name);
    weft_graph_output(writer->graph, name, WEFT_UNDEFINED, NULL);
}

bool pass_writes(pass_kind kind, const variable *variable, part part)
{
    if (!variable->parts[part].data || part == PART_SPARE)
        return false;
    if (variable->is_statistic)
        return kind == PASS_STEP || kind == PASS_ACCUMULATE;
    return part == PART_SUM ? kind == PASS_ACCUMULATE : kind == PASS_STEP || kind == PASS_APPLY;
}

/* The interface */

/* Removes the outputs, and the initializers and inputs that are variables. PASS_APPLY only updates,
 * so it keeps nothing of the user's model. */
static void clear_interface(pass_writer *writer)
{
    weft_graph *graph = writer->graph;
    size_t input_count = graph->input_count, initializer_count = graph->initializer_count;
    graph->input_count = graph->initializer_count = graph->output_count = 0;
    if (writer->kind == PASS_APPLY) {
        graph->node_count = 0;
        return;
    }
    for (size_t i = 0; i < input_count; i++)
        if (!variable_named(writer->trainer, graph->inputs[i].declared.name))
            graph->inputs[graph->input_count++] = graph->inputs[i];
    for (size_t i = 0; i < initializer_count; i++)
        if (!variable_named(writer->trainer, graph->initializers[i]->name))
            graph->initializers[graph->initializer_count++] = graph->initializers[i];
}

/* Makes the variable's parts inputs, and gives the model its value under the initializer's name. */
static void add_variable(pass_writer *writer, const variable *variable)
{
    const model_tensor *initial = variable->initial;
    for (part part = 0; part < PART_SPARE; part++)
        if (variable->parts[part].data)
            weft_graph_input(writer->graph, variable->names[part], WEFT_UNDEFINED, NULL);
    const char *value = variable->names[PART_VALUE];
    if (variable->is_filter) {
        int rank = initial->shape.rank;
        int64_t order[MAX_RANK] = {0, rank - 1};
        for (int axis = 2; axis < rank; axis++)
            order[axis] = axis - 1;
        value = OP("Transpose", value);
        weft_node_set_ints(writer->last, "perm", order, (size_t)rank);
    }
    add_node(writer, "Identity", WEFT_NAMES(cast(writer, value, initial->dtype)), initial->name);
}

/* Training mode */

static void set_dropout_mode(pass_writer *writer, weft_node *node, bool trains)
{
    int opset = node->opset ? node->opset : model_opset(node->graph->model, node->domain);
    if (opset < DROPOUT_INPUTS_OPSET) {
        node->opset = OLD_DROPOUT_OPSET;
        weft_node_set_int(node, "is_test", !trains);
        return;
    }
    const char *inputs[] = {node->inputs[0], node->input_count > 1 ? node->inputs[1] : "",
                            constant(writer, WEFT_BOOL, SCALAR_SHAPE, &trains)};
    const char **kept = arena_copy(&writer->graph->model->arena, (void *)inputs, sizeof inputs);
    if (!kept)
        model_keep_error(writer->graph->model, error_no_memory());
    node->inputs = kept;
    node->input_count = kept ? COUNT_OF(inputs) : 0;
}

/* A BatchNorm's momentum, as the short decimal that its float attribute was rounded from. */
static double momentum_of(const weft_node *node)
{
    float given = weft_node_get_float(node, "momentum", 0.9F);
    double decimal = round(given * 1e6) / 1e6;
    return (float)decimal == given ? decimal : given;
}

/* Updates a BatchNorm's running statistics, with the unbiased variance: like PyTorch, unlike
 * ONNX. */
static void update_statistics(pass_writer *writer, const weft_node *node, double momentum)
{
    const char *size = cast(writer, OP("Size", node->inputs[0]), WEFT_FLOAT64);
    const char *count = OP("Div", size, OP("CastLike", OP("Size", node->inputs[3]), size));
    const char *one = number(writer, 1, count);
    const char *corrections[] = {one, OP("Div", count, OP("Max", OP("Sub", count, one), one))};
    for (size_t i = 0; i < COUNT_OF(corrections); i++) {
        const variable *running = variable_named(writer->trainer, node->inputs[3 + i]);
        const char *old = running->names[PART_VALUE];
        const char *weight = OP("Mul", corrections[i], number(writer, 1 - momentum, count));
        const char *fresh =
            OP("Mul", OP("CastLike", node->outputs[1 + i], old), OP("CastLike", weight, old));
        add_output(writer, OP("Add", OP("Mul", old, number(writer, momentum, old)), fresh),
                   running->next_names[PART_VALUE]);
    }
}

/* Adds a BatchNorm in the wanted mode, which takes over the old node's result. The old node stays
 * for whatever reads its other outputs. */
static void set_batch_norm_mode(pass_writer *writer, weft_node *old, bool trains)
{
    const char *const *inputs = old->inputs;
    const char *result = old->outputs[0];
    old->outputs[0] = new_name(writer);
    weft_node *node = weft_graph_node(
        writer->graph, old->op, WEFT_NAMES(inputs[0], inputs[1], inputs[2], inputs[3], inputs[4]),
        WEFT_NAMES(result, trains ? new_name(writer) : NULL, new_name(writer)));
    if (!node || writer->graph->model->error)
        return;
    node->name = old->name;
    node->opset = OWN_OPSET;
    const attribute *epsilon = model_attribute(old, "epsilon");
    if (epsilon && epsilon->kind == ATTRIBUTE_FLOAT)
        weft_node_set_float(node, "epsilon", epsilon->floats[0]);
    weft_node_set_int(node, "training_mode", trains);
    /* With no momentum, the running statistics that it gives are the batch's own. */
    weft_node_set_float(node, "momentum", 0);
    if (trains)
        update_statistics(writer, node, momentum_of(old));
}

/* Bodies nest no deeper than MAX_NESTING. */
static void set_modes(pass_writer *writer, weft_graph *graph, bool trains)
{
    for (size_t i = 0, count = graph->node_count; i < count; i++) {
        weft_node *node = graph->nodes[i];
        if (node_is(node, "Dropout") && node->input_count)
            set_dropout_mode(writer, node, trains);
        if (!trains && notes_drops_at_random(writer->trainer, node)) {
            node->op = "Identity";
            node->input_count = 1;
        }
        if (node_is(node, "BatchNormalization") && !graph->depth && node->input_count == 5 &&
            node->output_count && node->inputs[3][0]) {
            const usage *mean = usage_of(writer->trainer, node->inputs[3]);
            const variable *running = variable_named(writer->trainer, node->inputs[3]);
            set_batch_norm_mode(writer, node,
                                trains && running &&
                                    !strcmp(mean->reads->node->outputs[0], node->outputs[0]));
        }
        for (size_t j = 0; j < node->attribute_count; j++)
            if (node->attributes[j].kind == ATTRIBUTE_GRAPH)
                set_modes(writer, node->attributes[j].graph, trains);
    }
}

/* The loss */

static const char *reshaped(pass_writer *writer, const char *x, const weft_shape *shape)
{
    return OP("Reshape", x, constant(writer, WEFT_INT64, SHAPE(shape->rank), (void *)shape->dims));
}

/* The cross-entropy, summed over the labels. With the classes last, each label gets a row. */
static const char *cross_entropy(pass_writer *writer, const char *logits)
{
    const weft_trainer *trainer = writer->trainer;
    const char *labels = OWN_NAME("target");
    if (trainer->has_classes_last) {
        logits = reshaped(writer, logits, SHAPE(-1, trainer->classes));
        labels = reshaped(writer, labels, SHAPE(-1));
    }
    if (writer->kind == PASS_EVALUATE) {
        const char *best = OP("ArgMax", logits);
        weft_node_set_int(writer->last, "axis", 1);
        weft_node_set_int(writer->last, "keepdims", 0);
        add_output(
            writer,
            reduce_all(writer, "ReduceSum", cast(writer, OP("Equal", best, labels), WEFT_FLOAT64)),
            OWN_NAME("right"));
    }
    const char *sum = OP("SoftmaxCrossEntropyLoss", logits, labels);
    weft_node_set_string(writer->last, "reduction", "sum");
    if (trainer->recipe.ignored_label != NO_LABEL)
        weft_node_set_int(writer->last, "ignore_index", trainer->recipe.ignored_label);
    return sum;
}

static const char *mean_square_error(pass_writer *writer, const char *prediction)
{
    const char *target = OP("CastLike", OWN_NAME("target"), prediction);
    const char *error = OP("Sub", prediction, OP("Reshape", target, OP("Shape", prediction)));
    return reduce_all(writer, "ReduceMean", OP("Mul", error, error));
}

/* The batch's share of the step's loss. It is never in a type narrower than the variables'. */
static const char *add_loss(pass_writer *writer)
{
    const weft_trainer *trainer = writer->trainer;
    weft_dtype dtype = WEFT_FLOAT32;
    for (size_t i = 0; i < trainer->variable_count; i++)
        if (trainer->variables[i].initial->dtype == WEFT_FLOAT64)
            dtype = WEFT_FLOAT64;
    const char *prediction = cast(writer, trainer->prediction, dtype);
    loss_kind kind = recipe_loss(&trainer->recipe);
    const char *whole = kind == LOSS_CROSS_ENTROPY ? cross_entropy(writer, prediction)
                        : kind == LOSS_MSE         ? mean_square_error(writer, prediction)
                                                   : reduce_all(writer, "ReduceMean", prediction);
    const char *loss = OP("Mul", whole, factor_like(writer, FACTOR_SHARE, whole));
    add_output(writer, cast(writer, loss, WEFT_FLOAT64), OWN_NAME("loss"));
    return loss;
}

/* `gradients` has a place for each variable. Those of statistics are left alone. */
static weft_error *add_gradients(pass_writer *writer, const char *loss, const char **gradients)
{
    const weft_trainer *trainer = writer->trainer;
    arena *arena = &writer->graph->model->arena;
    const char **values = arena_alloc(arena, trainer->variable_count + 1, sizeof *values);
    const char **results = arena_alloc(arena, trainer->variable_count + 1, sizeof *results);
    if (!values || !results)
        return error_no_memory();
    for (size_t i = 0, count = 0; i < trainer->variable_count; i++)
        if (!trainer->variables[i].is_statistic) {
            values[count] = trainer->variables[i].names[PART_VALUE];
            gradients[i] = results[count++] = new_name(writer);
        }
    weft_node *node = weft_graph_node(writer->graph, DOMAIN_TRAINING ".Gradient", values, results);
    weft_node_set_name(node, "backward pass");
    weft_node_set_strings(node, "xs", values);
    weft_node_set_string(node, "y", loss);
    /* Only the nodes after a Gradient share its forward pass, so it moves ahead of those added. */
    weft_graph *graph = writer->graph;
    if (node) {
        graph->nodes[graph->node_count - 1] = graph->nodes[trainer->flat->graph->node_count];
        graph->nodes[trainer->flat->graph->node_count] = node;
    }
    return NULL;
}

/* The update */

/* What the updates of all the parameters share. */
typedef struct shared_update {
    const char *is_finite; /* whether the loss is finite; NULL in PASS_APPLY */
    const char *scale;     /* of the gradients; NULL without clipping */
} shared_update;

/* Scales the gradients to a norm of at most the limit, as PyTorch's clip_grad_norm_ does. */
static const char *clipping_scale(pass_writer *writer, const char *const *gradients)
{
    const weft_trainer *trainer = writer->trainer;
    const char *total = constant(writer, WEFT_FLOAT64, SCALAR_SHAPE, &(double){0});
    for (size_t i = 0; i < trainer->variable_count; i++)
        if (gradients[i])
            total =
                OP("Add", total,
                   cast(writer, reduce_all(writer, "ReduceSumSquare", gradients[i]), WEFT_FLOAT64));
    const char *norm = OP("Add", OP("Sqrt", total), number(writer, 1e-6, total));
    return OP("Min", OP("Div", number(writer, trainer->recipe.clip, total), norm),
              number(writer, 1, total));
}

/* Gives the next value of a moment: `keep` times itself, plus `fresh`.
 *
 * Where the gradient stays zero a moment decays into the subnormal numbers, which would slow a long
 * job down severalfold. Adding and subtracting a tiny number rounds those to zero.
 *
 * A moment is written over its own input, so after a loss that is not finite it must stay. */
static const char *next_moment(pass_writer *writer, const shared_update *update,
                               const variable *variable, part part, double keep, const char *fresh)
{
    const char *old = variable->names[part];
    const char *tiny = number(writer, 1e-22, old);
    const char *next = OP("Add", OP("Mul", old, number(writer, keep, old)), fresh);
    next = OP("Sub", OP("Add", next, tiny), tiny);
    if (update->is_finite)
        next = OP("Where", update->is_finite, next, old);
    add_output(writer, next, variable->next_names[part]);
    return next;
}

/* Each optimiser gives the variable's next value. */

static const char *sgd(pass_writer *writer, const shared_update *update, const variable *variable,
                       const char *gradient)
{
    const weft_recipe *recipe = &writer->trainer->recipe;
    const char *x = variable->names[PART_VALUE];
    if (recipe_weight_decay(recipe) > 0)
        gradient =
            OP("Add", gradient, OP("Mul", x, number(writer, recipe_weight_decay(recipe), x)));
    if (recipe->momentum > 0)
        gradient = next_moment(writer, update, variable, PART_MEAN, recipe->momentum, gradient);
    return OP("Sub", x, OP("Mul", gradient, factor_like(writer, FACTOR_RATE, x)));
}

/* The moments' bias corrections are part of the factors, which src/train/step.c computes. */
static const char *adamw(pass_writer *writer, const shared_update *update, const variable *variable,
                         const char *gradient)
{
    const weft_recipe *recipe = &writer->trainer->recipe;
    const char *x = variable->names[PART_VALUE];
    const char *mean = next_moment(writer, update, variable, PART_MEAN, recipe->beta1,
                                   OP("Mul", gradient, number(writer, 1 - recipe->beta1, x)));
    const char *square =
        next_moment(writer, update, variable, PART_SQUARE, recipe->beta2,
                    OP("Mul", OP("Mul", gradient, gradient), number(writer, 1 - recipe->beta2, x)));
    const char *spread = OP("Add", OP("Sqrt", square), factor_like(writer, FACTOR_EPSILON, x));
    const char *change = OP("Mul", OP("Div", mean, spread), factor_like(writer, FACTOR_RATE, x));
    return OP("Sub", OP("Mul", x, factor_like(writer, FACTOR_DECAY, x)), change);
}

/* `loss` may be NULL. */
static void add_updates(pass_writer *writer, const char *loss, const char *const *gradients)
{
    const weft_trainer *trainer = writer->trainer;
    shared_update update = {0};
    if (loss)
        update.is_finite = OP("Less", OP("Abs", loss), number(writer, INFINITY, loss));
    if (trainer->recipe.clip > 0)
        update.scale = clipping_scale(writer, gradients);
    for (size_t i = 0; i < trainer->variable_count; i++) {
        const variable *variable = &trainer->variables[i];
        const char *gradient = gradients[i];
        if (!gradient)
            continue;
        if (update.scale)
            gradient = OP("Mul", gradient, OP("CastLike", update.scale, gradient));
        add_output(writer,
                   (trainer->recipe.optimizer == OPTIMIZER_SGD ? sgd : adamw)(writer, &update,
                                                                              variable, gradient),
                   variable->next_names[PART_VALUE]);
    }
}

static void add_sums(pass_writer *writer, const char *const *gradients)
{
    const char *carries = cast(writer, factor_names[FACTOR_CARRY], WEFT_BOOL);
    for (size_t i = 0; i < writer->trainer->variable_count; i++) {
        const variable *variable = &writer->trainer->variables[i];
        if (gradients[i])
            add_output(writer,
                       OP("Where", carries, OP("Add", variable->names[PART_SUM], gradients[i]),
                          gradients[i]),
                       variable->next_names[PART_SUM]);
    }
}

static weft_error *add_learning(pass_writer *writer)
{
    const weft_trainer *trainer = writer->trainer;
    const char **gradients =
        arena_alloc(&writer->graph->model->arena, trainer->variable_count, sizeof *gradients);
    if (!gradients)
        return error_no_memory();
    const char *loss = writer->kind == PASS_APPLY ? NULL : add_loss(writer);
    if (loss)
        TRY(add_gradients(writer, loss, gradients));
    for (size_t i = 0; i < trainer->variable_count && !loss; i++)
        gradients[i] = trainer->variables[i].names[PART_SUM];
    if (writer->kind == PASS_ACCUMULATE)
        add_sums(writer, gradients);
    else
        add_updates(writer, loss, gradients);
    return NULL;
}

weft_error *pass_build(const weft_trainer *trainer, pass_kind kind, weft_model **model)
{
    TRY(model_flatten(trainer->flat, model));
    pass_writer *writer = &(pass_writer){trainer, kind, (*model)->graph};
    clear_interface(writer);
    set_modes(writer, writer->graph, kind == PASS_STEP || kind == PASS_ACCUMULATE);
    for (size_t i = 0; i < trainer->variable_count; i++)
        add_variable(writer, &trainer->variables[i]);
    for (factor factor = 0; factor < FACTOR_COUNT; factor++)
        weft_graph_input(writer->graph, factor_names[factor], WEFT_FLOAT64, "");
    if (kind != PASS_APPLY && recipe_loss(&trainer->recipe) != LOSS_OWN)
        weft_graph_input(writer->graph, OWN_NAME("target"), WEFT_UNDEFINED, NULL);
    if (kind == PASS_PROBE)
        add_output(writer, OP("Shape", trainer->prediction), OWN_NAME("shape"));
    else if (kind == PASS_EVALUATE)
        add_loss(writer);
    else
        TRY(add_learning(writer));
    return model_error(*model);
}
