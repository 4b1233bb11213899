#include "src/train/variables.h"

#include <string.h>

#include "base/dtype.h"
#include "base/files/file.h"
#include "src/train/export_checks.h"
#include "src/train/roles.h"
#include "src/train/step.h"
#include "src/train/trainer.h"

const variable *variable_named(const weft_trainer *trainer, const char *name)
{
    return table_get(&trainer->variables_by_name, digest_of_text(name));
}

/* Values */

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
    static const char *const part_names[PART_COUNT] = {"value", "mean", "square", "sum", "spare"};
    const model_tensor *initial = variable->initial;
    for (part part = 0; part < PART_COUNT; part++) {
        if (!has_part(&trainer->recipe, variable, part))
            continue;
        weft_tensor *tensor = &variable->parts[part];
        *tensor = held_type(variable);
        TRY(weft_tensor_allocate(tensor));
        memset(tensor->data, 0, shape_bytes(&tensor->shape, tensor->dtype));
        const char *name = variable->names[part] =
            arena_format(&trainer->arena, OWN_NAME("%s/%s"), part_names[part], initial->name);
        variable->next_names[part] =
            arena_format(&trainer->arena, OWN_NAME("next/%s/%s"), part_names[part], initial->name);
        if (!name || !variable->next_names[part])
            return error_no_memory();
    }
    move_value(variable, (void *)initial->bytes, true);
    if (initial->mapped)
        file_drop_pages(initial->bytes, shape_bytes(&initial->shape, initial->dtype));
    return NULL;
}

weft_error *variables_fetch(const weft_trainer *trainer)
{
    for (size_t i = 0; i < trainer->variable_count; i++)
        for (part part = 0; part < STATE_PARTS; part++) {
            variable *variable = &trainer->variables[i];
            if (variable->residents[part].data)
                TRY(weft_tensor_fetch(&variable->residents[part], &variable->parts[part]));
        }
    return NULL;
}

void variables_drop_residents(weft_trainer *trainer)
{
    for (size_t i = 0; i < trainer->variable_count; i++)
        for (part part = 0; part < PART_SPARE; part++) {
            weft_tensor_free(&trainer->variables[i].residents[part]);
            weft_tensor_free(&trainer->variables[i].next_residents[part]);
        }
}

void variables_free(weft_trainer *trainer)
{
    variables_drop_residents(trainer);
    for (size_t i = 0; i < trainer->variable_count; i++)
        for (part part = 0; part < PART_COUNT; part++)
            weft_tensor_free(&trainer->variables[i].parts[part]);
    trainer->variable_count = 0;
    table_free(&trainer->variables_by_name);
}

/* The choice */

static bool is_selected(const weft_trainer *trainer, const usage *usage, bool is_version_1)
{
    return usage && usage->role &&
           recipe_selects(&trainer->recipe, usage->name, is_version_1 ? usage->name : usage->alias);
}

/* A BatchNorm keeps running statistics if both are its own, and neither is frozen. */
static bool keeps_statistics(const weft_trainer *trainer, const weft_node *node, bool is_version_1)
{
    bool keeps = node_is(node, "BatchNormalization") && node->input_count == 5 &&
                 !node->graph->depth && (is_version_1 || !batch_norm_is_frozen(trainer, node));
    for (size_t i = 3; i < 5 && keeps; i++) {
        const usage *running = usage_of(trainer, node->inputs[i]);
        keeps = is_selected(trainer, running, is_version_1) && !running->reads->next;
    }
    return keeps;
}

/* The weights of products are too large to scan, and an infinity there shows in the first loss. */
static bool has_infinity(const usage *usage)
{
    const node_input *read = usage->reads;
    return !(read->index == 1 && node_is_any(read->node, WEFT_NAMES("Conv", "Gemm", "MatMul"))) &&
           tensor_has_infinity(usage->tensor);
}

static bool is_chosen(const weft_trainer *trainer, const usage *usage, bool is_version_1)
{
    if (!is_selected(trainer, usage, is_version_1))
        return false;
    if (usage->role == ROLE_STATISTIC)
        return keeps_statistics(trainer, usage->reads->node, is_version_1);
    if (is_version_1)
        return (shape_count(&usage->tensor->shape) > 1 || trainer->recipe.train) &&
               !has_infinity(usage);
    return usage->role == ROLE_PARAMETER || usage->is_requested;
}

