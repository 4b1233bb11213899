#include "graph/program/lower.h"

#include <string.h>

#include "graph/autodiff/reverse.h"
#include "graph/ops/signature.h"
#include "graph/program/sparse_slots.h"

enum { SPARE_OUTPUTS = 8 };

typedef struct stage_builder {
    const stage_request *request;
    stage *stage;
    graph *graph;
    table nodes, reads; /* by slot */
    size_t read_capacity, write_capacity, input_capacity, assumption_capacity, output_capacity;
    struct input_source {
        size_t slot, item;
    } * sources; /* for each input of the function */
    size_t source_capacity;
    size_t answers_used;
    bool is_in_modifier; /* where a stage cannot end */
    bool interrupted, has_met_list_op;
    node *question;
} stage_builder;

#define APPEND(builder, array, count, capacity, item)                                              \
    (graph_reserve((builder)->graph, &(array), &(capacity), (count) + 1, sizeof(item)),            \
     (array)[count] = (item))

static digest slot_key(size_t slot)
{
    return digest_of(&slot, sizeof slot);
}

static void bind(stage_builder *builder, size_t slot, node *value)
{
    graph_require(builder->graph, !slot || table_put(&builder->nodes, slot_key(slot), value));
}

/* Ends the stage before the current statement of its block, without a failure. `question` is the
 * value that the statement needs, or NULL. */
static _Noreturn void interrupt(stage_builder *builder, node *question)
{
    builder->interrupted = true;
    builder->question = question;
    graph_fail(builder->graph, ERROR_STOPPED, "interrupted");
}

static node *add_input(stage_builder *builder, size_t slot, size_t item, weft_dtype dtype)
{
    const stage_environment *environment = &builder->request->environment;
    function *function = &builder->stage->function;
    size_t index = function->input_count;
    node *input = emit_input(builder->graph, index, dtype,
                             environment->shape(environment->context, slot, item));
    const void *nothing = NULL;
    APPEND(builder, function->inputs, index, builder->input_capacity, input);
    APPEND(builder, builder->stage->assumptions, index, builder->assumption_capacity, nothing);
    APPEND(builder, builder->sources, index, builder->source_capacity,
           ((struct input_source){slot, item}));
    function->input_count++;
    return input;
}

/* Returns the elements of an input, and keeps them as an assumption: the stage needs just those. */
static const void *guard_input(stage_builder *builder, const node *input)
{
    const stage_environment *environment = &builder->request->environment;
    size_t index = (size_t)input->parameters->input_index;
    const void **assumptions = &builder->stage->assumptions[index];
    if (!*assumptions) {
        const void *data = NULL;
        const struct input_source *source = &builder->sources[index];
        graph_check(builder->graph,
                    environment->read(environment->context, source->slot, source->item, &data));
        *assumptions = arena_copy(&builder->graph->arena, data, node_bytes(input));
        graph_require(builder->graph, *assumptions);
    }
    return *assumptions;
}

static void add_read(stage_builder *builder, stage_port read)
{
    stage *stage = builder->stage;
    APPEND(builder, stage->reads, stage->read_count, builder->read_capacity, read);
    stage->read_count++;
}

static node *read_pattern_part(stage_builder *builder, size_t slot)
{
    const stage_environment *environment = &builder->request->environment;
    node *part = table_get(&builder->nodes, slot_key(slot));
    if (part)
        return part;
    slot_type slot_type = environment->describe(environment->context, slot);
    add_read(builder, (stage_port){slot, slot_type});
    part = add_input(builder, slot, 0, slot_type.dtype);
    bind(builder, slot, part);
    return part;
}

/* The stage holds for one outline, by which its plan divides the matrix. */
static node *read_pattern(stage_builder *builder, node *values, sparse_form form)
{
    const model_tensor *stored = pattern_initializer(builder->request->program, form);
    if (stored)
        return emit_stored_pattern(stored, values, form);
    node *parts[PATTERN_PARTS];
    for (size_t i = 0; i < PATTERN_PARTS; i++)
        parts[i] = read_pattern_part(builder, form.pattern + i);
    return emit_fed_pattern(parts[PATTERN_STARTS], parts[PATTERN_COLUMNS],
                            guard_input(builder, parts[PATTERN_OUTLINE]), values, form);
}

