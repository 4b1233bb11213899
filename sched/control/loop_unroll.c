#include "sched/control/loop_unroll.h"

#include "graph/passes/updates.h"
#include "sched/interp/call.h"
#include "sched/interp/stage_cache.h"

enum {
    STRIDE = 4,
    LEAST_FIELD_BYTES = 1 << 20, /* a smaller state stays in cache from one iteration to the next */
    LEAST_RUN_BYTES = 128 << 20, /* of all iterations' states: with less, planning would not pay */
    MOST_NODES = 96,             /* that compute, in one iteration */
    LIMIT_SHARE = 64             /* a stride holds several states at once */
};

/* The unrolled function takes the state, then each iteration's own inputs, and then the captured
 * values that the stage reads. */
typedef struct unroller {
    const loop *loop;
    const block *body;
    const stage *stage;
    const value *inputs; /* of the body, in the first iteration */
    callable *unrolled;
    node **bound; /* for each input of the body, in the iteration being copied */
    table replacements;
} unroller;

/* The place of a slot among a block's inputs, or their count. */
static size_t input_place(const block *body, size_t slot)
{
    size_t place = 0;
    while (place < body->input_count && body->inputs[place] != slot)
        place++;
    return place;
}

/* The place of a slot among a stage's outputs, or their count. */
static size_t output_place(const stage *stage, size_t slot)
{
    size_t place = 0;
    while (place < stage->write_count && stage->writes[place].slot != slot)
        place++;
    return place;
}

static bool is_captured(const block *body, const stage_port *read)
{
    return read->slot_type.count && input_place(body, read->slot) == body->input_count;
}

/* Whether it pays */

static bool is_local(const node *x, int64_t field_count)
{
    if (x->kind == NODE_MAP || x->kind == NODE_CONCAT || x->kind == NODE_EMBED)
        return true;
    if (x->kind == NODE_GATHER || x->kind == NODE_SCATTER)
        return is_slight_part(node_count(x->inputs[1]), field_count);
    bool is_small = is_slight_part(node_count(x), field_count);
    for (int i = 0; i < x->input_count; i++)
        is_small &= is_slight_part(node_count(x->inputs[i]), field_count);
    return is_small;
}

/* Whether a function maps whole fields of this size, and does nothing that needs all of one. */
static bool is_stencil(const function *function, int64_t field_count)
{
    size_t count = 0;
    bool maps_field = false;
    for (size_t id = 0; id < function->graph->node_count; id++) {
        const node *x = function->graph->nodes[id];
        if (x->constant || x->kind == NODE_INPUT || node_is_view(x))
            continue;
        if (!is_local(x, field_count) || ++count > MOST_NODES)
            return false;
        maps_field |= x->kind == NODE_MAP && !is_slight_part(node_count(x), field_count);
    }
    return maps_field;
}

/* The largest tensor of the state, or NULL if the loop is too short or too small. */
static const tensor *large_field(const loop_iterator *iterator)
{
    const loop *loop = iterator->loop;
    const tensor *field = NULL;
    double bytes = 0;
    for (size_t i = 0; i < loop->state_count; i++) {
        const tensor *state = iterator->state[i].tensor;
        if (state->is_sequence || iterator->state[i].sparse.pattern)
            return NULL;
        field = field && field->bytes >= state->bytes ? field : state;
        bytes += (double)state->bytes;
    }
    bool is_long = iterator->end >= 2 * (int64_t)STRIDE && iterator->end < INT64_MAX &&
                   bytes * (double)iterator->end >= LEAST_RUN_BYTES;
    bool has_room = LIMIT_SHARE * bytes <= (double)loop->runtime->options.memory_limit;
    return field && is_long && has_room && field->bytes >= LEAST_FIELD_BYTES ? field : NULL;
}

/* Whether the stage holds for every iteration */

static bool is_plain(slot_type type)
{
    return type.kind != HOLDS_SEQUENCE && !type.sparse.pattern;
}

static bool reads_alike(const unroller *unroller)
{
    const stage *stage = unroller->stage;
    size_t input = 0;
    for (const stage_port *read = stage->reads; read < stage->reads + stage->read_count; read++) {
        if (!is_plain(read->slot_type) || (read->slot_type.count && stage->assumptions[input] &&
                                           !is_captured(unroller->body, read)))
            return false;
        input += read->slot_type.count;
    }
    for (size_t i = 0; i < stage->write_count; i++)
        if (!is_plain(stage->writes[i].slot_type))
            return false;
    return true;
}