digest variables_digest(const weft_trainer *trainer, bool is_version_1)
{
    digest names = {0};
    const usage *usage = NULL;
    for (size_t i = 0; (usage = usage_at(trainer, i)); i++)
        if (is_chosen(trainer, usage, is_version_1))
            names = digest_join(names, digest_of_text(usage->name));
    return names;
}

static weft_error *list_variables(weft_trainer *trainer)
{
    trainer->variables =
        arena_alloc(&trainer->arena, trainer->flat->graph->initializer_count + 1, sizeof(variable));
    if (!trainer->variables)
        return error_no_memory();
    const usage *usage = NULL;
    for (size_t i = 0; (usage = usage_at(trainer, i)); i++) {
        if (!is_chosen(trainer, usage, trainer->has_version_1_variables))
            continue;
        if (has_infinity(usage))
            return error_new(WEFT_NUMERIC,
                             "'%s' holds an infinity, and cannot be trained: freeze it",
                             usage->name);
        const node_input *read = usage->reads;
        variable *added = &trainer->variables[trainer->variable_count++];
        *added = (variable){usage->tensor, usage->is_statistic,
                            node_is(read->node, "Conv") && read->index == 1 &&
                                usage->tensor->shape.rank > 2};
        if (!table_put(&trainer->variables_by_name, digest_of_text(usage->name), added))
            return error_no_memory();
    }
    return NULL;
}

static bool matches_a_role(const weft_trainer *trainer, const name_pattern *pattern, role least)
{
    const usage *usage = NULL;
    for (size_t i = 0; (usage = usage_at(trainer, i)); i++)
        if (usage->role >= least && pattern_matches(pattern, usage->name, usage->alias))
            return true;
    return false;
}

/* A pattern that matches nothing is most likely mistyped. */
static weft_error *check_patterns(const weft_trainer *trainer, const char *setting,
                                  const name_pattern *list)
{
    for (; list; list = list->next)
        if (!matches_a_role(trainer, list, ROLE_NONE))
            return error_new(WEFT_INVALID, "%s: no initializer's name matches '%s'", setting,
                             list->text);
    return NULL;
}

/* A pattern for what to train that matches no parameter must mean the constants that it matches. */
static void request_constants(weft_trainer *trainer)
{
    for (const name_pattern *pattern = trainer->recipe.train; pattern; pattern = pattern->next) {
        bool means_constants = !matches_a_role(trainer, pattern, ROLE_PARAMETER);
        usage *usage = NULL;
        for (size_t i = 0; means_constants && (usage = usage_at(trainer, i)); i++)
            usage->is_requested |= pattern_matches(pattern, usage->name, usage->alias);
    }
}

/* The variables stay in memory, so the passes have what is left of the limit. */
static weft_error *count_memory(weft_trainer *trainer)
{
    double bytes = 0;
    trainer->progress.parameters = 0;
    trainer->options.memory_limit = trainer->memory_limit;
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
    /* Any limit below the machine's memory slows runs down, so none is made for a small state. */
    size_t machine = machine_describe()->memory;
    if (trainer->options.memory_limit < machine || (size_t)bytes > machine / 16)
        trainer->options.memory_limit -= (size_t)bytes;
    return NULL;
}

static weft_error *allocate_variables(weft_trainer *trainer)
{
    TRY(count_memory(trainer));
    if (!trainer->progress.parameters)
        return error_new(WEFT_INVALID,
                         "there is nothing to train: '%s' depends on no parameter that is not "
                         "frozen. To train a plain constant, name it with --train",
                         trainer->prediction);
    for (size_t i = 0; i < trainer->variable_count; i++)
        TRY(allocate_variable(trainer, &trainer->variables[i]));
    return NULL;
}

weft_error *variables_choose(weft_trainer *trainer)
{
    TRY(check_patterns(trainer, "train", trainer->recipe.train));
    TRY(check_patterns(trainer, "freeze", trainer->recipe.freeze));
    request_constants(trainer);
    TRY(list_variables(trainer));
    if (!trainer->recipe.as_is)
        TRY(export_check(trainer));
    return allocate_variables(trainer);
}

weft_error *variables_choose_as_version_1(weft_trainer *trainer)
{
    passes_close(trainer);
    variables_free(trainer);
    trainer->has_version_1_variables = trainer->is_spoiled = true;
    TRY(list_variables(trainer));
    return allocate_variables(trainer);
}
