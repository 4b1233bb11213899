#include "graph/passes/updates.h"

enum {
    SMALLEST_TABLE = 1024, /* bytes: copying a smaller one costs less than another call */
    /* An update waits for its operands. That does not pay if the function computes so many times
     * more bytes than the table has. */
    MOST_WORK_RATIO = 256,
    MOST_PHASES = 256
};

typedef struct node_notes {
    const node *table; /* the input of which it is a version: itself, or what it updates; or NULL */
    bool is_read_densely; /* of an input: in one of its versions */
    bool is_update;
    bool is_kept;            /* its phase gives it as a value */
    const weft_shape *shape; /* of an update's value, if an output needs another than its own */
    size_t readers;          /* that have no phase yet */
    size_t phase;            /* 1 + the phase that computes it, or that it follows; or 0 */
    size_t value;
    size_t read_in; /* 1 + the latest phase that has it as an input */
} node_notes;

typedef struct cutter {
    const function *original;
    size_t most_bytes;
    phased_function *phased;
    graph *graph;
    node **nodes; /* that the outputs need */
    size_t count;
    node_notes *notes; /* by id */
    size_t update_count;
    /* Of the phase being built. */
    size_t number;
    const node **sources;
    node **results;
    size_t source_count;
    table replacements;
} cutter;

static node_notes *notes_of(const cutter *cutter, const node *x)
{
    return &cutter->notes[x->id];
}

static node *behind_reshapes(node *x)
{
    while (x->kind == NODE_RESHAPE || x->kind == NODE_VARIABLE)
        x = x->inputs[0];
    return x;
}

/* The node whose elements an update needs as operand 1 or 2. */
static node *operand_source(const node *scatter, int index)
{
    node *x = scatter->inputs[index];
    return behind_reshapes(x->kind == NODE_BROADCAST ? x->inputs[0] : x);
}

/* Finding the tables */

static void note_read(cutter *cutter, const node *read, int64_t count)
{
    const node *table = notes_of(cutter, node_behind_views(read))->table;
    if (table && !is_slight_part(count, node_count(table)))
        notes_of(cutter, table)->is_read_densely = true;
}

static void find_versions(cutter *cutter, node *x)
{
    node_notes *notes = notes_of(cutter, x);
    if (x->kind == NODE_INPUT)
        notes->table = x;
    if (x->kind == NODE_SCATTER && is_slight_part(node_count(x->inputs[2]), node_count(x)))
        notes->table = notes_of(cutter, behind_reshapes(x->inputs[0]))->table;
    for (int i = notes->table != NULL; i < x->input_count && !node_is_view(x); i++)
        note_read(cutter, x->inputs[i], node_count(x->kind == NODE_GATHER ? x : x->inputs[i]));
}

static void find_updates(cutter *cutter)
{
    double work = 0;
    for (size_t i = 0; i < cutter->count; i++) {
        node *x = cutter->nodes[i];
        find_versions(cutter, x);
        if (!x->constant && !node_is_view(x) && !notes_of(cutter, x)->table)
            work += (double)node_bytes(x);
    }
    for (size_t i = 0; i < cutter->original->output_count; i++) {
        node *output = behind_reshapes(cutter->original->outputs[i]);
        if (node_is_view(output))
            note_read(cutter, output, node_count(output));
    }
    for (size_t i = 0; i < cutter->count; i++) {
        const node *x = cutter->nodes[i];
        node_notes *notes = notes_of(cutter, x);
        notes->is_update = x->kind == NODE_SCATTER && notes->table &&
                           !notes_of(cutter, notes->table)->is_read_densely &&
                           node_bytes(x) >= SMALLEST_TABLE && node_bytes(x) <= cutter->most_bytes &&
                           MOST_WORK_RATIO * (double)node_bytes(x) >= work;
        cutter->update_count += notes->is_update;
    }
}

/* Giving each node its phase */

/* Whether x is a value that no phase computes. */
static bool is_given(const cutter *cutter, const node *x)
{
    return x->kind == NODE_INPUT || notes_of(cutter, x)->is_update;
}

static const weft_shape *value_shape(const cutter *cutter, const node *x)
{
    return notes_of(cutter, x)->shape ? notes_of(cutter, x)->shape : &x->shape;
}

/* The node whose value is an output. An update takes the shape of the first that reshapes it. */
static node *output_source(const cutter *cutter, node *output)
{
    node *source = behind_reshapes(output);
    node_notes *notes = notes_of(cutter, source);
    if (notes->is_update && !notes->shape)
        notes->shape = &output->shape;
    bool is_same =
        is_given(cutter, source) && shape_equal(value_shape(cutter, source), &output->shape);
    return is_same ? source : output;
}

static void keep(cutter *cutter, const node *x)
{
    notes_of(cutter, x)->is_kept = !is_given(cutter, x);
}

