#include "sched/interp/sparse_call.h"

#include "graph/ir/emit_sparse.h"
#include "graph/passes/sparse.h"
#include "sched/interp/call.h"

enum {
    FEWEST_ENTRIES = 1 << 14, /* a smaller matrix stays in the cache, in any form */
    MEMORY_SHARE = 4,         /* a compression may take one such part of the limit */
    PART_COUNT = 3 /* of a compression, as inputs: starts, columns, and order or values */
};

/* The values, columns and rows that one or more of a function's products share. */
typedef struct listed_matrix {
    digest key;
    product_parts parts;
    weft_shape shape;
    size_t *sources; /* the inputs that the indices are made from */
    size_t source_count;
    const node *values_input;   /* if the values are just an input */
    const compression *current; /* in the call being made; or NULL */
} listed_matrix;

/* What a run knows of a listed matrix. It holds the last call's tensors, so that no other can take
 * their addresses, and nothing updates them in place. */
typedef struct matrix_memo {
    compression compression;
    bool is_refused; /* as for an index out of range, which the product itself will report */
    value values;
    size_t source_count;
    value sources[];
} matrix_memo;

/* Listing a function's matrices */

static digest key_of_matrix(const node *product)
{
    product_parts parts = product_parts_of(product);
    int64_t lengths[] = {product->shape.dims[0], parts.factor->shape.dims[0]};
    digest indices = digest_join(parts.rows->digest, parts.columns->digest);
    return digest_add(digest_join(indices, parts.values->digest), lengths, sizeof lengths);
}

static listed_matrix *find_matrix(const sparse_call *call, const node *x)
{
    for (size_t i = 0; x->kind == NODE_COO_PRODUCT && i < call->matrix_count; i++)
        if (digest_equal(call->matrices[i].key, key_of_matrix(x)))
            return &call->matrices[i];
    return NULL;
}

/* Planning compresses constants itself, but finds no outline, which only ranks need. */
static bool is_worth_compressing(const runtime *runtime, const node *product)
{
    product_parts parts = product_parts_of(product);
    int64_t count = node_count(parts.values);
    bool is_constant = parts.rows->constant && parts.columns->constant && parts.values->constant;
    const weft_shape *shape = SHAPE(product->shape.dims[0], parts.factor->shape.dims[0]);
    return !product->constant && parts.rows->kind != NODE_ENTRY_ROWS && count >= FEWEST_ENTRIES &&
           !product_has_long_rows(product) && (!is_constant || runtime->options.rank_count > 1) &&
           MEMORY_SHARE * compression_bytes(shape, count, product->dtype) <=
               (double)runtime->options.memory_limit;
}

/* Returns false for indices that are made from reals. Those are a loop's state, which changes. */
static bool list_sources(listed_matrix *matrix)
{
    graph *graph = matrix->parts.rows->graph;
    size_t count = 0;
    node **nodes = graph_ancestors(graph, (node *[]){matrix->parts.rows, matrix->parts.columns}, 2,
                                   NULL, &count);
    matrix->sources = graph_alloc(graph, count, sizeof(size_t));
    for (size_t i = 0; i < count; i++) {
        if (nodes[i]->kind != NODE_INPUT)
            continue;
        if (dtype_in(nodes[i]->dtype, DTYPES_FLOATING))
            return false;
        matrix->sources[matrix->source_count++] = (size_t)nodes[i]->parameters->input_index;
    }
    return true;
}

static node *behind_reshapes(node *x)
{
    while (x->kind == NODE_RESHAPE || x->kind == NODE_VARIABLE)
        x = x->inputs[0];
    return x;
}

typedef struct listing {
    const runtime *runtime;
    callable *callable;
} listing;