/* Whether output `index` of the body is a Loop's condition, and is true if it was before. */
static bool stays_true(const unroller *unroller, size_t index)
{
    const block *body = unroller->body;
    const stage *stage = unroller->stage;
    if (index || loop_is_scan(unroller->loop))
        return false;
    const runtime *runtime = unroller->loop->runtime;
    size_t slot = body->outputs[0], place = output_place(stage, slot);
    const model_tensor *stored = runtime->program->slots[slot].stored;
    if (stored) {
        bool is_true = false;
        if (stored->dtype == WEFT_BOOL && shape_count(&stored->shape) == 1)
            model_tensor_copy(stored, &is_true);
        return is_true && !runtime->frame[slot].value.tensor &&
               shape_equal(&stored->shape, &unroller->inputs[1].tensor->shape);
    }
    if (place == stage->write_count)
        return slot == body->inputs[1];
    const node *condition = stage->function.outputs[place];
    if (!shape_equal(&condition->shape, &unroller->inputs[1].tensor->shape))
        return false;
    size_t input = 0;
    for (size_t i = 0; i < stage->read_count; input += stage->reads[i++].slot_type.count)
        if (stage->reads[i].slot == body->inputs[1] && condition == stage->function.inputs[input])
            return true;
    return condition->dtype == WEFT_BOOL && node_is_number(condition, 1);
}

/* Whether the stage or the body's inputs give an output, and one of the state keeps its shape. */
static bool gives_alike(const unroller *unroller, size_t index)
{
    const block *body = unroller->body;
    size_t place = output_place(unroller->stage, body->outputs[index]);
    size_t passed = input_place(body, body->outputs[index]);
    bool is_computed = place < unroller->stage->write_count;
    if (!is_computed && passed == body->input_count)
        return false;
    if (index >= unroller->loop->state_count)
        return true;
    const tensor *old = unroller->inputs[!loop_is_scan(unroller->loop) + index].tensor;
    if (!is_computed)
        return old->dtype == unroller->inputs[passed].tensor->dtype &&
               shape_equal(&old->shape, &unroller->inputs[passed].tensor->shape);
    const node *next = unroller->stage->function.outputs[place];
    return old->dtype == next->dtype && shape_equal(&old->shape, &next->shape);
}

static bool repeats_alike(const unroller *unroller, bool obeys_condition)
{
    if (!reads_alike(unroller) || (obeys_condition && !stays_true(unroller, 0)))
        return false;
    for (size_t i = 0; i < unroller->body->output_count; i++)
        if (!stays_true(unroller, i) && !gives_alike(unroller, i))
            return false;
    return true;
}

/* Building the function */

static node *add_input(function *function, weft_dtype dtype, const weft_shape *shape)
{
    size_t index = function->input_count++;
    return function->inputs[index] = emit_input(function->graph, index, dtype, shape);
}

static void add_inputs(unroller *unroller, size_t own_first)
{
    const loop *loop = unroller->loop;
    const stage *stage = unroller->stage;
    function *function = &unroller->unrolled->function;
    size_t own_count = loop_own_count(loop);
    size_t most = loop->state_count + STRIDE * own_count + stage->function.input_count;
    bool *captured = graph_alloc(function->graph, most, sizeof *captured);
    unroller->unrolled->is_captured = captured;
    function->inputs = graph_alloc(function->graph, most, sizeof(node *));
    for (size_t i = 0; i < loop->state_count + STRIDE * own_count; i++) {
        size_t place = i < loop->state_count ? !loop_is_scan(loop) + i
                                             : own_first + (i - loop->state_count) % own_count;
        add_input(function, unroller->inputs[place].tensor->dtype,
                  &unroller->inputs[place].tensor->shape);
    }
    node **input = stage->function.inputs;
    for (size_t i = 0; i < stage->read_count; input += stage->reads[i++].slot_type.count) {
        if (!is_captured(unroller->body, &stage->reads[i]))
            continue;
        captured[function->input_count] = true;
        graph_require(function->graph,
                      table_put(&unroller->replacements, (*input)->digest,
                                add_input(function, (*input)->dtype, &(*input)->shape)));
    }
}

/* Copies the stage once, on the nodes that are bound, and gives the body's outputs. */
static void copy_iteration(unroller *unroller, node **results)
{
    const block *body = unroller->body;
    const stage *stage = unroller->stage;
    graph *graph = unroller->unrolled->function.graph;
    node **input = stage->function.inputs;
    for (size_t i = 0; i < stage->read_count; input += stage->reads[i++].slot_type.count) {
        size_t place = input_place(body, stage->reads[i].slot);
        if (place < body->input_count)
            graph_require(graph, table_put(&unroller->replacements, (*input)->digest,
                                           unroller->bound[place]));
    }
    node **copies = graph_copy(graph, stage->function.outputs, stage->function.output_count,
                               &unroller->replacements, NULL);
    for (size_t i = 0; i < body->output_count; i++) {
        size_t place = output_place(stage, body->outputs[i]);
        results[i] = stays_true(unroller, i) ? unroller->bound[1]
                     : place < stage->write_count
                         ? copies[place]
                         : unroller->bound[input_place(body, body->outputs[i])];
    }
}