/* How many of x's first inputs it reads when its turn comes. A view reads nothing, unless a phase
 * gives it, and an update's other operands are values of their own. */
static int read_count(const cutter *cutter, const node *x)
{
    if (x->constant || (node_is_view(x) && !notes_of(cutter, x)->is_kept))
        return 0;
    return notes_of(cutter, x)->is_update ? 1 : x->input_count;
}

static void count_readers(cutter *cutter)
{
    for (size_t i = 0; i < cutter->original->output_count; i++)
        keep(cutter, output_source(cutter, cutter->original->outputs[i]));
    for (size_t i = 0; i < cutter->count; i++)
        for (int j = 1; j <= 2 && notes_of(cutter, cutter->nodes[i])->is_update; j++)
            keep(cutter, operand_source(cutter->nodes[i], j));
    for (size_t i = 0; i < cutter->count; i++)
        for (int j = 0; j < read_count(cutter, cutter->nodes[i]); j++)
            notes_of(cutter, node_behind_views(cutter->nodes[i]->inputs[j]))->readers++;
}

static bool is_ready(const cutter *cutter, const node *x)
{
    bool is_update = notes_of(cutter, x)->is_update, ready = !notes_of(cutter, x)->phase;
    for (int i = 0; i < x->input_count && ready && !x->constant; i++) {
        const node *needed = !is_update ? x->inputs[i]
                             : i        ? operand_source(x, i)
                                        : behind_reshapes(x->inputs[0]);
        ready = notes_of(cutter, needed)->phase;
    }
    return ready;
}

static void place(cutter *cutter, const node *x, size_t phase)
{
    notes_of(cutter, x)->phase = phase;
    for (int i = 0; i < read_count(cutter, x); i++) {
        const node *source = node_behind_views(x->inputs[i]);
        notes_of(cutter, source)->readers--;
        if (!source->constant && notes_of(cutter, source)->phase < phase)
            keep(cutter, source);
    }
}

/* Places the updates whose table has no other reader left. If there is none, a reader of the old
 * contents needs the new ones, and the first update that is ready goes ahead. Returns how many. */
static size_t place_updates(cutter *cutter, size_t phase)
{
    size_t placed = 0;
    const node *first = NULL;
    for (size_t i = 0; i < cutter->count; i++) {
        const node *x = cutter->nodes[i];
        if (!notes_of(cutter, x)->is_update || !is_ready(cutter, x))
            continue;
        first = first ? first : x;
        if (notes_of(cutter, behind_reshapes(x->inputs[0]))->readers == 1) {
            place(cutter, x, phase);
            placed++;
        }
    }
    if (!placed && first)
        place(cutter, first, phase);
    return placed ? placed : first != NULL;
}

/* Returns the number of phases, or 0 if they would be too many. */
static size_t place_nodes(cutter *cutter)
{
    for (size_t phase = 1; phase <= MOST_PHASES; phase++) {
        for (size_t i = 0; i < cutter->count; i++)
            if (!notes_of(cutter, cutter->nodes[i])->is_update &&
                is_ready(cutter, cutter->nodes[i]))
                place(cutter, cutter->nodes[i], phase);
        if (!place_updates(cutter, phase))
            return phase;
    }
    return 0;
}

/* Building the phases */

static void add_sources(cutter *cutter, const node *x)
{
    for (int i = 0; i < read_count(cutter, x); i++) {
        const node *source = node_behind_views(x->inputs[i]);
        node_notes *notes = notes_of(cutter, source);
        bool is_earlier = is_given(cutter, source) || notes->phase < cutter->number;
        if (is_earlier && !source->constant && notes->read_in != cutter->number) {
            notes->read_in = cutter->number;
            cutter->sources[cutter->source_count++] = source;
        }
    }
}

static void build_function(void *context)
{
    cutter *cutter = context;
    function *function = &cutter->phased->phases[cutter->number - 1].function;
    graph *graph = function->graph;
    function->input_count = cutter->source_count;
    function->inputs = graph_alloc(graph, function->input_count, sizeof(node *));
    table_free(&cutter->replacements);
    for (size_t i = 0; i < function->input_count; i++) {
        const node *source = cutter->sources[i];
        function->inputs[i] = emit_input(graph, i, source->dtype, value_shape(cutter, source));
        graph_require(graph, table_put(&cutter->replacements, source->digest,
                                       emit_reshape(function->inputs[i], &source->shape)));
    }
    function->outputs =
        graph_copy(graph, cutter->results, function->output_count, &cutter->replacements, NULL);
}

