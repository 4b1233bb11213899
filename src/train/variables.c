/* Chooses the initializers that training changes, and moves their values in and out. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/file.h"
#include "src/train/trainer.h"

typedef enum reading { READS_VALUE, READS_SHAPE, READS_SETTING, READS_STATISTIC } reading;

/* The floating inputs that are no weights, whatever they hold. */
static const struct {
    const char *op;
    size_t first_input;
    reading reading;
} special_inputs[] = {
    {"Shape", 0, READS_SHAPE},
    {"Size", 0, READS_SHAPE},
    {"CastLike", 1, READS_SHAPE},
    {"Resize", 1, READS_SETTING},
    {"Upsample", 1, READS_SETTING},
    {"OneHot", 0, READS_SETTING},
    {"DequantizeLinear", 1, READS_SETTING},
    {"QuantizeLinear", 1, READS_SETTING},
    {"BatchNormalization", 3, READS_STATISTIC},
};

bool node_is(const weft_node *node, const char *op)
{
    return node && !*node->domain && !strcmp(node->op, op);
}

static reading reading_of(const weft_node *node, size_t input)
{
    for (size_t i = 0; i < COUNT_OF(special_inputs); i++)
        if (input >= special_inputs[i].first_input && node_is(node, special_inputs[i].op))
            return special_inputs[i].reading;
    return READS_VALUE;
}

const usage *usage_of(const weft_trainer *trainer, const char *name)
{
    return table_get(&trainer->usages, digest_of_text(name));
}

const variable *variable_named(const weft_trainer *trainer, const char *name)
{
    return table_get(&trainer->variables_by_name, digest_of_text(name));
}

static usage *enter_usage(weft_trainer *trainer, const char *name)
{
    usage *entry = (usage *)usage_of(trainer, name);
    if (entry)
        return entry;
    entry = arena_alloc(&trainer->arena, 1, sizeof *entry);
    return entry && table_put(&trainer->usages, digest_of_text(name), entry) ? entry : NULL;
}

/* The search back from the prediction. */
typedef struct search {
    weft_trainer *trainer;
    const weft_node **waiting;
    size_t count, capacity;
} search;

static weft_error *note_read(search *search, const weft_node *reader, size_t input,
                             const char *name)
{
    weft_trainer *trainer = search->trainer;
    reading reading = reading_of(reader, input);
    if (!*name || reading == READS_SHAPE)
        return NULL;
    usage *read = enter_usage(trainer, name);
    if (!read || !arena_reserve(&trainer->arena, &search->waiting, &search->capacity,
                                search->count + 1, sizeof(weft_node *)))
        return error_no_memory();
    read->reader = reader;
    read->input = input;
    read->read_count++;
    read->is_setting |= reading == READS_SETTING;
    read->is_statistic |= reading == READS_STATISTIC;
    /* An exporter hands a merged initializer on through Identity nodes. */
    if (node_is(reader, "Identity") && reader->output_count) {
        const usage *onward = usage_of(trainer, reader->outputs[0]);
        read->is_statistic |= onward && onward->is_statistic;
        read->is_setting |= onward && onward->is_setting;
    }
    const weft_node *producer = read->producer;
    if (!producer || read->is_needed)
        return NULL;
    for (size_t i = 0; i < producer->output_count; i++)
        enter_usage(trainer, producer->outputs[i])->is_needed = true;
    search->waiting[search->count++] = producer;
    return NULL;
}

/* Bodies nest no deeper than MAX_NESTING. NOLINTNEXTLINE(misc-no-recursion) */
static weft_error *note_reads(search *search, const weft_node *node)
{
    for (size_t i = 0; i < node->input_count; i++)
        TRY(note_read(search, node, i, node->inputs[i]));
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (node->attributes[i].kind != ATTRIBUTE_GRAPH)
            continue;
        const weft_graph *body = node->attributes[i].graph;
        for (size_t j = 0; j < body->node_count; j++)
            TRY(note_reads(search, body->nodes[j]));
        for (size_t j = 0; j < body->output_count; j++)
            TRY(note_read(search, NULL, 0, body->outputs[j].declared.name));
    }
    return NULL;
}

