#include "src/train/usages.h"

#include <string.h>

#include "src/train/trainer.h"

typedef enum reading { READS_VALUE, READS_SHAPE, READS_SETTING, READS_STATISTIC } reading;

/* The inputs, from `first_input` on, that are not weights even when they hold reals. */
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

bool node_is_any(const weft_node *node, const char *const *ops)
{
    while (*ops && !node_is(node, *ops))
        ops++;
    return *ops != NULL;
}

static reading reading_of(const weft_node *node, size_t input)
{
    for (size_t i = 0; i < COUNT_OF(special_inputs); i++)
        if (input >= special_inputs[i].first_input && node_is(node, special_inputs[i].op))
            return special_inputs[i].reading;
    return READS_VALUE;
}

usage *usage_of(const weft_trainer *trainer, const char *name)
{
    return table_get(&trainer->usages, digest_of_text(name));
}

static usage *enter_usage(weft_trainer *trainer, const char *name)
{
    usage *entry = usage_of(trainer, name);
    if (entry)
        return entry;
    entry = arena_copy(&trainer->arena, &(usage){.name = name, .alias = name}, sizeof *entry);
    return entry && table_put(&trainer->usages, digest_of_text(name), entry) ? entry : NULL;
}

/* The search back from the prediction. */
typedef struct usage_search {
    weft_trainer *trainer;
    const weft_node **waiting;
    size_t count, capacity;
} usage_search;

static weft_error *note_read(usage_search *search, const weft_node *reader, size_t input,
                             const char *name)
{
    weft_trainer *trainer = search->trainer;
    reading reading = reading_of(reader, input);
    if (!*name || reading == READS_SHAPE)
        return NULL;
    usage *value = enter_usage(trainer, name);
    if (!value || !arena_reserve(&trainer->arena, &search->waiting, &search->capacity,
                                 search->count + 1, sizeof(weft_node *)))
        return error_no_memory();
    value->reads =
        arena_copy(&trainer->arena, &(node_input){reader, input, value->reads}, sizeof(node_input));
    if (!value->reads)
        return error_no_memory();
    value->is_setting |= reading == READS_SETTING;
    value->is_statistic |= reading == READS_STATISTIC;
    /* An exporter hands a merged initializer on through Identity nodes. */
    if (node_is(reader, "Identity") && reader->output_count) {
        const usage *onward = usage_of(trainer, reader->outputs[0]);
        value->is_statistic |= onward && onward->is_statistic;
        value->is_setting |= onward && onward->is_setting;
    }
    const weft_node *producer = value->producer;
    if (!producer || value->is_needed)
        return NULL;
    for (size_t i = 0; i < producer->output_count; i++)
        enter_usage(trainer, producer->outputs[i])->is_needed = true;
    search->waiting[search->count++] = producer;
    return NULL;
}

/* Bodies nest no deeper than MAX_NESTING. */
static weft_error *note_reads(usage_search *search, const weft_node *node)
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

static weft_error *note_ports(weft_trainer *trainer, const model_port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        usage *described = enter_usage(trainer, ports[i].declared.name);
        if (!described)
            return error_no_memory();
        described->port = &ports[i];
    }
    return NULL;
}

weft_error *usages_find(weft_trainer *trainer)
{
    const weft_graph *graph = trainer->flat->graph, *original = trainer->model->graph;
    for (size_t i = 0; i < graph->node_count; i++)
        for (size_t j = 0; j < graph->nodes[i]->output_count; j++) {
            usage *made = enter_usage(trainer, graph->nodes[i]->outputs[j]);
            if (!made)
                return error_no_memory();
            made->producer = graph->nodes[i];
        }
    for (size_t i = 0; i < graph->initializer_count; i++) {
        usage *stored = enter_usage(trainer, graph->initializers[i]->name);
        if (!stored)
            return error_no_memory();
        stored->tensor = graph->initializers[i];
    }
    TRY(note_ports(trainer, original->hints, original->hint_count));
    TRY(note_ports(trainer, original->inputs, original->input_count));
    usage_search search = {trainer};
    TRY(note_read(&search, NULL, 0, trainer->prediction));
    while (search.count)
        TRY(note_reads(&search, search.waiting[--search.count]));
    return NULL;
}

usage *usage_at(const weft_trainer *trainer, size_t index)
{
    const weft_graph *graph = trainer->flat->graph;
    return index < graph->initializer_count ? usage_of(trainer, graph->initializers[index]->name)
                                            : NULL;
}
