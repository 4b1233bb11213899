#include "src/batch/probe.h"

#include <string.h>

#include "graph/export/trace.h"
#include "sched/plan/fold.h"
#include "sched/plan/plan.h"

enum { MAX_UNROLLED_TRIPS = 1 << 14 };

static probe *probe_of(exporter *exporter)
{
    return (probe *)(void *)((char *)exporter - offsetof(probe, exporter));
}

static weft_error *evaluate(void *context, node *constant, void *result)
{
    return constant_evaluate(constant, ((probe *)context)->options, result);
}

weft_error *probe_evaluate(probe *probe, node *constant, const void **data)
{
    *data = constant->data;
    if (*data && (uintptr_t)*data % weft_dtype_size(constant->dtype) == 0)
        return NULL;
    size_t limit = probe->most_bytes ? probe->most_bytes : probe->request.settings.memory_limit;
    TRY(bytes_check((double)node_bytes(constant), limit));
    void *elements = arena_alloc(&constant->graph->arena, node_bytes(constant), 1);
    *data = elements;
    return elements ? evaluate(probe, constant, elements) : error_no_memory();
}

static digest key_of(const weft_node *source)
{
    return digest_of((const void *)&source, sizeof(void *));
}

bool probe_is_draw(const probe *probe, const node *x)
{
    return x->dtype == WEFT_UINT64 && table_get(&probe->random_nodes, key_of(x->origin));
}

static digest branch_key(const weft_node *source, bool choice)
{
    return digest_add(key_of(source), &choice, sizeof choice);
}

const weft_node *probe_other_branch(const probe *probe, const struct probe *other)
{
    for (size_t i = 0; i < probe->branches.capacity; i++) {
        const table_entry *entry = &probe->branches.entries[i];
        if (entry->value && !table_get(&other->branches, entry->key))
            return entry->value;
    }
    return NULL;
}

static void set_value(exporter *exporter, size_t slot, node *x)
{
    if (slot) {
        exporter->values[slot] = x;
        exporter->unsized[slot] = NULL;
    }
}

/* Frees the error, and returns its text, which the graph owns. */
static const char *reason_from(graph *graph, weft_error *error)
{
    const char *reason = arena_string(&graph->arena, weft_error_text(error));
    weft_error_free(error);
    graph_require(graph, reason);
    return reason;
}

/* Ops that read their input's elements while they are lowered, so that their primitives do not show
 * what depends on what. A probe lowers them on made-up elements, for the shapes, and then gives
 * each result a stand-in that depends on the inputs as the real one does. */

typedef enum dependence {
    ON_ALL,       /* the shapes follow from the data, so the trace ends here */
    ON_ELEMENT,   /* each element depends on the inputs' in the same place */
    ON_LAST_AXIS, /* each vector depends on the input's in the same place */
    AS_LOWERED,   /* what is read only bounds a loop, in which each matrix stops by itself */
} dependence;

static dependence dependence_of(const statement *statement)
{
    static const struct {
        const char *op;
        dependence dependence;
    } known[] = {{"Cast", ON_ELEMENT},         {"CastLike", ON_ELEMENT},
                 {"Equal", ON_ELEMENT},        {"Expm", AS_LOWERED},
                 {"LabelEncoder", ON_ELEMENT}, {"RegexFullMatch", ON_ELEMENT},
                 {"StringConcat", ON_ELEMENT}, {"StringNormalizer", ON_ELEMENT},
                 {"StringSplit", ON_ELEMENT},  {"TfIdfVectorizer", ON_LAST_AXIS}};
    const attribute *stopwords = model_attribute(statement->source, "stopwords");
    for (size_t i = 0; i < COUNT_OF(known) && !(stopwords && stopwords->count); i++)
        if (!strcmp(statement->entry->name, known[i].op))
            return known[i].dependence;
    return ON_ALL;
}

#define READS_THE_BATCH "it takes a shape or a decision from the values of the whole batch"

/* A node to rewrite as if every mask were all true. */
typedef struct mask_rewrite {
    probe *probe;
    node *x;
} mask_rewrite;

static void fill_masks(void *context)
{
    mask_rewrite *rewrite = context;
    node *x = rewrite->x;
    rewrite->x = *graph_copy(x->graph, &x, 1, &rewrite->probe->full_masks, NULL);
}