static weft_error *find_usages(weft_trainer *trainer)
{
    const weft_graph *graph = trainer->flat->graph;
    for (size_t i = 0; i < graph->node_count; i++)
        for (size_t j = 0; j < graph->nodes[i]->output_count; j++) {
            usage *made = enter_usage(trainer, graph->nodes[i]->outputs[j]);
            if (!made)
                return error_no_memory();
            made->producer = graph->nodes[i];
        }
    const weft_graph *original = trainer->model->graph;
    for (size_t i = 0; i < original->hint_count; i++) {
        usage *hinted = enter_usage(trainer, original->hints[i].declared.name);
        if (!hinted)
            return error_no_memory();
        hinted->hint = &original->hints[i];
    }
    search search = {trainer};
    TRY(note_read(&search, NULL, 0, trainer->prediction));
    while (search.count)
        TRY(note_reads(&search, search.waiting[--search.count]));
    return NULL;
}

/* Whether training could change an initializer, if the patterns let it. */
static bool is_candidate(const weft_trainer *trainer, const model_tensor *tensor)
{
    const usage *usage = tensor ? usage_of(trainer, tensor->name) : NULL;
    return usage && usage->read_count && !usage->is_setting && tensor->bytes &&
           dtype_in(tensor->dtype, DTYPES_REAL | DTYPES_HALF) && shape_count(&tensor->shape) &&
           !dataset_has(&trainer->training, tensor->name);
}

/* A BatchNorm keeps running statistics if both are its own, and neither is frozen. */
static bool keeps_statistics(const weft_trainer *trainer, const usage *usage)
{
    const weft_node *node = usage->reader;
    bool keeps =
        node_is(node, "BatchNormalization") && node->input_count == 5 && !node->graph->depth;
    for (size_t i = 3; i < 5 && keeps; i++)
        keeps = is_candidate(trainer, model_find_initializer(trainer->flat, node->inputs[i])) &&
                usage_of(trainer, node->inputs[i])->read_count == 1 &&
                recipe_selects(&trainer->recipe, node->inputs[i]);
    return keeps;
}

/* Copies between the model's [o, c, taps] and the variable's [o, taps, c]. */
static void move_value(const variable *variable, void *stored, bool inward)
{
    const model_tensor *initial = variable->initial;
    const weft_tensor *held = &variable->parts[PART_VALUE];
    int64_t count = shape_count(&initial->shape);
    if (!variable->is_filter && held->dtype == initial->dtype) {
        memcpy(inward ? held->data : stored, inward ? stored : held->data,
               shape_bytes(&held->shape, held->dtype));
        return;
    }
    int64_t channels = variable->is_filter ? initial->shape.dims[1] : 1;
    int64_t taps = variable->is_filter ? shape_span(&initial->shape, 2, initial->shape.rank) : 1;
    for (int64_t first = 0, i = 0; first < count; first += channels * taps)
        for (int64_t channel = 0; channel < channels; channel++)
            for (int64_t tap = 0; tap < taps; tap++, i++) {
                int64_t own = first + tap * channels + channel;
                if (inward)
                    element_set_real(held->dtype, held->data, own,
                                     element_real(initial->dtype, stored, i));
                else
                    element_set_real(initial->dtype, stored, i,
                                     element_real(held->dtype, held->data, own));
            }
}

void variable_export(const variable *variable, void *elements)
{
    move_value(variable, elements, false);
}

static bool has_part(const weft_recipe *recipe, const variable *variable, part part)
{
    if (part == PART_VALUE || part == PART_SPARE)
        return true;
    return !variable->is_statistic &&
           (part == PART_SUM ? recipe->accumulate > 1 : (int)part <= recipe_moment_count(recipe));
}

static weft_tensor held_type(const variable *variable)
{
    const weft_shape *shape = &variable->initial->shape;
    weft_tensor held = {weft_dtype_wide(variable->initial->dtype), *shape};
    for (int axis = 1; variable->is_filter && axis < shape->rank; axis++)
        held.shape.dims[axis] = shape->dims[axis + 1 < shape->rank ? axis + 1 : 1];
    return held;
}

static weft_error *allocate_variable(weft_trainer *trainer, variable *variable)
{
    static const char *const titles[PART_COUNT] = {"value", "mean", "square", "sum", "spare"};
    const model_tensor *initial = variable->initial;
    for (part part = 0; part < PART_COUNT; part++) {
        if (!has_part(&trainer->recipe, variable, part))
            continue;
        weft_tensor *tensor = &variable->parts[part];
        *tensor = held_type(variable);
        TRY(weft_tensor_allocate(tensor));
        memset(tensor->data, 0, shape_bytes(&tensor->shape, tensor->dtype));
        const char *name = variable->names[part] =
            arena_format(&trainer->arena, OWN_NAME("%s/%s"), titles[part], initial->name);
        variable->next_names[part] =
            arena_format(&trainer->arena, OWN_NAME("next/%s/%s"), titles[part], initial->name);
        if (!name || !variable->next_names[part])
            return error_no_memory();
    }
    move_value(variable, (void *)initial->bytes, true);
    if (initial->mapped)
        file_drop_pages(initial->bytes, shape_bytes(&initial->shape, initial->dtype));
    return table_put(&trainer->variables_by_name, digest_of_text(initial->name), variable)
               ? NULL
               : error_no_memory();
}