static void list_matrices(void *context)
{
    const listing *listing = context;
    const function *function = &listing->callable->function;
    sparse_call *call = listing->callable->sparse;
    size_t count = 0, capacity = 0;
    node **nodes =
        graph_ancestors(function->graph, function->outputs, function->output_count, NULL, &count);
    for (size_t i = 0; i < count; i++) {
        if (nodes[i]->kind != NODE_COO_PRODUCT || find_matrix(call, nodes[i]) ||
            !is_worth_compressing(listing->runtime, nodes[i]))
            continue;
        product_parts parts = product_parts_of(nodes[i]);
        listed_matrix matrix = {key_of_matrix(nodes[i]), parts,
                                *SHAPE(parts.base->shape.dims[0], parts.factor->shape.dims[0])};
        const node *values = behind_reshapes(parts.values);
        matrix.values_input = values->kind == NODE_INPUT ? values : NULL;
        if (!list_sources(&matrix))
            continue;
        graph_reserve(function->graph, &call->matrices, &capacity, call->matrix_count + 1,
                      sizeof matrix);
        call->matrices[call->matrix_count++] = matrix;
    }
}

/* Copies of the function */

typedef struct copying {
    const callable *original;
    const listed_matrix *matrix; /* whose indices are wanted */
    function *copy;
    table replacements;
} copying;

static void copy_inputs(const copying *work, size_t spare)
{
    const function *original = &work->original->function;
    function *copy = work->copy;
    copy->inputs = graph_alloc(copy->graph, original->input_count + spare, sizeof(node *));
    for (size_t *i = &copy->input_count; *i < original->input_count; ++*i)
        copy->inputs[*i] =
            emit_input(copy->graph, *i, original->inputs[*i]->dtype, &original->inputs[*i]->shape);
}

static void copy_indices(void *context)
{
    copying *work = context;
    node *indices[] = {behind_reshapes(work->matrix->parts.rows),
                       behind_reshapes(work->matrix->parts.columns)};
    copy_inputs(work, 0);
    work->copy->output_count = COUNT_OF(indices);
    work->copy->outputs = graph_copy(work->copy->graph, indices, COUNT_OF(indices), NULL, NULL);
}

/* Lists the tensors of a compression that the copy takes, and returns how many. */
static size_t list_parts(const compression *compression, value parts[PART_COUNT])
{
    if (!compression)
        return 0;
    parts[0] = compression->starts;
    parts[1] = compression->columns;
    parts[2] = compression->values.tensor ? compression->values : compression->order;
    return parts[2].tensor ? PART_COUNT : PART_COUNT - 1;
}

/* `inputs` are the copy's, for the compression's parts. */
static node *compressed_product(copying *work, const node *product, const compression *compression,
                                node *const *inputs)
{
    graph *graph = work->copy->graph;
    node **copies = graph_copy(graph, product->inputs, SPARSE_VALUES, &work->replacements, NULL);
    graph->origin = product->origin;
    product_parts parts = {copies[0], copies[1], copies[2], inputs[1]};
    if (compression->values.tensor)
        parts.values = inputs[2];
    else if (compression->order.tensor && node_count(node_behind_views(parts.values)) > 1)
        parts.values = emit_take(parts.values, inputs[2], 0);
    const tensor *outline = compression->outline.tensor;
    parts.rows = emit_entry_rows(inputs[0], node_count(parts.values),
                                 emit_constant(graph, WEFT_INT64, &outline->shape, outline->data));
    return emit_coo_product(parts);
}

static void copy_compressed(void *context)
{
    copying *work = context;
    const function *original = &work->original->function;
    const sparse_call *call = work->original->sparse;
    function *copy = work->copy;
    copy_inputs(work, PART_COUNT * call->matrix_count);
    size_t *firsts = graph_alloc(copy->graph, call->matrix_count, sizeof *firsts), count = 0;
    for (size_t i = 0; i < call->matrix_count; i++) {
        value parts[PART_COUNT];
        firsts[i] = copy->input_count;
        for (size_t j = 0, end = list_parts(call->matrices[i].current, parts); j < end; j++) {
            size_t index = copy->input_count++;
            copy->inputs[index] =
                emit_input(copy->graph, index, parts[j].tensor->dtype, &parts[j].tensor->shape);
        }
    }
    node **nodes =
        graph_ancestors(copy->graph, original->outputs, original->output_count, NULL, &count);
    for (size_t i = 0; i < count; i++) {
        const listed_matrix *matrix = find_matrix(call, nodes[i]);
        if (!matrix || !matrix->current)
            continue;
        node *product = compressed_product(work, nodes[i], matrix->current,
                                           copy->inputs + firsts[matrix - call->matrices]);
        graph_require(copy->graph, table_put(&work->replacements, nodes[i]->digest, product));
    }
    copy->output_count = original->output_count;
    copy->outputs = graph_copy(copy->graph, original->outputs, original->output_count,
                               &work->replacements, NULL);
    copy->graph->has_sparse = false; /* nothing is left to compress */
}