static weft_error *guess(exporter *exporter, node *x, const void **data)
{
    probe *probe = probe_of(exporter);
    if (!probe->lowering || dependence_of(probe->lowering) == ON_ALL) {
        /* An exported model may count a mask's true elements itself. That must agree with
         * trace_non_zero, so the masks are taken as all true here too. */
        mask_rewrite rewrite = {probe, x};
        if (probe->lowering && probe->full_masks.count)
            TRY(graph_guard(x->graph, fill_masks, &rewrite));
        return rewrite.x->constant ? probe_evaluate(probe, rewrite.x, data)
                                   : error_new(WEFT_UNSUPPORTED, READS_THE_BATCH);
    }
    void *elements = arena_alloc(&exporter->graph->arena, node_bytes(x), 1);
    if (!elements)
        return error_no_memory();
    for (int64_t i = 0; x->dtype == WEFT_STRING && i < node_count(x); i++)
        ((const char **)elements)[i] = "0";
    *data = elements;
    probe->has_guessed = true;
    return NULL;
}

/* A node of any type that depends on x element by element. It is never computed. */
static node *stand_in(node *x, weft_dtype dtype)
{
    return graph_add(x->graph, &(node){.kind = NODE_MAP,
                                       .dtype = dtype,
                                       .shape = x->shape,
                                       .input_count = 1,
                                       .inputs = &x,
                                       .parameters = &(node_parameters){.function = SCALAR_CAST}});
}

static void replace_guessed(exporter *exporter, const statement *statement)
{
    dependence dependence = dependence_of(statement);
    node *read = stand_in(exporter->values[statement->inputs[0]], WEFT_BOOL);
    if (statement->entry->flags & OP_BROADCASTS)
        read = emit_binary(SCALAR_OR, read,
                           stand_in(exporter->values[statement->inputs[1]], WEFT_BOOL));
    if (dependence == ON_LAST_AXIS)
        read = emit_reduce(SCALAR_MAX, read, 1U << (read->shape.rank - 1));
    for (size_t i = 0; i < statement->output_count && dependence != AS_LOWERED; i++) {
        node **result = &exporter->values[statement->outputs[i]];
        if (!*result)
            continue;
        if ((*result)->shape.rank == read->shape.rank) {
            *result = stand_in(emit_broadcast(read, &(*result)->shape), (*result)->dtype);
        } else { /* StringSplit pads its lists to the longest in the batch. */
            weft_error *error = error_new(WEFT_UNSUPPORTED, READS_THE_BATCH);
            exporter->unsized[statement->outputs[i]] =
                reason_from(exporter->graph, model_node_context(error, statement->source));
        }
    }
}

/* DynamicQuantizeLinear takes its range from the whole batch, which users of such models expect. So
 * the range is traced as if it came from no row. */
static void trace_dynamic_quantization(exporter *exporter, const statement *statement)
{
    node *results[] = {stand_in(trace_value(exporter, statement->inputs[0]), WEFT_UINT8),
                       opaque_input(exporter, WEFT_FLOAT32, SCALAR_SHAPE),
                       opaque_input(exporter, WEFT_UINT8, SCALAR_SHAPE)};
    for (size_t i = 0; i < statement->output_count && i < COUNT_OF(results); i++)
        set_value(exporter, statement->outputs[i], results[i]);
}

/* PyTorch writes x[mask] = y, and a mixture of experts, with NonZero. It is traced as if it found
 * every element, so that each row has its share of the list, which depends on that row. */