/* Returns a node for what a slot held before the stage, or NULL if it held nothing. */
static node *read_slot(stage_builder *builder, size_t slot)
{
    const stage_environment *environment = &builder->request->environment;
    slot_type slot_type = environment->describe(environment->context, slot);
    add_read(builder, (stage_port){slot, slot_type});
    if (slot_type.kind == HOLDS_NOTHING)
        return NULL;
    node **items = graph_alloc(builder->graph, slot_type.count, sizeof(node *));
    for (size_t i = 0; i < slot_type.count; i++)
        items[i] = add_input(builder, slot, i, slot_type.dtype);
    if (slot_type.kind == HOLDS_SEQUENCE)
        return emit_sequence(builder->graph, slot_type.dtype, items, slot_type.count);
    if (slot_type.sparse.pattern)
        return read_pattern(builder, items[0], slot_type.sparse);
    if (environment->is_shape_derived(environment->context, slot))
        return emit_constant(builder->graph, slot_type.dtype, &items[0]->shape,
                             guard_input(builder, items[0]));
    return items[0];
}

static node *lookup(stage_builder *builder, size_t index)
{
    node *value = table_get(&builder->nodes, slot_key(index));
    if (value || !index)
        return value;
    const program *program = builder->request->program;
    const slot *slot = &program->slots[index];
    /* A stored slot is read too, since it may be an input that this run feeds. */
    value = read_slot(builder, index);
    if (!value && !slot->stored)
        graph_fail(builder->graph, WEFT_INVALID, "'%s' has no value", slot->name);
    if (!value && stored_is_sparse_matrix(slot->stored))
        value = emit_stored_pattern(slot->stored, emit_stored(builder->graph, slot->stored->values),
                                    (sparse_form){(uint32_t)index});
    if (!value)
        value = emit_stored(builder->graph, slot->stored);
    bind(builder, index, value);
    return value;
}

static const void *constant_value(stage_builder *builder, node *x)
{
    const stage_environment *environment = &builder->request->environment;
    if (x->data && (uintptr_t)x->data % weft_dtype_size(x->dtype) == 0)
        return x->data;
    void *data = graph_alloc(builder->graph, node_bytes(x), 1);
    if (x->data)
        return memcpy(data, x->data, node_bytes(x));
    /* The evaluator's error names the node at fault, which may be an earlier one. */
    const weft_node *origin = builder->graph->origin;
    builder->graph->origin = NULL;
    graph_check(builder->graph, environment->evaluate(environment->context, x, data));
    builder->graph->origin = origin;
    /* A known node is copied as a constant, which would hide it from differentiation. */
    if (!dtype_in(x->dtype, DTYPES_FLOATING))
        x->data = data;
    return data;
}

const void *lower_value(lowering *op, node *x)
{
    stage_builder *builder = op->stage;
    const stage_request *request = builder->request;
    if (x->kind == NODE_SEQUENCE)
        LOWER_FAIL(op, "expected a tensor, got a sequence");
    if (x->constant)
        return constant_value(builder, x);
    while (x->kind == NODE_RESHAPE || x->kind == NODE_VARIABLE)
        x = x->inputs[0];
    if (x->kind == NODE_INPUT)
        return guard_input(builder, x);
    if (builder->stage->end != request->begin ||
        request->block->statements[request->begin].entry->region)
        interrupt(builder, NULL);
    if (builder->answers_used == request->answer_count)
        interrupt(builder, x);
    node *answer = read_slot(builder, request->program->slot_count + builder->answers_used++);
    return answer->constant ? answer->data : guard_input(builder, answer);
}

const char *lower_string(lowering *op, const char *text, size_t length)
{
    const char *kept = string_intern(op->stage->request->strings, text, length);
    graph_require(op->graph, kept);
    return kept;
}

static dtype_set types_as_given(const op_entry *entry)
{
    return (entry->types & DTYPES_ANY) == DTYPES_ANY ? DTYPES_STORED : entry->types;
}