/* Makes `made` anew, by one of the two functions above. */
static weft_error *make_copy(runtime *runtime, copying work, void (*build)(void *context),
                             callable *made)
{
    executor_drain(&runtime->executor);
    callable_destroy(runtime, made);
    *made = (callable){.function.graph = graph_create(work.original->function.graph->settings),
                       .is_in_loop = work.original->is_in_loop,
                       .has_sought_updates = true};
    work.copy = &made->function;
    weft_error *error =
        made->function.graph ? graph_guard(made->function.graph, build, &work) : error_no_memory();
    table_free(&work.replacements);
    callable_count(runtime, made);
    return error;
}

/* Calls a copy, on the original's inputs and the parts of the matrices in use. One that takes the
 * inputs may write over them. */
static weft_error *call_copy(runtime *runtime, const callable *original, callable *copy,
                             value *inputs, bool takes_inputs, value *outputs)
{
    size_t count = original->function.input_count, total = copy->function.input_count;
    value *all = memory_zeroed(total + PART_COUNT, sizeof *all);
    if (!all)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        all[i] = takes_inputs ? value_take(&inputs[i]) : value_share(inputs[i]);
    for (const listed_matrix *matrix = original->sparse->matrices; count < total; matrix++)
        count += list_parts(matrix->current, all + count);
    for (size_t i = original->function.input_count; i < total; i++)
        all[i] = value_share(all[i]);
    weft_error *error = callable_execute(runtime, copy, all, outputs);
    values_clear(runtime_store(runtime), all, total);
    memory_free(all);
    return error;
}

/* What a run remembers */

static tensor *tensor_of_input(const node *x, const value *inputs)
{
    return x->kind == NODE_INPUT ? inputs[x->parameters->input_index].tensor : NULL;
}

/* A prediction computes nothing, so it can compress only the indices that it was given. */
static weft_error *compress(runtime *runtime, const callable *original, const listed_matrix *matrix,
                            value *inputs, compression *made)
{
    tensor *rows = tensor_of_input(behind_reshapes(matrix->parts.rows), inputs);
    tensor *columns = tensor_of_input(behind_reshapes(matrix->parts.columns), inputs);
    if (rows && columns && (!runtime->is_dry || (rows->data && columns->data)))
        return compression_make(runtime, &matrix->shape, rows, columns, made);
    if (runtime->is_dry)
        return NULL;
    callable finder = {0};
    value indices[2] = {0};
    weft_error *error = make_copy(runtime, (copying){original, matrix}, copy_indices, &finder);
    if (!error)
        error = call_copy(runtime, original, &finder, inputs, false, indices);
    if (!error)
        error =
            compression_make(runtime, &matrix->shape, indices[0].tensor, indices[1].tensor, made);
    values_clear(runtime_store(runtime), indices, COUNT_OF(indices));
    executor_drain(&runtime->executor);
    callable_destroy(runtime, &finder);
    return error;
}

/* Holds `now` instead of what was held, and returns whether they are the same. */
static bool hold_instead(runtime *runtime, value *held, value now)
{
    if (held->tensor == now.tensor)
        return true;
    values_clear(runtime_store(runtime), held, 1);
    *held = value_share(now);
    return false;
}