static void trace_non_zero(exporter *exporter, const statement *statement)
{
    node *x = trace_value(exporter, statement->inputs[0]);
    graph *graph = exporter->graph;
    int64_t strides[MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        strides[axis] = shape_span(&x->shape, axis + 1, x->shape.rank);
    const weft_shape *column = SHAPE(x->shape.rank, 1);
    node *found =
        emit_reshape(emit_cast(emit_cast(x, WEFT_BOOL), WEFT_INT64), SHAPE(node_count(x)));
    set_value(exporter, statement->outputs[0],
              FORMULA("mod(a / b, c) + d * 0", emit_iota(graph, node_count(x)),
                      emit_constant(graph, WEFT_INT64, column, strides),
                      emit_constant(graph, WEFT_INT64, column, x->shape.dims), found));
    graph_require(graph, table_put(&probe_of(exporter)->full_masks, x->digest,
                                   emit_fill(graph, x->dtype, &x->shape, 1)));
}

/* GroupedMatMul sorts the rows by group and puts them back, which would look like mixing them. Its
 * stand-in has the true dependence, and so does the stand-in's gradient. */
static void replace_grouped_product(exporter *exporter, const statement *statement)
{
    node *y = exporter->values[statement->outputs[0]], *product = NULL;
    for (size_t i = 0; i < statement->input_count && y && !y->constant; i++) {
        node *x = exporter->values[statement->inputs[i]];
        if (!x)
            continue;
        axis_set has_rows = i % 2 == 0;
        node *sum = emit_reduce(SCALAR_ADD, emit_cast(x, y->dtype), ~has_rows);
        sum = emit_reshape(sum, SHAPE(node_count(sum), 1, 1));
        product = product ? emit_binary(SCALAR_MUL, product, sum) : sum;
    }
    if (product)
        set_value(exporter, statement->outputs[0], emit_broadcast(product, &y->shape));
}

static bool is_on_data(exporter *exporter, const statement *statement, const char *op)
{
    return !strcmp(statement->entry->name, op) &&
           !trace_value(exporter, statement->inputs[0])->constant;
}

static void trace_plain(probe *probe, const statement *statement)
{
    exporter *exporter = &probe->exporter;
    probe->lowering = statement;
    probe->has_guessed = false;
    trace_op(exporter, statement);
    probe->lowering = NULL;
    exporter->graph->origin = statement->source;
    if (probe->has_guessed)
        replace_guessed(exporter, statement);
    if (!strcmp(statement->entry->name, "GroupedMatMul"))
        replace_grouped_product(exporter, statement);
    if (statement->entry->flags & OP_RANDOM)
        graph_require(exporter->graph,
                      table_put(&probe->random_nodes, key_of(statement->source), probe));
}

/* Loops and branches. Bodies nest no deeper than MAX_NESTING. */

static void trace_any(exporter *exporter, const statement *statement);

typedef struct statement_attempt {
    exporter *exporter;
    const statement *statement;
    void (*trace)(exporter *exporter, const statement *statement);
} statement_attempt;

static void make_attempt(void *context)
{
    const statement_attempt *attempt = context;
    attempt->trace(attempt->exporter, attempt->statement);
}

/* Returns why the attempt cannot trace the statement, or NULL. A faulty model fails the graph. */
static const char *try_to_trace(statement_attempt attempt)
{
    graph *graph = attempt.exporter->graph;
    weft_error *error = graph_guard(graph, make_attempt, &attempt);
    graph->origin = NULL;
    probe *probe = probe_of(attempt.exporter);
    probe->lowering = NULL;
    /* After a NonZero the shapes may be ones that no run has, so the model may not be at fault. */
    bool is_model_fault = weft_error_code(error) != WEFT_UNSUPPORTED && !probe->full_masks.count;
    if (!error || is_model_fault || weft_error_code(error) == WEFT_MEMORY) {
        graph_check(graph, error);
        return NULL;
    }
    return reason_from(graph, error);
}

/* Traces a body in line. Unlike a region's results, these may be sequences. */
static node **inline_body(exporter *exporter, const statement *owner, const block *body)
{
    for (size_t i = 0; i < body->statement_count; i++)
        trace_any(exporter, &body->statements[i]);
    exporter->graph->origin = owner->source;
    node **results = graph_alloc(exporter->graph, body->output_count, sizeof(node *));
    for (size_t i = 0; i < body->output_count; i++)
        results[i] = trace_value(exporter, body->outputs[i]);
    return results;
}

/* A trip count or a condition; `otherwise` if it is left out. */
static int64_t known_number(exporter *exporter, size_t slot, int64_t otherwise)
{
    const node *x = slot ? trace_value(exporter, slot) : NULL;
    if (x && (x->kind == NODE_SEQUENCE || node_count(x) != 1 || !dtype_in(x->dtype, DTYPES_BITS)))
        graph_fail(exporter->graph, WEFT_INVALID, "expected one bool or integer, got %s %s",
                   weft_dtype_name(x->dtype), shape_text(&x->shape).text);
    return x ? trace_integer(exporter, slot) : otherwise;
}

static void stack_rows(exporter *exporter, size_t slot, const node_list *rows)
{
    if (!rows->count)
        graph_fail(exporter->graph, WEFT_UNSUPPORTED, "a scan output has no iteration to shape it");
    set_value(exporter, slot, emit_concat(rows->items, rows->count, 0));
}

/* Traces each iteration of a loop that cannot be a region, because its values change shape, are
 * sequences, or decide when it ends. */
static void unroll(exporter *exporter, const statement *statement)
{
    graph *graph = exporter->graph;
    const block *body = statement->bodies[0];
    size_t carried = statement->input_count - 2;
    graph->origin = statement->source;
    node **state = graph_alloc(graph, carried, sizeof(node *));
    node_list *rows = graph_alloc(graph, statement->output_count, sizeof *rows);
    for (size_t i = 0; i < carried; i++)
        state[i] = trace_value(exporter, statement->inputs[i + 2]);
    int64_t trips = known_number(exporter, statement->inputs[0], INT64_MAX);
    bool goes_on = known_number(exporter, statement->inputs[1], true);
    for (int64_t trip = 0; trip < trips && goes_on; trip++) {
        if (trip == MAX_UNROLLED_TRIPS)
            graph_fail(graph, WEFT_UNSUPPORTED,
                       "rows can be followed through %d iterations of such a loop, and no more",
                       MAX_UNROLLED_TRIPS);
        set_value(exporter, body->inputs[0], emit_integer(graph, WEFT_INT64, trip));
        set_value(exporter, body->inputs[1], emit_integer(graph, WEFT_BOOL, 1));
        for (size_t i = 0; i < carried; i++)
            set_value(exporter, body->inputs[i + 2], state[i]);
        state = inline_body(exporter, statement, body) + 1;
        for (size_t i = carried; i < statement->output_count; i++)
            node_list_add(graph, &rows[i], emit_insert_axis(state[i], 0));
        bool is_counted = statement->inputs[0] && !statement->inputs[1];
        goes_on = is_counted || known_number(exporter, body->outputs[0], true);
    }
    for (size_t i = 0; i < statement->output_count; i++)
        if (i < carried)
            set_value(exporter, statement->outputs[i], state[i]);
        else
            stack_rows(exporter, statement->outputs[i], &rows[i]);
}

static void trace_loop(exporter *exporter, const statement *statement)
{
    bool is_region = !try_to_trace((statement_attempt){exporter, statement, trace_statement});
    for (size_t i = 0; i < statement->output_count; i++)
        is_region &= !exporter->unsized[statement->outputs[i]];
    if (!is_region)
        unroll(exporter, statement);
}

static void trace_any(exporter *exporter, const statement *statement)
{
    region_kind region = statement->entry->region;
    exporter->graph->origin = statement->source;
    for (size_t i = 0; i < statement->output_count; i++)
        set_value(exporter, statement->outputs[i], NULL);
    if (is_on_data(exporter, statement, "DynamicQuantizeLinear")) {
        trace_dynamic_quantization(exporter, statement);
    } else if (is_on_data(exporter, statement, "NonZero") && probe_of(exporter)->rows > 1) {
        trace_non_zero(exporter, statement);
    } else if (region == REGION_NONE) {
        trace_plain(probe_of(exporter), statement);
    } else if (region == REGION_LOOP) {
        trace_loop(exporter, statement);
    } else if (region == REGION_IF && trace_value(exporter, statement->inputs[0])->constant) {
        bool choice = known_number(exporter, statement->inputs[0], 0);
        graph_require(exporter->graph,
                      table_put(&probe_of(exporter)->branches,
                                branch_key(statement->source, choice), (void *)statement->source));
        node **results = inline_body(exporter, statement, statement->bodies[!choice]);
        for (size_t i = 0; i < statement->output_count; i++)
            set_value(exporter, statement->outputs[i], results[i]);
    } else {
        trace_statement(exporter, statement);
    }
}

/* A value that cannot be traced matters only if an output with rows needs it. So this does not
 * fail, but passes the reason on to the statement's results. */
static void trace_or_note(exporter *exporter, const statement *statement)
{
    const char *reason = NULL;
    for (size_t i = 0; i < statement->input_count && !reason; i++)
        reason = exporter->unsized[statement->inputs[i]];
    for (size_t i = 0; i < statement->capture_count && !reason; i++)
        reason = exporter->unsized[statement->captures[i]];
    if (!reason)
        reason = try_to_trace((statement_attempt){exporter, statement, trace_any});
    for (size_t i = 0; i < statement->output_count && reason; i++)
        if (statement->outputs[i])
            exporter->unsized[statement->outputs[i]] = reason;
}

/* Inputs */

static node *whole_tensor(exporter *exporter, const weft_tensor *given)
{
    if (!given->data)
        return opaque_input(exporter, given->dtype, &given->shape);
    model_tensor lent = {.dtype = given->dtype, .shape = given->shape, .bytes = given->data};
    return emit_stored(exporter->graph, &lent);
}

static node *input_value(probe *probe, const batch_input *input)
{
    exporter *exporter = &probe->exporter;
    const weft_tensor *given = input->given, *items = given->data;
    if (given->dtype == WEFT_NONE)
        return emit_sequence(exporter->graph, WEFT_UNDEFINED, NULL, 0);
    if (given->dtype == WEFT_SEQUENCE) {
        node_list list = {0};
        for (int64_t i = 0; i < given->shape.dims[0]; i++)
            node_list_add(exporter->graph, &list, whole_tensor(exporter, &items[i]));
        return emit_sequence(exporter->graph, list.count ? items->dtype : input->port->dtype,
                             list.items, list.count);
    }
    if (given->dtype == WEFT_SPARSE)
        return opaque_input(exporter, input->dtype, &given->shape);
    if (!input->is_cut)
        return emit_cast(whole_tensor(exporter, given), input->dtype);
    weft_shape shape = given->shape;
    shape.dims[0] = probe->rows;
    return opaque_input(exporter, input->dtype, &shape);
}

static void bind_inputs(probe *probe)
{
    exporter *exporter = &probe->exporter;
    const weft_graph *graph = probe->model->graph;
    const batch_source *source = probe->source;
    probe->inputs = graph_alloc(exporter->graph, source->count, sizeof(node *));
    for (size_t i = 0, next = 0; i < graph->input_count; i++) {
        const weft_port *port = &graph->inputs[i].declared;
        size_t slot = exporter->program->main->inputs[i];
        node *x = NULL;
        if (next < source->count && source->inputs[next].port == port) {
            x = probe->inputs[next] = input_value(probe, &source->inputs[next]);
            next++;
        } else if (!exporter->program->slots[slot].stored) {
            x = emit_sequence(exporter->graph, WEFT_UNDEFINED, NULL, 0);
        }
        exporter->values[slot] = x;
    }
}

typedef struct opening {
    probe *probe;
    void (*inspect)(void *context);
    void *context;
} opening;

static void trace_model(void *context)
{
    const opening *opening = context;
    exporter *exporter = &opening->probe->exporter;
    const block *main = exporter->program->main;
    bind_inputs(opening->probe);
    for (size_t i = 0; i < main->statement_count; i++)
        trace_or_note(exporter, &main->statements[i]);
    exporter->graph->origin = NULL;
    if (opening->inspect)
        opening->inspect(opening->context);
}

weft_error *probe_open(probe *probe, void (*inspect)(void *context), void *context)
{
    graph_settings settings = {.simplify = true, .memory_limit = machine_describe()->memory};
    probe->request = (export_request){probe->model, NULL, settings, evaluate, probe};
    probe->exporter = (exporter){&probe->request, .trace = trace_any, .guess = guess};
    return exporter_run(&probe->exporter, trace_model, &(opening){probe, inspect, context});
}

void probe_close(probe *probe)
{
    exporter_destroy(&probe->exporter);
    table_free(&probe->random_nodes);
    table_free(&probe->branches);
    table_free(&probe->full_masks);
    table_free(&probe->seen);
}