static void build(void *context)
{
    unroller *unroller = context;
    const loop *loop = unroller->loop;
    function *function = &unroller->unrolled->function;
    graph *graph = function->graph;
    size_t state_count = loop->state_count, own_count = loop_own_count(loop);
    size_t own_first = loop_is_scan(loop) ? state_count : 0;
    add_inputs(unroller, own_first);
    function->output_count = state_count + STRIDE * loop->emitted_count;
    function->outputs = graph_alloc(graph, function->output_count, sizeof(node *));
    unroller->bound = graph_alloc(graph, unroller->body->input_count, sizeof(node *));
    node **results = graph_alloc(graph, unroller->body->output_count, sizeof(node *));
    node **own = function->inputs + state_count, **emitted = function->outputs + state_count;
    for (int turn = 0; turn < STRIDE; turn++) {
        for (size_t i = 0; i < state_count; i++)
            unroller->bound[!loop_is_scan(loop) + i] = turn ? results[i] : function->inputs[i];
        for (size_t i = 0; i < own_count; i++)
            unroller->bound[own_first + i] = *own++;
        copy_iteration(unroller, results);
        for (size_t i = 0; i < loop->emitted_count; i++)
            *emitted++ = results[state_count + i];
    }
    for (size_t i = 0; i < state_count; i++)
        function->outputs[i] = results[i];
}

static weft_error *make_unrolled(unroller *unroller, callable *single)
{
    callable *unrolled = unroller->unrolled = memory_zeroed(1, sizeof *unrolled);
    if (!unrolled)
        return error_no_memory();
    graph *graph = graph_create(single->function.graph->settings);
    *unrolled = (callable){{graph}, .is_in_loop = true};
    weft_error *error = graph ? graph_guard(graph, build, unroller) : error_no_memory();
    table_free(&unroller->replacements);
    if (error) {
        graph_free(graph);
        memory_free(unrolled);
        return error;
    }
    single->unrolled = unrolled;
    return NULL;
}

static weft_error *unroll_on(loop_iterator *iterator, const tensor *field, value *inputs)
{
    loop *loop = iterator->loop;
    unroller unroller = {loop, loop->statement->bodies[0], .inputs = inputs};
    callable *single = NULL;
    TRY(iterator_body_inputs(iterator, false, inputs));
    TRY(block_sole_stage(loop->runtime, unroller.body, inputs, &unroller.stage, &single));
    if (!single || !is_stencil(&single->function, shape_count(&field->shape)) ||
        !repeats_alike(&unroller, iterator->obeys_condition))
        return NULL;
    TRY(single->unrolled ? NULL : make_unrolled(&unroller, single));
    loop->stride = STRIDE;
    loop->unrolled = single->unrolled;
    loop->stage = unroller.stage;
    return NULL;
}

weft_error *loop_unroll(loop_iterator *iterator)
{
    loop *loop = iterator->loop;
    runtime *runtime = loop->runtime;
    /* A stride sums gradients in another order, and whether there is room for one varies. */
    bool is_allowed = runtime->options.rewrites && !runtime->options.is_reproducible;
    const tensor *field = is_allowed ? large_field(iterator) : NULL;
    bool continues = field;
    if (continues && iterator->obeys_condition) {
        continues = !runtime->is_dry || iterator->state[0].tensor->data;
        TRY(continues ? iterator_continues(iterator, &continues) : NULL);
    }
    if (!continues)
        return NULL;
    weft_error *error = unroll_on(iterator, field, loop->scratch);
    values_clear(runtime_store(runtime), loop->scratch, loop->statement->bodies[0]->input_count);
    return error;
}

static weft_error *take_inputs(loop_iterator *iterator, value *inputs)
{
    const loop *loop = iterator->loop;
    const stage *stage = loop->stage;
    for (size_t i = 0; i < loop->state_count; i++)
        *inputs++ = value_take(&iterator->state[i]);
    for (int64_t turn = 0; turn < loop->stride; turn++, inputs += loop_own_count(loop))
        TRY(iterator_own_inputs(iterator, turn, inputs));
    for (const stage_port *read = stage->reads; read < stage->reads + stage->read_count; read++)
        if (is_captured(loop->statement->bodies[0], read))
            TRY(frame_get(loop->runtime, read->slot, inputs++));
    return NULL;
}

weft_error *loop_call_unrolled(loop_iterator *iterator, value *outputs)
{
    const loop *loop = iterator->loop;
    store *store = runtime_store(loop->runtime);
    size_t count = loop->unrolled->function.input_count;
    value *inputs = values_create(store, count);
    weft_error *error = inputs ? take_inputs(iterator, inputs) : error_no_memory();
    if (!error)
        error = runtime_call(loop->runtime, loop->unrolled, inputs, outputs);
    values_free(store, inputs, count);
    return error;
}