static void widen_inputs(lowering *op)
{
    if (types_as_given(op->entry) & DTYPES_NARROW)
        return;
    signature_check_narrow_inputs(op);
    for (size_t i = 0; i < op->input_count; i++) {
        node *x = op->inputs[i];
        if (x && x->kind != NODE_SEQUENCE && dtype_in(x->dtype, DTYPES_FLOATING))
            op->inputs[i] = emit_widen(x);
    }
}

static void check_inputs(lowering *op)
{
    const op_entry *entry = op->entry;
    for (size_t i = 0; i < op->input_count && !(entry->flags & OP_TAKES_SEQUENCE); i++)
        if (op->inputs[i] && op->inputs[i]->kind == NODE_SEQUENCE)
            LOWER_FAIL(op, "input %zu: expected a tensor, got %s", i,
                       node_is_none(op->inputs[i]) ? "an empty optional" : "a sequence");
    const node *first = op->input_count ? op->inputs[0] : NULL;
    if (first && !node_is_none(first) && !dtype_in(first->dtype, types_as_given(entry)))
        LOWER_FAIL(op, "its first input cannot be of type %s", weft_dtype_name(first->dtype));
    if (first && first->shape.rank < entry->min_rank)
        LOWER_FAIL(op, "expected a first input of rank %d or more, got shape %s", entry->min_rank,
                   shape_text(&first->shape).text);
}

static void lower_op(lowering *op)
{
    weft_dtype *types = graph_alloc(op->graph, op->output_count, sizeof *types);
    for (size_t i = 0; i < op->output_count; i++)
        types[i] = signature_result_type(op, i);
    widen_inputs(op);
    check_inputs(op);
    op->entry->lower(op);
    for (size_t i = 0; i < op->output_count; i++)
        if (types[i] && op->outputs[i] && op->outputs[i]->kind != NODE_SEQUENCE)
            op->outputs[i] = emit_cast(op->outputs[i], types[i]);
}

/* Bodies nest no deeper than MAX_NESTING. NOLINTBEGIN(misc-no-recursion) */
static void lower_statement(stage_builder *builder, const statement *statement);

static void inline_block(stage_builder *builder, const block *block, node **results)
{
    const weft_node *origin = builder->graph->origin;
    for (size_t i = 0; i < block->statement_count; i++)
        lower_statement(builder, &block->statements[i]);
    builder->graph->origin = origin;
    for (size_t i = 0; i < block->output_count; i++)
        results[i] = lookup(builder, block->outputs[i]);
}

node *lower_modifier(lowering *op, const char *name, node *x)
{
    const attribute *given = model_attribute(op->source, name);
    if (!given)
        return x;
    block *const *bodies = op->statement->bodies;
    const block *body = bodies[bodies[0]->source != given->graph];
    node *y = NULL;
    bool was_in_modifier = op->stage->is_in_modifier;
    bind(op->stage, body->inputs[0], x);
    op->stage->is_in_modifier = true;
    inline_block(op->stage, body, &y);
    op->stage->is_in_modifier = was_in_modifier;
    if (!y || y->kind == NODE_SEQUENCE || y->dtype != x->dtype ||
        !shape_equal(&y->shape, &x->shape))
        LOWER_FAIL(op, "%s: expected it to give %s %s, as it takes", name,
                   weft_dtype_name(x->dtype), shape_text(&x->shape).text);
    return y;
}

static void inline_if(lowering *op, const statement *statement)
{
    node *condition = op->inputs[0];
    if (!condition->constant || condition->dtype != WEFT_BOOL || node_count(condition) != 1 ||
        condition->kind == NODE_SEQUENCE)
        interrupt(op->stage, NULL);
    bool taken = *(const uint8_t *)constant_value(op->stage, condition);
    inline_block(op->stage, statement->bodies[!taken], op->outputs);
}