static void build_computation(cutter *cutter, phase *phase)
{
    phase->first_result = cutter->phased->value_count;
    cutter->source_count = 0;
    for (size_t i = 0; i < cutter->count; i++) {
        node *x = cutter->nodes[i];
        node_notes *notes = notes_of(cutter, x);
        if (notes->phase != cutter->number || notes->is_update)
            continue;
        add_sources(cutter, x);
        if (notes->is_kept) {
            notes->value = cutter->phased->value_count++;
            cutter->results[phase->function.output_count++] = x;
        }
    }
    if (!phase->function.output_count)
        return;
    phase->reads = graph_alloc(cutter->graph, cutter->source_count, sizeof *phase->reads);
    for (size_t i = 0; i < cutter->source_count; i++)
        phase->reads[i].value = notes_of(cutter, cutter->sources[i])->value;
    phase->function.graph = graph_create(cutter->graph->settings);
    graph_require(cutter->graph, phase->function.graph);
    graph_check(cutter->graph, graph_guard(phase->function.graph, build_function, cutter));
}

static void list_updates(cutter *cutter, phase *phase)
{
    size_t capacity = 0;
    for (size_t i = 0; i < cutter->count; i++) {
        const node *x = cutter->nodes[i];
        node_notes *notes = notes_of(cutter, x);
        if (notes->phase != cutter->number || !notes->is_update)
            continue;
        notes->value = cutter->phased->value_count++;
        graph_reserve(cutter->graph, &phase->updates, &capacity, phase->update_count + 1,
                      sizeof(table_update));
        phase->updates[phase->update_count++] =
            (table_update){x,
                           {notes_of(cutter, behind_reshapes(x->inputs[0]))->value},
                           {notes_of(cutter, operand_source(x, 1))->value},
                           {notes_of(cutter, operand_source(x, 2))->value},
                           notes->value,
                           value_shape(cutter, x)};
    }
}

static void mark_use(value_use *use, bool *is_used)
{
    use->is_last = !is_used[use->value];
    is_used[use->value] = true;
}

static void mark_last_uses(cutter *cutter)
{
    phased_function *phased = cutter->phased;
    bool *is_used = graph_alloc(cutter->graph, phased->value_count, sizeof *is_used);
    for (size_t i = 0; i < cutter->original->output_count; i++)
        is_used[phased->outputs[i]] = true;
    for (size_t number = phased->phase_count; number-- > 0;) {
        phase *phase = &phased->phases[number];
        for (size_t i = phase->update_count; i-- > 0;) {
            mark_use(&phase->updates[i].updates, is_used);
            mark_use(&phase->updates[i].index, is_used);
            mark_use(&phase->updates[i].table, is_used);
        }
        for (size_t i = 0; i < phase->function.input_count; i++)
            mark_use(&phase->reads[i], is_used);
    }
}

static void build_phases(cutter *cutter, size_t count)
{
    const function *original = cutter->original;
    phased_function *phased = cutter->phased;
    phased->phases = graph_alloc(cutter->graph, count, sizeof *phased->phases);
    phased->phase_count = count;
    cutter->sources = graph_alloc(cutter->graph, cutter->count, sizeof(node *));
    cutter->results = graph_alloc(cutter->graph, cutter->count, sizeof(node *));
    for (size_t i = 0; i < original->input_count; i++)
        notes_of(cutter, original->inputs[i])->value = phased->value_count++;
    for (cutter->number = 1; cutter->number <= count; cutter->number++) {
        build_computation(cutter, &phased->phases[cutter->number - 1]);
        list_updates(cutter, &phased->phases[cutter->number - 1]);
    }
    phased->outputs = graph_alloc(cutter->graph, original->output_count, sizeof *phased->outputs);
    for (size_t i = 0; i < original->output_count; i++)
        phased->outputs[i] = notes_of(cutter, output_source(cutter, original->outputs[i]))->value;
    mark_last_uses(cutter);
}

static void cut(void *context)
{
    cutter *cutter = context;
    const function *original = cutter->original;
    cutter->nodes = graph_ancestors(cutter->graph, original->outputs, original->output_count, NULL,
                                    &cutter->count);
    cutter->notes = graph_alloc(cutter->graph, original->graph->node_count, sizeof(node_notes));
    find_updates(cutter);
    if (!cutter->update_count)
        return;
    count_readers(cutter);
    size_t count = place_nodes(cutter);
    if (count)
        build_phases(cutter, count);
}

void phased_function_free(const phased_function *phased)
{
    for (size_t i = 0; i < phased->phase_count; i++)
        graph_free(phased->phases[i].function.graph);
    graph_free(phased->owner);
}

weft_error *function_cut_at_updates(const function *original, size_t most_bytes,
                                    phased_function *phased)
{
    *phased = (phased_function){graph_create(original->graph->settings)};
    cutter cutter = {original, most_bytes, phased, phased->owner};
    weft_error *error =
        phased->owner ? graph_guard(phased->owner, cut, &cutter) : error_no_memory();
    table_free(&cutter.replacements);
    if (error || !phased->phase_count) {
        phased_function_free(phased);
        *phased = (phased_function){0};
    }
    return error;
}