static weft_error *update_memo(runtime *runtime, const callable *callable,
                               const listed_matrix *matrix, value *inputs, matrix_memo *memo,
                               bool is_same)
{
    compression *compression = &memo->compression;
    for (size_t i = 0; i < matrix->source_count; i++)
        is_same &= hold_instead(runtime, &memo->sources[i], inputs[matrix->sources[i]]);
    if (!is_same) {
        compression_clear(runtime, compression);
        memo->is_refused = false;
    } else if (!compression->starts.tensor && !memo->is_refused) {
        TRY(compress(runtime, callable, matrix, inputs, compression));
        memo->is_refused = !compression->starts.tensor;
    }
    bool may_move = matrix->values_input && (!is_same || compression->order.tensor);
    value values = may_move ? inputs[matrix->values_input->parameters->input_index] : (value){0};
    if (!hold_instead(runtime, &memo->values, values))
        values_clear(runtime_store(runtime), &compression->values, 1);
    else if (values.tensor && compression->order.tensor && !compression->values.tensor &&
             (!runtime->is_dry || values.tensor->data))
        return compression_order_values(runtime, compression, values.tensor);
    return NULL;
}

static weft_error *find_current(runtime *runtime, const callable *callable, listed_matrix *matrix,
                                value *inputs)
{
    digest key = digest_join(matrix->key, callable->sparse->serial);
    matrix_memo *memo = table_get(&runtime->matrix_memos, key);
    bool is_known = memo;
    if (!memo) {
        memo = memory_zeroed(1, sizeof *memo + matrix->source_count * sizeof(value));
        if (!memo || !table_put(&runtime->matrix_memos, key, memo)) {
            memory_free(memo);
            return error_no_memory();
        }
        memo->source_count = matrix->source_count;
    }
    TRY(update_memo(runtime, callable, matrix, inputs, memo, is_known));
    matrix->current = memo->compression.starts.tensor ? &memo->compression : NULL;
    return NULL;
}

void sparse_calls_forget(runtime *runtime)
{
    for (size_t i = 0; i < runtime->matrix_memos.capacity; i++) {
        matrix_memo *memo = runtime->matrix_memos.entries[i].value;
        if (!memo)
            continue;
        compression_clear(runtime, &memo->compression);
        values_clear(runtime_store(runtime), &memo->values, 1);
        values_clear(runtime_store(runtime), memo->sources, memo->source_count);
        memory_free(memo);
    }
    table_free(&runtime->matrix_memos);
}

/* Calls */

static weft_error *open_call(const runtime *runtime, callable *callable)
{
    callable->sparse = memory_zeroed(1, sizeof *callable->sparse);
    if (!callable->sparse)
        return error_no_memory();
    callable->sparse->serial = digest_unique();
    weft_error *error =
        graph_guard(callable->function.graph, list_matrices, &(listing){runtime, callable});
    if (error) {
        memory_free(callable->sparse);
        callable->sparse = NULL;
    }
    return error;
}

weft_error *sparse_call_try(runtime *runtime, callable *callable, value *inputs, value *outputs,
                            bool *done)
{
    if (!callable->function.graph->has_sparse || !runtime->options.rewrites)
        return NULL;
    TRY(callable->sparse ? NULL : open_call(runtime, callable));
    sparse_call *call = callable->sparse;
    digest key = {0};
    for (size_t i = 0; i < call->matrix_count; i++) {
        TRY(find_current(runtime, callable, &call->matrices[i], inputs));
        const compression *current = call->matrices[i].current;
        if (!current)
            continue;
        size_t form[] = {i, !current->order.tensor, !current->values.tensor};
        key = digest_add(digest_join(key, current->form), form, sizeof form);
        *done = true;
    }
    bool is_stale = !digest_equal(key, call->key);
    /* A prediction refers to each plan until it ends. */
    *done &= !(is_stale && runtime->prediction && call->compressed.plan);
    if (*done && is_stale) {
        call->key = (digest){0};
        TRY(make_copy(runtime, (copying){callable}, copy_compressed, &call->compressed));
        call->key = key;
    }
    return *done ? call_copy(runtime, callable, &call->compressed, inputs, true, outputs) : NULL;
}

void sparse_call_free(runtime *runtime, sparse_call *call)
{
    if (call)
        callable_destroy(runtime, &call->compressed);
    memory_free(call);
}