static void inline_gradient(lowering *op, const statement *statement)
{
    const block *body = statement->bodies[0];
    size_t variable_count = statement->output_count - body->output_count;
    node **variables = graph_alloc(op->graph, variable_count, sizeof(node *));
    for (size_t i = 0; i < body->input_count; i++) {
        if (i < variable_count) {
            graph_check(op->graph, gradient_check_type(op->inputs[i]->dtype, "a variable"));
            variables[i] = emit_variable(sparse_values(op->inputs[i]));
            op->inputs[i] = emit_sparse_like(op->inputs[i], variables[i]);
        }
        bind(op->stage, body->inputs[i], op->inputs[i]);
    }
    inline_block(op->stage, body, op->outputs + variable_count);
    node *y = op->outputs[0] = op->outputs[variable_count];
    if (!y || y->kind == NODE_SEQUENCE)
        LOWER_FAIL(op, "expected a tensor to differentiate, got a sequence");
    graph_check(op->graph, gradient_check_type(y->dtype, "what is differentiated"));
    y = sparse_values(y);
    node *ones = emit_fill(op->graph, y->dtype, &y->shape, 1);
    node **gradients = emit_gradients(op->graph, &y, &ones, 1, variables, variable_count, NULL);
    for (size_t i = 0; i < variable_count; i++)
        op->outputs[i + 1] =
            emit_sparse_like(op->inputs[i], emit_dense(or_zeros(gradients[i], variables[i])));
}

/* Whether the stage must leave a statement to the interpreter, since it would otherwise hold for
 * one length of a sequence, or one position in it, and a loop would need a new stage in each
 * iteration.
 */
static bool leaves_list_op(stage_builder *builder, const statement *statement)
{
    list_op list_op = statement->entry->list_op;
    if (!list_op || !builder->request->block->loop || builder->is_in_modifier ||
        !statement->input_count)
        return false;
    size_t slot = statement->inputs[0], place = list_op == LIST_INSERT ? 2 : 1;
    const node *made = table_get(&builder->nodes, slot_key(slot));
    if (made) {
        bool has_position = place < statement->input_count && statement->inputs[place];
        return made->kind == NODE_SEQUENCE && !node_is_none(made) && has_position &&
               !lookup(builder, statement->inputs[place])->constant;
    }
    const stage_environment *environment = &builder->request->environment;
    slot_type held = environment->describe(environment->context, slot);
    if (held.kind != HOLDS_SEQUENCE || !held.dtype)
        return false;
    add_read(builder, (stage_port){slot, {HOLDS_SEQUENCE, held.dtype}, .takes_no_items = true});
    return true;
}

static void lower_statement(stage_builder *builder, const statement *statement)
{
    graph *graph = builder->graph;
    graph->origin = statement->source;
    region_kind region = statement->entry->region;
    builder->has_met_list_op = leaves_list_op(builder, statement);
    if (builder->has_met_list_op || region_repeats(region))
        interrupt(builder, NULL);
    lowering op = {.graph = graph,
                   .source = statement->source,
                   .entry = statement->entry,
                   .opset = statement->opset,
                   .inputs = graph_alloc(graph, statement->input_count, sizeof(node *)),
                   .input_count = statement->input_count,
                   .outputs =
                       graph_alloc(graph, statement->output_count + SPARE_OUTPUTS, sizeof(node *)),
                   .output_count = statement->output_count,
                   .stage = builder,
                   .statement = statement};
    for (size_t i = 0; i < op.input_count; i++)
        op.inputs[i] = lookup(builder, statement->inputs[i]);
    op.counter_count = statement->counter_count;
    op.input_count -= op.counter_count;
    op.counters = op.inputs + op.input_count;

    if (region == REGION_IF) {
        inline_if(&op, statement);
    } else if (region == REGION_GRADIENT) {
        inline_gradient(&op, statement);
    } else {
        lower_op(&op);
    }
    for (size_t i = 0; i < op.output_count; i++) {
        if (statement->outputs[i] && !op.outputs[i])
            graph_fail(graph, WEFT_UNSUPPORTED, "output %zu is not supported", i);
        if (statement->outputs[i])
            bind(builder, statement->outputs[i], emit_nan_check(op.outputs[i], NAN_CHECK_VALUE));
    }
}
/* NOLINTEND(misc-no-recursion) */