static bool has_infinity(const model_tensor *tensor)
{
    for (int64_t i = 0, count = shape_count(&tensor->shape); i < count; i++)
        if (isinf(element_real(tensor->dtype, tensor->bytes, i)))
            return true;
    return false;
}

static bool is_weight_of_product(const usage *usage)
{
    return usage->input == 1 && (node_is(usage->reader, "Conv") || node_is(usage->reader, "Gemm") ||
                                 node_is(usage->reader, "MatMul"));
}

static weft_error *consider(weft_trainer *trainer, const model_tensor *tensor)
{
    const weft_recipe *recipe = &trainer->recipe;
    if (!is_candidate(trainer, tensor) || !recipe_selects(recipe, tensor->name))
        return NULL;
    const usage *usage = usage_of(trainer, tensor->name);
    if (usage->is_statistic ? !keeps_statistics(trainer, usage)
                            : shape_count(&tensor->shape) == 1 && !recipe->train)
        return NULL;
    if (!is_weight_of_product(usage) && has_infinity(tensor))
        return trainer_warn(trainer, "'%s' holds an infinity, as a mask does, so it is not trained",
                            tensor->name);
    if (!arena_reserve(&trainer->arena, &trainer->variables, &trainer->variable_capacity,
                       trainer->variable_count + 1, sizeof(variable)))
        return error_no_memory();
    bool is_filter = node_is(usage->reader, "Conv") && usage->input == 1 && tensor->shape.rank > 2;
    trainer->variables[trainer->variable_count++] =
        (variable){tensor, usage->is_statistic, is_filter};
    return NULL;
}

/* A pattern that matches nothing is most likely mistyped. */
static weft_error *check_patterns(const weft_trainer *trainer, const char *setting,
                                  const pattern *list)
{
    const weft_graph *graph = trainer->flat->graph;
    for (; list; list = list->next) {
        size_t i = 0;
        while (i < graph->initializer_count && !pattern_matches(list, graph->initializers[i]->name))
            i++;
        if (i == graph->initializer_count)
            return error_new(WEFT_INVALID, "%s: no initializer's name matches '%s'", setting,
                             list->text);
    }
    return NULL;
}

/* The variables stay in memory, so the passes have what is left of the limit. */
static weft_error *count_memory(weft_trainer *trainer)
{
    double bytes = 0;
    for (size_t i = 0; i < trainer->variable_count; i++) {
        const variable *variable = &trainer->variables[i];
        weft_tensor held = held_type(variable);
        for (part part = 0; part < PART_COUNT; part++)
            if (has_part(&trainer->recipe, variable, part))
                bytes += (double)shape_bytes(&held.shape, held.dtype);
        trainer->progress.parameters += variable->is_statistic ? 0 : shape_count(&held.shape);
    }
    TRY(error_context(bytes_check(bytes + 1, trainer->options.memory_limit),
                      "the weights and the optimiser's state"));
    trainer->progress.state_bytes = (size_t)bytes;
    /* A limit below the machine's has a cost, which a small state is not worth. */
    size_t machine = machine_describe()->memory;
    if (trainer->options.memory_limit < machine || (size_t)bytes > machine / 16)
        trainer->options.memory_limit -= (size_t)bytes;
    return NULL;
}

weft_error *variables_choose(weft_trainer *trainer)
{
    const weft_graph *graph = trainer->flat->graph;
    TRY(check_patterns(trainer, "train", trainer->recipe.train));
    TRY(check_patterns(trainer, "freeze", trainer->recipe.freeze));
    TRY(find_usages(trainer));
    for (size_t i = 0; i < graph->initializer_count; i++)
        TRY(consider(trainer, graph->initializers[i]));
    TRY(count_memory(trainer));
    if (!trainer->progress.parameters)
        return error_new(WEFT_INVALID,
                         "there is nothing to train: '%s' depends on no floating initializer that "
                         "has more than one element and is not frozen",
                         trainer->prediction);
    for (size_t i = 0; i < trainer->variable_count; i++)
        TRY(allocate_variable(trainer, &trainer->variables[i]));
    return NULL;
}