static void lower_statements(void *context)
{
    stage_builder *builder = context;
    const block *block = builder->request->block;
    for (size_t *next = &builder->stage->end; *next < block->statement_count; ++*next)
        lower_statement(builder, &block->statements[*next]);
}

static void write_slot(stage_builder *builder, size_t slot, node *value)
{
    stage *stage = builder->stage;
    function *function = &stage->function;
    bool is_sequence = value->kind == NODE_SEQUENCE;
    slot_type slot_type = {is_sequence ? HOLDS_SEQUENCE : HOLDS_TENSOR, value->dtype,
                           is_sequence ? (size_t)value->input_count : 1};
    sparse_matrix matrix;
    if (slot < builder->request->program->slot_count && sparse_find(value, &matrix)) {
        slot_type.sparse = matrix.form;
        value = matrix.values;
    }
    APPEND(builder, stage->writes, stage->write_count, builder->write_capacity,
           ((stage_port){slot, slot_type}));
    stage->write_count++;
    for (size_t i = 0; i < slot_type.count; i++, function->output_count++)
        APPEND(builder, function->outputs, function->output_count, builder->output_capacity,
               is_sequence ? value->inputs[i] : value);
}

static void mark_last_reads(stage_builder *builder)
{
    stage *stage = builder->stage;
    for (stage_port *read = stage->reads; read < stage->reads + stage->read_count; read++)
        graph_require(builder->graph, table_put(&builder->reads, slot_key(read->slot), read));
    for (size_t i = builder->request->begin; i < stage->end; i++) {
        const statement *statement = &builder->request->block->statements[i];
        for (size_t j = 0; j < statement->last_read_count; j++) {
            stage_port *read = table_get(&builder->reads, slot_key(statement->last_reads[j]));
            if (read)
                read->is_last_read = true;
        }
    }
}

/* Sets the stage's outputs: what later statements read, and the question if there is one. */
static void finish(void *context)
{
    stage_builder *builder = context;
    const stage_request *request = builder->request;
    stage *stage = builder->stage;
    builder->graph->origin = NULL;
    for (size_t i = request->begin; i < stage->end; i++) {
        const statement *statement = &request->block->statements[i];
        for (size_t j = 0; j < statement->output_count; j++) {
            size_t slot = statement->outputs[j];
            if (slot && request->program->slots[slot].last_use >= (ptrdiff_t)stage->end)
                write_slot(builder, slot, lookup(builder, slot));
        }
    }
    mark_last_reads(builder);
    if (!builder->interrupted)
        return;
    if (request->block->statements[stage->end].entry->region) {
        stage->ending = STAGE_AT_REGION;
    } else if (builder->has_met_list_op) {
        stage->ending = STAGE_AT_LIST_OP;
    } else if (stage->end == request->begin) {
        builder->graph->origin = request->block->statements[stage->end].source;
        if (!builder->question)
            graph_fail(builder->graph, WEFT_UNSUPPORTED,
                       "its bodies cannot hold a loop, or a branch on a computed value");
        if (request->answer_count == MAX_ANSWERS)
            graph_fail(builder->graph, WEFT_UNSUPPORTED,
                       "a node is limited to %d computed shape arguments", MAX_ANSWERS);
        stage->ending = STAGE_ASKS;
        write_slot(builder, request->program->slot_count + request->answer_count,
                   builder->question);
    }
}

weft_error *stage_lower(const stage_request *request, stage *stage)
{
    graph *graph = graph_create(request->settings);
    if (!graph)
        return error_no_memory();
    *stage = (struct stage){.function.graph = graph, .end = request->begin};
    stage_builder builder = {request, stage, graph};
    weft_error *error = graph_guard(graph, lower_statements, &builder);
    if (builder.interrupted) {
        weft_error_free(error);
        error = NULL;
    }
    if (!error)
        error = graph_guard(graph, finish, &builder);
    table_free(&builder.nodes);
    table_free(&builder.reads);
    if (error)
        graph_free(graph);
    return error;
}
